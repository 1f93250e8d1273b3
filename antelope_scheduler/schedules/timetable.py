"""Turning due ticks into tasks, for the schedules in a process's code and for the saved ones."""

import os
import random
import secrets
from contextlib import suppress
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from redis.exceptions import OutOfMemoryError

from ..model import wire
from ..model.errors import InvalidValue
from ..model.logs import Notices, log
from ..store import Store
from ..store.schedules import Move, Stored, Write
from .definition import Definition, build, describe
from .plan import Cursor
from .record import Record
from .schedule import Firing, Schedule
from .step import GROUP, RECHECK_MS, Step, admit_all, check_overlap, commit

_PAGE = 10_000  # names in one poll
# A schedule that this process cannot read is left to the others for a while. If none takes it,
# it is put off, so that such schedules cannot fill the polls.
_LEAVE_MS = 5000
_PUT_OFF_MS = 55_000


@dataclass
class _Memory:
    """What a process knows of one of its schedules on one server."""

    cursor: Cursor | None = None  # so that no tick repeats if it is deleted from Redis
    running: bool = False  # it has been observed since it was added, so a removal applies to it
    removed: bool = False
    notices: Notices = field(default_factory=Notices)


class Timetable:
    """Safe in any thread: Redis decides between observers, and the fields change atomically."""

    def __init__(self) -> None:
        self.schedules: dict[str, Schedule] = {}
        self._token = secrets.token_hex(4)
        self._memories: WeakKeyDictionary[Store, dict[str, _Memory]] = WeakKeyDictionary()

    @property
    def holder(self) -> str:
        """Tells this timetable from any other, its copy in a forked child included."""
        return f"{self._token}-{os.getpid()}"

    def add(self, schedule: Schedule) -> None:
        for memories in list(self._memories.values()):
            if memory := memories.get(schedule.name):
                memory.running = memory.removed = False
        self.schedules[schedule.name] = schedule

    def forget(self, store: Store, name: str) -> bool:
        self._memories.get(store, {}).pop(name, None)
        return self.schedules.pop(name, None) is not None

    def sign(self, record: Record, schedule: Schedule) -> None:
        """Note in the record that this process has the schedule in code."""
        record.code, record.removed = describe(schedule), False
        record.holders = tuple(dict.fromkeys([*record.holders, self.holder]))[:2]

    def catch_up(self, store: Store, now: float) -> None:
        """Queue every tick that is due, of both kinds, however many observations that takes."""
        try:
            behind = list(self.schedules.values())
            while behind:
                steps, behind = self.observe(store, behind[:GROUP], now), behind[GROUP:]
                for step in steps:
                    if step.error:
                        log.error("Schedule %r failed", step.schedule.name, exc_info=step.error)
                    elif step.look <= now and self.has(step.schedule):
                        behind.append(step.schedule)
            backlog = DueSchedules(store)
            backlog.poll(now + RECHECK_MS)  # This finds held-back ticks under a frozen clock too.
            while backlog.groups:
                backlog.work(now, now)
                if backlog.behind and not backlog.groups:
                    backlog.poll(now)
        except OutOfMemoryError as error:  # running the tasks is what makes room
            log.error("Schedules must wait, as Redis is full: %s", error)

    def has(self, schedule: Schedule) -> bool:
        return self.schedules.get(schedule.name) is schedule

    def observe(self, store: Store, schedules: list[Schedule], now: float) -> list[Step]:
        """Make one bounded observation of each."""
        steps = self.prepare(store, schedules, now)
        self.commit(store, steps)
        return steps

    def prepare(self, store: Store, schedules: list[Schedule], now: float) -> list[Step]:
        """Read and decide, without calling a payload function."""
        steps = []
        stored = store.schedules.read([schedule.name.encode() for schedule in schedules])
        for schedule, before in zip(schedules, stored, strict=True):
            try:
                steps.append(self._step(store, schedule, before, now))
            except Exception as error:
                steps.append(Step(schedule, before, Record(), now, error=error))
        admit_all(store, [step for step in steps if not (step.error or step.record.saved)])
        return steps

    def commit(self, store: Store, steps: list[Step]) -> None:
        commit(store, [step for step in steps if step.record.code])
        memories = self._memories.setdefault(store, {})
        for step in steps:
            if step.plan and not step.error and (memory := memories.get(step.schedule.name)):
                memory.cursor = step.plan.cursor

    def _step(self, store: Store, schedule: Schedule, before: Stored, now: float) -> Step:
        memory = self._memories.setdefault(store, {}).setdefault(schedule.name, _Memory())
        record = Record.decode(before.record)
        # If it is paused, removed or overridden, look again at its next tick.
        next_tick = schedule.times.at_or_after(int(now // 1000) + 1) * 1000
        step = Step(schedule, before, record, now, look=next_tick)
        if record.code:  # It has not been removed, or some process has added it again.
            memory.removed = False
        elif record.removed and memory.running:
            memory.removed = True
        if memory.removed:
            message = "Schedule %r was removed, so stops here until added again"
            memory.notices.warn("removed", message, schedule.name)
            return step
        memory.running = self.has(schedule)
        if record.code and not record.saved and _was_dormant(record.code, schedule, now):
            record.restart = int(now // 1000)
        self.sign(record, schedule)
        if record.saved:
            message = "Schedule %r is saved in Redis, which wins over the code"
            memory.notices.warn("saved", message, schedule.name)
            return step
        check_overlap(schedule, store.settings.atomic_claim)
        if not record.paused:
            remembered = memory.cursor and memory.cursor.set_aside()
            step.advance(record.cursor_in(before) or remembered, now)
        step.firings += (Firing(at, at, triggered=True) for at in record.triggers)
        record.triggers = ()
        return step


def _was_dormant(former: Definition, schedule: Schedule, now: float) -> bool:
    """Whether a `start_at` or `end_at` that has since changed is where the cursor got stuck."""
    if former != describe(schedule):
        with suppress(InvalidValue):
            old = build(schedule.name, former)
            begins_earlier = old.earliest * 1000 > now and schedule.earliest < old.earliest
            return begins_earlier or (old.latest * 1000 < now and schedule.latest > old.latest)
    return False


class DueSchedules:
    """The saved schedules that were due at the last poll. For one thread."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.groups: list[list[bytes]] = []
        self.behind = False  # whether another poll would find more at once
        self._unreadable: dict[bytes, float] = {}  # by name, when this process failed to read it

    def poll(self, now: float) -> list[bytes]:
        """Returns the names of the schedules in code that want an observation."""
        most = _PAGE + len(self._unreadable)
        due, wanted = self._store.schedules.due(now, most)
        self.behind = len(due) >= most
        self._unreadable = {n: self._unreadable[n] for n in due if n in self._unreadable}
        for_others = {n for n, since in self._unreadable.items() if abs(now - since) < _LEAVE_MS}
        due = [name for name in due if name not in for_others]
        self.groups = [due[start : start + GROUP] for start in range(0, len(due), GROUP)]
        random.SystemRandom().shuffle(self.groups)  # so that workers share the work
        return wanted

    def work(self, now: float, noticed: float) -> None:
        """Observe one group."""
        names = self.groups.pop()
        steps = []
        asides: list[Move] = []  # for the names that yield no step
        for name, stored in zip(names, self._store.schedules.read(names), strict=True):
            if stored.due > now + RECHECK_MS:  # another worker has dealt with it
                continue
            try:
                if step := self._step(name, stored, now, noticed):
                    steps.append(step)
                else:
                    asides.append((stored, _no_longer_saved(name, stored)))
            except Exception as error:
                asides += self._pass_over(name, stored, now, error)
        admit_all(self._store, steps)
        commit(self._store, steps)
        for step in steps:
            if step.error:
                asides += self._pass_over(step.schedule.name.encode(), step.before, now, step.error)
            elif step.look <= now:
                self.behind = True
        if asides:
            self._store.schedules.apply(asides)

    def _step(self, name: bytes, stored: Stored, now: float, noticed: float) -> Step | None:
        record = Record.decode(stored.record)
        if not record.saved:
            return None
        step = Step(build(name.decode(), record.saved), stored, record, now)
        check_overlap(step.schedule, self._store.settings.atomic_claim)
        if not record.paused:  # A paused one is due only for a trigger that is held back.
            step.advance(record.cursor_in(stored), noticed)
        return step

    def _pass_over(self, name: bytes, stored: Stored, now: float, why: BaseException) -> list[Move]:
        """The first time, leave it to the other workers. The second time, put it off."""
        if self._unreadable.pop(name, None) is not None:
            return [(stored, Write(name, stored.record, now + _PUT_OFF_MS))]
        self._unreadable[name] = now
        log.error("Saved schedule %r cannot run here: %s", wire.to_text(name), why)
        return []


def _no_longer_saved(name: bytes, stored: Stored) -> Write:
    """For a name that is due, but has no saved schedule."""
    if Record.decode(stored.record).code:
        return Write(name, stored.record)
    # The notice of its removal has been there long enough, or the record was deleted by hand.
    return Write(name, None, removal=True)
