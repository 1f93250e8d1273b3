"""Turning a signature of signatures.py and its Lua file into a command for Redis.

A Lua file is written as a function's body, and can use these things beyond Redis's own:

- `args.NAME` is the argument of that name. The file returns its reply as a table by name.
- `keys.NAME` is the key of that name in keys.py. Each one that it mentions is declared to Redis.
- `require('NAME')` gives the module lua/shared/NAME.lua, which is sent along with it.
  `require('../NAME')` runs the whole script lua/NAME.lua, and gives its reply.
"""

import posixpath
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from hashlib import sha1
from importlib.resources import files
from typing import Any, Generic, NewType, TypeVar, dataclass_transform, get_args, get_type_hints

from . import script_types
from .connection.refusals import result
from .keys import BULK_SETS, Keys

Command = tuple[bytes | str | float, ...]
Reply = TypeVar("Reply")
Key = NewType("Key", bytes)  # the type of an argument that names a key

# Some managed servers refuse longer requests.
MOST_WORDS = 3000

_SOURCES: dict[object, bytes] = {}  # by digest
# The pattern begins with a literal, which makes it many times quicker than one that begins with \b.
_KEY_NAME = re.compile(r"keys(?<!\wkeys)\.(\w+)")
# All modules share one function, as making a function for each would cost every call of a script.
_REQUIRE = """
local loaded = {}
local require
local function load_module(name)
%s
end
function require(name)
  loaded[name] = loaded[name] or load_module(name)
  return loaded[name]
end
"""


@dataclass_transform()
class Script(Generic[Reply]):
    """The base of the signatures. The fields of `ReadPage` are the arguments of read_page.lua."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        dataclass(cls)


class _Program:
    """What is worked out once for each signature."""

    def __init__(self, signature: type[Script[Any]]) -> None:
        kinds = get_type_hints(signature)
        [reply] = get_args(signature.__orig_bases__[0])  # type: ignore[attr-defined]
        self.key_arguments = [name for name, kind in kinds.items() if kind is Key]
        kinds = {name: kind for name, kind in kinds.items() if kind is not Key}
        self.write = script_types.fields_writer(kinds)
        self.read = script_types.python_reader(reply)

        body = _lua_file(re.sub(r"(?<=.)(?=[A-Z])", "_", signature.__name__).lower())
        modules = _modules(body)
        self.key_names = sorted(set(_KEY_NAME.findall(modules + body)) - {"bulk_count"})
        arguments = [f"{name} = KEYS[{at}]" for at, name in enumerate(self.key_arguments, 1)]
        arguments += (f"{name} = {script_types.lua_reader(kind)}" for name, kind in kinds.items())
        lines = [
            _lua_file("shared/prelude"),
            "local args = {" + ", ".join(arguments) + "}",
            _REQUIRE % modules,
            f"local reply = (function()\n{body}end)()",
            "return " + script_types.lua_writer(reply, "reply"),
        ]
        source = self._with_key_numbers("\n".join(lines)).encode()
        self.digest = sha1(source, usedforsecurity=False).hexdigest()
        _SOURCES[self.digest] = source

    def _with_key_numbers(self, source: str) -> str:
        """Replace `keys.NAME` with its place in KEYS, so that names cost nothing at run time."""
        places = {"bulk_count": str(BULK_SETS)}
        count = len(self.key_arguments)
        for name in self.key_names:
            if name == "bulk":
                source = source.replace("keys.bulk[", f"KEYS[{count} + ")
                count += BULK_SETS
            else:
                count += 1
                places[name] = f"KEYS[{count}]"
        return _KEY_NAME.sub(lambda found: places[found[1]], source)


def _lua_file(name: str) -> str:
    """Its text without the comments, which Redis has no use for."""
    text = (files(__package__) / "lua" / f"{name}.lua").read_text()
    return re.sub(r"^ *--.*\n| -- .*", "", text, flags=re.MULTILINE)


def _modules(body: str) -> str:
    """The definitions of all the modules that `body` requires, directly or through others."""
    texts: dict[str, str] = {}
    unread = [body]
    while unread:
        for name in re.findall(r"require\('([\w./]+)'\)", unread.pop()):
            if name not in texts:
                texts[name] = _lua_file(posixpath.normpath(f"shared/{name}"))
                unread.append(texts[name])
    return "".join(f"if name == '{name}' then\n{text}end\n" for name, text in texts.items())


_program: Callable[[type], _Program] = cache(_Program)


class Scripts:
    """Makes the commands for one queue's keys."""

    def __init__(self, keys: Keys) -> None:
        self._keys = keys
        self._heads: dict[_Program, Command] = {}

    def command(self, script: Script[Any]) -> Command:
        program = _program(type(script))
        head = self._heads.get(program) or self._head(program, script)
        return (*head, *program.write(script))

    def _head(self, program: _Program, script: Script[Any]) -> Command:
        """The words before the arguments. They are kept, unless an argument is among the keys."""
        keys: list[bytes] = [getattr(script, name) for name in program.key_arguments]
        for name in program.key_names:
            keys += self._keys.bulk if name == "bulk" else [getattr(self._keys, name)]
        head: Command = ("EVALSHA", program.digest, len(keys), *keys, self._keys.channel)
        if not program.key_arguments:
            self._heads[program] = head
        return head


def read_reply(script: Script[Reply], reply: Any) -> Reply:
    """The reply as its signature declares it. Raises the reply if it is an error."""
    read, reply = _program(type(script)).read, result(reply)
    return read(reply) if read else reply  # type: ignore[no-any-return]


def digest_of(signature: type[Script[Any]]) -> str:
    return _program(signature).digest


def with_source(by_digest: Command) -> Command:
    """The same call for a server that lacks the script. It caches the script as well."""
    return ("EVAL", _SOURCES[by_digest[1]], *by_digest[2:])
