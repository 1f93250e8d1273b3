"""Recording who changed tasks and schedules. audit.py reads it back."""

import json
import os
import socket
from collections.abc import Iterable, Iterator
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

_KEPT = 1000  # characters of a filter or a name
_ACTOR: ContextVar[str] = ContextVar("actor")
_RECORDED: ContextVar[list[str] | None] = ContextVar("recorded", default=None)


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


@contextmanager
def recording() -> Iterator[list[str]]:
    """Gives a list that gathers the ids of the actions within."""
    token = _RECORDED.set(ids := list[str]())
    try:
        yield ids
    finally:
        _RECORDED.reset(token)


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
            was_due = changed.results[at]
            if change.step == "move" and was_due is not None:
                entries.append(_about(_new("moved", change.by, 1), task, due=due))
            elif change.step == "remove" and (was_due is not None or at in others):
                entries.append(_about(_new("removed", change.by, 1), task, was_due=_score(was_due)))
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
    """A context manager that records one bulk action, even if an error cuts that short."""

    def __init__(self, store: Store, action: str, wanted: Filter) -> None:
        by = actor(store.settings.history)
        self._store = store
        self._wanted = wanted
        self._entry = _new(action, by or "", 0)
        self._most = store.actions.most() if by else 0
        self._listed: list[bytes] = []
        self.count = 0

    def __enter__(self) -> Self:
        return self

    def add(self, count: int, tasks: Iterable[TaskAndScores]) -> None:
        self.count += count
        if self._most and len(self._listed) <= self._most:  # A longer list is not kept.
            self._listed += encode_list(self._entry.id, len(self._listed), tasks)

    def __exit__(self, *_: object) -> None:
        if not self._listed:
            return
        entry, wanted = self._entry._replace(tasks=self.count), self._wanted
        if wanted.name is not None and wanted.info is not None:
            only = decode_listed(self._listed[0])._asdict()
            del only["action_id"]
            _record(self._store, [entry._replace(tasks=1, **only)])
            return
        conditions = {name: wanted.given.get(name) for name in ("handler_name", "match", "info")}
        conditions["where"] = wanted.fields and wanted.fields.values
        if len(json.dumps(conditions)) > _KEPT:
            conditions = {"handler_name": conditions["handler_name"]}
        entry = entry._replace(words=wanted.in_words()[:_KEPT], conditions=conditions)
        _record(self._store, [entry], self._listed if len(self._listed) <= self._most else None)


def _new(action: str, by: str, count: int) -> Action:
    return Action(now_ms(), os.urandom(6).hex(), action, by, count)


def _about(entry: Action, task: bytes, **times: Any) -> Action:
    kept, digest = history.cut(task)
    return entry._replace(tasks=1, task=kept, digest=digest, **times)


def _score(word: bytes | None) -> float | None:
    return float(word) if word else None


def _record(store: Store, entries: list[Action], listed: list[bytes] | None = None) -> None:
    try:
        if not (entries and (most := store.actions.most())):
            return
        if listed and len(listed) <= most:
            score = store.actions.store_list(listed, now_ms(), most)
            entries = [entries[0]._replace(list_score=score)]
        store.actions.record(entries, most)
    except redis.RedisError as error:
        # The change itself has been made, and its caller must not think otherwise.
        store.queue.notices.warn("actions", "An action is missing from the history: %s", error)
        return
    if (ids := _RECORDED.get()) is not None:
        ids += (entry.id for entry in entries)
