"""Renewing this worker's leases, and recovering those of workers that have died."""

import math

from ...model.clock import monotonic
from ...model.limits import START_WITHIN
from ...model.logs import Outage, is_unreachable, log
from ...store.leases import Lease, Leases
from ..batch import Batch
from ..batches import Batches
from ..options import Options
from ..task import Cancelled

_HEARTBEAT = 0.5  # The most seconds between heartbeats, which also bring the news of removals.
_AFTER_OUTAGE = 2  # Other workers have so many seconds to renew before their leases are recovered.


class Upkeep:
    """The dispatcher owns it. Each claim and heartbeat tells whether any lease has expired."""

    def __init__(
        self, leases: Leases, batches: Batches, options: Options, *, recovers: bool
    ) -> None:
        self._leases = leases
        self._batches = batches
        self._recovers = recovers  # It is false in `run_tasks`.
        self._heartbeat_every = min(_HEARTBEAT, options.lease / 3)
        # This is a little longer than asked for, so that an idle worker's poll comes first.
        self._check_every = 1.05 * options.maintenance_interval
        self._after_outage = min(_AFTER_OUTAGE, options.lease)
        self.heard_at = 0.0  # This is when a claim or a heartbeat was last answered.
        self.heartbeat_at = 0.0
        self._check_at = 0.0  # If no reply comes by then, a heartbeat asks for expired leases.
        self._recover_after = 0.0
        self._was_cut_off = False
        self._is_leaving = False
        self._lost_any = False
        self.recovery = Outage("Recovering expired leases")

    def due_at(self, *, stopping: bool) -> float:
        """When it next has something to say to Redis."""
        heartbeat_at = self.heartbeat_at if self._batches else math.inf
        return (
            min(heartbeat_at, self._check_at) if self._recovers and not stopping else heartbeat_at
        )

    def note_claim(self) -> None:
        self.heard_at = monotonic()
        self._check_at = self.heard_at + self._check_every

    def check_soon(self) -> None:
        """Send a heartbeat, unless a claim goes out first."""
        self._check_at = min(self._check_at, self.heard_at + _HEARTBEAT)

    def note_outage(self) -> None:
        self._was_cut_off = True

    def note_leaving(self) -> None:
        """The process may exit under its running tasks now, which will not be their fault."""
        self._is_leaving = True
        self.heartbeat_at = 0

    def renew(self, now: float) -> None:
        if not self._batches:
            self.heartbeat_at = now + self._heartbeat_every
        elif now >= self.heartbeat_at:
            self._heartbeat()

    def renew_without_reports(self) -> None:
        """While outcomes must wait, their leases are renewed too."""
        with self._leases.keeping_reports_back() as unsettled:
            self._heartbeat(*unsettled)

    def take_lost(self) -> bool:
        """Whether a lease was lost since the last call. Its tasks may be anywhere in the queue."""
        lost, self._lost_any = self._lost_any, False
        return lost

    def recheck(self, batches: list[Batch]) -> None:
        """Learn what has been done to their waiting tasks, so that the rest may still start."""
        expected_at = monotonic() + self._batches.pace.expected_reply
        self._heartbeat()
        # A reply that was held up on its way tells nothing of the removals in that time.
        start_by = min(monotonic(), expected_at) + START_WITHIN
        for batch in batches:
            batch.allow_starts_until(start_by)

    def recover(self, now: float) -> bool:
        """Hand back some expired leases. Returns whether it did.

        `now` is from before this pass's calls, so it shows whether Redis has kept them waiting.
        """
        if not self._recovers:
            return False
        leases = self._leases
        if now >= self._check_at or (leases.any_expired and now >= self._recover_after):
            self._heartbeat()  # Our own leases must not be among the expired.
        if self._was_cut_off or monotonic() > now + _HEARTBEAT:
            # The other workers may have been cut off too.
            self._was_cut_off = False
            self._recover_after = monotonic() + self._after_outage
        if not leases.any_expired:
            self.recovery.over()  # Another worker may have done it.
        if not leases.any_expired or now < self._recover_after:
            return False
        try:
            leases.recover()
        except Exception as error:
            if is_unreachable(error):
                raise
            # If only this is refused, the worker's claims must not wait for it.
            self._recover_after = monotonic() + self.recovery.failed(error)
            return False
        self.recovery.over()
        if leases.any_expired:
            self._check_at = 0
        return True

    def _heartbeat(self, *others: Lease) -> None:
        batches, sent_at = list(self._batches), monotonic()
        leases = [*(batch.lease for batch in batches), *others]
        replies = self._leases.heartbeat(leases, leaving=self._is_leaving)
        self.heard_at = now = monotonic()
        self._check_at = now + self._check_every
        self.heartbeat_at = now + self._heartbeat_every
        for batch, changes in zip(batches, replies, strict=False):
            batch.lease_ends_at = sent_at + self._leases.seconds
            if changes is None:  # The lease was recovered, or Redis has forgotten its claim.
                self._lose(batch)
            else:
                for index, change in changes.items():
                    batch.withdraw(index, change)

    def _lose(self, batch: Batch) -> None:
        self._lost_any = True
        batch.forbid_starts_after(0)
        told = [task for task in batch.running() if batch.cancel(task, Cancelled.LEASE_LOST)]
        if told:
            log.warning("A lease ran out under a running task, so the task may run twice")
