"""The condition `match`: a text, as it is or under one level of JSON's or `repr`'s escaping."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress

_NEVER_ESCAPED = re.compile(r"[A-Za-z0-9 _.,:@-]")
_ESCAPES = re.compile(
    rb"""(?:\\u[0-9a-fA-F]{4})+|(?:\\x[0-9a-f]{2})+|\\U000[0-9a-f]{5}|\\[bfnrt"'/\\]"""
)


class Match:
    """With `whole_words`, no ASCII letter or digit may continue the text on either side."""

    def __init__(self, text: str, *, whole_words: bool = False) -> None:
        self.literal = text.encode(errors="surrogateescape")
        escaped = [*map(_spellings, text)]
        self.pattern = re.compile(re.escape(self.literal) + b"|" + b"".join(escaped))
        # A pattern that starts with a plain letter is several times quicker to look for.
        plain = _NEVER_ESCAPED.search(text)
        self._clue = re.compile(b"".join(escaped[plain.start() if plain else 0 :]))
        word = rb"(?<![A-Za-z0-9])%b(?![A-Za-z0-9])" % re.escape(self.literal)
        self._word = re.compile(word) if whole_words else None

    def is_in(self, text: bytes) -> bool:
        if not (self.literal in text or (b"\\" in text and self.pattern.search(text))):
            return False
        if self._word is None:
            return True
        if self._word.search(unescaped(text)):
            return True
        # Only in JSON is a backslash sure to be an escape: `CORP\nancy` may be a plain text.
        return bool(self._word.search(text)) and (b"\\" in self.literal or not _is_json(text))

    def sift(self, texts: Sequence[bytes]) -> list[bytes]:
        # Most pages of a search have no match, and one look at all their text is the quickest.
        page = b"".join(texts)
        if b"\\" in page and self._clue.search(page):
            return [text for text in texts if self.literal in text or self._clue.search(text)]
        return [text for text in texts if self.literal in text] if self.literal in page else []


def _spellings(character: str) -> bytes:
    """A pattern for one character in an escaped text."""
    stored = character.encode(errors="surrogateescape")
    if _NEVER_ESCAPED.match(character):
        return re.escape(stored)
    units = character.encode("utf-16-be", "surrogatepass").hex(" ", 2).split()
    escapes = {json.dumps(character)[1:-1], ascii(character)[1:-1], repr(stored)[2:-1]}
    choices = {each.encode() for each in escapes if each.startswith("\\")}
    if character in "'/":
        choices.add(b"\\" + stored)
    if character != "\\":
        choices.add(stored)
    by_number = "".join(rf"\\u(?i:{unit})" for unit in units).encode()
    return b"(?:%b|%b)" % (b"|".join(map(re.escape, sorted(choices))), by_number)


def unescaped(text: bytes) -> bytes:
    return _ESCAPES.sub(_characters, text) if b"\\" in text else text


def _characters(escapes: re.Match[bytes]) -> bytes:
    text = escapes[0]
    if text[1:2] in b"u/":
        return str(json.loads(b'"%b"' % text)).encode(errors="surrogatepass")
    decoded = text.decode("unicode_escape")
    with suppress(UnicodeError):  # The `repr` of bytes has an escape for each byte of a character.
        decoded = decoded.encode("latin-1").decode()
    return decoded.encode(errors="surrogatepass")


def _is_json(text: bytes) -> bool:
    with suppress(ValueError, RecursionError):
        json.loads(text)
        return True
    return False
