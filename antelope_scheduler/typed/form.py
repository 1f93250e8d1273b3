"""The form in which one handler's tasks are stored: the key in the info, and the rest in data."""

import inspect
import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime
from enum import Enum
from inspect import Parameter
from types import NoneType, SimpleNamespace, UnionType
from typing import Annotated, Any, Literal, NewType, Union, get_args, get_origin, get_type_hints
from uuid import UUID

from pydantic.fields import FieldInfo

from ..model.data import Data
from ..model.errors import InvalidType, InvalidValue
from ..model.handlers import signature_of
from ..model.js_json import stringify
from ..schedules.tick import is_tick
from .fields import Fields, Values
from .values import same_fields

_NOT_BY_NAME = {
    Parameter.VAR_POSITIONAL: "*{} has no names to store arguments under; take a list instead",
    Parameter.VAR_KEYWORD: "**{} would hide a misspelled argument; take a dict instead",
    Parameter.POSITIONAL_ONLY: "{} is positional-only, but arguments are stored by name; drop `/`",
}


class _Spelled(str):
    """An info that `Form.write` has made, and that therefore needs no check."""

    __slots__ = ()


class Form:
    """Turns arguments into an info and data, and back. It knows nothing of Redis."""

    def __init__(self, parameters: dict[str, Parameter], key: str | Sequence[str]) -> None:
        self._parameters = parameters
        self._positions = [
            name for name, each in parameters.items() if each.kind is not Parameter.KEYWORD_ONLY
        ]
        in_key = _key_parameters(key, parameters)
        self._key_types = {name: _plain_type(each.annotation) for name, each in in_key.items()}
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
        return _Spelled(self.info(key)), self._rest.write(arguments)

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
        if isinstance(value, datetime) and _is_date(self._key_types[name]):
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

    def is_its_own(self, info: str) -> bool:
        """Whether the info is in this form."""
        with suppress(InvalidValue):
            return isinstance(info, _Spelled) or self.read_key(info) is not None
        return False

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


def _json_object(info: str) -> Mapping[str, Any] | None:
    try:
        fields = json.loads(info)
    except (ValueError, RecursionError):
        return None
    return fields if isinstance(fields, dict) else None


def parameters_of(function: Callable[..., Any], scope: Mapping[str, Any]) -> dict[str, Parameter]:
    """Annotations that are text are looked up in `scope`, and then in the function's module."""
    if not callable(function):
        raise InvalidType(f"{function!r} is not callable; put the decorator on a function")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise InvalidType("the function is a generator, so would never run; drop `yield`")
    module = getattr(inspect.unwrap(getattr(function, "func", function)), "__globals__", {})
    found = {}
    for name, parameter in signature_of(function).parameters.items():
        if parameter.kind in _NOT_BY_NAME:
            raise InvalidType(_NOT_BY_NAME[parameter.kind].format(name))
        if isinstance(parameter.default, FieldInfo):
            raise InvalidType(
                f"{name} has a Field as its default, which a direct call would get as its value; "
                f"write `{name}: Annotated[..., Field(...)] = default`"
            )
        found[name] = parameter.replace(annotation=_annotation(parameter, module, scope))
    return found


def _annotation(parameter: Parameter, module: dict[str, Any], scope: Mapping[str, Any]) -> Any:
    if parameter.annotation is Parameter.empty:
        return Any
    # Each is resolved alone, since the return type may be imported only for type checkers.
    holder = SimpleNamespace(__annotations__={"it": parameter.annotation})
    try:
        return get_type_hints(holder, module, scope, include_extras=True)["it"]
    except NameError as error:
        raise InvalidType(
            f"the type of {parameter.name} is unknown ({error}); define or import it above the "
            "handler, and not under `if TYPE_CHECKING:`"
        ) from None


def _key_parameters(
    key: str | Sequence[str], parameters: dict[str, Parameter]
) -> dict[str, Parameter]:
    """In the order of `key`."""
    names = [key] if isinstance(key, str) else key
    if not (isinstance(names, Sequence) and all(isinstance(name, str) for name in names)):
        raise InvalidType(f"key {key!r} is not allowed; pass a name, or a tuple of names")
    if not names or len(set(names)) < len(names):
        raise InvalidValue(
            f"key {key!r} is empty or repeats a name; name each parameter that tells one task "
            "from another, once"
        )
    for name in names:
        if name not in parameters:
            raise InvalidValue(
                f"key {name!r} is no parameter of the function, which takes "
                f"({', '.join(parameters)}); pass one of those names, or a tuple of them"
            )
        if not _has_one_spelling(_plain_type(parameters[name].annotation)):
            raise InvalidType(
                f"key {name!r} has the type {inspect.formatannotation(parameters[name].annotation)}"
                ", in which one value has several spellings, so a task could not be found again; "
                "annotate it as str, int, bool, UUID, date or an enum"
            )
    return {name: parameters[name] for name in names}


def _plain_type(annotation: Any) -> Any:
    """The type without `Annotated`, `NewType`, an alias or `| None` around it."""
    if get_origin(annotation) is Annotated:
        return _plain_type(get_args(annotation)[0])
    if isinstance(annotation, NewType):
        return _plain_type(annotation.__supertype__)
    if type(annotation).__name__ == "TypeAliasType":  # Python 3.11 has no such class.
        return _plain_type(annotation.__value__)
    if get_origin(annotation) in (Union, UnionType):
        choices = [each for each in get_args(annotation) if each is not NoneType]
        if len(choices) == 1:
            return _plain_type(choices[0])
    return annotation


def _has_one_spelling(kind: Any) -> bool:
    if get_origin(kind) is Literal:
        return all(isinstance(each, str | int | Enum | None) for each in get_args(kind))
    is_enum = isinstance(kind, type) and issubclass(kind, Enum)
    return kind in (str, int, bool, UUID) or is_enum or _is_date(kind)


def _is_date(kind: Any) -> bool:
    """`kind is date` would be false in a test, where freezegun replaces that class."""
    return isinstance(kind, type) and issubclass(kind, date) and not issubclass(kind, datetime)
