"""Which ticks an observation queues, and where it leaves the cursor. No Redis, no clock."""

import json
import math
from dataclasses import dataclass, field, replace

from ..model.clock import seconds
from .schedule import Backfill, Coalesce, Schedule, Skip

MAX_TICKS = 1000  # in one observation; a longer backfill goes on in the next
# During a deploy, old and new workers may have different definitions under one name, and each
# observation takes the cursor from the other. The displaced definition keeps its next tick for
# this many seconds, or neither of the two would ever fire.
_RESUME_WITHIN = 10


@dataclass(frozen=True)
class Cursor:
    """Where a schedule has got to, in Unix seconds."""

    cron: str
    timezone: str
    handler: str
    next: int  # the first tick not yet dealt with
    last: int = -1  # the latest tick queued, under any definition
    backfill_to: int = -1  # the ticks up to this were chosen already, and are still to be queued
    displaced: dict[str, int] = field(default_factory=dict)  # other definitions' `next`

    def encode(self) -> bytes:
        return json.dumps(vars(self)).encode()

    @property
    def definition(self) -> str:
        return f"{self.cron} {self.timezone}"

    def set_aside(self) -> "Cursor":
        """A cursor that belongs to no definition, but remembers the next tick of this one."""
        return replace(self, cron="", displaced=self.displaced | {self.definition: self.next})


@dataclass(frozen=True)
class DueTicks:
    cursor: Cursor
    ticks: list[tuple[int, int]]  # each with the earliest tick that it stands for
    dropped: tuple[int, int] | None = None  # the first and the last


def plan(schedule: Schedule, cursor: Cursor, now: float, noticed: float) -> DueTicks:
    """Choose among the ticks that are due `now`.

    A tick's lateness is measured at `noticed`, when the worker began on its backlog, so that the
    wait behind other due schedules does not use up a grace.
    """
    until = min(now, schedule.latest)
    if cursor.next > until:
        return DueTicks(cursor, [])
    cron, policy = schedule.times, schedule.missed
    resumed = isinstance(policy, Backfill) and cursor.next <= cursor.backfill_to
    latest = cursor.backfill_to if resumed else cron.at_or_before(math.floor(until))
    if latest > schedule.latest:  # `end_at` was brought forward during a backfill
        latest = cron.at_or_before(math.floor(until))
    first = cursor.next if resumed else _first_to_run(schedule, cursor.next, latest, noticed)

    ticks: list[tuple[int, int]] = []
    following = first
    while following <= latest and len(ticks) < MAX_TICKS:
        ticks.append((following, cursor.next if isinstance(policy, Coalesce) else following))
        following = cron.at_or_after(following + 1)
    dropped = None
    if first > cursor.next and not isinstance(policy, Coalesce):
        dropped = cursor.next, cron.at_or_before(first - 1)
    last = ticks[-1][0] if ticks else cursor.last
    backfill_to = latest if following <= latest else -1
    return DueTicks(
        replace(cursor, next=following, last=last, backfill_to=backfill_to), ticks, dropped
    )


def adopt(schedule: Schedule, stored: Cursor | None, restart: int | None, now: float) -> Cursor:
    """The cursor for this definition of the schedule. `restart` is where an edit has put it."""
    cron, future = schedule.times, math.floor(now) + 1
    cursor = Cursor(cron.expression, cron.zone.key, schedule.handler_name, future)
    if restart is not None:
        last = stored.last if stored else -1
        cursor = replace(cursor, next=max(restart, last + 1), last=last)
    elif stored is None:
        cursor = replace(cursor, next=schedule.earliest if schedule.start_at else future)
    elif stored.definition == cursor.definition:
        cursor = replace(stored, handler=schedule.handler_name)
    else:
        # Another definition has the cursor. Go on from where this one was displaced, if it was.
        others = (stored.set_aside() if stored.cron else stored).displaced
        others = {key: at for key, at in others.items() if at >= now - _RESUME_WITHIN}
        start = others.pop(cursor.definition, future)
        if cron.at_or_after(start + 1) < future:  # It missed several ticks, so this is a rollback.
            start = future
        start = max(start, stored.last + 1)
        cursor = replace(cursor, next=start, last=stored.last, displaced=others)
    return replace(cursor, next=cron.at_or_after(max(cursor.next, schedule.earliest)))


def _first_to_run(schedule: Schedule, earliest: int, latest: int, now: float) -> int:
    """The first of the due ticks that the policy runs. It is after `latest` if none runs."""
    cron, policy = schedule.times, schedule.missed
    if isinstance(policy, Skip) and now - latest > seconds("grace", policy.grace):
        return cron.at_or_after(latest + 1)
    wanted = policy.max_backfill if isinstance(policy, Backfill) else 1
    if wanted > latest - earliest:  # There is at most one tick a second, so all are wanted.
        return earliest
    first = latest
    while wanted > 1 and first > earliest:
        first, wanted = cron.at_or_before(first - 1), wanted - 1
    return first
