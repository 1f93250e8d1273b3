"""Arguments as the fields of a JSON object, by way of pydantic.

No error here quotes a value, as errors reach logs and Redis.
"""

import operator
import traceback
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import suppress
from functools import partial
from inspect import Parameter
from types import UnionType
from typing import Any, NotRequired, Union, get_args, get_origin

from pydantic import (
    AliasChoices,
    AliasPath,
    ConfigDict,
    PydanticUserError,
    TypeAdapter,
    ValidationError,
)
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails, to_json, to_jsonable_python
from typing_extensions import TypedDict  # Before Python 3.12, pydantic takes only this one.

from ..model.errors import InvalidType, InvalidValue
from .values import (
    BYTES,
    EMPTY_FACTORIES,
    UNSET,
    has_filled_field,
    mark_bytes,
    note_unset,
    restore_unset,
    same_fields,
    unmark_bytes,
)

Values = dict[str, Any]

_AS_STORED = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")
_BYTES, _UNSET = BYTES.encode(), UNSET.encode()
_MOST_PROBLEMS = 5  # in one message
# Pydantic's own messages quote the input only through these parts of their context.
_QUOTING = frozenset({"error", "encoding_error", "tag", "tz_actual"})


class Fields:
    """Some of a function's parameters."""

    def __init__(self, parameters: dict[str, Parameter], *, is_key: bool = False) -> None:
        # A key only names a task, and a database driver's own kind of UUID must name it too.
        self._same = operator.eq if is_key else same_fields
        self._alone = {name: _adapter_for(each) for name, each in parameters.items()}
        adapter = _adapter(parameters, _AS_STORED)
        self._validator, self._serializer = adapter.validator, adapter.serializer
        # A caller's text for a bytes parameter is not base64.
        self._given_validator = _adapter(parameters, None).validator
        # These are the fields that `read` looks at.
        names = {*parameters, *(path[0] for each in parameters.values() for path in _aliases(each))}
        self.names = frozenset(names | {name + UNSET for name in names})
        self._old_names = {} if is_key else _old_names(parameters)
        self._field_names = names.union(*map(_field_names, _parts(adapter.core_schema)))
        self._made_anew = [
            name
            for name, alone in self._alone.items()
            if any(map(_is_made_anew, _parts(alone.core_schema)))
        ]
        # Trying such arguments out would slow the usual add by a tenth, and could find nothing.
        self._is_plain = all(each.annotation in (str, int, bool) for each in parameters.values())

    def write(self, given: Values) -> Values:
        """Check the arguments, and that a worker will get them back as they are."""
        try:
            values = self._given_validator.validate_python(given, by_name=True)
        except Exception as error:
            raise _not_valid(error, self._field_names) from None
        for name in self._made_anew:
            if values.get(name) is not None:
                raise InvalidValue(
                    f"{name} has a type in which a factory fills what is not stored (a private "
                    "attribute, or a field with exclude=True or init=False), so the worker would "
                    "make it anew; make that an ordinary field, or give it a plain default"
                )
        return self.store(values)

    def store(self, values: Values) -> Values:
        """The fields for arguments that are valid."""
        if self._is_plain and all(map(_is_its_own_json, values.values())):
            return values
        fields = self._kept(values, self.read)
        if fields is None:
            lost = [
                name
                for name, value in values.items()
                if self._kept({name: value}, partial(self._read_alone, name)) is None
            ]
            raise _not_kept(lost or list(values))
        return fields

    def _kept(self, values: Values, read: Callable[[Values], Values]) -> Values | None:
        """Fields from which these values come back, if possible without their unset fields."""
        with suppress(Exception):  # The application's serializers may raise anything.
            if not has_filled_field(values):
                fields = self.to_fields(values)
                if self._same(values, read(fields)):
                    return fields
        with suppress(Exception):
            fields = self.to_fields(values, with_unset=True)
            if has_filled_field(read(fields)):  # A serializer has left that field out.
                return None
            for name, value in values.items():
                note_unset(fields, self._old_names.get(name, name), value)
            if self._same(values, read(fields)):
                return fields
        return None

    def to_fields(self, values: Values, with_unset: bool = False) -> Values:
        try:
            fields = self._dump(values, "json", with_unset)
        except ValueError:
            fields = {name: self._with_bytes(name, values[name], with_unset) for name in values}
        for name, old_name in self._old_names.items():
            if name in fields:
                fields[old_name] = fields.pop(name)
        return fields

    def _dump(self, values: Values, mode: str, with_unset: bool) -> Values:
        fields: Values = self._serializer.to_python(
            values,
            mode=mode,
            by_alias=False,
            exclude_unset=not with_unset,
            round_trip=True,
            warnings=False,
        )
        return fields

    def _with_bytes(self, name: str, value: Any, with_unset: bool) -> Any:
        """A model has its own settings, by which bytes are written as UTF-8 or not at all."""
        try:
            return self._dump({name: value}, "json", with_unset)[name]
        except ValueError:
            plain = self._dump({name: value}, "python", with_unset)[name]
            return to_jsonable_python(mark_bytes(plain))

    def read(self, fields: Mapping[str, Any]) -> Values:
        """Unknown fields are ignored. An argument that has a default may be missing."""
        if self._old_names:
            stale = [name for name, old_name in self._old_names.items() if old_name in fields]
            fields = {name: value for name, value in fields.items() if name not in stale}
        try:
            text = to_json(fields, inf_nan_mode="null")
        except ValueError:
            raise InvalidValue("some text has a lone surrogate, which UTF-8 cannot hold") from None
        try:
            if text.count(_BYTES):
                each = (self._read_alone(name, fields) for name in self._alone)
                return {name: value for one in each for name, value in one.items()}
            values: Values = self._validator.validate_json(text, by_name=True)
        except Exception as error:
            raise _not_valid(error, self._field_names) from None
        if text.count(_UNSET):
            for name, value in values.items():
                restore_unset(fields, self._old_names.get(name, name), value)
        return values

    def _read_alone(self, name: str, fields: Mapping[str, Any]) -> Values:
        alone, stored_name = self._alone[name], self._old_names.get(name, name)
        stored = fields.get(stored_name)
        unmarked = unmark_bytes(stored)
        if unmarked == stored:
            values = alone.validate_json(to_json(fields, inf_nan_mode="null"), by_name=True)
        else:
            values = alone.validate_python({name: unmarked}, strict=False, by_name=True)
        restore_unset(fields, stored_name, values.get(name))
        return dict(values)


