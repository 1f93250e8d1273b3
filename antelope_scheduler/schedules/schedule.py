"""A schedule and its policy for missed ticks: inert, checked values."""

import inspect
import math
from dataclasses import KW_ONLY, dataclass, field, replace
from datetime import datetime
from typing import Any

from .. import clock, wire
from ..clock import Duration
from ..errors import InvalidType, InvalidValue
from .cron import Cron
from .tick import Tick


@dataclass(frozen=True)
class Skip:
    """Run the latest due tick if it is at most `grace` late, and no other."""

    grace: Duration = 10

    def __post_init__(self) -> None:
        clock.seconds("grace", self.grace)


@dataclass(frozen=True)
class Coalesce:
    """Run one task for all the due ticks."""


@dataclass(frozen=True)
class Backfill:
    """Run the latest `max_backfill` due ticks, oldest first."""

    max_backfill: int

    def __post_init__(self) -> None:
        clock.count("max_backfill", self.max_backfill, least=1)


@dataclass(frozen=True)
class Schedule:
    """`payload` is a JSON value, or a function of the `Tick` that returns one."""

    name: str
    cron: str
    handler_name: str
    _: KW_ONLY
    missed: Skip | Coalesce | Backfill
    timezone: str = "UTC"
    payload: Any = field(default=None, hash=False)
    start_at: datetime | None = None
    delay: Duration = 0
    times: Cron = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        if not wire.encode("schedule name", self.name).strip():
            raise InvalidValue(f"schedule name {self.name!r} is blank; pass one such as 'report'")
        if not isinstance(self.missed, Skip | Coalesce | Backfill):
            raise InvalidType(
                f"missed {self.missed!r} is not a policy; pass Skip(), Coalesce() or Backfill(n)"
            )
        if inspect.iscoroutinefunction(self.payload):
            raise InvalidType("payload is an async function; pass a plain one, or a JSON value")
        object.__setattr__(self, "times", Cron(self.cron, self.timezone))
        first = self.times.at_or_after(max(self.earliest, int(clock.now_ms() // 1000)))
        self._task(self._tick(first, first), None if callable(self.payload) else self.payload)

    @property
    def earliest(self) -> int:
        """No tick is before this instant."""
        if self.start_at is None:
            return 0
        return max(0, math.ceil(clock.to_ms("start_at", self.start_at) / 1000))

    def task(self, instant: int, missed_from: int) -> wire.Entry:
        """The queue entry for a tick. Calls `payload` if that is a function."""
        tick = self._tick(instant, missed_from)
        return self._task(tick, self.payload(tick) if callable(self.payload) else self.payload)

    def _tick(self, instant: int, missed_from: int) -> Tick:
        return Tick.at(self.name, *(clock.to_datetime(at * 1000) for at in (instant, missed_from)))

    def _task(self, tick: Tick, payload: object) -> wire.Entry:
        delay = clock.seconds("delay", self.delay)
        due = clock.to_ms("scheduled_at", tick.scheduled_at) + round(delay * 1000, 3)
        info = replace(tick, payload=payload).to_info()
        return due, wire.member(wire.encode_name(self.handler_name), info)
