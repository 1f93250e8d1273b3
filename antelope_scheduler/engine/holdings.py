"""The batches that a worker holds, from their claim to their settlement. Used by the pump alone."""

import os
from collections import deque

from .. import wire
from ..logs import log
from ..outcomes import HANDED_BACK, HandedBack
from ..store.claims import Claims
from ..store.lease import Lease
from ..store.leased import RISKY
from .batch import Batch, next_size
from .loop import Loop
from .slots import Slots

SLOW = 0.05  # seconds after its claim at which a batch is cut down to its running task
_BULK = 64  # tasks

# Who may hold a risky task. By process id, so that a forked child starts afresh.
_RISKY_TURN: dict[int, "Holdings"] = {}


class Holdings:
    def __init__(self, claims: Claims, slots: Slots, loop: Loop, concurrency: int) -> None:
        self._claims = claims
        self._slots = slots
        self._loop = loop
        self._concurrency = concurrency
        self.batches: set[Batch] = set()  # other threads may read a copy
        self._cuttable: deque[Batch] = deque()  # in the order of their claims
        self._risky: Batch | None = None
        self.size = 1  # of the next batches
        self._quick = False  # whether a batch claimed ahead would start before it is cut
        self._ahead = 0  # how many batches to hold beyond those that are running
        self.taken = 0  # tasks claimed and not handed back
        self.clean = True  # no handler has been abandoned

    def __len__(self) -> int:
        return len(self.batches)

    def accept(self, leases: list[Lease], *, more_due: bool) -> None:
        self._ahead = self._worth_claiming_ahead(leases) if more_due else 0
        batches = [*map(Batch, leases)]
        for batch in batches:
            self.batches.add(batch)
            self.taken += batch.lease.count
            if batch.lease.count < _BULK:
                batch.unpack()
            if batch.lease.count > 1 or len(self.batches) > self._concurrency:
                self._cuttable.append(batch)
            if batch.lease.losses >= RISKY:
                self._risky = batch
        self._slots.offer(batches)

    @property
    def vacancies(self) -> int:
        return max(0, self._concurrency + self._ahead - len(self.batches))

    def _worth_claiming_ahead(self, latest: list[Lease]) -> int:
        """How many more batches would let slots go on while Redis answers the next claim."""
        if self._claims.at_most_once or any(lease.losses for lease in latest):
            return 0
        in_bulk = any(lease.count >= _BULK for lease in latest)
        return max(in_bulk, self._concurrency - 1 if self._quick else 0)

    def take_risky_turn(self) -> bool:
        return not self._risky and _RISKY_TURN.setdefault(os.getpid(), self) is self

    def pass_risky_turn(self) -> None:
        if not self._risky and _RISKY_TURN.get(os.getpid()) is self:
            del _RISKY_TURN[os.getpid()]

    def retire(self, batch: Batch) -> None:
        """Settle a batch that its slot has left."""
        if batch in self.batches:
            self.batches.remove(batch)
            if tasks := batch.close() - batch.lease.first:
                seconds = batch.ended_at - batch.started_at
                self.size, self._quick = next_size(self.size, tasks, seconds), seconds < SLOW / 2
            self._settle(batch)

    def forget_speed(self) -> None:
        self.size, self._quick, self._ahead = 1, False, 0

    @property
    def next_cut(self) -> float | None:
        return self._cuttable[0].claimed_at + SLOW if self._cuttable else None

    def cut_slow(self, now: float) -> None:
        while self._cuttable:
            batch = self._cuttable[0]
            if not batch.settled and now < batch.claimed_at + SLOW:
                return
            self._cut(self._cuttable.popleft())

    def renew(self) -> None:
        held = {b.lease.id: b for b in self.batches if not (b.settled or b.lost)}
        for lease_id in self._claims.renew(batch.lease for batch in held.values()):
            log.warning("A lease ran out under a running task, so the task may run twice")
            batch = held[lease_id]
            batch.lost = True
            self._cut(batch)

    def abandon(self, *, overdue: bool, spared_too: bool) -> None:
        """Give up on the running tasks if they are overdue, or if their event loop is gone."""
        for batch in tuple(self.batches):
            out_of_time = spared_too if batch.spared else overdue
            if out_of_time or (batch.needs_loop and self._loop.closed):
                self._abandon(batch)

    def _abandon(self, batch: Batch) -> None:
        batch.abandoned = True
        batch.close()
        if member := batch.running():
            self.clean = False
            name = wire.to_text(wire.split(member)[1] or b"")
            log.warning("Handler %r did not finish in time; giving up on it", name)
            # A thread goes on running, and plain mode promises not to run a task twice.
            if batch.needs_loop or not self._claims.at_most_once:
                batch.outcomes.setdefault(member, HANDED_BACK)
        if batch.needs_loop:
            self._loop.call_soon(batch.cancel_coroutine)
        self.batches.remove(batch)
        self._settle(batch)

    def hand_back_waiting(self) -> None:
        for batch in self._slots.withdraw():
            self.batches.remove(batch)
            self._settle(batch)

    def _cut(self, batch: Batch) -> None:
        """Settle all of a batch but the task that it may still be running."""
        if batch.settled or (batch.lease.stop - batch.lease.first == 1 and not batch.pending):
            return
        self.forget_speed()
        self.hand_back_waiting()  # first, or one could overtake what goes back from this batch
        self._settle(batch, keep_last=batch.close() > 0)

    def _settle(self, batch: Batch, *, keep_last: bool = False) -> None:
        if batch.settled:
            return
        started = batch.close()
        kept = batch.lease.members[started - 1] if keep_last else None
        outcomes = {m: batch.outcomes.pop(m) for m in tuple(batch.outcomes) if m is not kept}
        self.taken -= batch.lease.stop - started
        self.taken -= sum(isinstance(outcome, HandedBack) for outcome in outcomes.values())
        self._claims.settle(batch.lease, started, outcomes, keep_last=keep_last)
        batch.settled = not keep_last
        if batch is self._risky and batch.settled:
            self._risky = None
            self.pass_risky_turn()
