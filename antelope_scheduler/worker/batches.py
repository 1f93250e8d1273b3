"""The batches that a worker has claimed, and when their outcomes are reported."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import takewhile

from ..model.limits import START_WITHIN
from ..model.outcomes import Outcome
from ..store.leases import Leases
from .batch import BATCHES, Batch
from .claiming.pace import Pace
from .task import Task

# Once there are this many outcomes, they wait for no slow neighbour, as a crash would repeat them.
_MANY_OUTCOMES = 32
_LEEWAY = 0.004  # A reply may take so many seconds longer than the quickest.

OnOutcomes = Callable[[Batch, dict[int, Outcome]], None]


class Batches:
    """The dispatcher owns it. Other threads may only iterate over it, or call `running`."""

    def __init__(self, leases: Leases, slots: int, listeners: Sequence[OnOutcomes]) -> None:
        self._leases = leases
        self.pace = Pace(slots)  # It learns from these batches how large the next should be.
        self._listeners = listeners
        self._claimed: dict[bytes, Batch] = {}
        self._open: dict[bytes, Batch] = {}  # Their tasks may still start. The oldest is first.
        self._unsettled = 0  # This counts tasks.

    def __len__(self) -> int:
        return len(self._claimed)

    def __iter__(self) -> Iterator[Batch]:
        return iter(self._claimed.copy().values())

    def running(self) -> list[Task]:
        return [task for batch in self for task in batch.running()]

    def unfinished(self) -> int:
        """How many tasks are running, or waiting for a slot."""
        return self._unsettled - sum(batch.unreported for batch in self._open.values())

    def next_closes_at(self) -> float:
        return next((batch.start_by for batch in self._open.values()), math.inf)

    def add(self, batch: Batch) -> None:
        self._claimed[batch.lease.id] = self._open[batch.lease.id] = batch
        self._unsettled += len(batch)

    def wait_for_loop(self, now: float) -> list[Batch]:
        """Keep waiting coroutines for one more round trip. Returns their batches, to recheck."""
        reply_at = now + self.pace.round_trip
        # If the dispatcher was held up, what it knows of a batch is too old to go by.
        expiring = [
            batch
            for batch in self._open.values()
            if now - START_WITHIN < batch.start_by <= reply_at and batch.could_wait_for_loop(now)
        ]
        for batch in expiring:
            batch.allow_starts_until(reply_at + _LEEWAY)
        return expiring

    def close_late(self, now: float) -> list[Batch]:
        """Take back what has not started in time. Returns the batches that it has closed."""
        late = list(takewhile(lambda batch: batch.start_by <= now, self._open.values()))
        if any(batch.has_untried for batch in late):
            late = list(self._open.values())  # The later ones go back too, to keep the order.
            self.pace.forget()
        elif late:
            self.pace.slow_down()
        # The oldest blocks the slots until it is closed, so it is closed last.
        for batch in reversed(late):
            batch.close()
            del self._open[batch.lease.id]
        return late

    def report(self, batches: Iterable[Batch]) -> bool:
        """Give their outcomes to `Leases`, if it is time to. Returns whether there were any."""
        ready = [each for each in batches if each.lease.id in self._claimed and _is_ready(each)]
        for batch in ready:
            outcomes = batch.take_outcomes()
            self._leases.settle(batch.lease, outcomes)
            self._unsettled -= len(outcomes)
            for listener in self._listeners:
                listener(batch, outcomes)
            if batch.reported == len(batch):
                self._remove(batch)
        return bool(ready)

    def _remove(self, batch: Batch) -> None:
        """No heartbeat renews its lease from now on, so what Redis still has of it is recovered."""
        del self._claimed[batch.lease.id]
        BATCHES.pop(batch.lease.id, None)
        if self._open.pop(batch.lease.id, None) is not None:
            batch.close()
            self.pace.batch_took(len(batch), sum(batch.slot_seconds))


def _is_ready(batch: Batch) -> bool:
    """While a batch is open, a few outcomes wait for the rest, as one settlement is cheaper."""
    new, lease = batch.unreported, batch.lease
    if not new:
        return False
    if batch.closed or batch.reported + new == len(batch):
        return True
    if lease.is_limited and (batch.reported or not lease.is_bulk):
        return True  # Another worker may be waiting for the permits.
    return new >= _MANY_OUTCOMES and not batch.has_untried
