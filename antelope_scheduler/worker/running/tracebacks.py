"""An exception as the text that is stored with its task, exactly as Python would print it.

Formatting frames is most of what a failure costs, and failures come in floods from the same few
places. So the text of each stack is kept.
"""

import traceback
from contextlib import suppress
from types import CodeType, TracebackType

_MOST_KEPT = 200
_NEEDS_FRAMES = (BaseExceptionGroup, NameError, RecursionError)
_CAUSE = "\nThe above exception was the direct cause of the following exception:\n\n"
_CONTEXT = "\nDuring handling of the above exception, another exception occurred:\n\n"

# A stack is known by its files, code and instructions. Threads that race only format it twice.
_stacks: dict[tuple[tuple[str, CodeType, int], ...], str] = {}


def describe(error: BaseException) -> str:
    with suppress(Exception):  # Formatting runs the exception's own code.
        return _formatted(error)
    return type(error).__name__


def _formatted(error: BaseException) -> str:
    parts: list[str] = []  # They are collected from the last to the first.
    seen: set[int] = set()
    current = error
    while True:
        # Groups and loops are rare, and some messages, such as a NameError's, depend on the frames.
        if isinstance(current, _NEEDS_FRAMES) or id(current) in seen:
            return "".join(traceback.format_exception(error))
        seen.add(id(current))
        parts.append("".join(traceback.format_exception_only(current)))
        if current.__traceback__:
            parts.append(_stack(current.__traceback__))
        if current.__cause__ is not None:
            current = current.__cause__
            parts.append(_CAUSE)
        elif current.__context__ is not None and not current.__suppress_context__:
            current = current.__context__
            parts.append(_CONTEXT)
        else:
            return "".join(reversed(parts))


def _stack(first: TracebackType) -> str:
    places = []
    entry: TracebackType | None = first
    while entry:
        code = entry.tb_frame.f_code
        places.append((code.co_filename, code, entry.tb_lasti))
        entry = entry.tb_next
    key = tuple(places)
    text = _stacks.get(key)
    if text is None:
        if len(_stacks) >= _MOST_KEPT:
            _stacks.clear()
        text = "".join(["Traceback (most recent call last):\n", *traceback.format_tb(first)])
        _stacks[key] = text
    return text
