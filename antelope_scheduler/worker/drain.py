"""What becomes of running tasks whose time is up: at a worker's stop, or at their timeout.

A task that may still be running is never handed back, or it could run beside itself. When a drain's
time is up it is told to stop, and those who wait are let go. Its lease is renewed for as
long as it runs and the process lives, and its outcome counts.
"""

import logging
import math
import sys
import traceback

from ..model.clock import monotonic
from ..model.outcomes import INTERRUPTED
from .batches import Batches
from .lifecycle import Lifecycle
from .running.judge import report
from .running.loop import Loop
from .running.threads import jobs_of
from .task import Cancelled, Task

# A task that has been told to stop is waited for so many seconds longer.
_FOR_A_THREAD_TO_NOTICE = 0.1
_FOR_A_COROUTINE_TO_UNWIND = 1
_WATCH_EVERY = 0.4
_TIME_TO_CANCEL = 5  # A coroutine has so many seconds to end after its timeout has cancelled it.


class Drain:
    """The dispatcher owns it. Other threads may read `was_in_time`."""

    def __init__(self, batches: Batches, lifecycle: Lifecycle, loop: Loop) -> None:
        self._batches = batches
        self._lifecycle = lifecycle
        self._loop = loop
        self._given_up_at: dict[Task, float] = {}  # It has each task that was told to stop.
        self.was_in_time = True

    def stop_overdue(self, now: float) -> bool:
        """Tell the tasks whose time is up to stop. Returns whether there were new ones."""
        lifecycle, told_before = self._lifecycle, len(self._given_up_at)
        for task in self._batches.running():
            time_is_up = lifecycle.give_up_at
            if task._asked_for_shutdown:
                time_is_up = lifecycle.give_up_all_at
            if task._is_on_loop and self._loop.closed:
                # It can never run again, so the dispatcher takes the place of its owner.
                self.was_in_time = False
                task._batch.end(task, INTERRUPTED)
                report(logging.WARNING, task, INTERRUPTED, "lost its event loop; handing back")
            elif now >= time_is_up and task not in self._given_up_at:
                self._tell(task, now)
        return len(self._given_up_at) > told_before

    def waits_for(self, now: float) -> list[Task]:
        """The running tasks that have not been given up on."""
        running = self._batches.running()
        return [task for task in running if now < self._given_up_at.get(task, math.inf)]

    def _tell(self, task: Task, now: float) -> None:
        self.was_in_time = False
        task._batch.cancel(task, Cancelled.DRAIN_OVER)
        if task._is_on_loop:
            self._given_up_at[task] = now + _FOR_A_COROUTINE_TO_UNWIND
            self._loop.call_soon(_cancel_coroutine, task)
        else:
            self._given_up_at[task] = now + _FOR_A_THREAD_TO_NOTICE
        report(logging.WARNING, task, None, "did not finish in time, and is told to stop")


def _cancel_coroutine(task: Task) -> None:
    """On the loop. One that has blocked the loop until it finished is left with its outcome."""
    if task._coroutine:
        task._was_cut_short = True
        task._coroutine.cancel()


class Timeouts:
    """Notices attempts that hang past their timeout. A thread cannot be stopped, only reported.

    The dispatcher calls `watch`. Any thread may call `overdue`, and read `handlers`.
    """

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
            if jobs_of(task):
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
