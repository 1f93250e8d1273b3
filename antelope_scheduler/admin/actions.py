"""Recording who changed tasks and schedules. audit.py reads it back."""

import json
import os
import socket
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, Self

import redis

from ..model import wire
from ..model.clock import now_ms
from ..model.wire import Entry
from ..store import Store, history
from ..store.admin.actions import Action, TaskAndScores, decode_listed, encode_list
from ..store.queue import Change, Changed
from .filter import Filter
from .places import Count

_KEPT = 1000  # characters of a filter or a name
_ACTOR: ContextVar[str] = ContextVar("actor")


def acting_as(name: str) -> AbstractContextManager[None]:
    """Record the actions within under this name, if the queue has a history."""
    wire.encode("name", name)
    return acting_for(name or this_process())


@contextmanager
def acting_for(by: str | None) -> Iterator[None]:
    """For what `actor` has returned. With None, the actions within are not recorded."""
    token = _ACTOR.set(by or "")
    try:
        yield
    finally:
        _ACTOR.reset(token)


def this_process() -> str:
    return f"{socket.gethostname()}:{os.getpid()}"


def actor(history: int) -> str | None:
    """Who is acting, given the `history` setting. None if that is not to be recorded."""
    return _ACTOR.get(this_process() if history else "")[:_KEPT] or None


def record_changes(store: Store, made: Iterable[tuple[Change, Changed]]) -> None:
    """For removals and moves of single tasks, several of which may have become one change."""
    entries = []
    for change, changed in made:
        if not change.by or change.step not in ("remove", "move"):
            continue
        others = {*changed.failed, *(claimed.position for claimed in changed.claimed)}
        for at, (due, task) in enumerate(change.tasks):
            result = changed.results[at]
            if change.step == "move" and result is not None:
                entries.append(_about(_new("moved", change.by), task, due=due))
            elif change.step == "remove" and (result is not None or at in others):
                was_due = float(result) if result else None
                entries.append(_about(_new("removed", change.by), task, was_due=was_due))
    _record(store, entries)


def record(
    store: Store,
    action: str,
    handler_name: str | None = None,
    schedule: str | None = None,
    placed: Entry | None = None,
    count: int = 0,
) -> None:
    """Record an action. If it has queued or moved a task, that is `placed`, with its due time."""
    if by := actor(store.settings.history):
        entry = _new(action, by, count)._replace(conditions={"handler_name": handler_name})
        if schedule is not None:
            words = f"schedule {json.dumps(schedule, ensure_ascii=False)}"
            entry = entry._replace(schedule=schedule[:_KEPT], words=words[:_KEPT])
        _record(store, [_about(entry, placed[1], due=placed[0]) if placed else entry])


class BulkRecord:
    """A context manager that counts and records a bulk action, even if an error cuts that short."""

    def __init__(self, store: Store, action: str, wanted: Filter) -> None:
        by = actor(store.settings.history)
        self._store = store
        self._wanted = wanted
        self._entry = _new(action, by or "", 0)
        self._most = store.actions.most() if by else 0
        self._listed: list[bytes] = []
        self.count = Count()

    def __enter__(self) -> Self:
        return self

    def add(
        self, tasks: Iterable[TaskAndScores], waiting: int = 0, running: int = 0, failed: int = 0
    ) -> None:
        self.count.waiting += waiting
        self.count.running += running
        self.count.failed += failed
        if self._most and len(self._listed) <= self._most:  # A longer list is not kept.
            self._listed += encode_list(self._entry.id, len(self._listed), tasks)

    def __exit__(self, *_: object) -> None:
        if not self._listed:
            return
        entry, wanted, listed = self._entry, self._wanted, self._listed
        if wanted.name is not None and wanted.info is not None:  # That is one task.
            only, listed = decode_listed(listed[0]), []
            entry = only._replace(at=entry.at, action=entry.action, by=entry.by)
        else:
            words, conditions = wanted.in_words()[:_KEPT], _conditions(wanted)
            entry = entry._replace(tasks=self.count.total, words=words, conditions=conditions)
        if _record(self._store, [entry], listed if len(listed) <= self._most else []):
            self.count.action_id = entry.id


def _conditions(wanted: Filter) -> dict[str, Any]:
    conditions = {name: wanted.given.get(name) for name in ("handler_name", "match", "info")}
    conditions["where"] = wanted.fields and wanted.fields.values
    is_short = len(json.dumps(conditions)) <= _KEPT
    return conditions if is_short else {"handler_name": conditions["handler_name"]}


def _new(action: str, by: str, count: int = 1) -> Action:
    return Action(os.urandom(6).hex(), now_ms(), action, by, count)


def _about(entry: Action, task: bytes, **times: Any) -> Action:
    kept, digest = history.cut(task)
    return entry._replace(tasks=1, task=kept, digest=digest, **times)


def _record(store: Store, entries: list[Action], listed: Sequence[bytes] = ()) -> bool:
    """Returns whether they are in the history."""
    try:
        if not (entries and (most := store.actions.most())):
            return False
        if 0 < len(listed) <= most:
            score = store.actions.store_list(listed, now_ms(), most)
            entries = [entries[0]._replace(list_score=score)]
        store.actions.record(entries, most)
    except redis.RedisError as error:
        # The change itself has been made, and its caller must not think otherwise.
        store.queue.notices.warn("actions", "An action is missing from the history: %s", error)
        return False
    return True
