"""How the types that signatures.py declares cross between Python and Lua.

    In Python      In Lua
    bytes, str     a string
    float          a string, because Lua would print a score rounded
    int            a number
    bool           a boolean
    X | None       the value, or false
    list[X]        a table by position
    a NamedTuple   a table by name
    a signature    a table of its arguments by name

Redis carries only flat words to a script, and only nested lists back. For each direction, one
function here makes the Python side of the conversion and one makes the Lua side.
"""

from collections.abc import Callable, Sequence
from itertools import chain
from types import NoneType, UnionType
from typing import Any, get_args, get_origin, get_type_hints

Word = bytes | str | float
Writer = Callable[[Any], Sequence[Word]]

_AS_IS = (bytes, str, float, int)


def _optional(kind: Any) -> Any:
    """The X of `X | None`, and None for any other type."""
    return get_args(kind)[0] if isinstance(kind, UnionType) else None


def _item(kind: Any) -> Any:
    """The X of `list[X]`, and None for any other type."""
    return get_args(kind)[0] if get_origin(kind) in (list, Sequence) else None


def _is_record(kind: Any) -> bool:
    return hasattr(kind, "_fields")


def python_writer(kind: Any) -> Writer:
    """A function that gives an argument's words."""
    if kind in _AS_IS:
        return lambda value: (value,)
    if kind is bool:
        return lambda value: (1 if value else 0,)
    if inner := _optional(kind):
        write = python_writer(inner)
        return lambda value: (0,) if value is None else (1, *write(value))
    if (item := _item(kind)) in _AS_IS:
        return lambda values: (len(values), *values)
    if item:
        write = python_writer(item)
        return lambda values: (len(values), *chain.from_iterable(map(write, values)))
    return fields_writer(get_type_hints(kind))


def fields_writer(kinds: dict[str, Any]) -> Writer:
    """The same, for these fields of a record or a signature."""
    writers = [(name, python_writer(kind)) for name, kind in kinds.items()]

    def write_fields(record: Any) -> list[Word]:
        words: list[Word] = []
        for name, write in writers:
            words += write(getattr(record, name))
        return words

    return write_fields


def lua_reader(kind: Any) -> str:
    """A Lua expression that reads what `python_writer` wrote."""
    if kind is int:
        return "tonumber(read_word())"
    if kind in _AS_IS:
        return "read_word()"
    if kind is bool:
        return "read_word() == '1'"
    if inner := _optional(kind):
        return f"read_word() == '1' and {lua_reader(inner)}"
    if item := _item(kind):
        if item in (bytes, str, float):
            return "read_words()"
        return f"read_list(function() return {lua_reader(item)} end)"
    fields = (f"{name} = {lua_reader(each)}" for name, each in get_type_hints(kind).items())
    return "{" + ", ".join(fields) + "}"


def lua_writer(kind: Any, value: str) -> str:
    """A Lua expression that turns the expression `value` into a reply."""
    kind = _optional(kind) or kind
    if _is_record(kind):
        return f"write_fields({value}, {_lua_fields_writer(kind)})"
    if _is_record(_item(kind)):
        return f"write_list({value}, {_lua_fields_writer(_item(kind))})"
    return f"{value} or false"  # A nil would cut the reply short.


def _lua_fields_writer(kind: Any) -> str:
    fields = (lua_writer(each, f"it.{name}") for name, each in get_type_hints(kind).items())
    return "function(it) return {" + ", ".join(fields) + "} end"


def python_reader(kind: Any) -> Callable[[Any], Any] | None:
    """A function that reads what `lua_writer` wrote, or None if the reply is right as it is."""
    if kind in (bytes, int, NoneType):
        return None
    if kind is str:
        return bytes.decode
    if kind in (float, bool):
        return kind  # type: ignore[no-any-return]
    if inner := _optional(kind):
        read = python_reader(inner)
        return read and (lambda value: None if value is None else read(value))
    if item := _item(kind):
        read_item = python_reader(item)
        return read_item and (lambda values: values and list(map(read_item, values)))
    return _record_reader(kind)


def _record_reader(kind: Any) -> Callable[[Any], Any]:
    readers = (python_reader(each) for each in get_type_hints(kind).values())
    to_convert = [(at, read) for at, read in enumerate(readers) if read]

    def read_record(values: list[Any]) -> Any:
        for at, read in to_convert:
            values[at] = read(values[at])
        return kind._make(values)

    return read_record
