"""Telling what the schedules will fire."""

import heapq
import math
import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise

from ..model.clock import monotonic, now_ms, to_datetime
from ..model.wire import Entry
from ..schedules.cron import ticks_between
from ..schedules.schedule import Schedule
from ..schedules.views import views
from ..store import Store
from ..store.paging import chunked, scan_hash

_NAMES = 200  # schedules in one read
_SAMPLE = 1000
_COUNT_SECONDS = 0.15


@dataclass(frozen=True, slots=True)
class UpcomingTick:
    """Its task is due at `scheduled_at`, plus the schedule's delay and jitter."""

    schedule_name: str
    handler_name: str
    scheduled_at: datetime
    timezone: str


def upcoming(
    store: Store, in_code: Mapping[str, Schedule], start: float, end: float, handler: str | None
) -> Iterator[UpcomingTick]:
    """The ticks from `start` until before `end`, which are Unix milliseconds.

    Saved schedules are read in the order of their next ticks, and only as far as is needed.
    """
    coming: list[tuple[int, str, Schedule]] = []  # a heap, with each schedule's next tick
    seen: set[bytes] = set()
    first = math.ceil(max(start, now_ms()) / 1000)

    def push(schedule: Schedule, earliest: int) -> None:
        instant = schedule.times.at_or_after(earliest)
        if instant * 1000 < end and instant <= schedule.latest:
            heapq.heappush(coming, (instant, schedule.name, schedule))

    def load(names: list[bytes]) -> None:
        fresh = [name for name in dict.fromkeys(names) if name not in seen]
        for schedule, next_tick in _active(store, fresh, in_code, handler):
            seen.add(schedule.name.encode())
            push(schedule, max(first, next_tick))

    def take(until: float) -> Iterator[UpcomingTick]:
        while coming and coming[0][0] * 1000 <= until:
            instant, name, schedule = heapq.heappop(coming)
            zone = schedule.times.zone.key
            yield UpcomingTick(name, schedule.handler_name, to_datetime(instant * 1000), zone)
            push(schedule, instant + 1)

    def in_order(index: bytes) -> Iterator[Entry]:
        for page in store.reader.pages(index, below=end):
            yield from page.entries

    keys = store.keys
    load([*{*scan_hash(store.link, keys.cursors), *map(str.encode, in_code)}])
    saved = heapq.merge(in_order(keys.schedules_due), in_order(keys.aliased_due))
    for page in chunked(saved, _NAMES):
        load([name for _, name in page])
        yield from take(max(page[-1][0], first * 1000))  # No later one can fire earlier.
    yield from take(end)


def count_ticks(store: Store, edges: Sequence[float]) -> tuple[list[int], bool]:
    """How many ticks come after each edge up to the next, and whether that is an estimate."""
    total = store.reader.size(store.keys.schedules)
    if total > _SAMPLE:
        names = list(store.reader.sample(store.keys.schedules, total, _SAMPLE))
    else:
        names = list(store.schedules.names())
        total = len(names)
    random.Random(0).shuffle(names)  # So that those which are read in time are a fair sample.
    counts, counted = [0] * (len(edges) - 1), 0
    deadline = monotonic() + _COUNT_SECONDS
    while counted < len(names) and monotonic() < deadline:
        some = names[counted : counted + 10]
        counted += len(some)
        for schedule, next_tick in _active(store, some, {}):
            for index, (low, high) in enumerate(pairwise(edges)):
                last = min(high // 1000, schedule.latest)
                first = max(int(low // 1000) + 1, next_tick)
                counts[index] += ticks_between(schedule.times, first, int(last))
    return [round(count * total / max(1, counted)) for count in counts], counted < total


def _active(
    store: Store, names: list[bytes], in_code: Mapping[str, Schedule], handler: str | None = None
) -> Iterator[tuple[Schedule, int]]:
    """Those that are neither paused nor ended, each with the instant of its next tick."""
    for record, schedule in views(store, in_code, now_ms(), handler, names):
        if record.next_tick and schedule:
            yield schedule, int(record.next_tick.timestamp())