def _is_its_own_json(value: object) -> bool:
    """Other text may have a lone surrogate."""
    return value.isascii() if type(value) is str else type(value) in (int, bool)


def _adapter(parameters: dict[str, Parameter], config: ConfigDict | None) -> TypeAdapter[Values]:
    annotations = {
        name: each.annotation if each.default is Parameter.empty else NotRequired[each.annotation]
        for name, each in parameters.items()
    }
    arguments: Any = TypedDict("Arguments", annotations) | None  # type: ignore[operator]
    # The `| None` is there because pydantic takes no config for a bare TypedDict.
    return TypeAdapter(arguments, config=config)


def _adapter_for(parameter: Parameter) -> TypeAdapter[Values]:
    try:
        adapter = _adapter({parameter.name: parameter}, _AS_STORED)
    except PydanticUserError as error:
        raise InvalidType(
            f"pydantic cannot write and read the type of {parameter.name}; use a dataclass or a "
            "pydantic model, or pass an id and look the object up in the handler"
        ) from error
    if any(part.get("now_op") == "future" for part in _parts(adapter.core_schema)):
        raise InvalidType(
            f"the type of {parameter.name} demands a time in the future, which may have passed "
            "when the task runs; use datetime or date, and check the time before you add the task"
        )
    return adapter


def _parts(schema: Any) -> Iterator[dict[str, Any]]:
    """Every dict in one of pydantic's schemas."""
    if isinstance(schema, dict):
        yield schema
        schema = list(schema.values())
    if isinstance(schema, list | tuple):
        for part in schema:
            yield from _parts(part)


