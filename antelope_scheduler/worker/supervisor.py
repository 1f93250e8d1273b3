"""The workers that are running for one scheduler: starting them, stopping them, fork and exit."""

import atexit
import concurrent.futures.thread  # noqa: F401  (its exit hook must be older than ours)
import math
import threading
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from typing import Any

from ..model import forks
from ..model.clock import now_ms
from ..model.errors import SchedulerError
from ..model.handlers import Registry
from ..model.logs import is_unreachable, log
from ..model.outbox import Outbox, refuse_in_transaction
from ..model.outcomes import Outcome
from ..schedules.timetable import Timetable
from ..store import Store
from ..store.queue import Change, Changed, Failure
from . import batch
from .mode import Mode, Once
from .options import Options, WorkerOptions
from .running.loop import Host, running_loop
from .runtime import Runtime, begin_drain
from .task import Task, current_task

# It is given the worker before any task starts, for a caller that may have to stop it.
OnStart = Callable[[Runtime], None]

# The command line sets this while it imports an application, which must not run tasks itself.
IMPORTING: ContextVar[bool] = ContextVar("antelope_scheduler.importing", default=False)

# These are the workers of all schedulers. Each use is one set operation, so it needs no lock.
_RUNTIMES: set[Runtime] = set()


@dataclass
class Supervisor:
    _store: Callable[[], Store]
    _registry: Registry
    _timetable: Timetable
    _outbox: Callable[[], Outbox | None]

    def __post_init__(self) -> None:
        self._running: set[Runtime] = set()  # Each use is one set operation, so needs no lock.
        # This lock guards the two below. It is reentrant, as signal handlers may stop a listener.
        self._listener_lock = threading.RLock()
        self._listener: Runtime | None = None
        self._stops = 0  # It counts the requests to stop, so that `update_timer` can notice one.

    def running(self) -> set[Runtime]:
        return self._running.copy()

    def is_listening(self) -> bool:
        """Whether any worker goes on claiming until it is stopped."""
        return any(worker.mode.stays and not worker.stopping for worker in self.running())

    def refresh(self) -> None:
        for worker in self.running():
            worker.refresh()

    def note(self, change: Change, changed: Changed) -> list[bool]:
        """Tell this process's workers of an add or a removal. Returns for each task whether it
        took effect; a claimed task that is sure not to start counts as one that was waiting."""
        took_effect = [result is not None for result in changed.results]
        if not (changed.claimed or self._running):
            return took_effect
        unstarted = set()
        for at, ticket, what in changed.claimed:
            if batch.withdraw(ticket, what.decode()):
                unstarted.add(at)
                if what == b"kept":
                    took_effect[at] = False
                elif change.step == "remove":
                    took_effect[at] = True
        if change.step == "add":
            for worker in self.running():
                worker.mode.note_add(change, changed, unstarted)
        return took_effect

    def start_worker(
        self,
        given: WorkerOptions,
        host: Host = None,
        *,
        on_start: OnStart = lambda _: None,
        is_listener: bool = False,
    ) -> Runtime:
        options, store = self._check(given), self._store()
        store.check()
        worker = self._new(store, options, host, mode=Mode(), is_listener=is_listener)
        on_start(worker)
        self._register(worker)
        worker.start()
        return worker

    def begin_run(
        self,
        given: WorkerOptions,
        host: Host = None,
        *,
        raise_errors: bool = False,
        on_start: OnStart = lambda _: None,
        in_foreground: bool = False,
    ) -> Callable[[], int]:
        """Start on what is due now. Returns the call that runs it, and gives the attempts made.

        `in_foreground` is for a `Worker`, which leaves the caller's thread free for signals and
        checks this machine's clock.
        """
        options, store = self._check(given), self._store()
        errors: list[BaseException] = []
        killers: list[tuple[Failure, bytes | None]] = []
        self._deliver_outbox()
        store.recover(killers)
        now = store.clock.now_ms() if in_foreground else now_ms()
        self._timetable.catch_up(store, now)

        def stop_on_failure(task: Task, outcome: Outcome, _seconds: float) -> None:
            if outcome.attempts and task._failure:
                errors.append(task._failure[0])
                worker.drain()

        def finish() -> int:
            try:
                worker.alerts.send(killers)
                worker.start(with_callers_thread=not in_foreground)
                if not in_foreground:
                    worker.serve()
                worker.join()
            finally:
                deadline = worker.drain(0)
                if worker.has_started:
                    worker.wait(deadline)
                else:  # Ctrl-C came before it had started.
                    self._drop(worker)
            if errors:
                raise errors[0]
            if once.error:
                raise once.error
            return once.attempts

        once = Once(*store.views.due_now(now), store.clock.excess() if in_foreground else 0)
        observers = [stop_on_failure] if raise_errors else []
        worker = self._new(store, options, host, mode=once, observers=observers)
        on_start(worker)
        self._register(worker)
        return finish

    def enable_listener(self, options: WorkerOptions, host: Host = None) -> None:
        with self._listener_lock:
            listener = self._listener
            if listener is None or listener.stopping or listener.loop.ending:
                self._listener = self.start_worker(options, host, is_listener=True)

    def disable_listener(self) -> None:
        with self._listener_lock:
            self._stops += 1
            if self._listener:
                self._listener.drain(math.inf)

    def begin_update(self, host: Host = None) -> Callable[[], None]:
        """`update_timer`. Returns the call that completes it."""
        task, ours = current_task(), {worker.options.id for worker in self.running()}
        # A handler's own worker may be draining, and then no new listener must be started.
        if self.is_listening() or (task and task._batch.worker_id in ours):
            return self.refresh
        stops, run = self._stops, self.begin_run({}, host)

        def finish() -> None:
            run()
            with self._listener_lock:
                if stops == self._stops:  # A stop that came meanwhile is not undone.
                    self.enable_listener({}, host)

        return finish

    def begin_shutdown(self, timeout: float | None) -> Callable[[], bool]:
        """Returns a call that waits, and tells whether every handler finished."""
        with self._listener_lock:  # A listener that is just starting must not be missed.
            self._stops += 1
            return begin_drain(self.running(), timeout)

    def refuse_to_block_host(self) -> None:
        loop = running_loop()
        if loop and any(worker.loop.host is loop for worker in self.running()):
            raise SchedulerError(
                "shutdown() would block the event loop that runs the handlers; "
                "use `await aio.shutdown()`"
            )

    def after_fork(self) -> None:
        """A forked child has none of the workers' threads."""
        for worker in self.running():
            worker.drain(0)
            self._drop(worker)
        self._listener, self._listener_lock = None, threading.RLock()

    def _deliver_outbox(self) -> None:
        """On the caller's thread, which in a test is the only one that can see the rows."""
        try:
            if outbox := self._outbox():
                outbox.deliver()
        except Exception as error:
            if is_unreachable(error):
                raise
            log.error("Delivering the outbox failed; running the tasks anyway: %s", error)

    def _check(self, given: WorkerOptions) -> Options:
        refuse_in_transaction("running tasks")
        if IMPORTING.get():
            raise SchedulerError(
                'the module runs tasks itself; put that call under `if __name__ == "__main__":`'
            )
        return Options(given, self._registry)

    def _new(self, store: Store, options: Options, host: Host, **more: Any) -> Runtime:
        parts = store, self._registry, self._timetable, options, host, self._ended
        return Runtime(*parts, outbox=self._outbox(), **more)

    def _register(self, worker: Runtime) -> None:
        _install_exit_hooks()
        self._running.add(worker)
        _RUNTIMES.add(worker)

    def _ended(self, worker: Runtime) -> None:
        if worker.mode.stays:
            worker.store.close()
        self._drop(worker)

    def _drop(self, worker: Runtime) -> None:
        self._running.discard(worker)
        _RUNTIMES.discard(worker)


