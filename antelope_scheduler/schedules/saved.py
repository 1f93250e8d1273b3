"""Turning the due ticks of saved schedules into tasks."""

import random

from ..model import wire
from ..model.logs import log
from ..store import Store
from ..store.schedules import Move, Stored, Write
from .definition import build
from .record import Record
from .step import GROUP, RECHECK_MS, Step, admit_all, check_overlap, commit

_PAGE = 10_000  # names in one poll
# A schedule that this process cannot read is left to the others for a while. If none takes it,
# it is put off, so that such schedules cannot fill the polls.
_LEAVE_MS = 5000
_PUT_OFF_MS = 55_000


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
        outrun = commit(self._store, steps)
        for step in steps:
            if step.error:
                asides += self._pass_over(step.schedule.name.encode(), step.before, now, step.error)
            elif step.look <= now:
                self.behind = True
        if outrun:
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
