"""When a worker observes which schedules, and the threads that call payload functions for it."""

import math
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from ..model import wire
from ..model.clock import monotonic
from ..model.logs import Outage
from ..store import Store
from ..store.worker_clock import WorkerClock
from .schedule import Schedule
from .step import GROUP, Step
from .timetable import DueSchedules, Timetable

_SLOW = 0.02  # After so many seconds, a payload function no longer holds up the next.
_LONGEST_MS = 3_600_000  # A schedule in code is looked at so often, to notice its removal.
_BREAK_MS = 2000  # A longer gap between steps shows that the worker was away, and not just busy.
_CLOSING = 0.1  # At the end, payload functions are waited for so many seconds.


class _Payloads:
    """Makes steps' tasks in turn on one thread, and starts another whenever that gets stuck."""

    def __init__(self) -> None:
        self._waiting: deque[Step] = deque()
        self._done: deque[Step] = deque()
        self._threads: list[threading.Thread] = []
        self._taken_at = 0.0

    def add(self, step: Step) -> None:
        self._waiting.append(step)

    def collect(self) -> list[Step]:
        self._threads = [thread for thread in self._threads if thread.is_alive()]
        if self._waiting and (not self._threads or monotonic() - self._taken_at > _SLOW):
            self._taken_at = monotonic()
            thread = threading.Thread(target=self._work, name="antelope-payload", daemon=True)
            thread.start()
            self._threads.append(thread)
            thread.join(_SLOW)
        return [self._done.popleft() for _ in range(min(GROUP, len(self._done)))]

    def _work(self) -> None:
        with suppress(IndexError):
            while True:
                step = self._waiting.popleft()
                self._taken_at = monotonic()
                step.make_tasks()
                self._done.append(step)

    def close(self) -> None:
        self._waiting.clear()
        deadline = monotonic() + _CLOSING
        for thread in self._threads:
            thread.join(max(0, deadline - monotonic()))


class Watch:
    """For one thread. Ticks fall on whole seconds, so it polls at most once in each.

    It calls `wake` when ticks may have been queued, or when the time of the next poll is stale.
    """

    def __init__(
        self,
        timetable: Timetable,
        store: Store,
        clock: WorkerClock,
        retry_after: float,
        wake: Callable[[], None],
    ) -> None:
        self._timetable = timetable
        self._store = store
        self._retry_after = retry_after
        self._clock = clock
        self._wake = wake
        self._backlog = DueSchedules(store)
        self._payloads = _Payloads()
        self._next: dict[str, tuple[Schedule, float]] = {}
        self._calling: dict[str, float] = {}  # It has when each went to `_payloads`.
        self._failing: dict[str, Outage] = {}
        self._polled = -1  # This is the second of the last poll.
        self._busy_since = self._stepped_at = -math.inf

    def observe(self, poll_at: float) -> float:
        """Do a bounded share of what is due. Returns the seconds until the next call.

        `poll_at` is when Redis has something for a poll, as far as this worker has heard.
        """
        now, backlog = self._clock.now_ms(), self._backlog
        if abs(now - self._stepped_at) > _BREAK_MS or not (backlog.groups or backlog.behind):
            self._busy_since = now
        wanted: set[str] = set()
        is_poll_due = now >= poll_at and now // 1000 != self._polled
        polls = not backlog.groups and (backlog.behind or is_poll_due)
        if polls:
            wanted = set(map(wire.to_text, backlog.poll(now)))
            self._polled = int(now // 1000)
        soonest = self._observe_code(now, wanted)
        works = bool(backlog.groups)
        if works:
            backlog.work(now, self._busy_since)
        if polls or works:
            self._wake()
        self._stepped_at = now
        if backlog.groups or backlog.behind:
            return 0
        # The wall clock can jump, so it is read again at least once a second.
        next_second = (now // 1000 + 1) * 1000
        next_poll = poll_at if poll_at > now else math.inf
        pause = (min(soonest, next_poll, next_second) - self._clock.now_ms()) / 1000
        return min(pause, _SLOW) if self._calling else pause

    def stalled_for(self) -> float:
        """The seconds for which a payload function has kept a tick waiting. Safe in any thread."""
        return monotonic() - min(self._calling.copy().values(), default=monotonic())

    def close(self) -> None:
        """A payload function that is stuck cannot be ended; its thread writes nothing."""
        self._payloads.close()

    def _observe_code(self, now: float, wanted: set[str]) -> float:
        """Returns the time of the next look."""
        known, self._next = self._next, {}
        for name, schedule in self._timetable.schedules.copy().items():
            last, at = known.get(name, (None, 0))
            self._next[name] = schedule, at if last is schedule and name not in wanted else 0
        due = [s for s, at in self._next.values() if at <= now and s.name not in self._calling]
        for start in range(0, len(due), GROUP):
            ready = []
            for step in self._timetable.prepare(self._store, due[start : start + GROUP], now):
                if step.firings and callable(step.schedule.payload):
                    self._calling[step.schedule.name] = monotonic()
                    self._payloads.add(step)
                else:
                    ready.append(step)
            self._commit(ready, now)
        while called := self._payloads.collect():
            for step in called:
                del self._calling[step.schedule.name]
            self._commit(called, now)
        free = (at for name, (_, at) in self._next.items() if name not in self._calling)
        return min(free, default=math.inf)

    def _commit(self, steps: list[Step], now: float) -> None:
        steps = [step for step in steps if self._timetable.has(step.schedule)]
        self._timetable.commit(self._store, steps)
        for step in steps:
            name, look = step.schedule.name, min(step.look, now + _LONGEST_MS)
            if step.error:
                self._failing.setdefault(name, Outage(f"Schedule {name!r}")).failed(step.error)
                look = now + self._retry_after * 1000
            elif outage := self._failing.pop(name, None):
                outage.over()
            self._next[name] = step.schedule, look
        if any(step.firings for step in steps):
            self._wake()
