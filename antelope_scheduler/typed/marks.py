"""Our own marks in a task's data, for two things that pydantic's JSON cannot say.

A model's bytes that are not UTF-8 become `{"@bytes": base64}`. And where a model's unset fields
cannot be left out, as a factory has filled one or a union needs its tag, `name@unset` lists them.
"""

import base64
import json
import zlib
from collections.abc import Mapping
from typing import Any

from .values import models_in

BYTES = "@bytes"
UNSET = "@unset"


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
    for path, model in models_in(value):
        if names := model.__pydantic_fields__.keys() - model.model_fields_set:
            unset[path] = sorted(names)
    if unset:
        fields[name + UNSET] = {"of": _checksum(fields[name]), "fields": unset}


def restore_unset(fields: Mapping[str, Any], name: str, value: Any) -> None:
    """A worker that does not know the note keeps it when it repeats with another value."""
    note = fields.get(name + UNSET)
    if note and note["of"] == _checksum(fields.get(name)):
        for path, model in models_in(value):
            model.model_fields_set.difference_update(note["fields"].get(path, ()))


def _checksum(stored: Any) -> str:
    """In letters, so that a search for a customer's number does not match it."""
    digits = str(zlib.crc32(json.dumps(stored).encode()))
    return digits.translate(str.maketrans("0123456789", "abcdefghij"))
