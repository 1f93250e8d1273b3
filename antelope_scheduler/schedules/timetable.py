"""A scheduler's schedules, and turning their due ticks into tasks."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from redis.exceptions import OutOfMemoryError

from ..clock import iso, monotonic, now_ms, to_datetime
from ..logs import Outage, log
from ..store import Store
from ..store.cursors import Move
from ..store.paging import PAGE_BYTES
from .plan import MAX_TICKS, Cursor, Plan, plan
from .schedule import Schedule

_GROUP = 100  # schedules in one read
_LEAST_GAP = 0.1  # seconds between a worker's observations

Result = float | BaseException  # the next cursor in milliseconds, or what the payload raised


@dataclass(frozen=True)
class _Step:
    schedule: Schedule
    plan: Plan
    move: Move


class Timetable:
    """Safe in any thread: Redis decides between observers, and the fields change atomically."""

    def __init__(self) -> None:
        self.schedules: dict[str, Schedule] = {}
        # The cursors last seen, so that no tick repeats if they are deleted from Redis.
        self._seen: WeakKeyDictionary[Store, dict[str, Cursor]] = WeakKeyDictionary()

    def remove(self, store: Store, name: str) -> bool:
        known = self.schedules.pop(name, None) is not None
        self._seen.get(store, {}).pop(name, None)
        return store.cursors.remove(name.encode()) or known

    def catch_up(self, store: Store, now: float) -> None:
        """Queue every tick that is due, however many observations that takes."""
        behind = list(self.schedules.values())
        while behind:
            try:
                results, behind = self.observe(store, behind, now), []
            except OutOfMemoryError as error:  # running the tasks is what makes room
                log.error("Schedules must wait, as Redis is full: %s", error)
                return
            for schedule, result in results:
                if isinstance(result, BaseException):
                    log.error("Schedule %r failed", schedule.name, exc_info=result)
                elif result <= now:
                    behind.append(schedule)

    def observe(
        self, store: Store, schedules: list[Schedule], now: float
    ) -> list[tuple[Schedule, Result]]:
        """Make one bounded observation of each schedule."""
        results: list[tuple[Schedule, Result]] = []
        added = set(self.schedules)  # one that is removed meanwhile must not get its cursor back
        for start in range(0, len(schedules), _GROUP):
            group = schedules[start : start + _GROUP]
            while group:  # read again those that another worker has moved first
                outrun = self._observe_group(store, group, now, results)
                group = [s for s in outrun if s.name in self.schedules or s.name not in added]
        return results

    def _observe_group(
        self,
        store: Store,
        group: list[Schedule],
        now: float,
        results: list[tuple[Schedule, Result]],
    ) -> list[Schedule]:
        seen = self._seen.setdefault(store, {})

        def steps() -> Iterator[_Step]:
            stored = store.cursors.read([schedule.name.encode() for schedule in group])
            for schedule, before in zip(group, stored, strict=True):
                try:
                    yield _prepare(schedule, before, seen.get(schedule.name), now)
                except (Exception, SystemExit) as error:
                    results.append((schedule, error))

        outrun = []
        for bundle in _bundled(steps()):
            changes = [step.move for step in bundle if step.move.after != step.move.before]
            refused = store.cursors.apply(changes) if changes else set()
            for step in bundle:
                if step.move.name in refused:
                    outrun.append(step.schedule)
                    continue
                seen[step.schedule.name] = step.plan.cursor
                results.append((step.schedule, step.plan.cursor.next * 1000))
                if step.plan.dropped:
                    log.warning(
                        "Schedule %r drops its missed ticks from %s to %s",
                        step.schedule.name,
                        *(iso(to_datetime(at * 1000)) for at in step.plan.dropped),
                    )
        return outrun


def _prepare(schedule: Schedule, before: bytes | None, seen: Cursor | None, now: float) -> _Step:
    cursor = Cursor.decode(before) if before else seen and seen.set_aside()
    planned = plan(schedule, cursor, now / 1000)
    tasks = [schedule.task(*tick) for tick in planned.ticks]
    return _Step(
        schedule, planned, Move(schedule.name.encode(), before, planned.cursor.encode(), tasks)
    )


def _bundled(steps: Iterable[_Step]) -> Iterator[list[_Step]]:
    """Group steps into transactions of bounded size."""
    bundle: list[_Step] = []
    tasks = size = 0
    for step in steps:
        bundle.append(step)
        tasks += len(step.move.tasks)
        size += sum(len(member) for _, member in step.move.tasks)
        if tasks >= MAX_TICKS or size >= PAGE_BYTES:
            yield bundle
            bundle, tasks, size = [], 0, 0
    yield bundle


class Watch:
    """One worker's view of when each schedule needs its next observation."""

    def __init__(
        self, timetable: Timetable, store: Store, retry_after: float, queued: Callable[[], None]
    ) -> None:
        self._timetable = timetable
        self._store = store
        self._retry_after = retry_after
        self._queued = queued
        self._next: dict[str, tuple[Schedule, float]] = {}
        self._failing: dict[str, Outage] = {}
        self._not_before = 0.0

    def observe(self) -> float:
        """Observe the schedules whose cursor has come. Returns the seconds until the next."""
        schedules, now = self._timetable.schedules.copy(), now_ms()
        self._next = {
            name: due for name, due in self._next.items() if schedules.get(name) is due[0]
        }
        for name, schedule in schedules.items():
            self._next.setdefault(name, (schedule, 0))
        due = [schedule for schedule, at in self._next.values() if at <= now]
        if due and monotonic() >= self._not_before:
            for schedule, result in self._timetable.observe(self._store, due, now):
                self._next[schedule.name] = schedule, self._next_time(schedule.name, result)
            self._not_before = monotonic() + _LEAST_GAP
            self._queued()
        soonest = min((at for _, at in self._next.values()), default=math.inf)
        return max((soonest - now_ms()) / 1000, self._not_before - monotonic())

    def _next_time(self, name: str, result: Result) -> float:
        if isinstance(result, BaseException):
            self._failing.setdefault(name, Outage(f"Schedule {name!r}")).failed(result)
            return now_ms() + self._retry_after * 1000
        if outage := self._failing.pop(name, None):
            outage.over()
        return result
