"""A task that has been in three crashes runs with no other task in this whole process.

If the worker then dies a fourth time, only that task can be to blame.
"""

import threading

from ...model import forks
from ...model.clock import monotonic
from ...store import Store
from ...store.bookmarks import SOLO, Bookmarks, Scan
from ...store.leases import Lease
from ..batch import BATCHES, Batch
from ..batches import Batches

_PATIENCE = 30  # A worker does not wait for a task that has been running for this many seconds.


class _Process:
    """What the workers of this process share."""

    lock = threading.Lock()  # It guards `alone`, and is taken to enter a batch in BATCHES.
    alone = b""  # This lease runs alone, for as long as it is in BATCHES.


def _after_fork() -> None:
    BATCHES.clear()
    _Process.lock = threading.Lock()


forks.in_child(_after_fork)


class Alone:
    """One worker's part in that. A `nested` one was started by a handler, so cannot wait for it."""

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
