"""Searches: as a stream, or a page at a time from a cursor and within a time limit."""

import math
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Generic

from ..model import wire
from ..model.clock import monotonic, score_datetime
from ..model.errors import InvalidValue
from ..model.records import TaskRecord
from ..model.wire import Entry
from ..schedules.views import View
from ..store import Store
from ..store.admin.scanning import Stretch
from .actions import ActionRecord
from .filter import STATES, Filter, unknown_state
from .sources import Actions, Attempts, Failed, Item, Running, Source, Waiting
from .ticks import Schedules

_LIMIT = 50
_SECONDS = 0.3
_CURSOR_BYTES = 600  # of a member; the rest is known by its digest


@dataclass(frozen=True)
class Page(Generic[Item]):
    """With a `cursor` there is more to look at, even if this page has no items."""

    items: list[Item]
    cursor: str | None
    scanned: int


@dataclass(frozen=True)
class Count:
    """With a `cursor` the time ran out, and the rest is still to be counted."""

    waiting: int
    running: int
    failed: int
    last_failure: datetime | None
    cursor: str | None
    scanned: int

    @property
    def total(self) -> int:
        return self.waiting + self.running + self.failed


def task_sources(store: Store, wanted: Filter) -> list[Source[TaskRecord]]:
    if wanted.state not in (None, *STATES):
        raise unknown_state(wanted.state)
    if wanted.state == "done":
        return [Attempts(store, wanted)]
    return [Waiting(store, wanted), Running(store, wanted), Failed(store, wanted)]


def stream(sources: Sequence[Source[Item]]) -> Iterator[Item]:
    for source in sources:
        for stretch in source.scan():
            yield from source.describe(stretch.found)


def tasks(
    store: Store,
    wanted: Filter,
    *,
    cursor: str | None = None,
    limit: int = _LIMIT,
    seconds: float = _SECONDS,
) -> Page[TaskRecord]:
    """The waiting tasks in due order, then the running ones, then the failed ones."""
    return _page(task_sources(store, wanted), cursor, limit, seconds)


def attempts(
    store: Store,
    wanted: Filter,
    *,
    cursor: str | None = None,
    limit: int = _LIMIT,
    seconds: float = _SECONDS,
    newest_first: bool = False,
) -> Page[TaskRecord]:
    return _page([Attempts(store, wanted, newest_first)], cursor, limit, seconds)


def actions(
    store: Store,
    wanted: Filter,
    *,
    cursor: str | None = None,
    limit: int = _LIMIT,
    seconds: float = _SECONDS,
    newest_first: bool = False,
) -> Page[ActionRecord]:
    return _page([Actions(store, wanted, newest_first)], cursor, limit, seconds)


def schedules(
    store: Store,
    wanted: Filter,
    *,
    cursor: str | None = None,
    limit: int = _LIMIT,
    seconds: float = _SECONDS,
) -> Page[View]:
    return _page([Schedules(store, wanted)], cursor, limit, seconds)


def count(
    store: Store, wanted: Filter, *, cursor: str | None = None, seconds: float = math.inf
) -> Count:
    sources, deadline = task_sources(store, wanted), monotonic() + seconds
    found: Counter[str] = Counter()
    last_failure, scanned, following = None, 0, None
    for index, stretch in _stretches(sources, cursor):
        state = sources[index].state
        found[state] += len(stretch.found)
        scanned += stretch.scanned
        if stretch.found and state == "failed":
            last_failure = score_datetime(stretch.found[-1][0])
        if monotonic() > deadline:
            following = _cursor(index, stretch.last)
            break
    counts = found["waiting"], found["running"], found["failed"]
    return Count(*counts, last_failure, following, scanned)


def _page(
    sources: Sequence[Source[Item]], cursor: str | None, limit: int, seconds: float
) -> Page[Item]:
    if limit < 1:
        raise InvalidValue(f"limit {limit!r} is not allowed; pass 1 or more")
    items: list[Item] = []
    scanned, deadline = 0, monotonic() + seconds
    for index, stretch in _stretches(sources, cursor):
        taken = stretch.found[: limit - len(items)]
        items += sources[index].describe(taken)
        scanned += stretch.scanned
        if len(items) >= limit:
            return Page(items, _cursor(index, taken[-1]), scanned)
        if monotonic() > deadline:
            return Page(items, _cursor(index, stretch.last), scanned)
    return Page(items, None, scanned)


def _stretches(sources: Sequence[Source[Any]], cursor: str | None) -> Iterator[tuple[int, Stretch]]:
    """Each with the index of its source."""
    first, after = _position(sources, cursor) if cursor else (0, None)
    for index in range(first, len(sources)):
        for stretch in sources[index].scan(after if index == first else None):
            yield index, stretch


def _cursor(index: int, last: Entry) -> str:
    score, member = last
    digest = wire.digest(member) if len(member) > _CURSOR_BYTES else b""
    packed = b"%d %r %b %b" % (index, score, digest, member[:_CURSOR_BYTES])
    return urlsafe_b64encode(packed).decode().rstrip("=")


def _position(sources: Sequence[Source[Any]], cursor: str) -> tuple[int, Entry]:
    problem = InvalidValue("the cursor is not one that this search gave; start again without it")
    try:
        number, score, digest, member = urlsafe_b64decode(cursor + "==").split(b" ", 3)
        index, after = int(number), (float(score), member)
    except ValueError:
        raise problem from None
    if index not in range(len(sources)) or math.isnan(after[0]):
        raise problem
    return index, _completed(sources[index], after, digest) if digest else after


def _completed(source: Source[Any], start: Entry, digest: bytes) -> Entry:
    """The entry that begins like this and has this digest. If that has gone, its beginning."""
    everything = type(source)(source.store, Filter())
    for stretch in everything.read(start):
        for score, member in stretch.found:
            if score != start[0] or not member.startswith(start[1]):
                return start
            if wire.digest(member) == digest:
                return score, member
    return start
