"""A worker's slots. Sync handlers run here, on threads; `loop_slots.py` runs the coroutines."""

from collections.abc import Callable
from contextvars import Context
from functools import partial

from ...model.clock import monotonic
from ..batch import Batch, Group
from ..lifecycle import Lifecycle
from .attempt import Caller
from .free_slots import FreeSlots
from .loop import Loop
from .loop_slots import LoopSlots
from .threads import Pool

_LARGE_BATCH = 200


class Slots:
    """`tell` is given each batch that has new outcomes. Each attempt gets a copy of a context."""

    def __init__(
        self,
        caller: Caller,
        threads: Pool,
        loop: Loop,
        lifecycle: Lifecycle,
        count: int,
        contexts: tuple[Context, Context],
        tell: Callable[[Batch | None], None],
    ) -> None:
        self._caller = caller
        self._threads = threads
        self._loop = loop
        self._lifecycle = lifecycle
        self._context, loop_context = contexts
        self._tell = tell
        self._free_slots = FreeSlots(count, lifecycle)
        self._owes_fill = False  # Only the dispatcher uses this.
        self.on_loop = LoopSlots(
            caller, loop, lifecycle, self._free_slots, loop_context, self._start_threads, tell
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
            self._threads.submit(partial(self._work, group), then=self._release)
        return coroutines

    def _work(self, first: Group) -> None:
        """One slot, on its thread, for as long as it is the turn of sync handlers."""
        lifecycle, fresh_context, attempt = (
            self._lifecycle,
            self._context.copy,
            self._caller.on_thread,
        )
        group: Group | None = first
        while group and not group.is_async:
            batch, began = group.batch, monotonic()
            # Under a limit, another worker may be waiting for the share of each task.
            tell_of_each = batch.lease.is_limited and not batch.lease.is_bulk
            for task in batch.starts(group, lifecycle):
                fresh_context().run(attempt, task)
                if tell_of_each:
                    self._tell(batch)
            batch.add_thread_seconds(monotonic() - began)
            self._tell(batch)
            group = self._free_slots.first()

    def _release(self) -> None:
        self._free_slots.release()
        self.fill()
