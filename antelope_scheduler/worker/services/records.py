"""What follows an outcome: its entry in the history, `max_failed`, and `on_failure`."""

import time
from operator import countOf

from ...model import wire
from ...model.clock import monotonic
from ...model.handlers import Observer
from ...model.logs import Outage, is_unreachable
from ...model.outcomes import DONE, Outcome
from ...store import Store, history
from ...store.leases import Leases, ticket
from ...store.queue import Failure
from ..batch import Batch
from ..task import Task
from .alerts import Alerts


class Records:
    """The dispatcher owns it, and slots call its `observers`."""

    def __init__(self, worker_id: str, store: Store, leases: Leases, alerts: Alerts) -> None:
        self._worker_id = worker_id.encode()
        self._store = store
        self._leases = leases
        self._alerts = alerts
        # These are by ticket, and each comes with its task's data.
        self._failures: dict[bytes, tuple[Failure, bytes | None]] = {}
        self._trim_at: float | None = None
        self.trimming = Outage("Trimming the failed set")
        self.observers: list[Observer] = [self._remember] if store.settings.history else []

    def note_outcomes(self, batch: Batch, outcomes: dict[int, Outcome]) -> None:
        """These are about to be sent. An attempt's entry is there before its outcome."""
        lease = batch.lease
        if entries := batch.take_history():
            self._leases.record(lease, entries[-self._store.settings.history :])
        if countOf(outcomes.values(), DONE) < len(outcomes):
            for index, outcome in outcomes.items():
                if outcome.kind == "failed":
                    task = wire.first_attempt(lease.members[index])
                    failure = Failure(outcome.at, task, outcome.attempts, outcome.error)
                    data = lease.data[index] if lease.data else None
                    self._failures[ticket(lease.id, index)] = failure, data

    def follow_up(self) -> None:
        """Call it when no report is unsent, so that what has failed is in the failed set."""
        while self._leases.dropped_failures:
            self._failures.pop(self._leases.dropped_failures.pop(), None)
        if failures := [*self._failures.values(), *self._leases.killers]:
            self._failures.clear()
            self._leases.killers.clear()
            self._alerts.send(failures)
            self._trim_at = self._trim_at or monotonic()
        if self._trim_at and monotonic() >= self._trim_at:
            self._trim()

    def _trim(self) -> None:
        try:
            self._store.failures.trim()
        except Exception as error:
            if is_unreachable(error):
                raise
            # If only this is refused, the worker's claims must not wait for it.
            self._trim_at = monotonic() + self.trimming.failed(error)
        else:
            self._trim_at = None
            self.trimming.over()

    def _remember(self, task: Task, outcome: Outcome, seconds: float) -> None:
        batch, index = task._batch, task._index
        # These are milliseconds, in a spelling that is much quicker to write than a float.
        started_at = b"%de-3" % ((time.time() - seconds) * 1e6)
        due = batch.lease.scores[index]  # A worker with an observer asks for them in each claim.
        entry = history.encode(
            started_at, task._task, task.attempt, outcome, self._worker_id, due, seconds
        )
        batch.history.append((index, started_at, entry))
