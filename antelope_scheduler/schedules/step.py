"""One observation of one schedule, of either kind: decide its ticks, make tasks, and commit."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from ..model import wire
from ..model.clock import iso, to_datetime
from ..model.errors import InvalidValue
from ..model.logs import log
from ..store import Store
from ..store.paging import chunked
from ..store.schedules import Stored, Write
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
    write: Write | None = None
    error: BaseException | None = None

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

    def finish(self) -> None:
        """Make the write, or keep the error. This calls the payload function, if there is one."""
        try:
            tasks = [self.schedule.task(firing) for firing in self.firings]
        except (Exception, SystemExit) as error:
            self.error = error
            return
        if tasks and self.schedule.overlap != "allow":
            self.record.live = tasks[-1][1].decode()
        self.write = self.record.write(
            self.schedule.name.encode(),
            self._next_due(),
            cursor=self._cursor_for_hash(),
            moved_at=self.now if self.plan else None,
            tasks=tasks,
            skipped=self.skipped,
        )

    def changes_anything(self, write: Write) -> bool:
        is_same = write.record == self.before.record and write.due == self.before.due
        return write.cursor is not None or not is_same

    def _next_due(self) -> float:
        """When a worker should next read the schedule, if it is a saved one."""
        if self.record.paused:
            due = math.inf
        elif self.plan:
            due = self.look
        else:  # A trigger leaves the beat as it is.
            due = self.before.due
        return min(due, self.now + RECHECK_MS) if self.record.held else due

    def _cursor_for_hash(self) -> bytes | None:
        """The cursor of a schedule in code, if it has changed."""
        if self.record.saved or not self.plan:
            return None
        cursor = self.plan.cursor.encode()
        return None if cursor == self.before.cursor else cursor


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


def commit(store: Store, steps: Iterable[Step]) -> list[Step]:
    """Finish and write the steps. Returns those whose schedule someone else changed first."""
    outrun = []
    for bundle in chunked(_writes(steps), MAX_TICKS, _bytes_of, lambda pair: len(pair[1].tasks)):
        moves = [(step.before, write) for step, write in bundle]
        refused = store.schedules.apply(moves)
        for step, write in bundle:
            if write.name in refused:
                outrun.append(step)
            elif step.plan and step.plan.dropped:
                log.warning(
                    "Schedule %r drops its missed ticks from %s to %s",
                    wire.to_text(write.name),
                    *(iso(to_datetime(at * 1000)) for at in step.plan.dropped),
                )
    return outrun


def _writes(steps: Iterable[Step]) -> Iterator[tuple[Step, Write]]:
    """Those that change something."""
    for step in steps:
        if not (step.write or step.error):
            step.finish()
        if step.write and step.changes_anything(step.write):
            yield step, step.write


def _bytes_of(pair: tuple[Step, Write]) -> int:
    return sum(len(member) for _, member in pair[1].tasks)
