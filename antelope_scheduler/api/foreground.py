"""A worker that runs in the foreground, and stops on SIGTERM or SIGINT."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Unpack

from ..model.errors import InvalidType, SchedulerError
from ..model.logs import log
from ..worker.options import WorkerOptions, check_keywords
from ..worker.runtime import Runtime
from .scheduler import Scheduler, default_scheduler


class Worker:
    """Runs a scheduler's tasks and schedules. Making one starts nothing."""

    def __init__(
        self, scheduler: Scheduler | None = None, **worker_options: Unpack[WorkerOptions]
    ) -> None:
        if not isinstance(scheduler, Scheduler | None):
            raise InvalidType(
                f"a {type(scheduler).__name__} is not a Scheduler; leave it out for the default one"
            )
        check_keywords(worker_options, WorkerOptions, "a worker option")
        self._supervisor = (scheduler or default_scheduler)._supervisor
        self._options = worker_options
        self._runtime: Runtime | None = None
        self._running = self._has_run = self._stop_asked = False

    def run(self) -> None:
        """Work until `stop()`, or on the main thread until SIGTERM or SIGINT. Then drain."""
        with self._in_foreground():
            runtime = self._supervisor.new_worker(self._options)
            self._adopt(runtime)
            runtime.start()
            log.info("Worker started with concurrency %d", runtime.options.concurrency)
            try:
                runtime.join()
            except BaseException:  # It comes from a signal handler of the application's.
                runtime.drain()
                runtime.wait()
                raise
            log.info("Worker stopped")

    def run_once(self) -> int:
        """Like `run`, but ends when what was due at its start has run. Returns the attempts."""
        with self._in_foreground():
            runtime = self._supervisor.new_run(self._options, in_foreground=True)
            self._adopt(runtime)
            return runtime.run()

    def stop(self) -> None:
        """Make `run` drain and return. This call does not wait, so is safe from anywhere."""
        if self._running or not self._has_run:  # Before the first run, it may be about to start.
            self._stop(at_once=False)

    def _stop(self, at_once: bool) -> None:
        self._stop_asked = True
        if runtime := self._runtime:
            runtime.drain(0 if at_once else None)

    @contextmanager
    def _in_foreground(self) -> Iterator[None]:
        if self._running:
            raise SchedulerError(
                "this Worker is running already; make another, or raise concurrency"
            )
        self._running = self._has_run = True
        try:
            with _stopping_on_signals(self._stop):
                yield
        finally:
            self._runtime, self._running, self._stop_asked = None, False, False

    def _adopt(self, runtime: Runtime) -> None:
        self._runtime = runtime
        if self._stop_asked:
            self.stop()


@contextmanager
def _stopping_on_signals(stop: Callable[[bool], None]) -> Iterator[None]:
    """Call `stop(at_once)` on each signal: False for the first. Only the main thread can."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    pid, signalled = os.getpid(), False

    def handle(number: int, _frame: FrameType | None) -> None:
        nonlocal signalled
        if os.getpid() != pid:  # A child that a handler has forked has no worker to stop.
            restore()
            signal.raise_signal(number)
            return
        at_once = signalled
        signalled = True
        stop(at_once)

    def restore() -> None:
        for number, handler in previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    previous = {each: signal.signal(each, handle) for each in (signal.SIGTERM, signal.SIGINT)}
    try:
        yield
    finally:
        restore()