def _is_made_anew(part: dict[str, Any]) -> bool:
    """Trying such a value out proves nothing, as `date.today` gives the same again just now."""
    private = getattr(part.get("cls"), "__private_attributes__", {})
    factories = [attribute.default_factory for attribute in private.values()]
    is_field = part.get("type") in ("model-field", "dataclass-field", "typed-dict-field")
    if is_field and (part.get("serialization_exclude") or part.get("init") is False):
        factories.append(part["schema"].get("default_factory"))
    return any(factory not in (None, *EMPTY_FACTORIES) for factory in factories)


def _field_names(part: dict[str, Any]) -> list[str]:
    if part.get("type") in ("model-fields", "typed-dict"):
        return list(part["fields"])
    return [part[key] for key in ("name", "validation_alias") if isinstance(part.get(key), str)]


def _aliases(parameter: Parameter) -> list[list[Any]]:
    """Each is a path, which has only one step unless it leads into an object."""
    alias = FieldInfo.from_annotation(parameter.annotation).validation_alias
    choices = alias.choices if isinstance(alias, AliasChoices) else [alias]
    return [each.path if isinstance(each, AliasPath) else [each] for each in choices if each]


def _hides_an_alias(annotation: Any) -> bool:
    is_union = get_origin(annotation) in (Union, UnionType)
    inner: Any = get_args(annotation) if is_union else [getattr(annotation, "__value__", Any)]
    return any(FieldInfo.from_annotation(each).validation_alias for each in inner)


def _old_names(parameters: dict[str, Parameter]) -> dict[str, str]:
    """A renamed argument is stored under its first alias, which every release reads."""
    old_names: dict[str, str] = {}
    for name, parameter in parameters.items():
        aliases = [path[0] for path in _aliases(parameter) if len(path) == 1 and path[0] != name]
        if not _aliases(parameter) and _hides_an_alias(parameter.annotation):
            raise InvalidType(
                f"{name} has an alias inside a union or a type alias, where pydantic ignores it; "
                f"write `{name}: Annotated[... | None, Field(validation_alias=...)]`"
            )
        for alias in aliases:
            if alias in parameters or alias in old_names.values():
                raise InvalidValue(
                    f"{name} has the alias {alias!r}, which is also the name of another argument; "
                    "give that one a name that has not been used before"
                )
        if aliases:
            old_names[name] = aliases[0]
    return old_names


def _not_valid(error: Exception, field_names: Container[str]) -> InvalidValue:
    """The error to raise in place of one that pydantic or a validator has raised."""
    if not isinstance(error, ValidationError):
        function = traceback.extract_tb(error.__traceback__)[-1].name
        return InvalidValue(f"the validator {function} raised {type(error).__name__}")
    problems = [
        f"{_place(problem, field_names)}: {_rule(problem)}"
        for problem in error.errors(include_input=False)[:_MOST_PROBLEMS]
    ]
    return InvalidValue("; ".join(dict.fromkeys(problems)))


def _place(problem: ErrorDetails, field_names: Container[str]) -> str:
    """A step that is no field's name may be a dict's key or a union's tag."""
    steps = [str(step) if step in field_names else "*" for step in problem["loc"]]
    return ".".join(steps) or "the arguments"


def _rule(problem: ErrorDetails) -> str:
    if "url" in problem:  # Only pydantic's own errors have a page in its manual.
        if _QUOTING.isdisjoint(problem.get("ctx", ())):
            return problem["msg"]
        if problem["msg"].startswith("Input should be"):
            return problem["msg"].partition(",")[0]
    return f"Input was refused with {problem['type']}, whose message may quote it"


def _not_kept(names: list[str]) -> InvalidValue:
    return InvalidValue(
        f"{', '.join(names)} would not come back from JSON as given, as happens with secrets, NaN, "
        "private attributes, subclasses and values whose type the annotation does not name; "
        "annotate the exact type, or pass an id and look the value up in the handler"
    )
