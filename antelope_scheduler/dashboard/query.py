"""The filter or the task that a URL stands for. A list, its question and its action all use it."""

import re
from collections.abc import Iterator
from hashlib import sha256
from typing import Any
from urllib.parse import quote

from flask import Blueprint, request

from ..admin.filter import Filter, parse_where
from ..model.clock import MILLISECOND
from ..model.errors import InvalidValue
from ..model.records import TaskRecord
from . import times
from .common import admin, link

blueprint = Blueprint("query", __name__)

_ARGUMENTS = ("q", "handler", "state", "error", "group", "after", "before", "zone", "failed_before")
_OFFERS = 5
# A phone curls the quotes that are typed on it.
_QUOTED = r""""[^"]*"|'[^']*'|\u201c[^\u201d]*\u201d|\u2018[^\u2019]*\u2019"""
_FIELD = rf"""[^\W\d][\w-]* ?= ?(?:{_QUOTED}|[^\s="]+)"""
_FIELDS = re.compile(rf"{_FIELD}(?:\s+(?:and\s+)?{_FIELD})*", re.IGNORECASE)
_NEARLY_A_FIELD = re.compile(r"""\{?\s*["']?([^\W\d][\w-]*)["']?\s*(?::|==?)(?!//)([^=]+)""")
_OF_A_TASK = ("handler", "info", "start", "digest", "due")
_MOST = 1500  # characters of a URL; some servers refuse one of 4,000


@blueprint.app_template_global()
def arguments() -> dict[str, str]:
    """Those of this URL that make the filter, for passing it on to another screen."""
    return {name: request.args[name] for name in _ARGUMENTS if request.args.get(name, "").strip()}


def wanted() -> Filter:
    given, after, before = arguments(), times.read("after"), times.read("before")
    if after and before and after > before:
        raise InvalidValue('"Due from" is later than "Due before", so nothing fits; swap them')
    return Filter(
        given.get("handler", "").strip() or None,
        state=given.get("state"),
        error=given.get("error", "").strip() or None,
        group=given.get("group"),
        due_after=after,
        due_before=before,
        failed_before=times.read("failed_before"),
        **_search_box(given.get("q", "").strip()),
    )


def _search_box(text: str) -> dict[str, Any]:
    """`userId=7` asks for a JSON field. Anything else is text to find, as is that in quotes."""
    if _FIELDS.fullmatch(text):
        return {"where": parse_where(re.findall(_FIELD, text))}
    is_quoted = len(text) > 2 and re.fullmatch(_QUOTED, text) and not text.startswith("'")
    return {"match": text[1:-1] if is_quoted else text or None}


@blueprint.app_template_global()
def other_searches(has_found_some: bool) -> list[tuple[str, str, dict[str, Any]]]:
    """What may have been meant by this URL, each with its label, its text and its arguments."""
    given: dict[str, Any] = arguments()
    offers = []
    if field := _as_a_field(given.get("q", "")):
        offers.append(("the field", field, given | {"q": field}))
    typed_in = "handler" if "handler" in given else "q"
    if typed_in in given and not has_found_some:
        part = given[typed_in].strip().casefold()
        names = admin().handler_names() - {given.get("handler")}
        for name in sorted(name for name in names if part in name.casefold())[:_OFFERS]:
            offers.append(("the handler", name, given | {typed_in: None, "handler": name}))
    return offers


def _as_a_field(text: str) -> str | None:
    """What was probably meant by a text such as `customer: 7` or `who=Kim Lee`."""
    found = _NEARLY_A_FIELD.fullmatch(text.strip())
    if not found or _FIELDS.fullmatch(text.strip()):
        return None
    value = found[2].strip(" ,}")
    spellings = f"{found[1]}={value}", f'{found[1]}="{value}"'
    return next(filter(_FIELDS.fullmatch, spellings), None)


@blueprint.app_template_global()
def link_to(task: Any) -> str | None:
    """For a record with a task. If its text would not fit, it goes by its start and a digest."""
    name, info = task.handler_name, task.task_info
    if name is None or info is None:
        return None
    if _fits(name + info[:_MOST]):
        return link("task", handler=name, info=info)
    due = task.due_at.isoformat() if task.due_at and 1970 < task.due_at.year < 9999 else None
    handler = name if _fits(name) else None
    return link("task", handler=handler, start=start_of(info), digest=_digest(name, info), due=due)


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


def task_arguments() -> dict[str, str]:
    return {name: request.args[name] for name in _OF_A_TASK if name in request.args}


def named_task() -> tuple[str, str] | None:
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
