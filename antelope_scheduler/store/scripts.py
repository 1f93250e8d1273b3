"""The Lua scripts, as commands."""

from functools import cache
from hashlib import sha1
from importlib.resources import files
from typing import TYPE_CHECKING

from .keys import Keys

if TYPE_CHECKING:
    from .link import Command

_SOURCES: dict[object, bytes] = {}


@cache
def _load(name: str) -> str:
    folder = files(__package__) / "lua"
    parts = ["prelude", "claiming", name] if name.startswith("claim_") else ["prelude", name]
    source = b"".join((folder / f"{part}.lua").read_bytes() for part in parts)
    digest = sha1(source, usedforsecurity=False).hexdigest()
    _SOURCES[digest] = source
    return digest


def command(name: str, keys: Keys, *arguments: bytes | str | float) -> "Command":
    """Every script is given the same keys, in the order that prelude.lua names them."""
    declared = (
        keys.queue,
        keys.leases,
        keys.fences,
        keys.batches,
        keys.crashes,
        keys.paused,
        keys.retries,
        keys.failed,
    )
    return ("EVALSHA", _load(name), len(declared), *declared, *arguments)


def with_source(by_digest: "Command") -> "Command":
    """The same call for a server that lacks the script. It caches the script as well."""
    return ("EVAL", _SOURCES[by_digest[1]], *by_digest[2:])
