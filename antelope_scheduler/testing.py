"""For an application's own tests. Needs the `testing` extra.

Put `pytest_plugins = ["antelope_scheduler.testing"]` in conftest.py to get `fake_scheduler`.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta
from importlib.util import find_spec
from typing import Any

from .api.scheduler import Scheduler, default_scheduler
from .model import clock, wire
from .model import data as task_data
from .model.clock import DueTime, Duration
from .model.data import Data
from .model.errors import SchedulerError, needs_extra
from .model.handlers import DEFAULT_WAIT, Handler
from .model.outcomes import DONE
from .store.leases import Lease
from .worker.batch import Batch
from .worker.lifecycle import Lifecycle
from .worker.task import CURRENT, Task, Wrapped

with needs_extra("testing", "pytest freezegun 'fakeredis[lua]'"):
    import fakeredis
    import freezegun.api
    import pytest

_MOST_RUNS_AT_ONE_INSTANT = 200
# The helpers act on the last of these, which is the innermost that is on fakeredis.
_IN_USE = [default_scheduler]


@contextmanager
def on_fakeredis(scheduler: Scheduler = default_scheduler) -> Iterator[Scheduler]:
    """Put a scheduler on an empty fakeredis, and afterwards undo that and all else done to it."""
    settings, override = scheduler._settings, scheduler._override
    registered, schedules = scheduler._registry.snapshot(), scheduler._timetable.schedules.copy()
    client = fakeredis.FakeRedis(server=fakeredis.FakeServer())
    has_lua = find_spec("lupa") is not None
    # It holds for the application's own calls of `configure` too.
    scheduler._override = lambda given: given.changed(
        client=client, atomic_claim=given.atomic_claim and has_lua
    )
    _IN_USE.append(scheduler)
    try:
        scheduler._use(settings)
        yield scheduler
    finally:
        _IN_USE.pop()
        scheduler.shutdown()
        scheduler._override = override
        scheduler._registry.restore(registered)
        scheduler._timetable.schedules = schedules
        scheduler._use(settings)


@pytest.fixture
def fake_scheduler() -> Iterator[Scheduler]:
    """The default scheduler, with the application's handlers, on an empty fakeredis."""
    with on_fakeredis() as scheduler:
        yield scheduler


def advance(
    duration: Duration, scheduler: Scheduler | None = None, *, raise_errors: bool = False
) -> int:
    """Move freezegun's clock forward, and run each task and tick at its own due time.

    Returns the number of attempts.
    """
    scheduler, runs = scheduler or _scheduler_on_fakeredis(), list[int]()
    for _ in _stops(scheduler, duration, runs):
        runs.append(scheduler.run_tasks(raise_errors=raise_errors))
    return sum(runs)


async def advance_async(
    duration: Duration, scheduler: Scheduler | None = None, *, raise_errors: bool = False
) -> int:
    """`advance`, with `async def` handlers on the caller's loop."""
    scheduler, runs = scheduler or _scheduler_on_fakeredis(), list[int]()
    for _ in _stops(scheduler, duration, runs):
        runs.append(await scheduler.aio.run_tasks(raise_errors=raise_errors))
    return sum(runs)


def _scheduler_on_fakeredis() -> Scheduler:
    """A test that forgets the fixture must not run a real queue's tasks before their time."""
    scheduler = _IN_USE[-1]
    scheduler._before_use()
    if not isinstance(scheduler._settings.client, fakeredis.FakeRedis):
        raise SchedulerError(
            "advance() would run the tasks of a real Redis before their time; give the test the "
            "fake_scheduler fixture, or pass scheduler= if that server is only for tests"
        )
    return scheduler


def _stops(scheduler: Scheduler, duration: Duration, runs: list[int]) -> Iterator[None]:
    """Take the frozen clock through a duration, and stop wherever there is something to run.

    At each stop, the caller runs the tasks, and adds the number of their attempts to `runs`.
    """
    end = clock.ms_from_now(clock.seconds("duration", duration))
    if not freezegun.api.freeze_factories:
        raise SchedulerError("the clock is not frozen; call advance() inside freeze_time()")
    if scheduler._supervisor.is_listening():
        raise SchedulerError("a listener would race with advance(); call shutdown() first")
    while True:
        for _ in range(1 + _MOST_RUNS_AT_ONE_INSTANT):
            yield
            views, now = scheduler._store.views, clock.now_ms()
            due, _ = views.due_now(now)
            if not (due and runs[-1]):  # Otherwise the run may have made these due.
                break
        else:
            raise SchedulerError(
                f"tasks kept falling due at once for {_MOST_RUNS_AT_ONE_INSTANT} runs, so the "
                "clock cannot move on; give the task that books itself a delay"
            )
        if now >= end:
            return
        stop = min(views.next_due(now), views.next_room_in_a_rate(now) if due else math.inf, end)
        next_second = (now // 1000 + 1) * 1000  # Ticks fall on whole seconds.
        if next_second < stop and (tick := next(scheduler.list_ticks(next_second, stop), None)):
            stop = clock.to_ms("the tick", tick.scheduled_at)
        microseconds = max(1, round((stop - clock.now_ms()) * 1000))
        freezegun.api.freeze_factories[-1].tick(timedelta(microseconds=microseconds))


@dataclass(frozen=True)
class Repeated:
    """The next run that a handler has asked for."""

    due_at: datetime
    data: dict[str, Any] | None  # None if it leaves the data as it is


@dataclass(frozen=True)
class FakeAttempt:
    task: Task

    @property
    def repeated(self) -> Repeated | None:
        """What the last call of `repeat` asked for, or None if there was none."""
        if (next_run := self.task._next_run) is None:
            return None
        return Repeated(clock.to_datetime(next_run.at), task_data.decode(next_run.data))


@contextmanager
def fake_attempt(
    handler_name: str,
    task_info: str,
    *,
    data: Data | None = None,
    due_time: DueTime = timedelta(0),
    attempt: int = 1,
    scheduler: Scheduler | None = None,
) -> Iterator[FakeAttempt]:
    """Give `current_task()` an attempt, for calling a handler directly. It needs no Redis."""
    handler = Handler.checked(handler_name, str, wire.NODE_RETRIES, DEFAULT_WAIT, None, None)
    name, due = handler_name.encode(), clock.due_score(due_time)
    # The real handler has the retries, which `is_last_attempt` goes by.
    handler = (scheduler or _IN_USE[-1])._registry.snapshot().handlers.get(name, handler)
    member = wire.member(name, task_info)
    if clock.count("attempt", attempt, least=1) > 1:
        member = wire.retry_member(attempt - 1, member)
    text = None if data is None else task_data.encode(data)

    batch = Batch("", lambda _: {})
    lease = Lease(batch.lease.id, members=[member], scores=[due], data=[text], names=[name])
    batch.fill(lease, {name: Wrapped.of(handler)})
    batch.allow_starts_until(math.inf)
    task = next(batch.starts(batch.groups[0], Lifecycle(lambda: None)))
    token = CURRENT.set(task)
    try:
        yield FakeAttempt(task)
    finally:
        CURRENT.reset(token)
        batch.end(task, DONE)
