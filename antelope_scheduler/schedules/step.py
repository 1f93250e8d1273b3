"""One observation of one schedule, of either kind: decide its ticks, make tasks, and commit."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from ..model import wire
from ..model.clock import iso, to_datetime
from ..model.errors import InvalidValue
from ..model.logs import log
from ..store import Store
from ..store.paging import chunked
from ..store.schedules import Move, Stored, Write
from .plan import MAX_TICKS, Cursor, DueTicks, adopt, plan
from .record import Record
from .schedule import Firing, Schedule

GROUP = 200  # schedules in one read
RECHECK_MS = 1  # A tick that is held back is due again at the next poll, but not in this one.


@dataclass(eq=False)
class Step:
    """Used by one thread at a time. Times are Unix milliseconds."""

    schedule: Schedule
    before: Stored
    record: Record
    now: float
    look: float = math.inf  # when the schedule next needs an observation
    plan: DueTicks | None = None
    firings: list[Firing] = field(default_factory=list)
    skipped: int = 0
    tasks: list[wire.Entry] = field(default_factory=list)  # those of the firings, once made
    error: BaseException | None = None
    is_outrun: bool = False  # Someone else changed the schedule first, so nothing was written.

    def advance(self, cursor: Cursor | None, noticed: float) -> None:
        """Move the cursor over the ticks that are due."""
        now = self.now / 1000
        cursor = adopt(self.schedule, cursor, self.record.restart, now)
        self.plan = plan(self.schedule, cursor, now, noticed / 1000)
        self.firings += (Firing(at * 1000, since * 1000) for at, since in self.plan.ticks)
        self.record.restart = None
        self.record.cursor = self.plan.cursor if self.record.saved else None
        following = self.plan.cursor.next
        self.look = following * 1000 if following <= self.schedule.latest else math.inf

    def admit(self, busy: bool) -> None:
        """Apply `overlap`, given whether an earlier tick's task still exists."""
        record, overlap = self.record, self.schedule.overlap
        held_back, record.held = record.held, None
        if held_back and self.firings and overlap != "allow":
            self.skipped += 1  # A later tick takes its place.
        elif held_back:
            self.firings.insert(0, held_back)
        if overlap == "allow":
            record.live = None
            return
        room = 0 if busy else 1
        too_many = self.firings[room:]
        del self.firings[room:]
        if too_many and overlap == "wait":
            record.held = too_many.pop()
        self.skipped += len(too_many)
        record.skipped += self.skipped

    def make_tasks(self) -> None:
        """Or keep the error. This calls the payload function, if there is one."""
        try:
            self.tasks = [self.schedule.task(firing) for firing in self.firings]
        except (Exception, SystemExit) as error:
            self.error = error

    def write(self) -> Write | None:
        """None if nothing changes, or there is an error."""
        if not (self.tasks or self.error):
            self.make_tasks()
        if self.error:
            return None
        record, before = self.record, self.before
        if self.tasks and self.schedule.overlap != "allow":
            record.live = self.tasks[-1][1].decode()
        # The cursor of a schedule in code goes to the hash.
        cursor = self.plan.cursor.encode() if self.plan and not record.saved else None
        write = record.write(
            self.schedule.name.encode(),
            self._next_due(),
            cursor=None if cursor == before.cursor else cursor,
            moved_at=self.now if self.plan else None,
            tasks=self.tasks,
            skipped=self.skipped,
        )
        is_same = write.record == before.record and write.due == before.due
        return write if write.cursor or not is_same else None

    def _next_due(self) -> float:
        """When a worker should next read the schedule, if it is a saved one."""
        if self.record.paused:
            due = math.inf
        elif self.plan:
            due = self.look
        else:  # A trigger leaves the beat as it is.
            due = self.before.due
        return min(due, self.now + RECHECK_MS) if self.record.held else due


def check_overlap(schedule: Schedule, atomic_claim: bool) -> None:
    if schedule.overlap != "allow" and not atomic_claim:
        raise InvalidValue(
            f"overlap={schedule.overlap!r} needs atomic_claim=True, as Redis otherwise does not "
            "know of a running task; turn that on, or use overlap='allow'"
        )


def admit_all(store: Store, steps: Sequence[Step]) -> None:
    """Apply `overlap` to each, after looking up the tasks of their last ticks together."""
    asked = {
        step: step.record.live.encode()
        for step in steps
        if step.record.live and (step.firings or step.record.held)
    }
    alive = store.queue.alive([*asked.values()]) if asked else []
    busy = dict(zip(asked, alive, strict=True))
    for step in steps:
        step.admit(busy.get(step, False))


def commit(store: Store, steps: Sequence[Step]) -> None:
    """Write the steps. One that is outrun needs another look at once."""
    moves = ((step.before, write) for step in steps if (write := step.write()))
    refused: set[bytes] = set()
    for bundle in chunked(moves, MAX_TICKS, _bytes_of, lambda move: len(move[1].tasks)):
        refused |= store.schedules.apply(bundle)
    for step in steps:
        if step.schedule.name.encode() in refused:
            step.is_outrun, step.look, step.plan = True, -math.inf, None
        elif step.plan and step.plan.dropped and not step.error:
            log.warning(
                "Schedule %r drops its missed ticks from %s to %s",
                step.schedule.name,
                *(iso(to_datetime(at * 1000)) for at in step.plan.dropped),
            )


def _bytes_of(move: Move) -> int:
    return sum(len(member) for _, member in move[1].tasks)
