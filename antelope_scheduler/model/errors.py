"""The library's exceptions. Errors of the connection and the server stay redis-py's own."""

from collections.abc import Iterator
from contextlib import contextmanager


class SchedulerError(Exception):
    """The base of every error that this library defines."""


class InvalidValue(SchedulerError, ValueError):
    """An argument breaks a rule."""


class InvalidType(InvalidValue, TypeError):
    """An argument has the wrong type."""


class UnknownHandler(InvalidValue):
    """The name was given to neither `set_handler` nor `declare_handler`."""


class ScriptsRefused(SchedulerError):
    """The server will not run the Lua scripts that atomic claim needs."""


class Abort(SchedulerError):
    """Raise this in a handler to fail the task now, without its remaining retries."""


@contextmanager
def needs_extra(extra: str, packages: str) -> Iterator[None]:
    """Put this around the imports of an extra's packages, to tell users which one they lack."""
    try:
        yield
    except ModuleNotFoundError as error:
        error.add_note(f"This needs the `{extra}` extra; pip install {packages}")
        raise
