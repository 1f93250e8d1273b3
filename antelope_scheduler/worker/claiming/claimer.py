"""When a worker claims, and what it asks for."""

import math
import threading
from dataclasses import dataclass

from ...model import forks
from ...model.clock import monotonic
from ...model.limits import START_WITHIN
from ...store import Store
from ...store.bookmarks import SOLO, Bookmarks, Scan
from ...store.leases import Claimed, Lease, Leases, Request
from ..batch import BATCHES, Batch
from ..batches import Batches
from ..mode import Mode
from ..options import Options
from ..running.slots import LoopSlots
from ..services.background import Relay
from ..task import current_task
from .handlers import Handlers
from .upkeep import Upkeep

_MOST_RISKY = 4  # A worker has at most so many tasks that have been in two crashes.
_ASK_AGAIN = 0.05  # A claim that must wait, as for a task that runs alone, does so in such steps.
_PATIENCE = 30  # A worker does not wait for a task that has been running for this many seconds.
_LARGE_CLAIM = 2**15  # bytes


@dataclass
class Claimer:
    """The dispatcher owns it. `Pace` says how many tasks to ask for, and `Bookmarks` where."""

    _store: Store
    _leases: Leases
    _options: Options
    _mode: Mode
    _handlers: Handlers
    _batches: Batches
    _upkeep: Upkeep
    _loop: LoopSlots
    _relay: Relay | None

    def __post_init__(self) -> None:
        self._pace = self._batches.pace
        self._alone = _Alone(self._store, self._batches, nested=current_task() is not None)
        self._bookmarks = Bookmarks(forward_only=self._mode.forward_only)
        self._look_at = 0.0  # This is when to claim next, if nothing is heard before.
        self._backlog = True  # The last claim left something to scan.
        self._was_slow = False  # The last claim that took tasks seemed to meet an outage.
        self.found_at = 0.0  # This is when a claim last took tasks.

    def due_at(self) -> float:
        """When it next has something to say to Redis."""
        return self._look_at if self._wanted() or self._bookmarks.looks_ahead else math.inf

    def look_now(self) -> None:
        self._look_at = 0

    def heard_of_tasks(self) -> None:
        self._bookmarks.heard_of_tasks()
        self._look_at = 0

    def start_over(self) -> None:
        """Look at the whole queue again."""
        self._bookmarks = Bookmarks(forward_only=self._mode.forward_only)
        limits = (handler.limit for handler in self._handlers.by_name.values())
        self._bookmarks.looks_ahead = any(limit and limit.by for limit in limits)
        self._look_at, self._backlog = 0, True

    def reopen(self, reasons: list[bytes]) -> None:
        if reasons and self._bookmarks.reopen(reasons):
            self._look_at, self._backlog = 0, True

    def take_returns(self) -> None:
        """Look again where this worker's own settlements have returned or freed tasks."""
        self.reopen(self._leases.reopened)
        self._leases.reopened.clear()
        while self._leases.returned:
            self._bookmarks.revisit(*self._leases.returned.pop())
            self._look_at, self._backlog = 0, True

    def claim(self, now: float) -> Batch | None:
        """Claim, if it is time to and there is room. Returns a batch whose tasks may start."""
        # Coroutines that cannot start would fill every claim, and keep sync tasks from the free
        # slots. With only one slot they keep their place, so that tasks run in due order.
        sync_only = self._loop.is_blocked and self._options.concurrency > 1
        if self._handlers.refresh(sync_only=sync_only):
            self._leases.set_handlers({n: each.limit for n, each in self._handlers.by_name.items()})
            self.start_over()
        if now < self._look_at or not ((most := self._wanted()) or self._bookmarks.looks_ahead):
            return None
        if self._leases.has_hand_backs:  # The claim must not overtake them.
            self._leases.flush()
        if self._waits_for_outbox():
            self._look_at = monotonic() + _ASK_AGAIN
            return None
        batch = None
        if self._handlers.by_name and self._mode.may_claim:
            batch = self._claim(most)
        else:
            self._look_at, self._backlog = math.inf, False
        if not (self._backlog or self._batches or sync_only):
            self._pace.forget()
            if self._mode.starts_over():
                self.start_over()
        return batch

    def _waits_for_outbox(self) -> bool:
        if self._relay is None:
            return False
        if self._leases.back_at == math.inf:  # Only a delivery from after the outage will do.
            self._upkeep.recheck([])
        return not self._relay.is_clear()

    def _wanted(self) -> int:
        idle = self._options.concurrency - self._batches.unfinished()
        if not self._leases.claims_ahead:
            return max(0, idle)
        # Coroutines that wait for a slow loop need rechecks, which a claim would hold up.
        return self._pace.wanted(idle, backlog=self._backlog and not self._loop.is_only_slow)

    def _claim(self, most: int) -> Batch | None:
        self.take_returns()
        self._look_at, self._backlog = 0, True  # If the claim fails, it is tried again.
        batch = Batch(self._options.id, self._handlers.read_scores, self._leases.claims_ahead)
        horizon = self._mode.horizon(self._store.clock)
        if not self._alone.admit(batch, self._bookmarks):
            self._look_at = monotonic() + _ASK_AGAIN
            return None
        try:
            request, sent_at = self._request(batch, most, horizon), monotonic()
            claimed = self._leases.claim(request)
            took = monotonic() - sent_at
            self._pace.note_reply(took)
            self._take_note(claimed, horizon)
        except BaseException:
            BATCHES.pop(batch.lease.id, None)
            raise
        # A lane is visited whatever the horizon, so what enters one must be due by the next claim.
        if claimed.lease.members or (claimed.scan and claimed.scan.blocks):
            self._mode.wait_until(horizon)
        if not claimed.lease.members:
            BATCHES.pop(batch.lease.id, None)
            return None
        batch.fill(claimed.lease, self._handlers.by_name, self._mode.passed_over)
        batch.lease_ends_at = sent_at + self._leases.seconds
        self._batches.add(batch)
        self.found_at = sent_at
        if self._has_rate(claimed.lease):
            # Redis has counted these starts for only so long, and a later one could break the rate.
            batch.forbid_starts_after(sent_at + request.delay + START_WITHIN)
        is_late = self._pace.is_late(took)
        self._pace.claim_took(took)
        if is_late:  # Its tasks may have been removed while the reply was on its way.
            self._upkeep.recheck([batch])
        if self._relay and self._met_an_outage(claimed.lease, sent_at):
            batch.forbid_starts_after(0)  # The outbox may have cancellations from that outage.
        return batch

    def _met_an_outage(self, lease: Lease, sent_at: float) -> bool:
        """On a slow link every claim of large tasks seems to, so only the first of them counts."""
        was_slow, self._was_slow = self._was_slow, self._leases.back_at > sent_at
        if not (was_slow and self._was_slow):
            return self._was_slow
        return sum(len(text or b"") for text in (*lease.members, *lease.data)) < _LARGE_CLAIM

    def _has_rate(self, lease: Lease) -> bool:
        limits = (self._handlers.by_name[name].limit for name in lease.names)
        return lease.is_limited and any(limit and limit.rate for limit in limits)

    def _request(self, batch: Batch, most: int, horizon: float) -> Request:
        return Request(
            lease_id=batch.lease.id,
            most=most,
            plan=self._bookmarks.plan(horizon, most),
            horizon=horizon,
            risky=_MOST_RISKY - sum(each.lease.risky for each in self._batches),
            solo=self._alone.has_room(batch),
            with_scores=self._handlers.want_scores,
            delay=self._delay(),
        )

    def _delay(self) -> float:
        """By how many seconds tasks may start later than a rate allows for anyway."""
        # A coroutine can need two passes of the event loop to start.
        expected = self._pace.expected_start + 2 * self._loop.usual_pass
        return max(0, expected - START_WITHIN / 4)

    def _take_note(self, claimed: Claimed, horizon: float) -> None:
        """Tell the other parts what the claim saw, and choose when to claim next."""
        self._alone.note_claim(claimed.lease)
        self._upkeep.note_claim()
        self._handlers.report_foreign(claimed.foreign)
        wait = min(self._options.poll_interval, self._mode.next_due_in(claimed, self._store.clock))
        if claimed.scan is None:
            self._backlog = not claimed.paused
        else:
            self._handlers.report_without_value(claimed.scan.visits)
            more = self._bookmarks.record(claimed.scan, horizon, len(claimed.lease.members))
            self._backlog = more or self._alone.could_run_now(claimed.scan)
            wait = min(wait, self._bookmarks.look_in())
        self._look_at = 0 if self._backlog else monotonic() + wait
        self.take_returns()


