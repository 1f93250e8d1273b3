"""The public calls on schedules."""

import json
import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import datetime
from typing import NamedTuple

from ..model import clock, wire
from ..model.errors import InvalidType, InvalidValue
from ..model.handlers import Registry
from ..model.logs import log
from ..store import Store
from ..store.schedules import Stored, Write
from .definition import Definition, build, to_save
from .record import Record
from .schedule import Firing, Schedule
from .step import Step, admit_all, check_overlap, commit
from .timetable import Timetable
from .views import ScheduleRecord, view, views

_MAX_TRIGGERS = 100  # that wait for a worker
# How long the notice of a removal stays. A worker then deletes it: with an expiry, Redis could
# evict it early, and the schedule would come back.
_NOTICE_MS = 86_400_000


class ScheduleChange(NamedTuple):
    """What an outbox keeps of a call that saves a schedule or, if it has none, removes one."""

    name: str
    schedule: Schedule | None
    by: str | None = None


@dataclass
class Control:
    """Saves, changes and reads schedules."""

    _timetable: Timetable
    _store: Callable[[], Store]
    _registry: Registry
    _atomic_claim: Callable[[], bool]
    # It takes the action, the handler, the name, and any task made.
    _record: Callable[[Store, str, str | None, str, wire.Entry | None], None]

    def add(self, schedule: Schedule) -> None:
        self._timetable.add(self._usable(schedule))
        if problem := schedule.zone_problem():
            log.warning("The %s", problem)

    def materialize(self, schedule: Schedule, now: datetime | None) -> datetime:
        at = clock.now_ms() if now is None else clock.to_ms("now", now)
        while True:
            [step] = self._timetable.observe(self._store(), [self._usable(schedule)], at)
            if step.error:
                raise step.error
            if not step.is_outrun:
                return clock.to_datetime(step.plan.cursor.next * 1000 if step.plan else step.look)

    def save(self, schedule: Schedule) -> None:
        self._save(self._store(), self.fit_to_save(schedule), b"")

    def remove(self, name: str) -> bool:
        wire.encode("schedule name", name)
        return self._remove(self._store(), name, b"")

    def apply(self, store: Store, change: ScheduleChange, token: bytes = b"") -> bool:
        """Returns whether it changed anything. The schedule must be `fit_to_save`."""
        if change.schedule:
            return self._save(store, change.schedule, token)
        return self._remove(store, change.name, token)

    def _save(self, store: Store, schedule: Schedule, token: bytes) -> bool:
        definition, name = to_save(schedule), schedule.name.encode()

        def change(stored: bytes | None) -> Write | None:
            record, now = record_or_blank(stored), clock.now_ms()
            if json.dumps(record.saved) == json.dumps(definition):  # as text, since 1 == True
                return None
            former = record.saved or record.code
            if former is None and schedule.start_at:
                record.restart = max(1, schedule.earliest)  # A record does not store a zero.
            elif former is None or not _same_ticks(former, schedule, now):
                record.restart = _after(now)
            record.saved = definition
            record.removed = False
            record.held = None
            record.triggers = ()
            return record.write(name, first_look(schedule, record))

        if is_saved := store.schedules.edit(name, change, token):
            self._record(store, "saved", schedule.handler_name, schedule.name, None)
        return is_saved

    def get(self, name: str) -> ScheduleRecord | None:
        found = view(name, self._read(name), self._timetable.schedules.get(name), clock.now_ms())
        return found[0] if found else None

    def list(self, handler_name: str | None) -> Iterator[ScheduleRecord]:
        if handler_name is not None:
            wire.encode("handler_name", handler_name)
        in_code = self._timetable.schedules.copy()
        return (record for record, _ in views(self._store(), in_code, clock.now_ms(), handler_name))

    def pause(self, name: str, paused: bool) -> bool:
        """Pause or resume it. Returns whether it exists."""
        store, before, exists = self._store(), self._read(name), False

        def change(stored: bytes | None) -> Write | None:
            nonlocal exists
            record, now = self._signed(name, stored), clock.now_ms()
            exists = bool(record.saved or record.code or before.cursor)
            if not exists or record.paused == paused:
                return None
            record.paused = paused
            if paused:
                record.held = None
                return record.write(name.encode())
            record.restart = _after(now)
            return record.write(name.encode(), now)

        if store.schedules.edit(name.encode(), change):
            self._record(store, "paused" if paused else "resumed", _handler(before), name, None)
        return exists

    def trigger(self, name: str) -> bool:
        store = self._store()
        while True:
            before, now = self._read(name), clock.now_ms()
            record = self._signed(name, before.record)
            if not (definition := record.saved or record.code):
                if before.cursor:
                    raise InvalidValue(
                        f"only an older release has run schedule {name!r}, so its payload is "
                        "unknown; trigger it from a process that has it, or upgrade a worker"
                    )
                return False
            own = None if record.saved else self._timetable.schedules.get(name)
            step = Step(own or build(name, definition), before, record, now)
            check_overlap(step.schedule, store.settings.atomic_claim)
            at = record.last_trigger = _free_moment(step.schedule, record, now)
            if own or "payload" in definition:  # This process can make the task itself.
                step.firings = [Firing(at, at, triggered=True)]
                admit_all(store, [step])
            elif len(record.triggers) < _MAX_TRIGGERS:
                record.triggers = (*record.triggers, at)
            else:
                raise InvalidValue(
                    f"schedule {name!r} has {_MAX_TRIGGERS} triggers waiting, which is the limit; "
                    "start a worker that has it in code"
                )
            commit(store, [step])
            if step.error:
                raise step.error
            if not step.is_outrun:
                if not step.firings:  # The tick waits in the record, where a worker must see it.
                    store.queue.wake()
                tick = step.tasks[-1] if step.tasks else None
                self._record(store, "triggered", step.schedule.handler_name, name, tick)
                return True

    def _remove(self, store: Store, name: str, token: bytes) -> bool:
        [before] = store.schedules.read([name.encode()])
        was_here = self._timetable.forget(store, name)

        def change(stored: bytes | None) -> Write | None:
            record = record_or_blank(stored)
            damaged = stored is not None and record == Record()
            if not (record.saved or record.code or before.cursor or damaged):
                return None
            removal = Write(name.encode(), None, skipped=-record.skipped, removal=True)
            if set(record.holders) <= {self._timetable.holder}:
                return removal
            # Other processes have it in code. A notice tells them to stop or, if a saved
            # schedule had displaced theirs, to go on from now.
            now = clock.now_ms()
            notice = Record(restart=_after(now)) if record.saved else Record(removed=True)
            return replace(removal, record=notice.encode(), due=now + _NOTICE_MS)

        if is_removed := store.schedules.edit(name.encode(), change, token):
            self._record(store, "removed", _handler(before), name, None)
        return is_removed or was_here

    def fit_to_save(self, schedule: Schedule) -> Schedule:
        if problem := self._usable(schedule).zone_problem():
            raise InvalidValue(problem)
        return schedule

    def _usable(self, schedule: Schedule) -> Schedule:
        if not isinstance(schedule, Schedule):
            raise InvalidType(f"{schedule!r} is not a Schedule; pass Schedule(name, cron, ...)")
        self._registry.known(schedule.handler_name)
        self._registry.check_takes_ticks(schedule.handler_name)
        check_overlap(schedule, self._atomic_claim())
        return schedule

    def _read(self, name: str) -> Stored:
        return self._store().schedules.read([wire.encode("schedule name", name)])[0]

    def _signed(self, name: str, stored: bytes | None) -> Record:
        """The record, with this process's own definition in it: no worker may have seen that."""
        record = Record.decode(stored)
        if not record.removed and (own := self._timetable.schedules.get(name)):
            self._timetable.sign(record, own)
        return record


