"""The engines that are running for one scheduler: starting, stopping, exit and fork."""

import math
import threading
from collections.abc import Callable
from contextvars import ContextVar

from ..clock import now_ms
from ..engine import Engine, Host, drain_all
from ..engine.loop import running_loop
from ..engine.options import CheckedOptions, Options
from ..errors import SchedulerError
from ..handlers import Registry, current_task
from ..schedules.timetable import Timetable
from ..store import Store
from . import exiting
from .maintenance import Maintenance
from .subscriber import Subscriber

# Given the engine before any task starts, for a caller that may have to stop it.
OnEngine = Callable[[Engine], None]

# Set by the command line while it imports an application, which must leave the running to it.
IMPORTING: ContextVar[bool] = ContextVar("antelope_scheduler.importing", default=False)


class Fleet:
    def __init__(
        self, store: Callable[[], Store], registry: Registry, timetable: Timetable
    ) -> None:
        self._store = store
        self._registry = registry
        self._timetable = timetable
        self._engines: set[Engine] = set()
        # Held while `_listener` is started or stopped. Reentrant, for signal handlers.
        self._listener_lock = threading.RLock()
        self._listener: Engine | None = None

    def engines(self) -> set[Engine]:
        return self._engines.copy()

    def workers(self) -> list[Engine]:
        """Those that go on claiming until they are stopped."""
        return [engine for engine in self.engines() if not (engine.once or engine.stopping)]

    def refresh(self) -> None:
        for engine in self.engines():
            engine.refresh()

    def start_worker(
        self, given: Options, host: Host = None, *, on_engine: OnEngine = lambda _: None
    ) -> Engine:
        options = self._check(given)
        store = self._store()
        store.check()
        engine = Engine(store, self._registry, options, host)
        engine.companions = (
            Maintenance(store, self._timetable, options, engine.pump.look),
            Subscriber(store, engine.pump.look),
        )
        on_engine(engine)
        self._start(engine)
        return engine

    def run_due(
        self,
        given: Options,
        host: Host = None,
        *,
        raise_errors: bool = False,
        on_engine: OnEngine = lambda _: None,
        in_callers_thread: bool = True,
    ) -> int:
        """Run what is due now. Returns the number of attempts."""
        options = self._check(given)
        store, now = self._store(), now_ms()
        recovery = store.claims(options.lease)
        while recovery.recover():
            pass
        self._timetable.catch_up(store, now)
        with store.queue.snapshot(now) as snapshot:
            engine = Engine(store, self._registry, options, host, snapshot)
            slots = engine.pump.slots
            slots.halt_on_error = raise_errors
            on_engine(engine)
            self._start(engine, with_callers_thread=in_callers_thread)
            try:
                if in_callers_thread:
                    slots.threads.serve()
                engine.join()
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
                self._listener.is_listener = True

    def disable_listener(self) -> None:
        with self._listener_lock:
            if self._listener:
                self._listener.pump.stop(math.inf)

    def update_timer(self, host: Host = None) -> None:
        if self.workers() or current_task():  # a handler's worker may be draining
            self.refresh()
        else:
            self.run_due(Options(), host)
            self.enable_listener(Options(), host)

    def shutdown(self, timeout: float | None) -> bool:
        with self._listener_lock:  # a listener that is starting must not be missed
            engines = self.engines()
        return drain_all(engines, timeout)

    def refuse_to_block_host(self) -> None:
        loop = running_loop()
        if loop and any(engine.loop.host is loop for engine in self.engines()):
            raise SchedulerError(
                "shutdown() would block the event loop that runs the handlers; "
                "use `await aio.shutdown()`"
            )

    def forget(self) -> None:
        """In a forked child, which has none of the engines' threads."""
        for engine in self.engines():
            engine.pump.slots.halted = True
            self._drop(engine)
        self._listener, self._listener_lock = None, threading.RLock()

    def _check(self, given: Options) -> CheckedOptions:
        if IMPORTING.get():
            raise SchedulerError(
                'the module runs tasks itself; put that call under `if __name__ == "__main__":`'
            )
        return CheckedOptions(given, self._registry)

    def _start(self, engine: Engine, *, with_callers_thread: bool = False) -> None:
        exiting.install_hooks()
        engine.pump.slots.threads.open(with_callers_thread=with_callers_thread)
        self._engines.add(engine)
        exiting.ENGINES.add(engine)
        engine.start(self._ended)

    def _ended(self, engine: Engine) -> None:
        if not engine.once:
            engine.store.link.close()
        self._drop(engine)

    def _drop(self, engine: Engine) -> None:
        self._engines.discard(engine)
        exiting.ENGINES.discard(engine)
