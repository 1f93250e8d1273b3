"""What follows an outcome: its entry in the history, `max_failed`, and `on_failure`."""

import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import wait
from contextvars import ContextVar
from functools import partial
from operator import countOf

from ...model import data as task_data
from ...model import wire
from ...model.clock import monotonic
from ...model.errors import SchedulerError
from ...model.handlers import Observer, Registry
from ...model.logs import Notices, Outage, is_unreachable, log
from ...model.outcomes import DONE, Outcome
from ...store import Store, history
from ...store.leases import Leases, ticket
from ...store.queue import Failure
from ..batch import Batch
from ..running.loop import Loop
from ..running.threads import Pool, job_scopes
from ..task import Task

_MOST_WAITING = 10_000
_MOST_BYTES = 64 * 2**20  # This bounds the infos, errors and data of the failures that wait.
_LOOK_EVERY = 0.005  # A wait is made in steps of so many seconds, as it may be given up.
_INSIDE: ContextVar["Alerts | None"] = ContextVar("antelope_scheduler.alerts", default=None)


class Records:
    """The dispatcher owns it, and slots call its `observers`."""

    def __init__(self, worker_id: str, store: Store, leases: Leases, alerts: "Alerts") -> None:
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


class Alerts:
    """Calls the `on_failure` functions in the order of failure, on a thread of its own."""

    def __init__(self, registry: Registry, loop: Loop) -> None:
        self._registry = registry
        self._loop = loop
        self._thread = Pool("antelope-on-failure", 1)
        self._sizes: deque[int] = deque()  # It has the bytes of each failure that is not done.
        self._notices = Notices()

    def send(self, failures: Iterable[tuple[Failure, bytes | None]]) -> None:
        if not self._registry.snapshot().on_failure:
            return
        waiting_bytes = sum(self._sizes.copy())
        for failure, data in failures:
            if len(self._sizes) >= _MOST_WAITING or waiting_bytes >= _MOST_BYTES:
                message = "on_failure is %d failures behind, so it will miss some"
                return self._notices.warn("behind", message, len(self._sizes))
            size = len(failure.task) + len(failure.error) + len(data or b"")
            waiting_bytes += size
            self._sizes.append(size)
            self._thread.submit(partial(self._alert, failure, data), then=self._sizes.popleft)

    def is_current(self) -> bool:
        """Whether the calling code runs in one of the functions."""
        return _INSIDE.get() is self

    def close(self, deadline: Callable[[], float]) -> None:
        """Wait for the calls that are left, until a deadline that may be brought forward."""
        while self._sizes and monotonic() < deadline():
            time.sleep(_LOOK_EVERY)
        if left := len(self._sizes):
            log.warning(
                "Stopping while on_failure is %d failures behind, so it may miss them", left
            )
        self._thread.close(0 if left else 1)

    def _alert(self, failure: Failure, data: bytes | None) -> None:
        _INSIDE.set(self)
        for function in self._registry.snapshot().on_failure:
            try:
                with job_scopes():
                    result = function(failure.record(task_data.decode(data)))
                    if isinstance(result, Awaitable):
                        self._await(result)
            except BaseException:  # Not even SystemExit may end this thread.
                log.exception("A function given to on_failure has failed")

    def _await(self, result: Awaitable[object]) -> None:
        future = self._loop.submit(lambda: result)
        while not wait([future], _LOOK_EVERY).done:
            if self._loop.closed:
                raise SchedulerError("its event loop has ended")
        if (error := future.result()) is not None:
            raise error
