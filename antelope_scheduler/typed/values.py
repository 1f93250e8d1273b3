"""Looking inside an argument: whether it came back as it was, and what pydantic's JSON cannot say.

A model's bytes that are not UTF-8 become `{"@bytes": base64}`. And where a model's unset fields
cannot be left out, as some code has filled one or a union needs its tag, `name@unset` lists them.
"""

import base64
import dataclasses
import json
import zlib
from collections import deque
from collections.abc import Iterator, Mapping
from datetime import datetime, time
from enum import Enum
from functools import cached_property
from typing import Any

from pydantic import BaseModel

_SCALARS = frozenset({str, int, float, bool, type(None)})
_SEQUENCES = (list, tuple, deque)
_SETS = (set, frozenset)
EMPTY_FACTORIES = (list, dict, set)  # These always make the same.
BYTES = "@bytes"
UNSET = "@unset"


def same(given: Any, back: Any) -> bool:
    """Whether a handler could not tell the two apart. `==` takes 1 for True, and misses more."""
    kind = type(back)
    if type(given) is not kind and not _may_arrive_as(given, kind):
        return False
    if kind in _SCALARS:
        return bool(given == back)
    if isinstance(given, dict):
        return _same_members(given, back) and all(map(same, given.values(), map(back.get, given)))
    if isinstance(given, _SEQUENCES):
        return len(given) == len(back) and all(map(same, given, back))
    if isinstance(given, _SETS):
        return _same_members(given, back)
    if isinstance(given, (datetime, time)):
        # In the hour that the end of summer time repeats, a time equals none of another zone.
        # A `time` in a named zone has no offset, and would arrive with no zone at all.
        return bool(given.isoformat() == back.isoformat() and (back.tzinfo or not given.tzinfo))
    if isinstance(given, BaseModel) and given.model_fields_set != back.model_fields_set:
        return False
    if (mine := _attributes(given)) is not None:
        return same_fields(mine, _attributes(back) or {})
    return bool(given == back)


def same_fields(given: Mapping[str, Any], back: Mapping[str, Any]) -> bool:
    return given.keys() == back.keys() and all(map(same, given.values(), map(back.get, given)))


def _may_arrive_as(given: object, kind: type) -> bool:
    if not isinstance(given, kind) or isinstance(given, Enum):
        return False
    # In a test under a frozen clock, every date is of a subclass that stands for the real class.
    return kind in (str, dict, list) or type(given).__module__ == "freezegun.api"


def _same_members(given: Any, back: Any) -> bool:
    twins = {member: member for member in back}
    return len(given) == len(twins) and all(
        member in twins and same(member, twins[member]) for member in given
    )


def _attributes(value: Any) -> Mapping[str, Any] | None:
    """All that a model or a dataclass holds, apart from what it has cached."""
    if isinstance(value, BaseModel):
        fields = {name: value.__dict__.get(name) for name in value.__pydantic_fields__}
        return fields | (value.__pydantic_extra__ or {}) | (value.__pydantic_private__ or {})
    if not dataclasses.is_dataclass(type(value)):
        return None
    names = [field.name for field in dataclasses.fields(value)]
    for name in getattr(value, "__dict__", ()):
        is_cached = isinstance(getattr(type(value), name, None), cached_property)
        if not (is_cached or name.startswith("__")):
            names.append(name)
    return {name: getattr(value, name, None) for name in names}


def _models_in(value: Any, path: str = "") -> Iterator[tuple[str, BaseModel]]:
    """Each model, with a path that leads to it in any process. A set's members share theirs."""
    if isinstance(value, BaseModel):
        yield path, value
    parts: Any
    if isinstance(value, _SEQUENCES):
        parts = enumerate(value)
    elif isinstance(value, dict):
        parts = enumerate(value.values())
    elif isinstance(value, _SETS):
        parts = (("*", member) for member in value)
    else:
        parts = (_attributes(value) or {}).items()
    for step, part in parts:
        if type(part) not in _SCALARS:
            yield from _models_in(part, f"{path}/{step}")


def has_filled_field(value: Any) -> bool:
    """What a factory or a validator has filled in, it might fill in otherwise in the worker."""
    for _, model in _models_in(value):
        for name in model.__pydantic_fields__.keys() - model.model_fields_set:
            field, held = model.__pydantic_fields__[name], model.__dict__.get(name)
            is_empty = field.default_factory in EMPTY_FACTORIES and not held
            if not (held is field.default or is_empty or same(field.default, held)):
                return True
    return False


def mark_bytes(value: Any) -> Any:
    if isinstance(value, bytes):
        return {BYTES: base64.b64encode(value).decode()}
    if isinstance(value, dict):
        return {key: mark_bytes(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [mark_bytes(item) for item in value]
    return value


def unmark_bytes(stored: Any) -> Any:
    def unmark(fields: dict[str, Any]) -> Any:
        return base64.b64decode(fields[BYTES]) if list(fields) == [BYTES] else fields

    return json.loads(json.dumps(stored), object_hook=unmark)


def note_unset(fields: dict[str, Any], name: str, value: Any) -> None:
    unset = {}
    for path, model in _models_in(value):
        if names := model.__pydantic_fields__.keys() - model.model_fields_set:
            unset[path] = sorted(names)
    if unset:
        fields[name + UNSET] = {"of": _checksum(fields[name]), "fields": unset}


def restore_unset(fields: Mapping[str, Any], name: str, value: Any) -> None:
    """A worker that does not know the note keeps it when it repeats with another value."""
    note = fields.get(name + UNSET)
    if note and note["of"] == _checksum(fields.get(name)):
        for path, model in _models_in(value):
            model.model_fields_set.difference_update(note["fields"].get(path, ()))


def _checksum(stored: Any) -> str:
    """In letters, so that a search for a customer's number does not match it."""
    digits = str(zlib.crc32(json.dumps(stored).encode()))
    return digits.translate(str.maketrans("0123456789", "abcdefghij"))
