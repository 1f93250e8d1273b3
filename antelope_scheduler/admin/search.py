"""Finding tasks: one by its name, or many as a stream or a page at a time."""

import math
from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import TYPE_CHECKING, Any, Literal
from zlib import crc32

from ..model import wire
from ..model.clock import monotonic
from ..model.errors import InvalidValue
from ..model.records import TaskRecord
from ..model.wire import Entry
from .audit import PastActions, PastAttempts
from .filter import STATES, Filter, known_state, stored_task
from .found import Found, runs_of, with_errors
from .places import Count, Failed, KnownSchedules, Place, Running, Waiting

if TYPE_CHECKING:
    from ..api.base import Base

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


class Searches:
    """The part of `Admin` that finds things."""

    def __init__(self, scheduler: "Base") -> None:
        self._scheduler = scheduler
        self._store = scheduler._store
        self.key = self._store.keys.name
        self.channel = self._store.keys.channel.decode()

    def get(self, handler_name: str, task_info: str) -> TaskRecord | None:
        runs = with_errors(self._store, self._runs(handler_name, task_info)[:1])
        return runs[0].record() if runs else None

    def everywhere(self, handler_name: str, task_info: str) -> list[TaskRecord]:
        """All that `get` chooses from. An attempt that runs though it was removed says so."""
        runs = with_errors(self._store, self._runs(handler_name, task_info))
        return [(replace(run, state="removed") if run.is_removed else run).record() for run in runs]

    def _runs(self, handler_name: str, task_info: str) -> list[Found]:
        task = stored_task(handler_name, task_info)
        return runs_of(task, *self._store.queue.states([task], with_data=True))

    def find(self, wanted: Filter, among: Among = "tasks") -> Iterator[Any]:
        """Stream the records that the filter selects."""
        places = self._places(wanted, among)
        pages = (place.describe(page.entries) for place in places for page in place.scan())
        return chain.from_iterable(pages)

    def count(self, wanted: Filter) -> Count:
        counts, fingerprint = [0, 0, 0], 0
        for index, place in enumerate(self._places(wanted, "tasks")):
            for entries, *_ in place.scan():
                counts[index] += len(entries)
                fingerprint += sum(hash((crc32(member), score)) for score, member in entries)
        return Count(*counts, fingerprint=fingerprint)

    def page(
        self,
        wanted: Filter,
        among: Among = "tasks",
        *,
        cursor: str | None = None,
        limit: int = 50,
        seconds: float = 0.3,
        newest_first: bool = False,
    ) -> Results:
        """The next of those records, or as many as can be found in so many seconds."""
        if limit < 1:
            raise InvalidValue(f"limit {limit!r} is not allowed; pass 1 or more")
        places, items = self._places(wanted, among, newest_first), list[Any]()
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

    def _places(self, wanted: Filter, among: Among, newest_first: bool = False) -> list[Place]:
        if among == "tasks" and known_state(wanted.state, STATES) == "done":
            among = "attempts"
        return [kind(self._store, wanted, newest_first) for kind in _PLACES[among]]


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
