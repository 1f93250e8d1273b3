"""The failed set: one entry for each final failure, scored by its time."""

import itertools
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from ..clock import monotonic
from ..logs import log
from ..outcomes import Failed
from ..wire import Entry
from .keys import Keys
from .link import Command, Link
from .paging import entries, walk
from .queue import Queue

_ORDER = itertools.count()  # keeps failures of one instant in order, and apart
_LOG_TRIMS_EVERY = 60


@dataclass(frozen=True)
class Failure:
    task: bytes  # `handler:info`
    outcome: Failed

    @classmethod
    def decode(cls, entry: Entry) -> "Failure":
        header, _, task = entry[1].partition(b"\n")
        fields = json.loads(header)
        return cls(task, Failed(fields["attempts"], entry[0], fields["error"]))


class Failures:
    def __init__(self, link: Link, keys: Keys, queue: Queue, most: int) -> None:
        self._link = link
        self._key = keys.failed
        self._queue = queue
        self._most = most
        self._trim_logged_at = -float("inf")
        self.trimming: Command = ("ZREMRANGEBYRANK", keys.failed, 0, -most - 1)

    def recording(self, failures: list[tuple[bytes, Failed]]) -> Command:
        words: list[bytes | float] = []
        for task, failed in failures:
            header = {
                "n": f"{next(_ORDER):012}",
                "attempts": failed.attempts,
                "error": failed.error,
            }
            words += (failed.at, json.dumps(header).encode() + b"\n" + task)
        return ("ZADD", self._key, *words)

    def trimmed(self, reply: Any) -> None:
        if isinstance(reply, Exception):
            raise reply
        if reply and monotonic() > self._trim_logged_at + _LOG_TRIMS_EVERY:
            self._trim_logged_at = monotonic()
            log.warning(
                "The failed set is at max_failed (%d), so its oldest entries are being trimmed",
                self._most,
            )

    def __iter__(self) -> Iterator[Failure]:
        for page in walk(self._link, self._key):
            yield from map(Failure.decode, page)

    def remove(self, select: Callable[[bytes], bool], *, requeue_at: float | None = None) -> int:
        """Remove the selected tasks that have failed so far, and queue them again if asked."""
        _, last = self._link.pipeline(
            self._queue.type_check, ("ZRANGE", self._key, -1, -1, "WITHSCORES")
        )
        newest = entries(last)
        total = 0
        for page in walk(self._link, self._key) if newest else ():
            chosen = [e for e in page if e <= newest[0] and select(Failure.decode(e).task)]
            if chosen:
                total += self._move(chosen, requeue_at)
            if page and page[-1] >= newest[0]:
                break
        return total

    def _move(self, chosen: list[Entry], requeue_at: float | None) -> int:
        records = [record for _, record in chosen]
        if requeue_at is None:
            return int(self._link.call("ZREM", self._key, *records))
        moved = self._link.transact(
            ("ZMSCORE", self._key, *records), partial(self._requeuing, chosen, requeue_at)
        )
        self._queue.wake()
        return int(moved[-1]) if moved else 0

    def _requeuing(self, chosen: list[Entry], due: float, scores: list[Any]) -> list[Command]:
        present = [entry for entry, score in zip(chosen, scores, strict=True) if score]
        if not present:
            return []
        tasks = [(due, Failure.decode(entry).task) for entry in present]
        return [
            self._queue.adding(tasks, replace=False),
            ("ZREM", self._key, *(record for _, record in present)),
        ]
