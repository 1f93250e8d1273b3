"""A schedule and its policy for missed ticks: inert, checked values."""

import inspect
import math
from dataclasses import KW_ONLY, dataclass, field, replace
from datetime import datetime, timedelta, tzinfo
from functools import cached_property
from hashlib import blake2b
from typing import Any, Literal, NamedTuple

from ..model import clock, wire
from ..model.clock import Duration
from ..model.errors import InvalidType, InvalidValue
from ..model.js_json import stringify
from .cron import Cron, Every, parse_times
from .expression import split_trailing_zone, split_zone, zone_name
from .tick import Tick

OVERLAPS = ("allow", "skip", "wait")
_LAST_START = 9000  # a year that leaves room to look for ticks before dates run out


class _DefaultZone(str):
    """Tells a `timezone` that was left out from one that was given as "UTC"."""


_NO_ZONE = _DefaultZone("UTC")


class Firing(NamedTuple):
    """A tick that has no task yet. Times are Unix milliseconds."""

    at: int
    missed_from: int
    triggered: bool = False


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


def parse_missed(text: str) -> Skip | Coalesce | Backfill:
    """A policy as the command line and configuration files spell it."""
    kind, _, amount = text.partition(":")
    kind, amount = kind.strip().lower(), amount.strip()
    if kind == "skip":
        return Skip(clock.parse_duration(amount)) if amount else Skip()
    if kind == "coalesce" and not amount:
        return Coalesce()
    if kind == "backfill" and amount.isdecimal():
        return Backfill(int(amount))
    raise InvalidValue(
        f"missed {text!r} is not a policy; write skip, skip:5m, coalesce or backfill:3"
    )


@dataclass(frozen=True)
class Schedule:
    """`payload` is a JSON value, or a function of the `Tick` that returns one."""

    name: str
    cron: str | timedelta
    handler_name: str
    _: KW_ONLY
    missed: Skip | Coalesce | Backfill | Literal["skip", "coalesce"]
    timezone: str | tzinfo = _NO_ZONE
    payload: Any = field(default=None, hash=False)
    start_at: datetime | None = None
    end_at: datetime | None = None
    delay: Duration = 0
    jitter: Duration = 0
    overlap: Literal["allow", "skip", "wait"] = "allow"
    retries: int | None = None
    times: Cron | Every = field(init=False, repr=False, compare=False)
    _has_zone: bool = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        if not wire.encode("schedule name", self.name).strip():
            raise InvalidValue(f"schedule name {self.name!r} is blank; pass one such as 'report'")
        self._check_policies()
        if inspect.iscoroutinefunction(self.payload):
            raise InvalidType("payload is an async function; pass a plain one, or a JSON value")
        payload = "" if callable(self.payload) else stringify(self.payload)
        wire.member(wire.encode_name(self.handler_name), payload)

        cron, zone = self.cron, str(zone_name(self.timezone))
        if isinstance(cron, timedelta):
            cron = f"@every {clock.seconds('cron', cron, allow_zero=False):.15g}s"
        times = parse_times(cron, zone, self.earliest)
        has_zone = self.timezone is not _NO_ZONE or split_zone(cron, zone)[0] != cron
        object.__setattr__(self, "_has_zone", has_zone)
        # A trailing zone moves to `timezone`, so that both spellings are one definition.
        cron, trailing = split_trailing_zone(cron)
        if trailing:
            zone = times.zone.key
        for name, value in (("cron", cron), ("timezone", zone), ("times", times)):
            object.__setattr__(self, name, value)
        if self.start_at and self.start_at.year > _LAST_START:
            raise InvalidValue(f"start_at {self.start_at} is too far off; pause it instead")
        if self.latest < self.earliest:
            raise InvalidValue(f"end_at {self.end_at} is before the start; pass a later time")
        # This raises if the expression never fires.
        times.at_or_after(max(self.earliest, int(clock.now_ms() // 1000)))

    def _check_policies(self) -> None:
        if isinstance(self.missed, str):
            object.__setattr__(self, "missed", parse_missed(self.missed))
        if not isinstance(self.missed, Skip | Coalesce | Backfill):
            raise InvalidType(
                f"missed {self.missed!r} is not a policy; pass Skip(), Coalesce() or Backfill(n)"
            )
        overlap = self.overlap.strip().lower() if isinstance(self.overlap, str) else None
        if overlap not in OVERLAPS:
            raise InvalidValue(
                f"overlap {self.overlap!r} is unknown; pass 'allow', 'skip' or 'wait'"
            )
        object.__setattr__(self, "overlap", overlap)
        clock.seconds("delay", self.delay)
        clock.seconds("jitter", self.jitter)
        if self.retries is not None and clock.count("retries", self.retries, least=0) > 10**9:
            raise InvalidValue(f"retries {self.retries} is too many; pass at most a billion")

    @cached_property
    def earliest(self) -> int:
        """No tick is before this instant."""
        if self.start_at is None:
            return 0
        return max(0, math.ceil(clock.to_ms("start_at", self.start_at) / 1000))

    @cached_property
    def latest(self) -> float:
        """No tick is after this instant."""
        return math.inf if self.end_at is None else clock.to_ms("end_at", self.end_at) // 1000

    def zone_problem(self) -> str | None:
        """An interval ignores its zone, which matters if it looks like a time of day."""
        if not isinstance(self.times, Every) or not (cron := self.times.on_the_clock()):
            return None
        return (
            f"schedule {self.name!r} has a fixed interval, which ignores its zone "
            f"{self.times.zone.key} and any clock change there; write {cron}, or leave the zone out"
        )

    def task(self, firing: Firing) -> wire.Entry:
        """The queue entry for a tick. Calls `payload` if that is a function."""
        at, missed_from = map(clock.to_datetime, firing[:2])
        tick_id = f"{self.name}/{clock.iso(at)}"
        tick = Tick(tick_id, self.name, at, missed_from, at, retries=self.retries)
        payload = self.payload(tick) if callable(self.payload) else self.payload
        info = replace(tick, payload=payload).to_info(self.handler_name)
        wait = 0 if firing.triggered else clock.seconds("delay", self.delay) + self._jitter(tick)
        due = firing.at + round(wait * 1000, 3)
        return due, wire.member(wire.encode_name(self.handler_name), info)

    def _jitter(self, tick: Tick) -> float:
        """Seconds, in whole milliseconds, that are the same in every process."""
        if not self.jitter:
            return 0
        instant = int(tick.scheduled_at.timestamp())
        gap = self.times.at_or_after(instant + 1) - instant
        span = math.ceil(min(clock.seconds("jitter", self.jitter), gap) * 1000)
        if self.end_at:
            until_end = self.latest - instant - clock.seconds("delay", self.delay)
            span = max(1, min(span, math.floor(until_end * 1000)))
        return int.from_bytes(blake2b(tick.id.encode(), digest_size=8).digest()) % span / 1000
