"""The thread that holds a worker's leases: it claims, renews and settles, and runs no handler."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue

from redis import RedisError

from ..clock import monotonic, now_ms
from ..errors import SchedulerError
from ..handlers import Registry
from ..logs import Notices, Outage, log
from ..store import Store
from ..store.queue import Snapshot
from ..store.scanner import Wanted
from .batch import Batch
from .holdings import Holdings
from .loop import Loop
from .options import CheckedOptions
from .slots import Slots

_LEAD = 0.001  # seconds before a due time at which to claim, so that the round trip is over by then
_LONGEST_SLEEP = 1
_DRAIN_TICK = 0.05


class Pump:
    """With a `snapshot`, it runs the tasks in that and ends.

    Other threads, and signal handlers, may call `look` and `stop` and read the public fields.
    """

    def __init__(
        self,
        store: Store,
        registry: Registry,
        options: CheckedOptions,
        loop: Loop,
        snapshot: Snapshot | None,
    ) -> None:
        self._registry = registry
        self._options = options
        self._loop = loop
        self._snapshot = snapshot
        self._foreign: Notices = store.foreign
        self.link = store.lease_link(options.lease)
        self._claims = store.claims(options.lease, self._report_foreign, self.link)
        self._inbox: SimpleQueue[Batch | None] = SimpleQueue()  # finished batches; None: wake up
        self.slots = Slots(registry, loop, options.concurrency, self._inbox.put)
        self.held = Holdings(self._claims, self.slots, loop, options.concurrency)
        self._next_due = math.inf
        self._look_again = True
        self._look_at = self._renew_at = self._retry_at = 0.0
        self.give_up_at = self.give_up_all_at = math.inf
        self.beat = monotonic()
        self.error: Exception | None = None

    def look(self) -> None:
        if not self._look_again:
            self._look_again = True
            self._inbox.put(None)

    def stop(self, timeout: float, *, sparing: bool = False) -> None:
        """Start no more tasks, and give up on those still running after `timeout`.

        With `sparing`, not on the handlers that are themselves asking for the stop.
        """
        self.slots.halted = True
        self.give_up_at = min(self.give_up_at, monotonic() + timeout)
        if not sparing:
            self.give_up_all_at = min(self.give_up_all_at, monotonic() + timeout)
        self._inbox.put(None)

    def run(self, on_drain_pass: Callable[[], None]) -> None:
        """Returns once stopped and drained."""
        outage = Outage("Claiming and settling tasks")
        while True:
            self._collect()
            self.beat = now = monotonic()
            if self._loop.ending:
                self.slots.halted = True
            overdue, halted = now >= self.give_up_at, self.slots.halted
            self.held.cut_slow(math.inf if halted else now)
            if halted:
                self.held.hand_back_waiting()
                self.held.abandon(overdue=overdue, spared_too=now >= self.give_up_all_at)
            if now >= self._retry_at or (overdue and not self.held):
                try:
                    self._exchange(now, halted)
                    outage.over()
                except Exception as error:
                    self._back_off(outage, error)
            if halted:
                if not self.held and (overdue or not self._claims.outbox):
                    return self._finish()
                on_drain_pass()

    def _collect(self) -> None:
        """Sleep until there is something to do, and settle the batches that have finished."""
        # Even a wait of no length lets a slot take the GIL, and the next claim would go out late.
        with suppress(Empty):
            if (seconds := self._time_to_sleep()) and (batch := self._inbox.get(timeout=seconds)):
                self._retire(batch)
        while not self._inbox.empty():
            if batch := self._inbox.get():
                self._retire(batch)

    def _retire(self, batch: Batch) -> None:
        self.held.retire(batch)
        self._look_at = 0

    def _time_to_sleep(self) -> float:
        talk_at = self._renew_at if self.held else math.inf
        if self._claims.outbox:
            talk_at = 0
        elif not self.slots.halted and self._vacancies():
            talk_at = 0 if self._look_again else min(talk_at, self._look_at)
        wake_at = min(max(talk_at, self._retry_at), self.held.next_cut or math.inf)
        longest = _DRAIN_TICK if self.slots.halted else _LONGEST_SLEEP
        return max(0, min(wake_at - monotonic(), longest))

    def _quota(self) -> float:
        return self._snapshot.due - self.held.taken if self._snapshot else math.inf

    def _vacancies(self) -> int:
        return 0 if self.held and self._quota() <= 0 else self.held.vacancies

    def _exchange(self, now: float, halted: bool) -> None:
        if not self.held or now >= self._renew_at:
            if self.held:
                self.held.renew()
            self._renew_at = now + self._options.lease / 3
        worth_a_look = self._look_again or now >= self._look_at or self._claims.outbox
        if worth_a_look and not halted and self._vacancies():
            self._claim()
        self._claims.flush()

    def _claim(self) -> None:
        was_idle = not self.held
        self._look_again, self._look_at = False, 0  # if the claim fails, it is tried again
        names, quota = self._options.names(), self._quota()
        wait, more = self._options.poll_interval, False
        if names and quota > 0:
            # Batches ahead come in a claim of their own, answered while the slots work.
            slots = int(min(self._vacancies(), self._options.concurrency, quota))
            wanted = Wanted(
                names,
                now=self._horizon(),
                slots=slots,
                size=int(min(self.held.size, quota / slots)),
                excluded=self._snapshot.later if self._snapshot else set(),
                allow_risky=self.held.take_risky_turn(),
            )
            try:
                claimed = self._claims.claim(wanted)
                if claimed.leases and not self._snapshot and (early := wanted.now - now_ms()) > 0:
                    time.sleep(min(early / 1000, _LEAD))
                more = claimed.next_due <= wanted.now
                self.held.accept(claimed.leases, more_due=more)
            finally:
                self.held.pass_risky_turn()
            self._next_due = claimed.next_due
            if not self._snapshot:
                wait = min(wait, claimed.sweep_in, (claimed.next_due - now_ms()) / 1000 - _LEAD)
        self._look_at = 0 if more else monotonic() + wait
        if was_idle and not self.held and not more:
            self.held.forget_speed()  # what comes next may be slow, and should spread out
            if self._snapshot:
                self.stop(self._options.drain_timeout)

    def _horizon(self) -> float:
        """The latest due time to claim."""
        if self._snapshot:
            return self._snapshot.now
        now = now_ms()
        return self._next_due if now < self._next_due <= now + _LEAD * 1000 else now

    def _back_off(self, outage: Outage, error: Exception) -> None:
        if self._snapshot and not self.held:
            self.error = error
            self.stop(0)
        else:
            self._retry_at = monotonic() + min(outage.failed(error), self._options.lease / 3)

    def _finish(self) -> None:
        if not self._claims.outbox:
            with suppress(RedisError, SchedulerError):  # then the leases expire instead
                self._claims.release_unanswered()
        self.link.close()
        if self._claims.outbox:
            log.error("Stopping with results that Redis has not taken; their tasks may run again")

    def _report_foreign(self, name: bytes | None) -> None:
        if name in self._foreign or name in self._registry.names.values():
            return
        if name is None:
            self._foreign.warn(name, "The queue holds due members that are not `handler:info`")
        else:
            self._foreign.warn(
                name,
                "Tasks are due for handler %r, which this process lacks; leaving them in place",
                name[:100].decode(errors="replace"),
            )