def record_or_blank(stored: bytes | None) -> Record:
    """For the calls that must work on a record that is damaged, by replacing it."""
    try:
        return Record.decode(stored)
    except InvalidValue:
        return Record()


def _handler(stored: Stored) -> str | None:
    record = record_or_blank(stored.record)
    return (record.saved or record.code or {}).get("handler_name")


def first_look(schedule: Schedule, record: Record) -> float:
    """A time no later than the next tick. If it is earlier, a worker puts that right."""
    if record.paused:
        return math.inf
    start = record.restart or (record.cursor.next if record.cursor else 0)
    return schedule.times.at_or_after(max(start, schedule.earliest)) * 1000


def _after(now: float) -> int:
    """The first whole second after a time in milliseconds."""
    return int(now // 1000) + 1


def _same_ticks(former: Definition, schedule: Schedule, now: float) -> bool:
    """Whether the cursor still stands, along with any tick that is due and not yet queued."""
    with suppress(InvalidValue):
        old = build(schedule.name, former)
        is_revived = old.latest * 1000 < now and old.latest != schedule.latest
        return (
            old.times.expression == schedule.times.expression
            and old.times.zone.key == schedule.times.zone.key
            and old.earliest == schedule.earliest
            and not is_revived
        )
    return False


def _free_moment(schedule: Schedule, record: Record, now: float) -> int:
    """A millisecond that no other tick has, as equal ticks would be one task."""
    at = max(math.floor(now), record.last_trigger + 1)
    is_regular_tick = schedule.times.at_or_after(at // 1000) * 1000 == at
    return at + 1 if is_regular_tick else at
