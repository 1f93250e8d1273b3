"""The loop of the one thread that talks to Redis about a worker's leases. It runs no handler."""

import math
from collections.abc import Callable
from functools import partial

from ..model.clock import monotonic
from ..model.handlers import Registry
from ..model.logs import Outage
from ..model.outbox import Outbox
from ..store import Store
from .batch import Batch
from .batches import Batches
from .claiming.claimer import Claimer
from .claiming.handlers import Handlers
from .claiming.upkeep import Upkeep
from .drain import Drain
from .inbox import Inbox, Look, Message
from .lifecycle import Lifecycle
from .mode import Mode
from .options import Options
from .running.attempt import Caller
from .running.judge import Judge
from .running.loop import Loop
from .running.slots import Slots
from .services.background import Relay
from .services.records import Alerts, Records

_LONGEST_SLEEP = 0.5
_LONGEST_SLEEP_IN_DRAIN = 0.05


class Dispatcher:
    """It makes a worker's parts, and gives each its turn. They keep their own state and timers."""

    def __init__(
        self,
        store: Store,
        registry: Registry,
        options: Options,
        mode: Mode,
        loop: Loop,
        outbox: Outbox | None,
    ) -> None:
        self.options = options
        self.mode = mode
        self.inbox = inbox = Inbox()
        self.lifecycle = lifecycle = Lifecycle(inbox.tell)
        # It gives up on a dead connection while there is still time to renew.
        patience = max(1, options.lease / 3) if store.settings.atomic_claim else math.inf
        self.store = own_store = store.with_time_limit(patience)
        self.leases = leases = own_store.leases(options.id, options.concurrency, options.lease)
        self.relay = None
        if outbox and store.settings.atomic_claim:
            self.relay = Relay(store, outbox, leases, inbox, options.poll_interval)
        self.alerts = Alerts(registry, loop)
        self.records = Records(options.id, own_store, leases, self.alerts)
        listeners = [mode.note_outcomes, self.records.note_outcomes]
        self.batches = batches = Batches(leases, options.concurrency, listeners)
        self.upkeep = upkeep = Upkeep(leases, batches, options, recovers=mode.stays)
        self.drain = Drain(batches, lifecycle, loop)
        judge = Judge(loop, lifecycle, partial(mode.clock_excess, own_store.clock))
        caller = Caller(loop, judge)
        self.slots = slots = Slots(
            caller, loop, lifecycle, options.concurrency, mode.thread_context, inbox.tell
        )
        self.handlers = handlers = Handlers(store, own_store, registry, options)
        handlers.observers += self.records.observers
        self.claimer = Claimer(
            own_store, leases, options, mode, handlers, batches, upkeep, slots.on_loop, self.relay
        )
        self.outage = Outage("Claiming and settling tasks")
        self.awake_at = monotonic()
        self._retry_at = 0.0  # After a failure, nothing is said to Redis until then.

    def run(self, after_pass: Callable[[], None]) -> None:
        """Returns once the worker has been stopped, and has no claimed task left."""
        self.leases.meanwhile = self.slots.fill_if_owed
        while True:
            if (seconds := self._time_to_sleep()) > 0:
                self.slots.fill_if_owed()
            told = self.inbox.wait(seconds)
            self.awake_at = now = monotonic()
            stopping, overdue = self.lifecycle.stopping, now >= self.lifecycle.give_up_at
            to_recheck = self._waiting_for_loop(now, stopping)
            self._collect(told, now, stopping)
            # Once a drain is out of time, what is left to say gets one more try.
            if now >= self._retry_at or (overdue and not self.batches):
                try:
                    if self.relay and self.leases.unsent:
                        self.relay.await_missed_rows(self.upkeep, self.lifecycle)
                    if to_recheck:
                        self._recheck(to_recheck)
                    else:
                        self._talk(now, stopping)
                    if self.outage.over():  # Redis may have forgotten claims meanwhile.
                        self.claimer.start_over()
                except Exception as error:
                    self._back_off(error)
            if stopping and not self.batches and (overdue or not self.leases.has_results):
                return
            after_pass()

    def _time_to_sleep(self) -> float:
        stopping = self.lifecycle.stopping
        talk_at = min(
            0 if self.leases.unsent else math.inf,
            math.inf if stopping else self.claimer.due_at(),
            self.upkeep.due_at(stopping=stopping),
        )
        wake_at = min(max(talk_at, self._retry_at), self.batches.next_closes_at())
        return min(wake_at - monotonic(), _LONGEST_SLEEP_IN_DRAIN if stopping else _LONGEST_SLEEP)

    def _waiting_for_loop(self, now: float, stopping: bool) -> list[Batch]:
        """A busy event loop may never start a coroutine within 40 ms. Such batches are not closed,
        but get more time after a heartbeat has told of any removals."""
        if stopping or now < self._retry_at or not self.slots.on_loop.is_only_slow:
            return []
        return self.batches.wait_for_loop(now)

    def _collect(self, told: list[Message], now: float, stopping: bool) -> None:
        """Take in what has happened in this process."""
        if Look.EVERYWHERE in told:
            self.claimer.start_over()
            self.upkeep.check_soon()  # A worker that claims nothing needs the news of schedules.
        if Look.FOR_NEW_TASKS in told:
            self.claimer.heard_of_tasks()
            self.upkeep.check_soon()  # The wake-up may be about a schedule, which a reply tells of.
        for reasons in (each for each in told if isinstance(each, tuple)):
            self.claimer.reopen(list(reasons))
        if stopping and self.drain.stop_overdue(now):
            self.upkeep.note_leaving()
        # A slot may be stuck in a later task before it has told of those that it has finished.
        everything = stopping or now >= self.upkeep.heartbeat_at
        with_outcomes = (each for each in told if isinstance(each, Batch))
        reported = self.batches.report(self.batches if everything else with_outcomes)
        closed = self.batches.close_late(math.inf if stopping else now)
        if self.batches.report(closed) or reported:
            self.claimer.look_now()

    def _talk(self, now: float, stopping: bool) -> None:
        """Renew, claim, settle, recover. Unsent reports travel with whichever goes first."""
        self.upkeep.renew(now)
        if self.upkeep.take_lost():
            self.claimer.start_over()
        if not stopping and (batch := self.claimer.claim(now)):
            self.slots.offer(batch)
        self.leases.flush()  # Our own results must go in before any recovery.
        if not stopping and self.upkeep.recover(now):
            self.claimer.look_now()
        self.claimer.take_returns()
        self.records.follow_up()
        if self.mode.is_finished and not stopping:
            self.lifecycle.stop(self.options.drain_timeout)

    def _recheck(self, batches: list[Batch]) -> None:
        self.slots.fill()
        self.upkeep.recheck(batches)
        self.slots.fill()
        self.inbox.tell()  # What has ended meanwhile is collected before the next claim.

    def _back_off(self, error: Exception) -> None:
        self.upkeep.note_outage()
        self.leases.back_at = math.inf
        if not self.batches and self.mode.ends_on(error):
            self.lifecycle.stop(0)
        else:
            self._retry_at = monotonic() + min(self.outage.failed(error), self.options.lease / 3)

    @property
    def is_backing_off(self) -> bool:
        return monotonic() < self._retry_at
