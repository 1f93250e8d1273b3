"""Daemon threads that are started as needed and reused, and the jobs that attempts give them."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from queue import SimpleQueue
from typing import Any

from ...model.clock import monotonic
from ...model.logs import log
from ..task import Task, current_task

Job = Callable[[], object]

# Middleware cannot reach the threads of `to_thread` and `on_failure`. A framework that keeps state
# in each thread, such as database connections, adds here what is to be entered around their jobs.
JOB_SCOPES: list[Callable[[], AbstractContextManager[object]]] = []

UNFINISHED: dict[Future[Any], Task | None] = {}  # It has the attempt of each such job.


@contextmanager
def job_scopes() -> Iterator[None]:
    with ExitStack() as stack:
        for scope in JOB_SCOPES:
            stack.enter_context(scope())
        yield


def note_job(job: Future[Any]) -> None:
    """If the current attempt is cancelled, it lasts until this job on another thread has ended."""
    UNFINISHED[job] = current_task()
    job.add_done_callback(UNFINISHED.pop)


def jobs_of(task: Task) -> list[Future[Any]]:
    return [job for job, whose in UNFINISHED.copy().items() if whose is task]


def jobs_to_wait_for(task: Task) -> list[Future[Any]]:
    """A cancellation leaves a coroutine's threads running, and its task must not run beside them.

    What it gave to `to_thread` on the application's loop is not known here.
    """
    return jobs_of(task) if task._was_cut_short or monotonic() >= task._deadline else []


class Pool:
    """Unlike the standard library's, it lets the process exit while a job is stuck."""

    def __init__(self, name: str, limit: int) -> None:
        self._name = name
        self._limit = limit
        self._jobs: SimpleQueue[tuple[Job, Job] | None] = SimpleQueue()
        self._free: deque[None] = deque()  # It has an item for each thread that has no job.
        self._lock = threading.RLock()  # It guards the growth of `_threads`.
        self._threads: list[threading.Thread] = []

    def submit(self, job: Job, then: Job) -> None:
        """When `then` is called the thread counts as free, so its next job needs no other."""
        self._jobs.put((job, then))
        try:
            self._free.pop()
        except IndexError:
            try:
                self._grow()
            except RuntimeError as error:  # The job waits for one of the threads that exist.
                log.warning("Running below the set concurrency: %s", error)

    def open(self, *, with_callers_thread: bool) -> None:
        """Have one thread from the outset. If it is to be the caller's, that must call `serve`."""
        if not with_callers_thread:
            self._grow()
        self._free.append(None)

    def serve(self) -> None:
        while jobs := self._jobs.get():
            try:
                jobs[0]()
            finally:
                self._free.append(None)
                jobs[1]()
            del jobs  # Otherwise an idle thread would keep its last job in memory.
        self._jobs.put(None)  # This passes the end on to the next thread.

    def dismiss(self) -> None:
        """Each thread leaves `serve` once no job is left for it."""
        self._jobs.put(None)

    def close(self, timeout: float) -> None:
        """End the threads, waiting no longer than `timeout` for those that are stuck."""
        deadline = monotonic() + timeout
        self.dismiss()
        for thread in self._threads:
            thread.join(max(0, deadline - monotonic()))

    def _grow(self) -> None:
        with self._lock:
            if len(self._threads) < self._limit:
                thread = threading.Thread(target=self.serve, name=self._name, daemon=True)
                thread.start()
                self._threads.append(thread)


class PoolExecutor(ThreadPoolExecutor):
    """A `Pool` in the only form that asyncio takes as a default executor."""

    def __init__(self, pool: Pool) -> None:
        super().__init__()
        self._pool = pool

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        outcome: list[Job] = []
        note_job(future)

        def job() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    with job_scopes():
                        result = fn(*args, **kwargs)
                    outcome.append(partial(future.set_result, result))
                except BaseException as error:
                    outcome.append(partial(future.set_exception, error))

        def announce() -> None:
            for complete in outcome:
                complete()

        # The result is announced once the thread is free, so the caller's next job can have it.
        self._pool.submit(job, then=announce)
        return future