@cache
def _install_exit_hooks() -> None:
    """The workers that are still running when the interpreter exits are drained."""
    atexit.register(_drain, _RUNTIMES)
    # Executors refuse work before `atexit` begins, which would fail every handler that uses one.
    # This is the hook that closes them; the latest added runs first.
    with suppress(AttributeError, RuntimeError):
        threading._register_atexit(_drain_listeners_if_last)  # type: ignore[attr-defined]


def _drain_listeners_if_last() -> None:
    """The main thread has ended. The listeners go on only if another keeps the process alive."""
    forks.notice()
    if not any(map(_keeps_process_alive, threading.enumerate())):
        # A worker that has stopped may still have a task that outlasted its drain.
        _drain({worker for worker in _RUNTIMES.copy() if worker.is_listener or worker.stopping})


def _keeps_process_alive(thread: threading.Thread) -> bool:
    module = str(getattr(getattr(thread, "_target", None) or thread, "__module__", ""))
    is_executors = module.startswith("concurrent.futures")
    return not (thread.daemon or is_executors or thread is threading.main_thread())


def _drain(workers: set[Runtime]) -> None:
    forks.notice()
    leaving = {worker for worker in workers.copy() if not worker.loop.exiting}
    for worker in leaving:
        worker.loop.exiting = True
    begin_drain(leaving, None)()
