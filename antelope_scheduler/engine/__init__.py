"""Claim, attempt, settle: the machinery that `run_tasks` and `Worker` share."""

import asyncio
import threading
from collections.abc import Callable, Sequence
from typing import Protocol

from ..clock import monotonic
from ..handlers import Registry, current_task
from ..logs import log
from ..store import Store
from ..store.queue import Snapshot
from .loop import Loop
from .options import CheckedOptions
from .pump import Pump

Host = asyncio.AbstractEventLoop | None  # the application's loop, if coroutines are to run there

_TIDY_UP = 5  # seconds that ending threads and a last call to Redis may take after a drain
_STUCK_GRACE = 0.1  # seconds for a handler that was given up on to notice


class Companion(Protocol):
    """A background job that lives as long as its engine."""

    name: str

    def start(self) -> None: ...
    def refresh(self) -> None: ...
    def stop(self) -> None: ...
    def join(self, timeout: float) -> None: ...
    def stalled_for(self) -> float: ...


class Engine:
    """One run of a pump and its slots, from start to drain. It is not reused."""

    def __init__(
        self,
        store: Store,
        registry: Registry,
        options: CheckedOptions,
        host: Host,
        snapshot: Snapshot | None = None,
    ) -> None:
        self.store = store
        self.options = options
        self.loop = Loop(host, options.concurrency)
        self.once = snapshot is not None
        self.is_listener = False
        self.pump = Pump(store, registry, options, self.loop, snapshot)
        self.companions: Sequence[Companion] = ()
        self._others_done = threading.Event()  # only handlers that called shutdown are left
        self._ended = threading.Event()
        self._announced = False
        self._on_end: Callable[[Engine], None] = lambda _: None
        self.thread = threading.Thread(target=self._run, name="antelope-pump", daemon=True)

    def start(self, on_end: Callable[["Engine"], None]) -> None:
        self._on_end = on_end
        self.loop.on_end(self.drain)
        for companion in self.companions:
            companion.start()
        self.thread.start()

    @property
    def stopping(self) -> bool:
        return self.pump.slots.halted

    def refresh(self) -> None:
        """Take note of new handlers and schedules, and look for due tasks."""
        self.pump.look()
        for companion in self.companions:
            companion.refresh()

    def drain(self, timeout: float | None = None, *, from_handler: bool = False) -> float:
        """Begin to stop. Safe in a signal handler. Returns when the drain will be over."""
        timeout = self.options.drain_timeout if timeout is None else timeout
        self.pump.stop(timeout, sparing=from_handler)
        return self.pump.give_up_at if from_handler else self.pump.give_up_all_at

    def wait(self, deadline: float, *, from_handler: bool = False) -> bool:
        """Wait for a drain. Returns whether every handler not asking for it finished in time."""
        timeout = max(0, deadline + _TIDY_UP - monotonic())
        if self.loop.is_current():  # waiting would hold up the very handlers waited for
            return self._only_spared()
        if from_handler:
            self._others_done.wait(timeout)
        elif self._ended.wait(timeout):
            self.thread.join()
        return self.pump.held.clean and self._only_spared()

    def join(self) -> None:
        """Wait for its end, or until Redis has held up a drain for too long."""
        # In steps: a signal that lands on another thread is handled only when this one wakes.
        while monotonic() < self.pump.give_up_all_at + _TIDY_UP:
            if self._ended.wait(0.25):
                return self.thread.join()

    def problems(self, stall_after: float) -> list[str]:
        """What a restart would cure. Waiting for Redis is not among those things."""
        now = monotonic()
        stalls = {
            "claiming": self.pump.link.stall(self.thread, self.pump.beat),
            "the event loop": self.loop.unresponsive_for(),
            **{companion.name: companion.stalled_for() for companion in self.companions},
        }
        found = [f"{name} has stalled" for name, stall in stalls.items() if stall > stall_after]
        for batch in self.pump.held.batches.copy():
            # A coroutine past its timeout is being cancelled, unless it is stuck too.
            if now > batch.deadline + (stall_after if batch.needs_loop else 0):
                found.append("a handler is past its timeout")
        return found

    def _only_spared(self) -> bool:
        return all(batch.spared for batch in self.pump.held.batches.copy())

    def _run(self) -> None:
        try:
            self.pump.run(self._on_drain_pass)
        finally:
            self.pump.slots.halted = True
            self._stop_companions()
            patience = _TIDY_UP if self.pump.held.clean else _STUCK_GRACE
            self.pump.slots.threads.close(patience)
            self.loop.release(patience)
            for companion in self.companions:
                companion.join(_TIDY_UP)
            self._on_end(self)
            self._others_done.set()
            self._ended.set()

    def _on_drain_pass(self) -> None:
        if not self._announced:
            self._announced = True
            log.info("Stopping: waiting for the running tasks")
        self._stop_companions()
        if self._only_spared():
            self._others_done.set()

    def _stop_companions(self) -> None:
        for companion in self.companions:
            companion.stop()


def drain_all(engines: set[Engine], timeout: float | None) -> bool:
    """Stop engines together, and wait for them. Returns whether every handler finished in time."""
    task = current_task()
    running = (batch for engine in engines for batch in engine.pump.held.batches.copy())
    callers = [batch for batch in running if task and batch is task.slot]
    for batch in callers:
        batch.spared = True
    inside = bool(callers)
    deadlines = {engine: engine.drain(timeout, from_handler=inside) for engine in engines}
    in_time = [engine.wait(until, from_handler=inside) for engine, until in deadlines.items()]
    return all(in_time)
