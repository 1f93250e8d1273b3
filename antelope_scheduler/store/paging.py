"""The one way to read a sorted set that others are changing, in pages of bounded cost."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from ..model.wire import Entry
from .connection.link import Link
from .scripts import Key, Script
from .signatures import MeasurePage, ReadPage, SampleMembers

Item = TypeVar("Item")

PAGE_ENTRIES = 1000
PAGE_BYTES = 2**20
PLAIN_PAGE = 24  # Without a script, sizes are known only once they have arrived.
_FIRST_PAGE = 250  # It is short, as a screen waits for it.
_SIFTED_PAGE = 2500  # Those that pass go into one request, which may have 3,000 arguments.
_RUN = 20  # members that a sample takes at one place
_RUNS_IN_A_READ = 25
_START_BYTES = 1000

# Given members, returns those that are worth a closer look. A read may do without it.
Sieve = Callable[[Sequence[bytes]], list[bytes]]


class Page(NamedTuple):
    entries: list[Entry]
    last: Entry  # where the next read goes on
    scanned: int


def entries(reply: list[Any]) -> list[Entry]:
    """Convert a reply `WITHSCORES`."""
    return list(zip(map(float, reply[1::2]), reply[::2], strict=True))


class Reader:
    """`run` runs a script, and is None in plain mode. With `is_quick`, pages may go without it."""

    def __init__(
        self, link: Link, run: Callable[[Script[Any]], Any] | None, *, is_quick: bool = True
    ) -> None:
        self._link = link
        self._run = run
        self._is_quick = is_quick

    def pages(
        self,
        key: bytes,
        after: Entry | None = None,
        below: float = math.inf,
        sieve: Sieve | None = None,
    ) -> Iterator[Page]:
        """The set in order, up to a score. An entry that stays put is seen exactly once."""
        has_ended, size = False, _FIRST_PAGE if self._run and self._is_quick else PAGE_ENTRIES
        after = None if after == (-math.inf, b"") else after
        while not has_ended:
            if not (page := after and self._quick_page(key, after, sieve)):
                found, _, has_ended = self.page_after(key, after, size)
                if not found:
                    return
                page = Page(found, found[-1], len(found))
            after = page.last
            if below < math.inf and after[0] >= below:
                page = page._replace(entries=[entry for entry in page.entries if entry[0] < below])
                has_ended = True
            yield page

    def page_after(
        self, key: bytes, after: Entry | None, size: int = PAGE_ENTRIES
    ) -> tuple[list[Entry], int, bool]:
        """The entries that follow `after`, with no gap, whether or not that is still in the set.

        With them come the rank of the first, and whether the set ends there. They are read by
        rank, because an offset among equal scores costs time in proportion to it.
        """
        if after is None:
            page, ended = self._read(key, 0, size)
            return page, 0, ended
        slack = 0
        while True:
            start = max(0, self._rank_up_to(key, after) - slack)
            page, ended = self._read(key, start, size + slack + 1)
            if start > 0 and not (page and page[0] <= after):
                slack = min(4 * slack + 4, 4 * PAGE_ENTRIES)  # The ranks have just shifted.
                continue
            fresh = [entry for entry in page if entry > after]
            if fresh or ended:
                return fresh, start + len(page) - len(fresh), ended
            slack //= 8  # the overlap filled the page

    def _rank_up_to(self, key: bytes, after: Entry) -> int:
        """The rank of the last entry that is not beyond `after`."""
        score, rank, low, high = self._link.pipeline(
            ("ZSCORE", key, after[1]),
            ("ZRANK", key, after[1]),
            ("ZCOUNT", key, "-inf", f"({after[0]!r}"),
            ("ZCOUNT", key, "-inf", after[0]),
        )
        if None not in (score, rank) and float(score) == after[0]:
            return int(rank)
        middle = low  # it has gone, most often with all before it; search those of its score
        while low < high:
            probe = entries(self._link.call("ZRANGE", key, middle, middle, "WITHSCORES"))
            low, high = (middle + 1, high) if probe and probe[0] <= after else (low, middle)
            middle = (low + high) // 2
        return int(low) - 1

    def _read(self, key: bytes, rank: int, count: int) -> tuple[list[Entry], bool]:
        """At most `count` entries, and whether the set ends there."""
        if self._run:
            reply = self._run(ReadPage(Key(key), rank, count))
            return entries(reply.words), reply.has_ended
        count = min(count, PLAIN_PAGE)
        page = entries(self._link.call("ZRANGE", key, rank, rank + count - 1, "WITHSCORES"))
        return page, len(page) < count

    def _quick_page(self, key: bytes, after: Entry, sieve: Sieve | None) -> Page | None:
        """A plain ZRANGE, which is several times quicker than reading in a script.

        Returns None at the end of the set, among large members, and if the set has just changed.
        """
        if not (self._run and self._is_quick):
            return None
        most = _SIFTED_PAGE if sieve else PAGE_ENTRIES
        rank, size = self._run(MeasurePage(Key(key), after[1], most))
        if not size:
            return None
        end = rank + size - 1
        if not sieve:
            page = entries(self._link.call("ZRANGE", key, rank, end, "WITHSCORES"))
            follows = len(page) > 1 and page[0] == after
            return Page(page[1:], page[-1], len(page) - 1) if follows else None
        # Scores cost more to send than members do, so only those that are needed are read.
        first, members, last = self._link.pipeline(
            ("ZRANGE", key, rank, rank, "WITHSCORES"),
            ("ZRANGE", key, rank, end),
            ("ZRANGE", key, end, end, "WITHSCORES"),
        )
        ends = members[:1] + members[-1:]
        if not last or entries(first) != [after] or ends != [after[1], last[0]]:
            return None
        [until], kept = entries(last), sieve(members[1:])
        scores = self._link.call("ZMSCORE", key, *kept) if kept else []
        scored = ((float(score), m) for score, m in zip(scores, kept, strict=True) if score)
        return Page(sorted(e for e in scored if after < e <= until), until, len(members) - 1)

    def pages_backwards(self, key: bytes, before: Entry | None) -> Iterator[Page]:
        """For a set of small members that is trimmed at its start, as the histories are."""
        offset = 0
        while True:
            score = "+inf" if before is None else before[0]
            limit = ("LIMIT", offset, PAGE_ENTRIES, "WITHSCORES")
            page = entries(self._link.call("ZRANGE", key, score, "-inf", "BYSCORE", "REV", *limit))
            if fresh := [entry for entry in page if before is None or entry < before]:
                yield Page(fresh, fresh[-1], len(fresh))
                before = fresh[-1]
            if len(page) < PAGE_ENTRIES:
                return
            # Only when a whole page has one score does the next read have to skip anything.
            offset = offset + PAGE_ENTRIES if page[-1][0] == score else 0

    def size(self, key: bytes) -> int:
        return int(self._link.call("ZCARD", key))

    def sample(self, key: bytes, size: int, count: int) -> Iterator[bytes]:
        """The starts of about `count` members, in short runs that are spread over the first `size`.

        Each read is spread over all of those, so a caller that stops early still has a fair sample.
        """
        runs = min(count, size) // _RUN
        ranks = [size * run // runs for run in range(runs)]
        reads = math.ceil(runs / _RUNS_IN_A_READ)
        for some in (ranks[read::reads] for read in range(reads)):
            if self._run:
                yield from self._run(SampleMembers(Key(key), some, _RUN, _START_BYTES))
            else:
                yield from (member for rank in some for _, member in self._read(key, rank, _RUN)[0])


def hash_pages(link: Link, key: bytes, count: int = PAGE_ENTRIES) -> Iterator[dict[bytes, bytes]]:
    cursor = None
    while cursor != b"0":
        cursor, words = link.call("HSCAN", key, cursor or 0, "COUNT", count)
        yield dict(zip(words[::2], words[1::2], strict=True))


def scan_hash(link: Link, key: bytes) -> dict[bytes, bytes]:
    """All of a hash whose values are small."""
    return {field: value for page in hash_pages(link, key) for field, value in page.items()}


class Ahead(Iterator[Item]):
    """Items, of which the next can be made early. An error in that is raised in its turn."""

    def __init__(self, items: Iterable[Item]) -> None:
        self._items = iter(items)
        self._ready: list[Item | Exception] = []  # at most one

    def prepare(self) -> None:
        if self._ready:
            return
        try:
            self._ready.append(next(self._items))
        except Exception as error:  # This includes StopIteration.
            self._ready.append(error)

    def __next__(self) -> Item:
        self.prepare()
        item = self._ready.pop()
        if isinstance(item, Exception):
            raise item
        return item


def chunked(
    source: Iterable[Item],
    most: int = PAGE_ENTRIES,
    bytes_of: Callable[[Any], int] = lambda entry: len(entry[1]),
    count_of: Callable[[Item], int] | None = None,
) -> Iterator[list[Item]]:
    """Group items, by default entries, into what one command may carry."""
    chunk: list[Item] = []
    count = size = 0
    for item in source:
        chunk.append(item)
        count += count_of(item) if count_of else 1
        size += bytes_of(item)
        if count >= most or size >= PAGE_BYTES:
            yield chunk
            chunk, count, size = [], 0, 0
    if chunk:
        yield chunk
