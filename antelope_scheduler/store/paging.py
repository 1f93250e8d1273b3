"""Read a sorted set that others are changing, in pages of bounded cost."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from ..wire import Entry
from .link import Command, Link

PAGE_ENTRIES = 1000
PAGE_BYTES = 2**20


class Page(NamedTuple):
    entries: list[Entry]
    rank: int  # of the first entry
    ended: bool  # the set has nothing after these


def entries(reply: list[Any]) -> list[Entry]:
    """Convert a reply `WITHSCORES`."""
    return list(zip(map(float, reply[1::2]), reply[::2], strict=True))


def next_size(page: list[Entry], most: int = PAGE_ENTRIES) -> int:
    """How many entries to read next. Sizes are known only once read, so it grows in steps."""
    size = sum(len(member) for _, member in page)
    return max(1, min(most, 8 * len(page), len(page) * PAGE_BYTES // (size + 1)))


def read_page(link: Link, key: bytes, after: Entry | None, size: int, unless: bytes = b"") -> Page:
    """About `size` entries from `after` on, with no gap; none if the key `unless` exists.

    The page may begin a little earlier. It is found by rank, because an offset among equal
    scores costs time in proportion to it.
    """
    slack = 0
    while True:
        start = 0
        if after is not None:
            score, rank, below = link.pipeline(
                ("ZSCORE", key, after[1]),
                ("ZRANK", key, after[1]),
                ("ZCOUNT", key, "-inf", f"({after[0]!r}"),
            )
            in_place = None not in (score, rank) and float(score) == after[0]
            start = max(0, (rank if in_place else below - 1) - slack)
        length = size + slack + (after is not None)
        reading: Command = ("ZRANGE", key, start, start + length - 1, "WITHSCORES")
        reply, *vetoed = link.pipeline(reading, *([("EXISTS", unless)] if unless else []))
        if any(vetoed):
            return Page([], 0, True)
        page = entries(reply)
        if after is None or start == 0 or (page and page[0] <= after):
            return Page(page, start, len(page) < length)
        slack = min(4 * slack + 16, 4 * PAGE_ENTRIES)  # the ranks shifted between the two calls


def walk(link: Link, key: bytes) -> Iterator[list[Entry]]:
    """The whole set in order. An entry that stays put throughout is seen exactly once."""
    page, _, ended = read_page(link, key, None, 1)
    if not page:
        return
    yield page
    seen = page[-1]
    while not ended:
        page, _, ended = read_page(link, key, page[-1], next_size(page))
        yield [entry for entry in page if entry > seen]
        seen = max([seen, *page[-1:]])


def scan_hash(link: Link, key: bytes) -> dict[bytes, bytes]:
    """All of a hash whose values are small."""
    fields: dict[bytes, bytes] = {}
    cursor = b"0"
    while True:
        cursor, words = link.call("HSCAN", key, cursor, "COUNT", PAGE_ENTRIES)
        fields.update(zip(words[::2], words[1::2], strict=True))
        if int(cursor) == 0:
            return fields


def chunked(source: Iterable[Entry]) -> Iterator[list[Entry]]:
    """Group entries into what one command may carry."""
    chunk: list[Entry] = []
    size = 0
    for entry in source:
        chunk.append(entry)
        size += len(entry[1])
        if size >= PAGE_BYTES or len(chunk) == PAGE_ENTRIES:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk
