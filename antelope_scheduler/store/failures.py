"""The failed set: one entry for each task that has failed for good, scored by when it last did."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from ..model import wire
from ..model.clock import monotonic
from ..model.error_text import ErrorText
from ..model.logs import log
from . import tracebacks
from .paging import PAGE_ENTRIES
from .queue import CHUNK, OnQueue, Queue

_LOG_TRIMS_EVERY = 60


class Kind(NamedTuple):
    """What the failures of one group have in common."""

    handler: bytes
    type: str | None
    place: str | None

    def id(self, line: str | None = None) -> str:
        """The group's, or that of those of its failures whose error has this line."""
        whole = wire.digest(repr(tuple(self)).encode()).decode()
        return whole if line is None else f"{whole}-{wire.digest(ascii(line).encode()).decode()}"


class Failures(OnQueue):
    def __init__(self, queue: Queue, most: int | None) -> None:
        super().__init__(queue)
        self._most = most
        self._trim_logged_at = -math.inf

    def errors(self, fields: list[bytes]) -> list[tuple[int, ErrorText] | None]:
        """The attempts and the error that are kept under each field, for failures and retries."""
        stored = self._link.call("HMGET", self._keys.errors, *fields) if fields else []
        used = [tracebacks.shared_digest(each) if each else b"" for each in stored]
        digests = [*set(used)]
        texts = self._link.call("HMGET", self._keys.tracebacks, *digests) if digests else []
        shared = dict(zip(digests, map(tracebacks.split_shared, texts), strict=True))
        pairs = zip(stored, used, strict=True)
        return [tracebacks.unpack(each, shared[digest]) if each else None for each, digest in pairs]

    def retries(self) -> Iterator[dict[bytes, float]]:
        """The fields of the errors of retries, each with its due time, a few at a time."""
        keys = self._keys
        errors, failures = self._link.pipeline(("HLEN", keys.errors), ("ZCARD", keys.failures))
        cursor = None if errors > failures else b"0"  # Each failure has one error.
        while cursor != b"0":
            options = ("MATCH", "*:*", "COUNT", PAGE_ENTRIES)
            cursor, words = self._link.call("HSCAN", keys.errors, cursor or 0, *options)
            due_times = (float(stored.partition(b" ")[0]) for stored in words[1::2])
            yield dict(zip(words[::2], due_times, strict=True))

    def newest(self) -> float:
        """The time of the latest failure."""
        newest = self._link.call("ZRANGE", self._keys.failures, -1, -1, "WITHSCORES")
        return float(newest[1]) if newest else -math.inf

    def trim(self) -> None:
        """Keep to `max_failed`, if it is set."""
        if self._most is None:
            return
        while (excess := self._link.call("ZCARD", self._keys.failures) - self._most) > 0:
            oldest, *_ = self._queue.reader.page_after(
                self._keys.failures, None, min(excess, CHUNK)
            )
            taken = len(self._queue.take_failed(oldest, None)) if oldest else 0
            self._link.send([("INCRBY", self._keys.trimmed, taken)])  # a full Redis may refuse
            if monotonic() > self._trim_logged_at + _LOG_TRIMS_EVERY:
                self._trim_logged_at = monotonic()
                log.warning(
                    "The failed set is at max_failed (%d), so its oldest entries are being trimmed",
                    self._most,
                )
