"""Recording who changed tasks, and reading that back."""

import json
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import datetime

import redis

from ..model import wire
from ..model.clock import now_ms, score_datetime, to_datetime
from ..store import Store
from ..store.admin.actions import Action
from ..store.queue import Change, Changed
from .filter import Filter
from .where import AnyOf

_KEPT = 1000  # bytes of a task, and characters of a filter or a name
_ACTOR: ContextVar[str | None] = ContextVar("actor", default=None)


@dataclass(frozen=True, slots=True)
class ActionRecord:
    """An action on one task has its `task_info`. A bulk action has its `filter`, in words."""

    action: str  # "removed", "moved", "retried", "purged" or "forgot"
    by: str
    at: datetime
    count: int
    handler_name: str | None = None
    task_info: str | None = None
    filter: str | None = None
    due_at: datetime | None = None  # where a move put it


@contextmanager
def acting_as(name: str) -> Iterator[None]:
    """Record the actions within under this name, if the queue has a history."""
    wire.encode("name", name)
    token = _ACTOR.set(name)
    try:
        yield
    finally:
        _ACTOR.reset(token)


def this_process() -> str:
    return f"{socket.gethostname()}:{os.getpid()}"


def actor(history: int) -> str | None:
    """Who is acting, given the `history` setting. None if that is not to be recorded."""
    name = _ACTOR.get() or (this_process() if history else None)
    return name and name[:_KEPT]


def record_one(store: Store, action: str, task: bytes, due: float | None = None) -> None:
    if by := actor(store.settings.history):
        _record(store, [_of_one_task(action, by, task, due)])


def record_removals(store: Store, change: Change, changed: Changed | Exception) -> None:
    """For calls of `remove_task`, several of which may have become one change."""
    if not change.by or isinstance(changed, Exception):
        return
    places = {at for at, result in enumerate(changed.results) if result is not None}
    places.update(claimed.position for claimed in changed.claimed)
    places.update(changed.failed)
    if tasks := [change.tasks[at][1] for at in sorted(places)]:
        _record(store, [_of_one_task("removed", change.by, task) for task in tasks])


def record_many(store: Store, action: str, count: int, wanted: Filter | None) -> None:
    """With no filter, no text is kept."""
    by = actor(store.settings.history)
    if not (count and by):
        return
    entry = Action(now_ms(), action, by, count)
    if wanted and wanted.name is not None and wanted.info is not None:
        entry = _of_one_task(action, by, wanted.name + b":" + wanted.info)
    elif wanted:
        conditions = {name: wanted.given.get(name) for name in ("handler_name", "match", "info")}
        conditions["where"] = wanted.fields and wanted.fields.values
        kept = conditions if len(json.dumps(conditions)) <= _KEPT else None
        entry = entry._replace(words=wanted.in_words()[:_KEPT], conditions=kept)
    _record(store, [entry])


def _of_one_task(action: str, by: str, task: bytes, due: float | None = None) -> Action:
    digest = wire.digest(task).decode() if len(task) > _KEPT else ""
    return Action(now_ms(), action, by, 1, task[:_KEPT], digest, due)


def _record(store: Store, entries: list[Action]) -> None:
    try:
        store.actions.record(entries)
    except redis.RedisError as error:
        # The change itself has been made, and its caller must not think otherwise.
        store.queue.notices.warn("actions", "An action is missing from the history: %s", error)


def concerns(action: Action, wanted: Filter) -> bool:
    """A bulk action names no tasks. It concerns those that its filter fits, and its own words."""
    if action.task:
        return wanted(uncut(action.task, action.digest, wanted))
    conditions = dict(action.conditions or {})
    handlers = {wanted.given.get("handler_name"), conditions.get("handler_name")} - {None}
    if len(handlers) > 1:
        return False
    where = conditions.pop("where", None) or {}
    if wanted.name is not None and wanted.info is not None:
        choices = {key: AnyOf(tuple(values)) for key, values in where.items()}
        task = wanted.name + b":" + wanted.info
        return bool(conditions) and Filter(**conditions, where=choices or None)(task)
    if wanted.info is not None and conditions.get("info") != wanted.given["info"]:
        return False
    if wanted.match and not wanted.match.search((action.words or "").encode(errors="replace")):
        return False
    if wanted.fields:
        asked = wanted.fields.values.items()
        return all(any(value in where.get(key, ()) for value in values) for key, values in asked)
    return True


def texts_of(action: Action) -> list[str]:
    """What a bulk action has kept of its filter."""
    conditions = action.conditions or {}
    texts = action.words, conditions.get("match"), conditions.get("info")
    return [text for text in texts if text]


def uncut(task: bytes, digest: str, wanted: Filter) -> bytes:
    """The whole of a task of which only the start was kept, if it is the one that is asked for."""
    if not digest or wanted.info is None:
        return task
    asked = task.partition(b":")[0] + b":" + wanted.info
    return asked if wire.digest(asked).decode() == digest else task


def kept_text(info: bytes, digest: str) -> str:
    return info.decode(errors="ignore") + "..." if digest else wire.to_text(info)


def describe(action: Action) -> ActionRecord:
    name, _, info = action.task.partition(b":")
    return ActionRecord(
        action.action,
        action.by,
        to_datetime(action.at),
        action.tasks,
        wire.to_text(name) if action.task else (action.conditions or {}).get("handler_name"),
        kept_text(info, action.digest) if action.task else None,
        action.words,
        None if action.due is None else score_datetime(action.due),
    )
