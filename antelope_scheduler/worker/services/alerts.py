"""Calling the application's `on_failure` functions, on a thread that holds up no task."""

import threading
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import wait
from contextvars import ContextVar
from functools import partial

from ...model import data as task_data
from ...model import wire
from ...model.clock import monotonic, score_datetime
from ...model.errors import SchedulerError
from ...model.handlers import Registry
from ...model.logs import Notices, log
from ...model.records import TaskRecord
from ...store.queue import Failure
from ..running.loop import Loop
from ..running.threads import Pool, job_scopes

_MOST_WAITING = 10_000
_MOST_BYTES = 64 * 2**20  # This bounds the infos, errors and data of the failures that wait.
_LOOK_EVERY = 0.05  # A wait is made in steps of so many seconds, as it may have to be given up.
_INSIDE: ContextVar["Alerts | None"] = ContextVar("antelope_scheduler.alerts", default=None)


class Alerts:
    """The functions are called for one failure at a time, in the order of failure."""

    def __init__(self, registry: Registry, loop: Loop) -> None:
        self._registry = registry
        self._loop = loop
        self._thread = Pool("antelope-on-failure", 1)
        self._changed = threading.Condition()  # It guards the two below.
        self._waiting = 0
        self._bytes = 0
        self._notices = Notices()

    def send(self, failures: Iterable[tuple[Failure, bytes | None]]) -> None:
        if not self._registry.snapshot().on_failure:
            return
        for failure, data in failures:
            size = len(failure.task) + len(failure.error) + len(data or b"")
            with self._changed:
                if self._waiting >= _MOST_WAITING or self._bytes >= _MOST_BYTES:
                    message = "on_failure is %d failures behind, so it will miss some"
                    return self._notices.warn("behind", message, self._waiting)
                self._waiting += 1
                self._bytes += size
            alert = partial(self._alert, failure, data)
            self._thread.submit(alert, then=partial(self._count_done, size))

    def is_current(self) -> bool:
        """Whether the calling code runs in one of the functions."""
        return _INSIDE.get() is self

    def close(self, deadline: Callable[[], float]) -> None:
        """Wait for the calls that are left, until a deadline that may be brought forward."""
        with self._changed:
            while self._waiting and monotonic() < deadline():
                self._changed.wait(_LOOK_EVERY)
            left = self._waiting
        if left:
            log.warning(
                "Stopping while on_failure is %d failures behind, so it may miss them", left
            )
        self._thread.close(0 if left else 1)

    def _alert(self, failure: Failure, data: bytes | None) -> None:
        _INSIDE.set(self)
        for function in self._registry.snapshot().on_failure:
            try:
                with job_scopes():
                    result = function(_record(failure, data))
                    if isinstance(result, Awaitable):
                        self._await(result)
            except BaseException:  # Not even SystemExit may end this thread.
                log.exception("A function given to on_failure has failed")

    def _await(self, result: Awaitable[object]) -> None:
        future = self._loop.submit(partial(_awaited, result))
        while not wait([future], _LOOK_EVERY).done:
            if self._loop.closed:
                raise SchedulerError("its event loop has ended")
        future.result()

    def _count_done(self, size: int) -> None:
        with self._changed:
            self._waiting -= 1
            self._bytes -= size
            self._changed.notify()


async def _awaited(result: Awaitable[object]) -> None:
    await result


def _record(failure: Failure, data: bytes | None) -> TaskRecord:
    at, task, attempts, error = failure
    name, _, info = task.partition(b":")
    return TaskRecord(
        handler_name=wire.to_text(name),
        task_info=wire.to_text(info),
        state="failed",
        attempt=attempts,
        due_at=None,
        error=error,
        failed_at=score_datetime(at),
        data=task_data.decode(data),
    )
