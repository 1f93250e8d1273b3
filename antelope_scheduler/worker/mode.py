"""How a worker runs until it is stopped. `once.py` overrides what `run_tasks` does otherwise."""

import math
import time
from collections.abc import Container
from contextvars import Context

from ..model.clock import now_ms
from ..model.outcomes import Outcome
from ..store.bookmarks import MAIN
from ..store.leases import Claimed
from ..store.queue import Change, Changed
from ..store.worker_clock import WorkerClock
from .batch import Batch

_LEAD = 0.001  # A claim goes out so many seconds before a due time, to be back by then.
_FOREIGN_SLACK = 0.005  # A look may wait so many seconds if what falls due is not ours.


class Mode:
    """The usual way: each task runs when it falls due, until the worker is stopped.

    Only the dispatcher calls these, unless a method says otherwise.
    """

    stays = True  # A worker that stays listens for new tasks, queues ticks and recovers leases.
    may_claim = True
    is_finished = False
    passed_over: Container[bytes] = ()  # These members go back without starting.
    thread_context = Context()  # Each sync handler begins with a copy of it.
    forward_only = False  # Whether its scans never go back to what is added behind them.
    _next_due = math.inf

    def clock_excess(self, clock: WorkerClock) -> float:
        """By how many milliseconds this machine's clock is corrected. Safe in any thread."""
        return clock.excess()

    def horizon(self, clock: WorkerClock) -> float:
        """The latest due time to claim."""
        now = clock.now_ms()
        return self._next_due if now < self._next_due <= now + _LEAD * 1000 else now

    def wait_until(self, horizon: float) -> None:
        """A task that was claimed just ahead of its time must not start early."""
        if (early := horizon - now_ms()) > 0:
            time.sleep(min(early / 1000, _LEAD))

    def next_due_in(self, claimed: Claimed, clock: WorkerClock) -> float:
        """The seconds until the claim for the next task that falls due."""
        if claimed.scan is None or claimed.scan.reason != MAIN:
            return math.inf
        self._next_due = claimed.next_due
        due_in = (claimed.next_due - now_ms() + clock.excess()) / 1000
        return due_in - _LEAD if claimed.next_is_ours else due_in + _FOREIGN_SLACK

    def note_add(self, change: Change, changed: Changed, unstarted: set[int]) -> None:
        """From any thread: this process has added tasks.

        `unstarted` has the positions of those that were claimed here and had not begun.
        """

    def note_outcomes(self, batch: Batch, outcomes: dict[int, Outcome]) -> None:
        """These are about to be settled."""

    def starts_over(self) -> bool:
        """Nothing is claimed, and nothing is left to scan. Returns whether to scan it all again."""
        return False

    def ends_on(self, error: Exception) -> bool:
        """Redis has failed while nothing is claimed. Returns whether to stop, and not to wait."""
        return False
