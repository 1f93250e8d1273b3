"""Noticing attempts that hang past their timeout. A thread cannot be stopped, only reported."""

import logging
import sys
import traceback

from ...model.clock import monotonic
from ..batches import Batches
from ..task import Task
from .judge import report
from .threads import jobs_of

_WATCH_EVERY = 0.4
_TIME_TO_CANCEL = 5  # A coroutine has so many seconds to end after its timeout has cancelled it.


class Timeouts:
    """The dispatcher calls `watch`. Any thread may call `overdue`, and read `handlers`."""

    def __init__(self, batches: Batches) -> None:
        self._batches = batches
        self._watch_at = 0.0
        self._logged: set[Task] = set()
        self.handlers: frozenset[str] = frozenset()  # These had such an attempt at the last watch.

    def overdue(self, time_to_cancel: float) -> list[Task]:
        now = monotonic()
        late = [task for task in self._batches.running() if now > task._deadline]
        return [task for task in late if now > task._deadline + _grace(task, time_to_cancel)]

    def watch(self) -> None:
        """Log each such attempt once, with the place where it hangs."""
        if monotonic() < self._watch_at:
            return
        self._watch_at = monotonic() + _WATCH_EVERY
        overdue = set(self.overdue(_TIME_TO_CANCEL))
        for task in overdue - self._logged:
            past = f"is past its {task._handler.timeout:g} s timeout, and"
            if task._is_on_loop and jobs_of(task):
                report(logging.ERROR, task, None, f"{past} a thread of it is still running")
            elif frame := sys._current_frames().get(task._thread or 0):
                stack = "".join(traceback.format_stack(frame)).rstrip()
                report(logging.ERROR, task, None, f"{past} still running at:\n{stack}")
        self._logged = overdue
        self.handlers = frozenset(task.handler_name for task in overdue)


def _grace(task: Task, time_to_cancel: float) -> float:
    """A coroutine needs time to unwind. One that waits for its threads is as stuck as they are."""
    if not task._is_on_loop:
        return 0
    return min(time_to_cancel, _WATCH_EVERY) if jobs_of(task) else time_to_cancel
