"""Starting `async def` handlers. Each attempt has an asyncio task of its own.

An asyncio task that is made in one pass of the event loop begins in the next. So `_spawn` makes
them empty, and each takes a slot and a claimed task only when it begins, if both are still there.
"""

import asyncio
import threading
from collections.abc import Callable, Iterator
from contextvars import Context
from dataclasses import dataclass

from ...model.clock import monotonic
from ...model.logs import log
from ..batch import Batch, Group
from ..lifecycle import Lifecycle
from ..task import Task
from .attempt import Caller
from .free_slots import FreeSlots
from .loop import Loop

_MOST_SPARE = 128  # So many asyncio tasks may be made in case there is an attempt for them.
_SLOW_PASS = 0.01  # A loop whose pass takes this many seconds is slow.
_STAY_READY = 1  # A slow loop is given spare tasks for this many seconds after its last attempt.
_BLOCKED_AFTER = 0.25  # A loop is blocked when it is so many seconds later than two usual passes.


@dataclass
class LoopSlots:
    """`start_threads` gives sync handlers their slots, and says how many coroutines may start."""

    _caller: Caller
    _loop: Loop
    _lifecycle: Lifecycle
    _free_slots: FreeSlots
    _context: Context
    _start_threads: Callable[[], int]
    _tell: Callable[[Batch | None], None]

    def __post_init__(self) -> None:
        self._lock = threading.Lock()  # It guards `_asked_at`.
        self._asked_at: float | None = None  # It is set while a call of `_spawn` is on its way.
        self._wanted_at = 0.0  # Any thread notes here when a coroutine last had its turn.
        # Only the loop writes these.
        self._passes = (0.0, 0.0)  # The last two calls of `_spawn` took so long to come.
        self._ended = 0  # So many attempts have ended since the last `_spawn`.
        # One slot is kept from one attempt for the next in the same pass, which saves two locks.
        self._kept: tuple[Group, Iterator[Task]] | None = None

    def wake(self) -> None:
        """From any thread: it is a coroutine's turn."""
        self._wanted_at = monotonic()
        try:
            if self._ask():
                self._loop.call_soon(self._spawn)
        except (RuntimeError, OSError):
            log.exception("Cannot start an event loop; handing the tasks back")
            with self._lock:
                self._asked_at = None

    @property
    def usual_pass(self) -> float:
        """The seconds that a pass of the loop takes. One long pass does not count."""
        return min(self._passes)

    @property
    def is_blocked(self) -> bool:
        return self._waited() > _BLOCKED_AFTER + 2 * self.usual_pass

    @property
    def is_only_slow(self) -> bool:
        """Whether a coroutine would have started by now, and soon will, but for a busy loop."""
        if self._asked_at is None:
            return False
        is_slow = max(self._waited(), self._passes[-1]) > _SLOW_PASS
        has_slot = self._free_slots.free > 0 or self._kept is not None
        return is_slow and has_slot and not self.is_blocked

    def _waited(self) -> float:
        asked_at = self._asked_at
        return 0 if asked_at is None else monotonic() - asked_at

    def _ask(self) -> bool:
        """Returns whether the caller must have `_spawn` called, as no one else has."""
        with self._lock:
            if self._asked_at is not None:
                return False
            self._asked_at = monotonic()
            return True

    def _spawn(self) -> None:
        """Make asyncio tasks for the loop's next pass, and come again after them."""
        with self._lock:
            asked_at, self._asked_at = self._asked_at or 0, None
        if self._kept:
            self._kept = None
            self._free_slots.release()
        waited = monotonic() - asked_at
        self._passes = self._passes[-1], waited
        if waited > _BLOCKED_AFTER:
            self._tell(None)  # The dispatcher may claim coroutines again.
        count = self._how_many(asked_at)
        self._ended = 0
        loop = asyncio.get_running_loop()
        for _ in range(count):
            # The loop keeps it alive until it begins, and from then on its `Task` does.
            loop.create_task(self._slot(loop), context=self._context.copy())  # noqa: RUF006
        if count and self._ask():
            loop.call_soon(self._spawn)

    def _how_many(self, asked_at: float) -> int:
        count, now = self._start_threads(), monotonic()
        if count or self._ended:
            self._wanted_at = now
        # Attempts that end without waiting can follow each other in one slot, within one pass.
        if count and (group := self._free_slots.first()):
            count = max(count, min(2 * self._ended, len(group.untried), _MOST_SPARE))
        # On a slow loop, a batch would be too late by the time that tasks were made for it.
        if self._passes[-1] > _SLOW_PASS and asked_at < self._wanted_at + _STAY_READY:
            count = max(count, min(self._free_slots.free, _MOST_SPARE))
        return count

    async def _slot(self, loop: asyncio.AbstractEventLoop) -> None:
        if self._kept:
            (group, starts), self._kept = self._kept, None
        elif turn := self._free_slots.take_for_coroutine():
            group, starts = turn, turn.batch.starts(turn, self._lifecycle)
        else:
            return
        batch, began = group.batch, monotonic()
        task = next(starts, None)
        if task:
            await self._caller.on_loop(task, loop)
            self._ended += 1
            batch.seconds_on_loop += monotonic() - began
        has_more = task is not None and bool(group.untried)
        if has_more and self._kept is None:
            self._kept = group, starts
        else:
            self._free_slots.release()
        if not has_more or batch.lease.is_limited:
            self._tell(batch)
        if self._asked_at is None and self._ask():
            loop.call_soon(self._spawn, context=Context())
