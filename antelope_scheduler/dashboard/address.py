"""The URL of a task. One whose text would not fit in a URL is known by its start and a digest."""

import re
from collections.abc import Iterator
from hashlib import sha256
from urllib.parse import quote

from flask import request

from ..admin.filter import Filter
from ..model.clock import MILLISECOND
from ..model.records import TaskRecord
from . import times
from .common import admin

_ARGUMENTS = ("handler", "info", "start", "digest", "due")
_MOST = 1500  # characters of a URL; some servers refuse one of 4,000


def of(handler_name: str, task_info: str, record: TaskRecord | None = None) -> dict[str, str]:
    """The arguments of its URL."""
    if _fits(handler_name + task_info[:_MOST]):
        return {"handler": handler_name, "info": task_info}
    found = {"start": start_of(task_info), "digest": _digest(handler_name, task_info)}
    if _fits(handler_name):
        found["handler"] = handler_name
    if record and record.due_at and 1970 < record.due_at.year < 9999:
        found["due"] = record.due_at.isoformat()
    return found


def start_of(text: str) -> str:
    """It ends before any byte that is not UTF-8."""
    return re.split("[\ud800-\udfff]", text[:100])[0]


def _fits(text: str) -> bool:
    try:
        return len(quote(text)) < _MOST
    except UnicodeEncodeError:
        return False


def _digest(handler_name: str, task_info: str) -> str:
    task = f"{handler_name}:{task_info}".encode(errors="surrogateescape")
    return sha256(task).hexdigest()[:32]


def arguments() -> dict[str, str]:
    return {name: request.args[name] for name in _ARGUMENTS if name in request.args}


def named() -> tuple[str, str] | None:
    """The handler's name and the info that this URL stands for. None if that cannot be told."""
    if "digest" not in request.args:
        return request.args["handler"], request.args["info"]
    for record in _candidates():
        name = record.handler_name
        if name is not None and _digest(name, record.task_info) == request.args["digest"]:
            return name, record.task_info
    return None


def _candidates() -> Iterator[TaskRecord]:
    """First those that are due when the task was, which spares a large queue a whole search."""
    wanted = Filter(request.args.get("handler"), match=request.args.get("start"))
    if due := times.read("due"):
        nearby = wanted.narrowed(due_after=due - MILLISECOND, due_before=due + MILLISECOND)
        yield from admin().find(nearby)
    yield from admin().find(wanted)
