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
from typing import TypeVar

from ..model import forks
from ..model.errors import SchedulerError
from ..model.handlers import Registry
from ..model.outbox import NO_TASK, Outbox, refuse_in_transaction
from ..schedules.timetable import Timetable
from ..store import Store
from ..store.queue import Change, Changed
from . import batch
from .mode import Mode
from .once import SingleRun
from .options import Options, WorkerOptions
from .running.loop import Host, running_loop
from .runtime import RUNNING, Runtime, begin_drain, current_worker

NewWorker = TypeVar("NewWorker", bound=Runtime)

# The command line sets this while it imports an application, which must not run tasks itself.
IMPORTING: ContextVar[bool] = ContextVar("antelope_scheduler.importing", default=False)


@dataclass
class Supervisor:
    store: Callable[[], Store]
    registry: Registry
    timetable: Timetable
    outbox: Callable[[], Outbox | None]

    def __post_init__(self) -> None:
        # This lock guards the two below. It is reentrant, as signal handlers may stop a listener.
        self._listener_lock = threading.RLock()
        self.listener: Runtime | None = None
        self._stops = 0  # It counts the requests to stop, so that `update_timer` can notice one.

    def running(self) -> list[Runtime]:
        return [worker for worker in RUNNING.copy().values() if worker.owner is self]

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
        if not (changed.claimed or RUNNING):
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

    def new_worker(self, given: WorkerOptions, host: Host = None) -> Runtime:
        """One that stays. The caller must start it."""
        options, store = self._check(given), self.store()
        store.check()
        return _register(Runtime(self, store, options, host, Mode()))

    def new_run(
        self, given: WorkerOptions, host: Host = None, *, in_foreground: bool = False
    ) -> SingleRun:
        """A worker for what is due now. The caller must run it."""
        return _register(SingleRun(self, self._check(given), host, in_foreground))

    def enable_listener(self, options: WorkerOptions, host: Host = None) -> None:
        with self._listener_lock:
            listener = self.listener
            if listener is None or listener.stopping or listener.loop.ending:
                listener = self.new_worker(options, host)
                listener.start()
                self.listener = listener

    def disable_listener(self) -> None:
        with self._listener_lock:
            self._stops += 1
            if self.listener:
                self.listener.drain(math.inf)

    def begin_update(self, host: Host = None) -> Callable[[], None]:
        """`update_timer`. Returns the call that completes it."""
        # A handler's own worker may be draining, and then no new listener must be started.
        if self.is_listening() or current_worker() in self.running():
            return self.refresh
        stops, run = self._stops, self.new_run({}, host).run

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
            del RUNNING[worker.options.id]
        self.listener, self._listener_lock = None, threading.RLock()

    def _check(self, given: WorkerOptions) -> Options:
        refuse_in_transaction("running tasks", NO_TASK)
        if IMPORTING.get():
            raise SchedulerError(
                'the module runs tasks itself; put that call under `if __name__ == "__main__":`'
            )
        return Options(given, self.registry)


def _register(worker: NewWorker) -> NewWorker:
    _install_exit_hooks()
    RUNNING[worker.options.id] = worker
    return worker


@cache
def _install_exit_hooks() -> None:
    """The workers that are still running when the interpreter exits are drained."""
    atexit.register(_drain, lambda worker: True)
    # Executors refuse work before `atexit` begins, which would fail every handler that uses one.
    # This is the hook that closes them; the latest added runs first.
    with suppress(AttributeError, RuntimeError):
        threading._register_atexit(_drain_listeners_if_last)  # type: ignore[attr-defined]


def _drain_listeners_if_last() -> None:
    """The main thread has ended. The listeners go on only if another keeps the process alive."""
    if not any(map(_keeps_process_alive, threading.enumerate())):
        # A worker that has stopped may still have a task that outlasted its drain.
        _drain(lambda worker: worker is worker.owner.listener or worker.stopping)


def _keeps_process_alive(thread: threading.Thread) -> bool:
    module = str(getattr(getattr(thread, "_target", None) or thread, "__module__", ""))
    is_executors = module.startswith("concurrent.futures")
    return not (thread.daemon or is_executors or thread is threading.main_thread())


def _drain(is_leaving: Callable[[Runtime], bool]) -> None:
    forks.notice()
    leaving = [
        each for each in RUNNING.copy().values() if is_leaving(each) and not each.loop.exiting
    ]
    for worker in leaving:
        worker.loop.exiting = True
    begin_drain(leaving, None)()
