"""A lease's tasks on their way through one slot, and how many a slot should be given."""

import asyncio
import math
import threading
from collections import deque

from ..clock import monotonic
from ..outcomes import Outcome
from ..store.claims import MAX_TASKS
from ..store.lease import Lease

_AIM = 0.005  # seconds of work in a batch
_GROWTH = 8


def next_size(size: int, tasks: int, seconds: float) -> int:
    """The batch size to ask for, after a batch of `tasks` took `seconds`."""
    affordable = _AIM * tasks / max(seconds, 1e-9)
    return max(1, int(min(affordable, max(size, _GROWTH * tasks), MAX_TASKS)))


class Batch:
    """Shared by a slot and the pump. Once it is unpacked, they need no lock.

    The slot takes from the left of `pending` and the pump from the right, so each task goes to
    exactly one of them. The slot records a task's outcome before it takes the next.
    """

    def __init__(self, lease: Lease) -> None:
        self.lease = lease
        self.pending: deque[bytes] = deque()
        self.unpacked = False
        self._unpacking = threading.Lock()
        # Written by the slot.
        self.outcomes: dict[bytes, Outcome] = {}  # a finished task that is not here is done
        self.member: bytes | None = None  # set before it leaves `pending`
        self.deadline = math.inf  # of that member's handler
        self.coroutine: asyncio.Task[None] | None = None
        self.needs_loop = False  # it is on the event loop, or waiting for it
        self.ended_at = 0.0
        self.spared = False  # its handler called shutdown, which must not wait for it
        # Written by the pump.
        self.claimed_at = self.started_at = monotonic()
        self.settled = False
        self.lost = False
        self.abandoned = False
        self._started = lease.count

    def unpack(self) -> None:
        """Fill `pending`. For a large batch a slot does it, so that the pump can claim the next."""
        with self._unpacking:
            if not self.unpacked:
                self.pending = deque(self.lease.members)
                self.unpacked = True

    def close(self) -> int:
        """Take back the tasks that have not started. Returns how many have."""
        if not self.unpacked:
            self.unpack()
        try:
            while self.pending:
                self.pending.pop()
                self._started -= 1
        except IndexError:  # the slot took the last one
            pass
        return self._started

    def running(self) -> bytes | None:
        """After `close`: the member that the slot is still in."""
        last = self.lease.members[self._started - 1] if self._started else None
        return last if last is self.member else None

    @property
    def cancelled(self) -> bool:
        return self.lost or self.abandoned or monotonic() >= self.deadline

    def cancel_coroutine(self) -> None:
        if coroutine := self.coroutine:
            coroutine.cancel()
