"""`JSON.stringify`, to the byte: a task is removed by its exact text, whichever side added it."""

import json
import math
import re
from collections.abc import Mapping
from datetime import datetime
from decimal import Decimal
from json.encoder import encode_basestring as _quote
from typing import Any

from .clock import iso, to_ms
from .errors import InvalidType, InvalidValue

_SURROGATES = re.compile("[\ud800-\udbff][\udc00-\udfff]|[\ud800-\udfff]")
_ARRAY_INDEX = re.compile("0|[1-9][0-9]{0,9}")
_NOT_AN_INDEX = 2**32 - 1
_WORDS = {None: "null", True: "true", False: "false"}


def stringify(value: object) -> str:
    """Return what JavaScript's `JSON.stringify` returns for the same value."""
    try:
        text = _write(value)
    except RecursionError:
        raise InvalidValue("the value contains itself or nests too deeply; flatten it") from None
    return text if text.isascii() else _SURROGATES.sub(_join_or_escape, text)


def _write(value: object) -> str:
    if isinstance(value, str):
        return _quote(value)
    if value is None or isinstance(value, bool):
        return _WORDS[value]
    if isinstance(value, int):
        if abs(value) > 2**53:
            raise InvalidValue(f"JavaScript rounds {value}, being beyond 2**53; pass it as a str")
        return int.__repr__(value)
    if isinstance(value, float):
        return _write_float(value)
    if isinstance(value, Mapping):
        fields = {_key(key): item for key, item in value.items()}
        if len(fields) < len(value):
            raise InvalidValue("two keys are equal as JSON, like 1 and '1'; keep one of them")
        pairs = [f"{_quote(key)}:{_write(fields[key])}" for key in sorted(fields, key=_key_order)]
        return "{" + ",".join(pairs) + "}"
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(_write, value)) + "]"
    if isinstance(value, datetime):
        to_ms("the datetime", value)
        return f'"{iso(value)}"'
    raise InvalidType(
        f"a {type(value).__name__} is not a JSON value; "
        "use None, bool, int, float, str, list, dict or an aware datetime"
    )


def _write_float(value: float) -> str:
    if not math.isfinite(value):
        return "null"
    if value == 0:
        return "0"
    # Both languages print the shortest exact digits. They differ in when they use an exponent.
    digits = float.__repr__(value)
    if "e" not in digits:
        return digits.removesuffix(".0")
    return format(Decimal(digits), "f" if 1e-6 <= abs(value) < 1e21 else "e")


def _key(key: object) -> str:
    if isinstance(key, str):
        return key
    if isinstance(key, int):
        return _write(key)
    raise InvalidType(f"a {type(key).__name__} cannot be a JSON key; use a str")


def _key_order(key: str) -> int:
    """JavaScript lists array indices first, ascending, and then other keys as they were added."""
    is_number = key.isdigit() and _ARRAY_INDEX.fullmatch(key)
    return min(int(key), _NOT_AN_INDEX) if is_number else _NOT_AN_INDEX


def _join_or_escape(found: re.Match[str]) -> str:
    if len(found[0]) == 2:
        return found[0].encode("utf-16", "surrogatepass").decode("utf-16")
    return f"\\u{ord(found[0]):04x}"


def top_levels(text: bytes) -> list[dict[str, Any]]:
    """The fields that `where` reads: those of a JSON object, and those of a tick's payload."""
    try:
        fields = json.loads(text.decode())
    except (ValueError, RecursionError):
        return []
    if not isinstance(fields, dict):
        return []
    is_tick = "scheduleName" in fields and "scheduledAt" in fields
    if is_tick and isinstance(fields.get("payload"), dict):
        return [fields, fields["payload"]]
    return [fields]
