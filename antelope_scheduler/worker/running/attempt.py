"""One attempt: calling the handler inside its middleware, on a thread or on the event loop."""

import asyncio
import math
import threading
from collections.abc import Callable, Sequence

from ...model import outcomes
from ...model.clock import monotonic
from ...model.handlers import Handler, Middleware, Observer
from ...model.logs import log
from ...model.outcomes import DONE, INTERRUPTED, Outcome
from ...store import Store
from ..task import CURRENT, Task, Wrapped
from .awaiting import await_fully, resolve
from .layers import Layers
from .loop import Loop
from .threads import jobs_ended


class Attempts:
    """Runs one worker's attempts. A slot calls each of them in a context of its own.

    `judge` says what an exception leads to.
    """

    def __init__(
        self, store: Store, loop: Loop, judge: Callable[[Task, BaseException], Outcome]
    ) -> None:
        self._store = store
        self._loop = loop
        self._judge = judge
        self._layers = Layers(loop, judge)

    def wrap(
        self, handler: Handler, middleware: Sequence[Middleware], observers: Sequence[Observer]
    ) -> Wrapped:
        call = self._layers.around(handler, middleware)
        return Wrapped.of(handler, call, observers, self._store)

    # These two differ only in how they wait for the handler.

    def on_thread(self, task: Task) -> None:
        CURRENT.set(task)
        handler = task._handler
        if handler.is_timed:
            _start_timing(task)
        try:
            if (result := handler.call(task.task_info)) is not None:
                resolve(self._loop, result)
            outcome = DONE
        except BaseException as error:
            outcome = self._judge(task, error)
        if handler.is_timed or task._next_run or task._was_cut_short:
            outcome = _concluded(task, outcome)
        task._batch.end(task, outcome)

    async def on_loop(self, task: Task, loop: asyncio.AbstractEventLoop) -> None:
        CURRENT.set(task)
        handler = task._handler
        if handler.is_timed:
            _start_timing(task)
        task._is_on_loop, task._coroutine = True, asyncio.current_task(loop)
        try:
            if (result := await handler.call(task.task_info)) is not None:
                await await_fully(result)
            outcome = DONE
        except BaseException as error:  # Even SystemExit is caught, or it would stop the loop.
            outcome = self._judge(task, error)
        task._coroutine = None
        await jobs_ended(task)
        task._batch.end(task, _concluded(task, outcome))


def _start_timing(task: Task) -> None:
    task._began = monotonic()
    if timeout := task._handler.timeout:
        task._deadline, task._thread = task._began + timeout, threading.get_ident()


def _concluded(task: Task, outcome: Outcome) -> Outcome:
    """The final outcome, which the observers are told of."""
    if task._was_cut_short and outcome is DONE:
        outcome = INTERRUPTED  # It may have returned with its work undone.
    elif task._next_run and outcome is DONE:
        outcome = outcomes.repeated(*task._next_run)
    if task._handler.is_timed:
        _observe(task, outcome)
    return outcome


def _observe(task: Task, outcome: Outcome) -> None:
    now = monotonic()
    if now < task._deadline:  # A thread that it leaves behind must never see it as timed out.
        task._deadline = math.inf
    for observer in task._handler.observers:
        try:
            observer(task, outcome, now - task._began)
        except Exception:  # It must not change the outcome.
            log.exception("Measuring an attempt failed")
