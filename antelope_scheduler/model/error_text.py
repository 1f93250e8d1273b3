"""The error of an attempt: what Python prints for its exception, and the facts about it."""

import re
import traceback
from contextlib import suppress
from itertools import dropwhile
from textwrap import indent

_LONGEST = 8192  # So many characters of a traceback are kept.
_CUT = "\n[...]\n"
# An exception group is drawn with this margin, and its members with a wider one.
_MARGIN = "  | "
_MEMBER_FRAME = re.compile(r"^ +\| (?:  |Traceback ).*", re.MULTILINE)


class ErrorText(str):
    """A traceback that carries its facts with it, to wherever it is stored or shown.

    They are those of the exception that ended the attempt, and not of any that led to it.
    """

    start = 0  # The message starts here.
    type: str | None = None  # An error that is no exception, such as a worker's death, has none.
    place: str | None = None  # It is the innermost frame, as `file:line in function`.
    at: float | None = None  # A retry's error says when its attempt failed.

    @classmethod
    def of(cls, frames: str, message: str, kind: str | None, place: str | None) -> "ErrorText":
        error = cls(frames + message)
        error.start, error.type, error.place = len(frames), kind, place
        return error

    @property
    def frames(self) -> str:
        """All that Python prints before the message."""
        return self[: self.start]

    @property
    def message(self) -> str:
        """It starts with the type, and includes notes and the members of a group."""
        return self[self.start :]

    @property
    def line(self) -> str:
        """The type and the first line of the message that is not blank."""
        first, _, rest = self.message.removeprefix(_MARGIN).partition("\n")
        first = first.rstrip()
        if first == f"{self.type}:":
            first += " " + rest.lstrip().partition("\n")[0]
        return first.rstrip()

    @property
    def words(self) -> str:
        """The message without the frames that it shows for the members of a group."""
        is_group = self.message.startswith(_MARGIN)
        return _MEMBER_FRAME.sub("", self.message) if is_group else self.message


def caught(exception: BaseException) -> ErrorText:
    kind = type(exception)
    name = kind.__qualname__
    if kind.__module__ not in ("builtins", "__main__"):
        name = f"{kind.__module__}.{name}"
    with suppress(Exception):  # Formatting runs the exception's own code.
        report = traceback.TracebackException(
            kind, exception, exception.__traceback__, compact=True
        )
        text = "".join(report.format())
        start = _start_of_message(report, text)
        frame = report.stack[-1] if report.stack else None
        place = f"{frame.filename}:{frame.lineno} in {frame.name}" if frame else None
        return ErrorText.of(text[:start], text[start:], name, place)
    return ErrorText.of("", name, name, None)


def _start_of_message(report: traceback.TracebackException, text: str) -> int:
    # A SyntaxError first shows its source, on indented lines.
    lines = dropwhile(lambda line: line.startswith(" "), report.format_exception_only())
    message = "".join(lines)
    if report.exceptions is None:
        return len(text) - len(message)
    return f"\n{text}".rindex("\n" + indent(message, _MARGIN, lambda _: True))


def shortened(error: ErrorText) -> ErrorText:
    """Cut out the middle of what is too long. Frames and message each have half of the room."""
    message = _cut(error.message, max(_LONGEST // 2, _LONGEST - len(error.frames)))
    frames = _cut(error.frames, _LONGEST - len(message))
    return ErrorText.of(frames, message, error.type, error.place)


def _cut(text: str, most: int) -> str:
    if len(text) <= most:
        return text
    half = (most - len(_CUT)) // 2
    return text[:half] + _CUT + text[-half:]


def one_line(error: str) -> str:
    """The exception's type and the first line of its message."""
    return parse(error).line


# The rest reads an error that was stored as text alone, as in versions 1 to 3 of the format.

_CHAINED = re.compile(
    r"\n\n(?:During handling of the above exception, another exception occurred"
    r"|The above exception was the direct cause of the following exception):\n\n"
)
_MESSAGE = re.compile(r"^(?:  \| )?(?!Traceback \(most recent call last\):$)(\S.*)", re.MULTILINE)
_TYPE = re.compile(r"([^\W\d][\w.<>]*)(?::\s|:?$)")
_FRAME = re.compile(r'  File "(.*)", line (\d+)(?:, in (.*))?$', re.MULTILINE)


def parse(text: str) -> ErrorText:
    """Make out the facts of a text, unless it has them already."""
    if isinstance(text, ErrorText):
        return text
    start = len(text) - len(_CHAINED.split(text)[-1])
    cut = text.find(_CUT, start)
    if cut < 0:
        return _parse_part(text, start, len(text))
    before = _parse_part(text, start, cut)
    # The cut may have left half a line, which would look as if it were not indented.
    after = _parse_part(text, text.find("\n", cut + len(_CUT)) + 1 or len(text), len(text))
    has_no_message = before.start == cut
    return after if has_no_message or (after.type and after.place) else before


def _parse_part(text: str, start: int, end: int) -> ErrorText:
    message = _MESSAGE.search(text, start, end)
    split = message.start() if message else end
    place = None
    if frame := _FRAME.match(text, max(start, text.rfind('  File "', start, split)), split):
        file, line, function = frame.groups()
        place = f"{file}:{line} in {function}" if function else f"{file}:{line}"
    kind = type_in(message[1]) if message else None
    return ErrorText.of(text[:split], text[split:], kind, place)


def type_in(line: str) -> str | None:
    """The type that a line of a traceback starts with, if it looks like an exception's line."""
    found = _TYPE.match(line)
    return found[1] if found else None
