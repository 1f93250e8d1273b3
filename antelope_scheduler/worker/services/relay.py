"""A worker's part in an outbox: it delivers at each poll, and before it claims after an outage."""

import math

from ...model.clock import monotonic
from ...model.logs import is_unreachable, log
from ...model.outbox import Outbox
from ...store import Store
from ...store.leases import SLOW_CALL, Leases
from ..inbox import Inbox
from .background import Service

_PATIENCE = 5  # A database that has not answered for so many seconds counts as down.


class Relay(Service):
    """It has a thread of its own, as the renewal of leases must never wait for a database."""

    def __init__(
        self, store: Store, outbox: Outbox, leases: Leases, inbox: Inbox, poll_interval: float
    ) -> None:
        super().__init__(store, "relay", "Delivering the outbox")
        self._outbox = outbox
        self._leases = leases
        self._inbox = inbox
        self._poll_interval = poll_interval
        # Only its own thread writes these, once it has started.
        self._began_at = monotonic()  # This is when its latest batch began.
        self._took = 0.0
        self._delivered_until = -math.inf  # All that had committed by then is in Redis.
        self._fresh_until = -math.inf  # This is when the next poll must have ended.
        self._skips_a_poll = False
        # Those who ask `is_clear` write these.
        self._needed_until = self._began_at
        self._is_awaited = False
        self._gave_up_on = 0.0

    def note_delivery(self) -> None:
        """Before its start: the caller has just delivered, so there is no need to at once."""
        self._caught_up(monotonic())
        self._skips_a_poll = True

    def is_clear(self) -> bool:
        """Whether tasks may start, as no cancellation can be over a poll late, or from an outage.

        If not, a delivery follows at once, and its end wakes the dispatcher.
        """
        if self._delivered_until >= self._needed_until and monotonic() > self._fresh_until:
            self._needed_until = monotonic()  # A backlog is in the way, or this process has stood.
        needed_until = max(self._needed_until, self._leases.back_at)
        if self._delivered_until >= needed_until:
            return True
        if needed_until == math.inf:
            return False
        self._is_awaited = True
        self.refresh()
        began_at = self._began_at
        if self._store.link.stall(self._thread, max(needed_until, began_at)) < _PATIENCE:
            return False
        if self._gave_up_on != began_at:
            self._gave_up_on = began_at
            log.warning("The outbox's database does not answer; claiming tasks without it")
        return True

    def _step(self) -> float:
        if self._skips_a_poll:
            self._skips_a_poll = False
            return self._poll_interval
        self._began_at = monotonic()
        try:
            if self._outbox.deliver_batch() is not None:
                return 0
        except Exception as error:
            if not is_unreachable(error):  # Redis is full, say, and only claims can make room.
                self._caught_up(self._began_at)
            raise
        self._caught_up(self._began_at)
        return self._poll_interval

    def _caught_up(self, until: float) -> None:
        took = monotonic() - until
        usual, self._took = min(took, self._took), took
        self._fresh_until = until + self._poll_interval + SLOW_CALL + 2 * usual
        self._delivered_until = until
        if self._is_awaited:
            self._is_awaited = False
            self._inbox.look()

    def _close(self) -> None:
        self._outbox.close()
