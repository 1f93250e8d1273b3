"""A worker's slots: whose turn it is to have one, and starting threads and coroutines in them."""

import asyncio
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextvars import Context, copy_context
from dataclasses import dataclass
from functools import partial

from ...model.clock import monotonic
from ...model.logs import log
from ..batch import Batch, Group
from ..lifecycle import Lifecycle
from ..task import Task
from .attempt import Caller
from .loop import Loop
from .threads import Pool

_LARGE_BATCH = 200
_MOST_SPARE = 128  # So many asyncio tasks may be made in case there is an attempt for them.
_SLOW_PASS = 0.01  # A loop whose pass takes this many seconds is slow.
_STAY_READY = 1  # A slow loop is given spare tasks for this many seconds after its last attempt.
_BLOCKED_AFTER = 0.25  # A loop is blocked when it is so many seconds later than two usual passes.


class FreeSlots:
    """Threads and coroutines share them, and start in due order. Safe in any thread."""

    def __init__(self, slots: int, lifecycle: Lifecycle) -> None:
        self._lifecycle = lifecycle
        self._lock = threading.RLock()  # It guards the two below, and each group's `slots_wanted`.
        self.free = slots
        self._groups: deque[Group] = deque()

    def add(self, batch: Batch) -> None:
        with self._lock:
            self._groups.extend(batch.groups)

    def release(self) -> None:
        with self._lock:
            self.free += 1

    def share_out(self) -> tuple[list[Group], int]:
        """Returns a group for each thread to start, and how many coroutines have their turn.

        The threads' slots are taken now. A coroutine takes its slot only when the event loop gets
        to it, so that a blocked loop occupies none.
        """
        for_threads: list[Group] = []
        coroutines = 0
        with self._lock:
            for group, count in self._shares():
                if group.is_async:
                    coroutines += count
                else:
                    self.free -= count
                    group.slots_wanted -= count
                    for_threads += [group] * count
        return for_threads, coroutines

    def take_for_coroutine(self) -> Group | None:
        """Take a slot, if one is free and it is a coroutine's turn."""
        with self._lock:
            group = self.first() if self.free else None
            if group and not group.is_async:
                group = next((each for each, _ in self._shares() if each.is_async), None)
            if group:
                self.free -= 1
            return group

    def first(self) -> Group | None:
        """The group whose turn it is. One that is too late blocks the rest until it is closed."""
        with self._lock:
            groups = self._groups
            while groups and not groups[0].untried:
                groups.popleft()
            if groups and monotonic() < groups[0].batch.start_by and not self._lifecycle.stopping:
                return groups[0]
            return None

    def _shares(self) -> list[tuple[Group, int]]:
        """How many of the free slots each group gets."""
        shares = []
        free = self.free
        if free and self.first():
            for group in self._groups:
                if count := min(free, len(group.untried), group.slots_wanted):
                    shares.append((group, count))
                    free -= count
                if not free:
                    break
        return shares


class Slots:
    """`tell` is given each batch that has new outcomes. Each attempt gets a copy of a context."""

    def __init__(
        self,
        caller: Caller,
        loop: Loop,
        lifecycle: Lifecycle,
        count: int,
        thread_context: Context,
        tell: Callable[[Batch | None], None],
    ) -> None:
        self._caller = caller
        self.threads = Pool("antelope-slot", count)
        self._loop = loop
        self._lifecycle = lifecycle
        self._context = thread_context
        self._tell = tell
        self._free_slots = FreeSlots(count, lifecycle)
        self._owes_fill = False  # Only the dispatcher uses this.
        self.on_loop = LoopSlots(
            caller, loop, lifecycle, self._free_slots, self._start_threads, tell
        )

    def offer(self, batch: Batch) -> None:
        """Its tasks start as slots come free. Idle slots learn of a large one at `fill_if_owed`.

        A slot that woke now would often take the GIL before the next claim has been written, and
        keep it for the whole batch. Redis and the handlers would then work in turn, not together.
        """
        self._free_slots.add(batch)
        if batch.has_lua and len(batch) >= _LARGE_BATCH:
            self._owes_fill = True
        else:
            self.fill()

    def fill_if_owed(self) -> None:
        """The dispatcher calls this whenever it is about to wait, for Redis or for its inbox."""
        if self._owes_fill:
            self._owes_fill = False
            self.fill()

    def fill(self) -> None:
        if self._start_threads():
            self.on_loop.wake()

    def _start_threads(self) -> int:
        """Returns how many coroutines have their turn."""
        if self._loop.ending:
            self._lifecycle.stop()
        groups, coroutines = self._free_slots.share_out()
        for group in groups:
            self.threads.submit(partial(self._work, group), then=self._release)
        return coroutines

    def _work(self, first: Group) -> None:
        """One slot, on its thread, for as long as it is the turn of sync handlers."""
        fresh_context, attempt = self._context.copy, self._caller.on_thread
        group: Group | None = first
        while group and not group.is_async:
            batch, began = group.batch, monotonic()
            # Under a limit, another worker may be waiting for the share of each task.
            tell_of_each = batch.lease.is_limited and not batch.lease.is_bulk
            for task in batch.starts(group, self._lifecycle):
                fresh_context().run(attempt, task)
                if tell_of_each:
                    self._tell(batch)
            batch.slot_seconds.append(monotonic() - began)
            self._tell(batch)
            group = self._free_slots.first()

    def _release(self) -> None:
        self._free_slots.release()
        self.fill()


@dataclass
class LoopSlots:
    """Starts `async def` handlers. Each attempt has an asyncio task of its own.

    An asyncio task that is made in one pass of the event loop begins in the next. So `_spawn` makes
    them empty, and each takes a slot and a claimed task when it begins, if both are still there.
    `start_threads` gives sync handlers their slots, and says how many coroutines may start.
    """

    _caller: Caller
    _loop: Loop
    _lifecycle: Lifecycle
    _free_slots: FreeSlots
    _start_threads: Callable[[], int]
    _tell: Callable[[Batch | None], None]

    def __post_init__(self) -> None:
        self._context = copy_context()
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
            batch.slot_seconds.append(monotonic() - began)
        has_more = task is not None and bool(group.untried)
        if has_more and self._kept is None:
            self._kept = group, starts
        else:
            self._free_slots.release()
        if not has_more or batch.lease.is_limited:
            self._tell(batch)
        if self._asked_at is None and self._ask():
            loop.call_soon(self._spawn, context=Context())
