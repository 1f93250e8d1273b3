"""How an error is stored. Failures come in floods with the same frames, so those are kept once.

The shared text has a hole for each piece that is the task's own. Those pieces are the short lines
that are not indented, an empty piece where the message starts, and last the time of the failure.
The type and the place follow the shared text behind two more holes. Version 3 of the format had
only the short lines, and its readers stop when they have no piece left for a hole.
"""

import re
from collections.abc import Callable

from ..model import error_text, wire
from ..model.error_text import ErrorText

# A short line that is not indented is an exception's message, which often names the task.
_OWN_LINE = re.compile(r"^(?!Traceback |During handling |The above )\S.{0,199}$", re.MULTILINE)
_HOLE = "\0"


def pack(attempts: int, error: str) -> tuple[bytes, bytes]:
    """The task's own detail, `attempts digest pieces`, and the shared text of that digest."""
    frames, message, time, *facts = _fields(error)
    holed = [_OWN_LINE.sub(_HOLE, frames), _OWN_LINE.sub(_HOLE, message)]
    shared = _joined([*holed, "", *facts])
    own = _joined([*_OWN_LINE.findall(frames), "", *_OWN_LINE.findall(message), time])
    return b"%d %b %b" % (attempts, wire.digest(shared), own), shared


def whole(attempts: int, error: str) -> bytes:
    """A detail that shares nothing, for plain mode, which cannot count who uses a text."""
    return b"%d  %b" % (attempts, _joined(["", *_fields(error)]))


def shared_digest(stored: bytes) -> bytes:
    """`stored` is a due time or nothing, a space, and a detail."""
    return stored.split(b" ", 3)[2]


def split_shared(text: bytes | None) -> list[str]:
    """A shared text as `unpack` takes it."""
    return [] if text is None else text.decode().split(_HOLE)


def unpack(stored: bytes, shared: list[str]) -> tuple[int, ErrorText]:
    """The attempts and the error."""
    _, attempts, digest, text = stored.decode().split(" ", 3)
    own = text.split(_HOLE)
    if len(shared) == len(own) + 3:
        start = own.index("")
        filled = [*map(str.__add__, shared, own[:-1]), shared[-4]]
        frames, message = "".join(filled[: start + 1]), "".join(filled[start + 1 :])
        error = _error(frames, message, own[-1], *shared[-2:])
    elif not digest and len(own) == 6 and not own[0]:
        error = _error(*own[1:])
    elif shared:
        error = error_text.parse(shared[0] + "".join(map(str.__add__, own, shared[1:])))
    else:
        error = error_text.parse("\n".join(own))
    return int(attempts), error


def censor_own(censor: Callable[[bytes], bytes], stored: bytes) -> bytes:
    """Change the part of a stored error that is the task's own."""
    *head, own = stored.split(b" ", 3)
    return b" ".join([*head, censor_shared(censor, own)])


def censor_shared(censor: Callable[[bytes], bytes], text: bytes) -> bytes:
    """The holes stay where they are, so that messages and traceback still fit together."""
    return b"\0".join(map(censor, text.split(b"\0")))


def _fields(text: str) -> list[str]:
    error = error_text.parse(text)
    time = "" if error.at is None else f"{error.at:.0f}"
    fields = error.frames, error.message, time, error.type or "", error.place or ""
    return [field.replace(_HOLE, r"\x00") for field in fields]


def _error(frames: str, message: str, time: str, kind: str, place: str) -> ErrorText:
    error = ErrorText.of(frames, message, kind or None, place or None)
    if time.isdecimal():  # `forget` may have replaced any piece.
        error.at = float(time)
    return error


def _joined(pieces: list[str]) -> bytes:
    return _HOLE.join(pieces).encode(errors="backslashreplace")
