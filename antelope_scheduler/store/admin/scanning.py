"""Going through a sorted set from a cursor, for searches."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from ...model.wire import Entry
from ..connection.link import Link
from ..keys import Keys
from ..paging import PAGE_BYTES, PAGE_ENTRIES, entries, scan_hash
from ..queue import Queue
from ..scripts import Key, Script

_CAREFUL_PAGE = 250  # entries. It is short, as it is also the first, which a screen waits for.
_SIFTED_PAGE = 2500  # Those that pass go into one request, which may have 3,000 arguments.
_DATA_STRIDE = 31
_RUN = 20  # members that a sample takes at one place
_RUNS_IN_A_READ = 25
_START_BYTES = 1000

# Given members, returns those that are worth a closer look. A read may do without it.
Sieve = Callable[[Sequence[bytes]], list[bytes]]


class Stretch(NamedTuple):
    """What one read found."""

    found: list[Entry]
    last: Entry  # where the next read goes on
    scanned: int


class Measured(NamedTuple):
    rank: int
    size: int  # 0 if the entry has gone, or those after it are large or few


@dataclass(slots=True)
class MeasurePage(Script[Measured]):
    key: Key
    member: bytes
    most: int
    most_bytes: int


@dataclass(slots=True)
class SampleMembers(Script[list[bytes]]):
    key: Key
    ranks: Sequence[int]
    length: int
    kept_bytes: int
    most_bytes: int


class Scanner:
    def __init__(self, link: Link, keys: Keys, queue: Queue) -> None:
        self._data_key = keys.data
        self._link = link
        self._queue = queue

    def size(self, key: bytes) -> int:
        return int(self._link.call("ZCARD", key))

    def fields(self, key: bytes) -> list[bytes]:
        """Of a hash whose values are small."""
        return [*scan_hash(self._link, key)]

    def sample(self, key: bytes, size: int, count: int) -> Iterator[bytes]:
        """The starts of about `count` members, in short runs that are spread over the first `size`.

        Each read is spread over all of those, so a caller that stops early still has a fair sample.
        """
        runs = min(count, size) // _RUN
        ranks = [size * run // runs for run in range(runs)]
        reads = math.ceil(runs / _RUNS_IN_A_READ)
        for read in range(reads):
            if self._queue.has_scripts:
                script = SampleMembers(Key(key), ranks[read::reads], _RUN, _START_BYTES, PAGE_BYTES)
                yield from self._queue.run(script)
                continue
            for rank in ranks[read::reads]:
                yield from (member for _, member in self._queue.read(key, rank, _RUN)[0])

    def forwards(
        self, key: bytes, after: Entry | None, sieve: Sieve | None = None, below: float = math.inf
    ) -> Iterator[Stretch]:
        """The entries after `after`, in order. With `below`, only those with a lower score."""
        has_ended = False
        while not has_ended:
            stretch = after and self._read_quickly(key, after, sieve)
            if not stretch:
                page, _, has_ended = self._queue.pager.page_after(key, after, _CAREFUL_PAGE)
                if not page:
                    return
                stretch = Stretch(page, page[-1], len(page))
            after = stretch.last
            if below < math.inf and after[0] >= below:
                yield stretch._replace(found=[entry for entry in stretch.found if entry[0] < below])
                return
            yield stretch

    def _read_quickly(self, key: bytes, after: Entry, sieve: Sieve | None) -> Stretch | None:
        """A plain ZRANGE, which is several times quicker than the pager's script.

        Returns None at the end of the set, among large members, and if the set has just changed.
        """
        if not self._queue.has_scripts:
            return None
        most = _SIFTED_PAGE if sieve else PAGE_ENTRIES
        rank, size = self._queue.run(MeasurePage(Key(key), after[1], most, PAGE_BYTES))
        if not size:
            return None
        end = rank + size - 1
        if not sieve:
            page = entries(self._link.call("ZRANGE", key, rank, end, "WITHSCORES"))
            follows = len(page) > 1 and page[0] == after
            return Stretch(page[1:], page[-1], len(page) - 1) if follows else None
        # Scores cost more to send than members do, so only those that are needed are read.
        first, members, last = self._link.pipeline(
            ("ZRANGE", key, rank, rank, "WITHSCORES"),
            ("ZRANGE", key, rank, end),
            ("ZRANGE", key, end, end, "WITHSCORES"),
        )
        if (
            entries(first) != [after]
            or not last
            or members[:1] + members[-1:] != [after[1], last[0]]
        ):
            return None
        [until], kept = entries(last), sieve(members[1:])
        scores = self._link.call("ZMSCORE", key, *kept) if kept else []
        scored = ((float(score), m) for score, m in zip(scores, kept, strict=True) if score)
        return Stretch(sorted(e for e in scored if after < e <= until), until, len(members) - 1)

    def data_pages(self, tasks: Sequence[bytes]) -> Iterator[list[bytes | None]]:
        """The data of up to 2,500 tasks, in order. A sample tells whether it fits one reply."""
        sample = self._queue.read_data(tasks[::_DATA_STRIDE])
        if sum(len(text or b"") for text in sample) * _DATA_STRIDE <= PAGE_BYTES:
            yield self._link.call("HMGET", self._data_key, *tasks)
        else:
            yield from ([text] for text in self._queue.read_data(tasks))

    def backwards(self, key: bytes, before: Entry | None) -> Iterator[Stretch]:
        """For a set of small members that is trimmed at its start, as the histories are."""
        offset = 0
        while True:
            score = "+inf" if before is None else before[0]
            limit = ("LIMIT", offset, PAGE_ENTRIES, "WITHSCORES")
            page = entries(self._link.call("ZRANGE", key, score, "-inf", "BYSCORE", "REV", *limit))
            if fresh := [entry for entry in page if before is None or entry < before]:
                yield Stretch(fresh, fresh[-1], len(fresh))
                before = fresh[-1]
            if len(page) < PAGE_ENTRIES:
                return
            # Only when a whole page has one score does the next read have to skip anything.
            offset = offset + PAGE_ENTRIES if page[-1][0] == score else 0
