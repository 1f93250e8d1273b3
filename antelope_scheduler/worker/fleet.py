"""The engines that are running for one scheduler: starting, stopping, exit and fork."""

import asyncio
import atexit
import math
import threading
from collections.abc import Callable

from ..clock import now_ms
from ..engine import Engine
from ..engine.loop import Loop, running_loop
from ..engine.options import CheckedOptions, Options
from ..errors import SchedulerError
from ..handlers import Registry
from ..schedules.timetable import Timetable
from ..store import Store
from .maintenance import Maintenance
from .subscriber import Subscriber

Host = asyncio.AbstractEventLoop | None

# In all fleets. Changed only by single set operations, so it needs no lock.
_LIVE: set[Engine] = set()


class Fleet:
    def __init__(
        self, store: Callable[[], Store], registry: Registry, timetable: Timetable
    ) -> None:
        self._store = store
        self._registry = registry
        self._timetable = timetable
        self._engines: set[Engine] = set()
        self._listener_lock = threading.Lock()  # held while `_listener` is started or stopped
        self._listener: Engine | None = None

    def engines(self) -> set[Engine]:
        return self._engines.copy()

    def workers(self) -> list[Engine]:
        """Those that go on claiming until they are stopped."""
        return [engine for engine in self.engines() if not (engine.once or engine.stopping)]

    def refresh(self) -> None:
        for engine in self.engines():
            engine.refresh()

    def start_worker(self, given: Options, host: Host = None) -> Engine:
        options = CheckedOptions(given, self._registry)
        store = self._store()
        store.check()
        engine = Engine(store, self._registry, options, Loop(host))
        engine.companions = (
            Maintenance(store, self._timetable, options, engine.pump.look),
            Subscriber(store, engine.pump.look),
        )
        self._start(engine)
        return engine

    def run_due(
        self,
        given: Options,
        host: Host = None,
        *,
        raise_errors: bool = False,
        supervise: Callable[[Engine], None] | None = None,
    ) -> int:
        """Run what is due now. Unless it is to `supervise`, the caller's thread runs the tasks."""
        options = CheckedOptions(given, self._registry)
        store, now = self._store(), now_ms()
        recovery = store.claims(options.lease)
        while recovery.recover():
            pass
        self._timetable.catch_up(store, now)
        with store.queue.snapshot(now) as snapshot:
            engine = Engine(store, self._registry, options, Loop(host), snapshot)
            slots = engine.pump.slots
            slots.halt_on_error = raise_errors
            self._start(engine, lend_thread=supervise is None)
            try:
                if supervise:
                    supervise(engine)
                else:
                    slots.serve()
            finally:
                engine.wait(engine.drain(0))
        if error := slots.error or engine.pump.error:
            raise error
        return engine.pump.held.taken

    def enable_listener(self, options: Options, host: Host = None) -> None:
        with self._listener_lock:
            listener = self._listener
            if listener is None or listener.stopping or listener.loop.ending:
                self._listener = self.start_worker(options, host)

    def disable_listener(self) -> None:
        with self._listener_lock:
            if self._listener:
                self._listener.pump.stop(math.inf)

    def update_timer(self, host: Host = None) -> None:
        if self.workers():
            self.refresh()
        else:
            self.run_due(Options(), host)
            self.enable_listener(Options(), host)

    def shutdown(self, timeout: float | None) -> bool:
        with self._listener_lock:  # a listener that is starting must not be missed
            engines = self.engines()
        return _drain(engines, timeout)

    def refuse_to_block_host(self) -> None:
        loop = running_loop()
        if loop and any(engine.loop.host is loop for engine in self.engines()):
            raise SchedulerError(
                "shutdown() would block the event loop that runs the handlers; "
                "use `await aio.shutdown()`"
            )

    def forget(self) -> None:
        """In a forked child, which has none of the engines' threads."""
        for engine in self._engines:
            engine.pump.slots.halted = True
            _LIVE.discard(engine)
        self._engines, self._listener, self._listener_lock = set(), None, threading.Lock()

    def _start(self, engine: Engine, *, lend_thread: bool = False) -> None:
        # One thread from the outset, because none can be started once the interpreter exits.
        if not lend_thread:
            engine.pump.slots.add_thread()
        engine.pump.slots.expect_thread()
        self._engines.add(engine)
        _LIVE.add(engine)
        engine.start(self._ended)

    def _ended(self, engine: Engine) -> None:
        if not engine.once:
            engine.store.link.close()
        self._engines.discard(engine)
        _LIVE.discard(engine)


def _drain(engines: set[Engine], timeout: float | None) -> bool:
    deadlines = {engine: engine.drain(timeout) for engine in engines}
    in_time = [engine.wait(deadline) for engine, deadline in deadlines.items()]
    return all(in_time)


@atexit.register
def _drain_at_exit() -> None:
    engines = _LIVE.copy()
    for engine in engines:
        engine.loop.exiting = True
    _drain(engines, None)