class _Process:
    """What the workers of this process share."""

    lock = threading.Lock()  # It guards `alone`, and is taken to enter a batch in BATCHES.
    alone = b""  # This lease runs alone, for as long as it is in BATCHES.


def _after_fork() -> None:
    BATCHES.clear()
    _Process.lock = threading.Lock()


forks.in_child(_after_fork)


class _Alone:
    """A task that has been in three crashes runs with no other task in this whole process.

    If the worker then dies a fourth time, only that task can be to blame. A `nested` worker was
    started by a handler, so cannot wait for it.
    """

    def __init__(self, store: Store, batches: Batches, *, nested: bool) -> None:
        self._store = store
        self._batches = batches
        self._nested = nested

    def admit(self, batch: Batch, bookmarks: Bookmarks) -> bool:
        """Enter a batch in BATCHES, unless its claim must wait for a task that runs alone."""
        wants_room = bookmarks.waits_for(SOLO)
        if wants_room and self._batches:
            oldest = min(each.claimed_at for each in self._batches)
            if not self._store.views.suspects():  # Another worker has taken the task.
                bookmarks.forget(SOLO)
            elif monotonic() < oldest + _PATIENCE:
                return False
        with _Process.lock:
            if _Process.alone in BATCHES and not self._nested:
                return False
            if wants_room and not BATCHES:
                _Process.alone = batch.lease.id
            BATCHES[batch.lease.id] = batch
        return True

    def has_room(self, batch: Batch) -> bool:
        """Whether this batch's claim may take such a task."""
        return _Process.alone == batch.lease.id

    def note_claim(self, lease: Lease) -> None:
        """If the claim found no such task, the other workers need not wait for it."""
        with _Process.lock:
            if _Process.alone == lease.id and not lease.is_solo:
                _Process.alone = b""

    def could_run_now(self, scan: Scan) -> bool:
        """Whether a claim passed such a task, while nothing else is running."""
        return len(BATCHES) == 1 and any(stretch.reason == SOLO for stretch in scan.held_back)
