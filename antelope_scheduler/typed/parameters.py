"""Reading a function's parameters, and refusing those that a task cannot carry."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from datetime import date, datetime
from enum import Enum
from inspect import Parameter
from types import NoneType, SimpleNamespace, UnionType
from typing import Annotated, Any, Literal, NewType, Union, get_args, get_origin, get_type_hints
from uuid import UUID

from pydantic.fields import FieldInfo

from ..model.errors import InvalidType, InvalidValue
from ..model.handlers import signature_of

_NOT_BY_NAME = {
    Parameter.VAR_POSITIONAL: "*{} has no names to store arguments under; take a list instead",
    Parameter.VAR_KEYWORD: "**{} would hide a misspelled argument; take a dict instead",
    Parameter.POSITIONAL_ONLY: "{} is positional-only, but arguments are stored by name; drop `/`",
}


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


def key_parameters(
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
        if not _has_one_spelling(plain_type(parameters[name].annotation)):
            raise InvalidType(
                f"key {name!r} has the type {inspect.formatannotation(parameters[name].annotation)}"
                ", in which one value has several spellings, so a task could not be found again; "
                "annotate it as str, int, bool, UUID, date or an enum"
            )
    return {name: parameters[name] for name in names}


def plain_type(annotation: Any) -> Any:
    """The type without `Annotated`, `NewType`, an alias or `| None` around it."""
    if get_origin(annotation) is Annotated:
        return plain_type(get_args(annotation)[0])
    if isinstance(annotation, NewType):
        return plain_type(annotation.__supertype__)
    if type(annotation).__name__ == "TypeAliasType":  # Python 3.11 has no such class.
        return plain_type(annotation.__value__)
    if get_origin(annotation) in (Union, UnionType):
        choices = [each for each in get_args(annotation) if each is not NoneType]
        if len(choices) == 1:
            return plain_type(choices[0])
    return annotation


def _has_one_spelling(kind: Any) -> bool:
    if get_origin(kind) is Literal:
        return all(isinstance(each, str | int | Enum | None) for each in get_args(kind))
    is_enum = isinstance(kind, type) and issubclass(kind, Enum)
    return kind in (str, int, bool, UUID) or is_enum or is_date(kind)


def is_date(kind: Any) -> bool:
    """`kind is date` would be false in a test, where freezegun replaces that class."""
    return isinstance(kind, type) and issubclass(kind, date) and not issubclass(kind, datetime)
