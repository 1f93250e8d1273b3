"""The condition `where`: fields of a JSON object, with the values that they must have."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime
from enum import Enum
from typing import Any
from uuid import UUID

from ..model import wire
from ..model.errors import InvalidType, InvalidValue
from ..model.js_json import stringify, top_levels

Where = Mapping[str, Any]

_CONDITION = re.compile(r"""("[^"]*"|'[^']*'|[^=<>!~]*)\s*([=<>!~]*)(.*)""", re.DOTALL)
_NOT_AN_INTEGER = rb"-?[0-9]++[.eE]"
# JSON has no short escape for these characters, so only one of the form \u00XX could hide them.
_PLAIN_TEXT = re.compile(r"[ !#-.0-\[\]-~]*")


@dataclass(frozen=True)
class AnyOf:
    """As a value in `where`, it stands for any of these."""

    values: tuple[Any, ...]


class WantedFields:
    """A checked `where`."""

    def __init__(self, where: Where) -> None:
        if not isinstance(where, Mapping):
            raise InvalidType(f"where {where!r} is not a dict; pass one such as {{'userId': 7}}")
        if not where:
            raise InvalidValue("where is empty, so would select every JSON object; name a field")
        self.values: dict[str, list[Any]] = {}
        for key, value in where.items():
            wire.encode("a key of where", key)
            choices = value.values if isinstance(value, AnyOf) else (value,)
            self.values[key] = [*map(_as_json, choices)]

        # A JSON text that has the first field shows one of these two: the field as it is usually
        # written, or an escape. Looking for them is ten times quicker than parsing the text.
        key, values = next(iter(self.values.items()))
        spellings = b"|".join(map(_start_of, values))
        self.clue = re.compile(rb"%b\s*:\s*(?:%b)" % (_start_of(key), spellings))
        words = "".join(word for word in (key, *values) if isinstance(word, str))
        self.escape = re.compile(rb"\\u00[2-7]" if _PLAIN_TEXT.fullmatch(words) else rb"\\")

    def are_in(self, *texts: bytes) -> bool:
        """Whether each field is at the top of one of these JSON texts, or of a tick's payload."""
        if not any(self.clue.search(text) or self.escape.search(text) for text in texts):
            return False
        objects = [each for text in texts for each in top_levels(text)]
        return all(
            any(key in each and _same(each[key], value) for each in objects for value in values)
            for key, values in self.values.items()
        )

    def sift(self, texts: Sequence[bytes]) -> list[bytes]:
        page = b"".join(texts)  # Most pages have no match, and one look at all is the quickest.
        if b"\\" in page and self.escape.search(page):
            return [text for text in texts if self.clue.search(text) or self.escape.search(text)]
        return [*filter(self.clue.search, texts)] if self.clue.search(page) else []

    def with_both_kinds_of_id(self) -> Where:
        """These fields, such that 4711 and "4711" are the same."""
        return {
            key: AnyOf((*values, *(twin for value in values for twin in _twins(value))))
            for key, values in self.values.items()
        }

    def written(self) -> tuple[list[re.Pattern[bytes]], list[re.Pattern[bytes]]]:
        """Each key, and each whole field, as JSON or Python writes it within some other text."""
        keys = [rb"%b\s*:\s*" % _written(key) for key in self.values]
        values = [b"(?:%b)" % b"|".join(map(_written, each)) for each in self.values.values()]
        fields = (key + value for key, value in zip(keys, values, strict=True))
        return [*map(re.compile, keys)], [*map(re.compile, fields)]


def parse_where(conditions: Iterable[str]) -> Where:
    """Read conditions such as `userId=7`. Typed text has no types, so that finds 7 and "7"."""
    where: dict[str, AnyOf] = {}
    for condition in conditions:
        [(field, operator, value)] = _CONDITION.findall(condition.strip())[:1]
        field = _unquoted(field.strip())
        if not (field and operator):
            raise InvalidValue(f"the condition {condition!r} is not FIELD=VALUE, like userId=7")
        if operator not in ("=", "=="):
            raise InvalidValue(
                f"the condition {condition!r} has the operator {operator}, but only = is "
                "supported; if that is part of the value, put the value in quotes"
            )
        if field in where:
            raise InvalidValue(
                f"the conditions name {field!r} twice, and a task must meet every one; "
                "use one value at a time"
            )
        where[field] = AnyOf(_readings(condition, value.strip()))
    return where


def _readings(condition: str, text: str) -> tuple[Any, ...]:
    if re.search(r"\s(and|or|&&|\|\|)\s+\S+?\s*[=<>!]", _without_quoted(text), re.IGNORECASE):
        raise InvalidValue(
            f"{condition!r} looks like several conditions; give each on its own, "
            "or put the value in quotes"
        )
    with suppress(ValueError, RecursionError):
        value = json.loads(text.lower() if text.isalpha() else text)
        json.dumps(value, allow_nan=False)  # an id such as 1e999 is no number, and is not null
        return (value,) if isinstance(value, str) else (value, text)
    return (_unquoted(text),)


def _unquoted(text: str) -> str:
    is_quoted = len(text) > 1 and text[0] + text[-1] in ('""', "''", "\u201c\u201d", "\u2018\u2019")
    return text[1:-1] if is_quoted else text


def _without_quoted(text: str) -> str:
    return re.sub(r""""[^"]*"|'[^']*'""", "''", text)


def _as_json(value: Any) -> Any:
    # Ids of these types have one spelling in JSON. A Decimal has many, so it is refused.
    if isinstance(value, Enum):
        return _as_json(value.value)
    if isinstance(value, UUID):
        return str(value)
    if isinstance(value, date) and not isinstance(value, datetime):
        return value.isoformat()
    # An int is kept as it is, because `stringify` would refuse a large one.
    return value if type(value) is int else json.loads(stringify(value))


def _twins(value: Any) -> list[Any]:
    if isinstance(value, str):
        return [int(value)] if re.fullmatch(r"0|-?[1-9][0-9]{0,99}", value) else []
    return [str(value)] if type(value) is int else []


def _same(one: Any, other: Any) -> bool:
    """As JSON values: 1 is 1.0, but not true."""
    if one != other:
        return False
    if isinstance(one, dict):
        return all(_same(one[key], other[key]) for key in one)
    if isinstance(one, list):
        return all(map(_same, one, other))
    return isinstance(one, bool) == isinstance(other, bool)


def _start_of(value: Any) -> bytes:
    """A pattern that fits the start of every way to write a value in JSON without escapes."""
    if isinstance(value, str):
        return re.escape(b'"%b"' % value.encode(errors="surrogatepass"))
    if isinstance(value, dict | list):
        return rb"[{\[]"
    if value is None or isinstance(value, bool):
        return json.dumps(value).encode()
    return rb"-?%d(?![0-9])|%b" % (abs(int(value)), _NOT_AN_INTEGER)


def _written(value: Any) -> bytes:
    spellings = {repr(value), json.dumps(value), json.dumps(value, ensure_ascii=False)}
    spellings.add(json.dumps(value, ensure_ascii=False, separators=(",", ":")))
    choices = b"|".join(re.escape(each.encode(errors="backslashreplace")) for each in spellings)
    is_number = type(value) in (int, float)
    return rb"(?:%b)(?:\.0+)?(?![0-9eE]|\.[0-9])" % choices if is_number else b"(?:%b)" % choices
