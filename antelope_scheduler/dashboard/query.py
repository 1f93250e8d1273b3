"""The filter that a URL stands for. A list, its question and its bulk action all read it here."""

import re
from typing import Any

from flask import request

from ..admin.filter import Filter, parse_where
from ..model.errors import InvalidValue
from . import times

_ARGUMENTS = ("q", "handler", "state", "error", "group", "after", "before", "zone", "failed_before")
_FIELD = r"""[^\W\d][\w-]* ?= ?(?:"[^"]*"|[^\s="]+)"""
_FIELDS = re.compile(rf"{_FIELD}(?:\s+(?:and\s+)?{_FIELD})*", re.IGNORECASE)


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
    quoted = re.fullmatch(r'"([^"]+)"', text)
    return {"match": quoted[1] if quoted else text or None}
