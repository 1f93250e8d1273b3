"""The filter that a URL stands for. A list, its question and its bulk action all read it here."""

import re
from typing import Any

from flask import request

from ..admin.filter import Filter, parse_where
from ..model.errors import InvalidValue
from . import times
from .common import admin

_ARGUMENTS = ("q", "handler", "state", "error", "group", "after", "before", "zone", "failed_before")
_OFFERS = 5
# A phone curls the quotes that are typed on it.
_QUOTED = r""""[^"]*"|'[^']*'|\u201c[^\u201d]*\u201d|\u2018[^\u2019]*\u2019"""
_FIELD = rf"""[^\W\d][\w-]* ?= ?(?:{_QUOTED}|[^\s="]+)"""
_FIELDS = re.compile(rf"{_FIELD}(?:\s+(?:and\s+)?{_FIELD})*", re.IGNORECASE)
_NEARLY_A_FIELD = re.compile(r"""\{?\s*["']?([^\W\d][\w-]*)["']?\s*(?::|==?)(?!//)([^=]+)""")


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
