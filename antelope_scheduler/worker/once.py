"""All that sets `run_tasks` apart from a worker that stays."""

import math
import threading
from contextvars import copy_context
from operator import countOf
from typing import TYPE_CHECKING

from ..model import wire
from ..model.clock import now_ms
from ..model.logs import is_unreachable, log
from ..model.outbox import Outbox
from ..model.outcomes import DONE, INTERRUPTED, Outcome
from ..store.leases import Claimed
from ..store.queue import Change, Changed, Failure
from ..store.worker_clock import WorkerClock
from .batch import Batch
from .mode import Mode
from .options import Options
from .running.loop import Host
from .runtime import RUNNING, Runtime
from .task import Task

if TYPE_CHECKING:
    from .supervisor import Supervisor

_EXTRA_PASSES = 2


class SingleRun(Runtime):
    """Making it recovers leases and queues ticks, and `run` then runs what is due.

    `in_foreground` is for a `Worker`, which leaves the caller's thread free for signals and checks
    this machine's clock.
    """

    def __init__(
        self, owner: "Supervisor", options: Options, host: Host, in_foreground: bool
    ) -> None:
        store = owner.store()
        _deliver(owner.outbox())
        self._killers: list[tuple[Failure, bytes | None]] = []
        store.recover(self._killers)
        now = store.clock.now_ms() if in_foreground else now_ms()
        owner.timetable.catch_up(store, now)
        self._once = Once(*store.views.due_now(now), store.clock.excess() if in_foreground else 0)
        self._in_foreground = in_foreground
        super().__init__(owner, store, options, host, self._once)
        if self._dispatcher.relay:
            self._dispatcher.relay.note_delivery()

    def run(self, raise_errors: bool = False) -> int:
        """Returns the number of attempts."""
        if raise_errors:
            self._dispatcher.handlers.observers.append(self._stop_on_failure)
        try:
            self._dispatcher.alerts.send(self._killers)
            self.start(with_callers_thread=not self._in_foreground)
            if not self._in_foreground:
                self._serve()
            self.join()
        finally:
            self.drain(0)
            if self._thread.ident is None:  # Ctrl-C came before it had started.
                RUNNING.pop(self.options.id, None)
            else:
                self.wait()
        if self._once.errors:
            raise self._once.errors[0]
        return self._once.attempts

    def _serve(self) -> None:
        """Make the caller's thread the slot."""
        try:
            self._threads.serve()
        finally:
            # Ctrl-C can take this thread out of an attempt at any line, before it has an outcome.
            for task in self._batches.running():
                if not task._handler.is_async:
                    task._batch.end(task, INTERRUPTED)

    def _stop_on_failure(self, task: Task, outcome: Outcome, _seconds: float) -> None:
        if outcome.attempts and task._failure:
            self._once.errors.append(task._failure[0])
            self.drain()


def _deliver(outbox: Outbox | None) -> None:
    """On the caller's thread, which in a test is the only one that can see the rows."""
    try:
        if outbox:
            outbox.deliver()
    except Exception as error:
        if is_unreachable(error):
            raise
        log.error("Delivering the outbox failed; running the tasks anyway: %s", error)


class Once(Mode):
    """The way of `run_tasks`: it runs what was due when it began, and ends.

    It goes through the queue from front to back, so what others add behind it waits for the next
    run. What this process makes due meanwhile is passed over wherever it lands.
    """

    stays = False
    forward_only = True

    def __init__(self, due: int, last_score: float, clock_excess: float) -> None:
        self.attempts = 0
        self.errors: list[BaseException] = []  # The run raises the first at its end.
        self.thread_context = copy_context()
        self._horizon = last_score
        self._clock_excess = clock_excess
        # Only another client that keeps adding just ahead of us could use this up.
        self._most_attempts = 2 * due + 100
        self._passes_left = _EXTRA_PASSES
        self._lock = threading.RLock()  # It guards the writes to the three below.
        self._later: set[bytes] = set()
        self.passed_over = self._later
        self._disturbed = False  # A due task may have moved to behind us.

    def clock_excess(self, clock: WorkerClock) -> float:
        return self._clock_excess

    def horizon(self, clock: WorkerClock) -> float:
        return self._horizon

    def wait_until(self, horizon: float) -> None:
        """Its horizon is never ahead."""

    def next_due_in(self, claimed: Claimed, clock: WorkerClock) -> float:
        return math.inf

    def note_add(self, change: Change, changed: Changed, unstarted: set[int]) -> None:
        pairs = zip(change.tasks, changed.results, strict=True)
        for position, ((score, task), former) in enumerate(pairs):
            if former is not None and score <= self._horizon:
                was_due = position in unstarted or (former and float(former) <= self._horizon)
                self._made_due([] if was_due else [task])

    def note_outcomes(self, batch: Batch, outcomes: dict[int, Outcome]) -> None:
        self.attempts += len(outcomes)
        if countOf(outcomes.values(), DONE) < len(outcomes):  # A backlog mostly needs no loop.
            for index, outcome in outcomes.items():
                if outcome.label == "handed_back":
                    self.attempts -= 1
                elif outcome.kind not in ("done", "failed") and outcome.at <= self._horizon:
                    self._made_due(_next_members(batch.lease.members[index], outcome))
        self.may_claim = self.attempts < self._most_attempts

    def starts_over(self) -> bool:
        with self._lock:
            again, self._disturbed = self._disturbed and self._passes_left > 0, False
        self._passes_left -= 1
        self.is_finished = not again
        return again

    def ends_on(self, error: Exception) -> bool:
        self.errors.append(error)
        return True

    def _made_due(self, for_the_next_run: list[bytes]) -> None:
        with self._lock:
            self._disturbed = True
            self._later.update(for_the_next_run)


def _next_members(member: bytes, outcome: Outcome) -> list[bytes]:
    """The members as which a task may wait after it was repeated, retried or postponed."""
    task = wire.first_attempt(member)
    if outcome.kind == "repeat":
        return [task]
    retry = wire.retry_member(outcome.attempts, task)
    return [retry, member] if outcome.kind == "postponed" else [retry]
