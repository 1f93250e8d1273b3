"""Searches: as a stream, or a page at a time from a cursor and within a time limit."""

import math
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal
from zlib import crc32

from ..model import wire
from ..model.clock import monotonic
from ..model.errors import InvalidValue
from ..model.wire import Entry
from ..store import Store
from .audit import PastActions, PastAttempts
from .filter import STATES, Filter, unknown_state
from .places import (
    Count,
    Failed,
    KnownSchedules,
    Place,
    Running,
    Waiting,
)

Among = Literal["tasks", "attempts", "actions", "schedules"]

_PLACES: dict[Among, list[type[Place]]] = {
    "tasks": [Waiting, Running, Failed],
    "attempts": [PastAttempts],
    "actions": [PastActions],
    "schedules": [KnownSchedules],
}
_CURSOR_BYTES = 600  # of a member; the rest is known by its digest


@dataclass(frozen=True)
class Results:
    """With a `cursor` there is more to look at, even if there are no items here."""

    items: list[Any]
    cursor: str | None
    scanned: int


def places(store: Store, wanted: Filter, among: Among, newest_first: bool = False) -> list[Place]:
    if among == "tasks" and wanted.state not in (None, *STATES):
        raise unknown_state(wanted.state)
    if among == "tasks" and wanted.state == "done":
        among = "attempts"
    return [kind(store, wanted, newest_first) for kind in _PLACES[among]]


def stream(places: list[Place]) -> Iterator[Any]:
    for place in places:
        for page in place.scan():
            yield from place.describe(page.entries)


def count(places: list[Place]) -> Count:
    counts, fingerprint = [0] * len(places), 0
    for index, place in enumerate(places):
        for entries, *_ in place.scan():
            counts[index] += len(entries)
            fingerprint += sum(hash((crc32(member), score)) for score, member in entries)
    return replace(Count(*counts), fingerprint=fingerprint)


def page(places: list[Place], cursor: str | None, limit: int, seconds: float) -> Results:
    if limit < 1:
        raise InvalidValue(f"limit {limit!r} is not allowed; pass 1 or more")
    items: list[Any] = []
    scanned, deadline = 0, monotonic() + seconds
    first, after = _position(places, cursor) if cursor else (0, None)
    for index, place in enumerate(places[first:], first):
        for entries, last, size in place.scan(after if index == first else None):
            scanned += size
            while taken := entries[: limit - len(items)]:
                items += place.describe(taken)  # An entry that has just gone has no record.
                if len(items) >= limit:
                    return Results(items, _cursor(index, taken[-1]), scanned)
                entries = entries[len(taken) :]
            if monotonic() > deadline:
                return Results(items, _cursor(index, last), scanned)
    return Results(items, None, scanned)


def _cursor(index: int, last: Entry) -> str:
    score, member = last
    digest = wire.digest(member) if len(member) > _CURSOR_BYTES else b""
    packed = b"%d %r %b %b" % (index, score, digest, member[:_CURSOR_BYTES])
    return urlsafe_b64encode(packed).decode().rstrip("=")


def _position(places: list[Place], cursor: str) -> tuple[int, Entry]:
    problem = InvalidValue("the cursor is not one that this search gave; start again without it")
    try:
        number, score, digest, member = urlsafe_b64decode(cursor + "==").split(b" ", 3)
        index, after = int(number), (float(score), member)
    except ValueError:
        raise problem from None
    if index not in range(len(places)) or math.isnan(after[0]):
        raise problem
    return index, _completed(places[index], after, digest) if digest else after


def _completed(place: Place, start: Entry, digest: bytes) -> Entry:
    """The entry that begins like this and has this digest. If that has gone, its beginning."""
    for page in type(place)(place.store, Filter()).read(start):
        for score, member in page.entries:
            if score != start[0] or not member.startswith(start[1]):
                return start
            if wire.digest(member) == digest:
                return score, member
    return start
