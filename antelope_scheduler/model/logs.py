"""The library's logger, and ways to keep a lasting problem down to a few lines."""

import logging
import random
from collections.abc import Hashable, Mapping

from redis import exceptions as errors

from .clock import monotonic

log = logging.getLogger("antelope_scheduler")

_LONGEST_WAITS = (0.05, 0.1, 0.2, 0.4, 0.8, 1)  # seconds, after each failure in a row
_REMIND_AFTER = 60
_MAX_TOPICS = 100
_AWAY = (
    errors.ConnectionError,
    errors.TimeoutError,
    errors.ClusterDownError,
    errors.RedisClusterException,  # No node could be reached.
)


def log_with_traceback(
    level: int,
    message: str,
    args: tuple[object, ...],
    fields: Mapping[str, object],
    error: BaseException | None,
    text: str | None,
) -> None:
    """Like `log.log`, but `text` is the traceback already, so no formatter need make it again."""
    if not log.isEnabledFor(level):
        return
    exc_info = None if error is None else (type(error), error, error.__traceback__)
    file, line, function, _ = log.findCaller(stacklevel=2)
    record = log.makeRecord(log.name, level, file, line, message, args, exc_info, function, fields)
    if text and _prints_tracebacks_as_they_are():
        record.exc_text = text.removesuffix("\n")
    log.handle(record)


def _prints_tracebacks_as_they_are() -> bool:
    """A filter or a formatter of the application's may redact them, and must not be bypassed."""
    handlers: list[logging.Handler] = []
    logger: logging.Logger | None = log
    while logger:
        handlers += logger.handlers
        logger = logger.parent if logger.propagate else None
    return not log.filters and all(map(_is_plain, handlers))


def _is_plain(handler: logging.Handler) -> bool:
    formatter = type(handler.formatter) if handler.formatter else logging.Formatter
    # Formatters from this package only wrap the standard one.
    is_standard = formatter is logging.Formatter or formatter.__module__.startswith(log.name + ".")
    return is_standard and isinstance(handler, logging.StreamHandler) and not handler.filters


class Notices:
    """Warnings that are given once for each topic."""

    def __init__(self) -> None:
        self._given: dict[Hashable, object] = {}

    def __contains__(self, topic: Hashable) -> bool:
        """Whether there is no more to be said on it."""
        return topic in self._given or len(self._given) >= _MAX_TOPICS

    def warn(self, topic: Hashable, message: str, *args: object) -> None:
        mine = object()
        if topic not in self and self._given.setdefault(topic, mine) is mine:  # One thread wins.
            log.warning(message, *args)


def is_unreachable(error: BaseException) -> bool:
    """Whether Redis is away or starting up, as opposed to answering with an error."""
    if isinstance(error, errors.AuthenticationError):  # redis-py files it under the connection's.
        return False
    return isinstance(error, _AWAY)


class Outage:
    """A run of failures of one activity: logged at its start, once a minute, and at its end.

    One thread reports to it, and any may ask for its `problems`.
    """

    def __init__(self, activity: str) -> None:
        self._activity = activity
        self._failures = 0
        self._logged_at = 0.0
        self._has_logged_refusal = False
        self._refusal: tuple[float, str] | None = None  # It has since when, and the latest error.

    def failed(self, error: BaseException) -> float:
        """Record a failure, and return the seconds to wait before trying again."""
        now, was_refused = monotonic(), self._refusal
        if is_unreachable(error):
            self._refusal = None
        else:
            self._refusal = was_refused[0] if was_refused else now, str(error)
        # If Redis comes back only to refuse, that is news too.
        is_news = not self._failures or (self._refusal and not self._has_logged_refusal)
        if is_news or now - self._logged_at > _REMIND_AFTER:
            self._logged_at = now
            self._has_logged_refusal = self._refusal is not None
            self._log(error)
        self._failures += 1
        return random.uniform(0.02, _LONGEST_WAITS[: self._failures][-1])

    def over(self) -> bool:
        """Record a success. Returns whether it ends a run of failures."""
        if not self._failures:
            return False
        log.info("%s works again, after %d failures", self._activity, self._failures)
        self._failures, self._refusal = 0, None
        return True

    def problems(self, after: float) -> list[str]:
        """Its error, if that has lasted for over `after` seconds while Redis could be reached."""
        refusal = self._refusal
        if refusal is None or monotonic() - refusal[0] <= after:
            return []
        return [f"{self._activity} keeps failing: {refusal[1]}"]

    def _log(self, error: BaseException) -> None:
        message = "%s failed, will try again: %s"
        if isinstance(error, errors.RedisError):
            log.warning(message, self._activity, error)
        else:
            log.error(message, self._activity, error, exc_info=error)
