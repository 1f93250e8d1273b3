"""The form in which one handler's tasks are stored: the key in the info, and the rest in data."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from inspect import Parameter
from typing import Any

from ..model.data import Data
from ..model.errors import InvalidType, InvalidValue
from ..model.js_json import stringify
from ..schedules.tick import Tick
from .fields import Fields, Values
from .parameters import is_date, key_parameters, plain_type
from .values import same_fields


class Spelled(str):
    """An info that `Form.write` has made, and that therefore needs no check."""

    __slots__ = ()


class Form:
    """Turns arguments into an info and data, and back. It knows nothing of Redis."""

    def __init__(self, parameters: dict[str, Parameter], key: str | Sequence[str]) -> None:
        self._parameters = parameters
        self._positions = [
            name for name, each in parameters.items() if each.kind is not Parameter.KEYWORD_ONLY
        ]
        in_key = key_parameters(key, parameters)
        self._key_types = {name: plain_type(each.annotation) for name, each in in_key.items()}
        self._text_keys = [name for name, kind in self._key_types.items() if kind is str]
        self._defaults, self._key_defaults = _defaults(parameters), _defaults(in_key)
        self._key = Fields(in_key, is_key=True)
        self._rest = Fields({name: each for name, each in parameters.items() if name not in in_key})
        self.key_names = list(in_key)
        self.taken_names = self._key.names | self._rest.names

    def write(self, args: Sequence[Any], kwargs: Values) -> tuple[str, Values]:
        """The info and the data for a call. Defaults outside the key are left to the worker."""
        arguments = self._by_name(args, kwargs)
        key = {name: arguments.pop(name) for name in self.key_names if name in arguments}
        return Spelled(self.info(key)), self._rest.write(arguments)

    def _by_name(self, args: Sequence[Any], kwargs: Values) -> Values:
        """`Signature.bind` would do, but takes as long as all the rest of `write`."""
        if len(args) > len(self._positions):
            raise InvalidType(
                f"{len(args)} arguments were passed by position, but the handler takes only "
                f"({', '.join(self._positions)}) that way"
            )
        arguments = dict(zip(self._positions, args, strict=False))
        for name, value in kwargs.items():
            if name not in self._parameters:
                raise InvalidType(
                    f"{name} is no parameter of the handler, which takes "
                    f"({', '.join(self._parameters)}); `using` takes replace and data"
                )
            if name in arguments:
                raise InvalidType(f"{name} was passed by position and by name; pass it once")
            arguments[name] = value
        return arguments

    def info(self, key: Values) -> str:
        """The one spelling of these key arguments, with their defaults filled in."""
        for name, value in key.items():
            self._check_key_argument(name, value)
        return self._spelled(self._key.write(self._key_defaults | key))

    def _check_key_argument(self, name: str, value: object) -> None:
        """Pydantic would convert these slips, and so name a task that the caller did not mean."""
        if name not in self._key_types:
            raise InvalidType(
                f"{name} is no part of the key; pass only ({', '.join(self.key_names)})"
            )
        if isinstance(value, bool) and self._key_types[name] is int:
            raise InvalidType(f"{name} is a bool, but the key needs an int; pass the number")
        if isinstance(value, datetime) and is_date(self._key_types[name]):
            raise InvalidType(f"{name} is a datetime, but the key needs a date; pass its .date()")

    def _spelled(self, fields: Values) -> str:
        """This is `stringify` of the key, without the cost of putting an object's keys in order."""
        try:
            pairs = [f'"{name}":{stringify(fields[name])}' for name in self.key_names]
        except InvalidValue:
            raise InvalidValue(
                f"the key ({', '.join(self.key_names)}) has an int beyond 2**53, which JavaScript "
                "would round; annotate that parameter as str"
            ) from None
        return "{" + ",".join(pairs) + "}"

    def read_key(self, info: str) -> Values | None:
        """The key arguments, or None if the info is not in this form."""
        fields = _json_object(info)
        if fields is None or list(fields) != self.key_names:
            return None
        key = self._read_key(fields)
        try:
            return key if self._spelled(self._key.to_fields(key)) == info else None
        except InvalidValue:  # An int beyond 2**53 has no spelling.
            return None

    def _read_key(self, fields: Mapping[str, Any]) -> Values:
        """An id that was stored as a number can be read as a str, and so be adopted as one."""
        for name in self._text_keys:
            if type(fields.get(name)) is int:
                fields = {**fields, name: str(fields[name])}
        return self._key.read(fields)

    def read_data(self, data: Data | None) -> Values:
        """The other arguments."""
        return self._rest.read(data or {})

    def as_stored(self, data: Values, stored: Data) -> Values:
        """The stored spelling of these arguments, if they are the same. Sets have several."""
        with suppress(InvalidValue):
            mine, theirs = (self._defaults | self.read_data(each) for each in (data, stored))
            if same_fields(mine, theirs):
                return {name: stored[name] for name in stored if name in self.taken_names}
        return data

    def unknown_fields(self, fields: Data | None) -> Values:
        """What `using` has added, and arguments that only another release has."""
        return {
            name: value for name, value in (fields or {}).items() if name not in self.taken_names
        }

    def rewrite(self, info: str, data: Data | None) -> tuple[str, Values]:
        """The info and the data, in this form, of a task that is stored in another."""
        in_info = _json_object(info)
        if in_info is None:
            raise InvalidValue("its info is not a JSON object")
        if is_tick(info):
            raise InvalidValue("it is a tick, and a schedule needs a plain handler")
        fields = {**(data or {}), **in_info}
        arguments = self._rest.store(self._rest.read(fields))
        return self.info(self._read_key(fields)), self.unknown_fields(fields) | arguments


def _defaults(parameters: dict[str, Parameter]) -> Values:
    return {name: it.default for name, it in parameters.items() if it.default is not it.empty}


def is_tick(info: str) -> bool:
    if '"scheduleName"' in info:
        with suppress(InvalidValue):
            return bool(Tick.parse(info))
    return False


def _json_object(info: str) -> Mapping[str, Any] | None:
    try:
        fields = json.loads(info)
    except (ValueError, RecursionError):
        return None
    return fields if isinstance(fields, dict) else None
