"""Finding what `forget` looks for in texts that are no whole JSON: errors, and cut infos."""

import re

from ..model import error_text, wire
from .filter import Filter

_GONE = b"[forgotten]"
_SHORTEST_PART = 4  # bytes. A shorter start of the text is too common to be anybody's.


class Mentions:
    def __init__(self, wanted: Filter) -> None:
        self._match = wanted.given.get("match", "").encode(errors="surrogateescape")
        self._patterns = [wanted.match] if wanted.match else []
        self._keys: list[re.Pattern[bytes]] = []
        if wanted.fields:
            self._keys, fields = wanted.fields.written()
            self._patterns = fields + self._patterns

    def are_in(self, text: bytes) -> bool:
        return all(pattern.search(text) for pattern in self._patterns)

    def may_be_in_the_start(self, start: bytes) -> bool:
        """For a text whose end was cut off. What is missing may have been in that end."""
        parts = (self._match[:size] for size in range(_SHORTEST_PART, len(self._match)))
        found = [bool(pattern.search(start)) for pattern in self._patterns]
        if not any(found) and not any(map(start.endswith, parts)):
            return False
        # If one of the fields is there with another value, it is about somebody else.
        return all(
            is_found or not key.search(start)
            for key, is_found in zip(self._keys, found, strict=False)
        )

    def censor(self, error: bytes) -> bytes:
        """Of each line that has such a mention, only the exception's type is kept."""
        if not self.are_in(error):
            return error
        for pattern in self._patterns:  # first, as a match may span lines
            error = pattern.sub(_GONE, error)
        return b"\n".join(_type_of(line) if _GONE in line else line for line in error.split(b"\n"))


def _type_of(line: bytes) -> bytes:
    kind = error_text.type_in(wire.to_text(line))
    indent = line[: len(line) - len(line.lstrip())]
    return b"%b: %b" % (kind.encode(), _GONE) if kind else indent + _GONE
