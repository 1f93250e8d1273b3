"""Find our due tasks in a queue that also holds members which this worker must leave alone."""

import math
from bisect import bisect
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from .. import wire
from ..clock import monotonic
from ..wire import Entry
from .keys import Keys
from .link import Link
from .paging import PAGE_ENTRIES, next_size, read_page

# Sweeps are spaced by how much they pass over, which holds them to about 1% of Redis's time.
_REST_PER_MEMBER = 100e-6
_LEAST_REST = 0.05


@dataclass(frozen=True)
class Wanted:
    """What a worker can take."""

    names: Collection[bytes]
    now: float
    slots: int  # how many batches
    size: int  # how many tasks in each
    excluded: set[bytes] = field(default_factory=set)  # other threads may add to it
    allow_risky: bool = True  # whether a task that has lost two leases may be among them


@dataclass(frozen=True)
class Found:
    entries: list[Entry]  # due and ours, in order
    skipped: list[Entry]  # the new ones before and among them that are not
    next_due: float  # when the member after all those is due


class Scanner:
    """A cursor past the members at the front of the queue that are not for this worker.

    A slow sweep from the front finds what is later put among them. Used by one thread.
    """

    def __init__(self, link: Link, keys: Keys, report: Callable[[bytes | None], None]) -> None:
        self._link = link
        self._queue = keys.queue
        self._paused = keys.paused
        self._report = report
        self.passed: Entry | None = None
        self._rank = 0  # about how many members the cursor has passed
        self._size = 1
        self._last_reported: Collection[bytes | None] = ()
        self._names: Collection[bytes] = ()
        self._postponed: dict[bytes, float] = {}
        self._swept: Entry | None = None  # where a sweep under way has got to
        self._sweep_size = 1
        self._rested_since = 0.0

    def prepare(self, wanted: Wanted) -> None:
        """Go back over whatever was passed for a reason that no longer holds."""
        if wanted.names != self._names:
            self._names, self.passed = wanted.names, None
        while wanted.allow_risky and self._postponed:
            member, score = self._postponed.popitem()
            self.rewind((score, member))

    def postpone(self, entry: Entry) -> None:
        """Skip a risky task until the worker allows those again."""
        self._postponed[entry[1]] = entry[0]

    def rewind(self, entry: Entry) -> None:
        if self.passed is not None and entry <= self.passed:
            # Just below the score there is no member, so the next page begins before the entry.
            before = math.nextafter(entry[0], -math.inf)
            self.passed = (before, b"") if before > -math.inf else None

    def find(self, wanted: Wanted, most: int) -> Found:
        """Read one page. Call `advance` when it is known which of the tasks were taken."""
        start = self.passed
        page, self._rank, ended = read_page(
            self._link, self._queue, start, self._size, self._paused
        )
        if start is None:
            self._rested_since = monotonic()
        elif not page or page[0] > start:
            self.passed = None  # everything that it had passed is gone
        found: list[Entry] = []
        skipped: list[Entry] = []
        next_due = math.inf if ended else -math.inf
        for entry in page:
            if entry[0] > wanted.now or len(found) == most:
                next_due = entry[0]
                break
            if self._is_ours(entry[1], wanted):
                found.append(entry)
                continue
            if not found:
                self.passed = entry
            if start is None or entry > start:
                skipped.append(entry)
        self._rank += len(skipped)
        self._size = next_size(page, min(2 * PAGE_ENTRIES, 2 * most + 4 * len(skipped)))
        return Found(found, skipped, next_due)

    def advance(self, found: Found, taken: int) -> None:
        """Pass what was skipped among the first `taken` tasks, which have left the queue."""
        limit = found.entries[taken : taken + 1]
        if end := bisect(found.skipped, limit[0]) if limit else len(found.skipped):
            self.passed = found.skipped[end - 1]

    def sweep(self, wanted: Wanted) -> float:
        """Check a page behind the cursor, if it is time. Returns the seconds until one is owed."""
        if self.passed is None:
            self._swept = None
            return math.inf
        rest = self._rested_since + max(_LEAST_REST, self._rank * _REST_PER_MEMBER) - monotonic()
        if self._swept is None and rest > 0:
            return rest
        page, _, ended = read_page(self._link, self._queue, self._swept, self._sweep_size)
        behind = page[: bisect(page, self.passed)]
        self._sweep_size = next_size(behind)
        for index, (score, member) in enumerate(behind):
            if score <= wanted.now and self._is_ours(member, wanted):
                self.passed = behind[index - 1] if index else None
                break
        else:
            if not ended and len(behind) == len(page):
                self._swept = page[-1]
                return 0
        self._swept, self._rested_since = None, monotonic()
        return math.inf

    def _is_ours(self, member: bytes, wanted: Wanted) -> bool:
        name = wire.split(member)[1]
        if name not in wanted.names:
            if name not in self._last_reported:
                self._last_reported = (name,)
                self._report(name)
            return False
        return member not in wanted.excluded and member not in self._postponed
