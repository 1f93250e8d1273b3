"""One attempt: calling the handler inside its middleware, on a thread or on the event loop.

Each way has a method that begins and ends the attempt, and one that goes through the middleware
to the handler. They differ only in how they wait, and both end in `_concluded`.
"""

import asyncio
import math
import threading
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from contextvars import Context, copy_context
from functools import partial
from typing import Any

from ...model.clock import monotonic
from ...model.handlers import Middleware
from ...model.logs import log
from ...model.outcomes import DONE, INTERRUPTED, Outcome
from ..task import CURRENT, Cancelled, Task, current_task
from .judge import Judge
from .loop import Loop
from .threads import UNFINISHED, jobs_to_wait_for


class Caller:
    """Runs one worker's attempts. A slot calls each of them in a context of its own.

    An exception is judged in the innermost layer that sees it, so that it is logged inside the
    scopes of the middleware. That may be sync or async, whatever the handler is.
    """

    def __init__(self, loop: Loop, judge: Judge) -> None:
        self._loop = loop
        self._judge = judge

    def on_thread(self, task: Task) -> None:
        CURRENT.set(task)
        handler = task._handler
        if handler.is_timed:
            _start_timing(task)
        try:
            self._call(task, handler.middleware)
            outcome = DONE
        except BaseException as error:
            outcome = self._judge(task, error)
        if handler.is_timed or task._next_run or task._was_cut_short or task._failure:
            if UNFINISHED and (jobs := jobs_to_wait_for(task)):
                wait(jobs)
            outcome = _concluded(task, outcome)
        task._batch.end(task, outcome)

    async def on_loop(self, task: Task, loop: asyncio.AbstractEventLoop) -> None:
        CURRENT.set(task)
        handler = task._handler
        if handler.is_timed:
            _start_timing(task)
        task._is_on_loop, task._coroutine = True, asyncio.current_task(loop)
        try:
            await self._call_async(task, handler.middleware)
            outcome = DONE
        except BaseException as error:  # Even SystemExit is caught, or it would stop the loop.
            outcome = self._judge(task, error)
        task._coroutine = None
        if handler.is_timed or task._next_run or task._was_cut_short or task._failure:
            if UNFINISHED and (jobs := jobs_to_wait_for(task)):
                with suppress(asyncio.CancelledError):  # The loop itself is ending.
                    await asyncio.gather(*map(asyncio.wrap_future, jobs), return_exceptions=True)
            outcome = _concluded(task, outcome)
        task._batch.end(task, outcome)

    def _call(self, task: Task, middleware: Sequence[Middleware]) -> None:
        try:
            if not middleware:
                result = task._handler.function(task.task_info)
                if result is not None and isinstance(result, Awaitable):
                    _finish(_begin(self._loop, partial(_await_for_thread, task, result)))
                return
            scope: Any = middleware[0](task)
            if _is_async(scope):
                _inside(self._loop, scope, partial(self._call, task, middleware[1:]))
            else:
                with scope:
                    self._call(task, middleware[1:])
        except BaseException as error:
            self._judge(task, error)
            raise

    async def _call_async(self, task: Task, middleware: Sequence[Middleware]) -> None:
        try:
            if not middleware:
                result: Any = task._handler.function(task.task_info)
                if task._handler.timeout:
                    await _await_in_time(task, result)
                elif (result := await result) is not None:
                    await _await_fully(result)
                return
            scope: Any = middleware[0](task)
            if _is_async(scope):
                async with scope:
                    await self._call_async(task, middleware[1:])
            else:
                with scope:
                    await self._call_async(task, middleware[1:])
        except BaseException as error:
            self._judge(task, error)
            raise


def _is_async(scope: object) -> bool:
    return not hasattr(scope, "__enter__") and hasattr(scope, "__aenter__")


def _start_timing(task: Task) -> None:
    task._began = monotonic()
    if timeout := task._handler.timeout:
        task._deadline, task._thread = task._began + timeout, threading.get_ident()


async def _await_for_thread(task: Task, result: object) -> None:
    task._coroutine = asyncio.current_task()
    try:
        await _await_in_time(task, result)
    finally:
        task._coroutine = None


async def _await_in_time(task: Task, result: object) -> None:
    seconds = task._deadline - monotonic() if task._handler.timeout else None
    cause = None  # It stays so if the handler swallows the cancellation.
    try:
        async with asyncio.timeout(seconds) as limit:
            await _await_fully(result)
    except TimeoutError as error:
        if not limit.expired():
            raise
        cause = error.__cause__
    if limit.expired():
        task._deadline = min(task._deadline, monotonic())  # The loop's timer may fire early.
        task._batch.cancel(task, Cancelled.TIMED_OUT)
        raise TimeoutError(
            f"handler {task.handler_name!r} ran past its {task._handler.timeout:g} s timeout"
        ) from cause


async def _await_fully(result: object) -> None:
    while result is not None and isinstance(result, Awaitable):
        result = await result


def _concluded(task: Task, outcome: Outcome) -> Outcome:
    """The final outcome, which the observers are told of."""
    if task._was_cut_short and outcome is DONE:
        outcome = INTERRUPTED  # It may have returned with its work undone.
    elif task._next_run and outcome is DONE:
        outcome = task._next_run
    now = monotonic()
    if now < task._deadline:  # A thread that it leaves behind must never see it as timed out.
        task._deadline = math.inf
    for observer in task._handler.observers:
        try:
            observer(task, outcome, now - task._began)
        except Exception:  # It must not change the outcome.
            log.exception("Measuring an attempt failed")
    if task._failure:  # Its frames refer to the task, and such a cycle would keep the batch's data.
        task._failure = None
    return outcome


# How an attempt on a thread has the event loop do a part of its work, and waits for that.


def _inside(loop: Loop, scope: Any, work: Callable[[], None]) -> None:
    """An async scope is entered and left on the loop, while `work` stays on this thread."""
    entered: Future[Context] = Future()
    worked: Future[BaseException | None] = Future()

    async def keep_open() -> None:
        async with scope:
            entered.set_result(copy_context())
            if (error := await asyncio.shield(asyncio.wrap_future(worked))) is not None:
                raise error

    left = _begin(loop, keep_open)
    _wait_for_loop(entered, left)
    if entered.done():
        try:
            entered.result().run(work)
        except BaseException as error:
            worked.set_result(error)
        else:
            worked.set_result(None)
    _finish(left)


def _begin(loop: Loop, work: Callable[[], Awaitable[None]]) -> Future[BaseException | None]:
    current_task()._score()  # Reading `due_at` must never make the loop wait for Redis.
    return loop.submit(work)


def _wait_for_loop(*futures: Future[Any]) -> None:
    task = current_task()
    task._is_on_loop = True
    try:
        wait(futures, return_when=FIRST_COMPLETED)
    finally:
        task._is_on_loop = False


def _finish(begun: Future[BaseException | None]) -> None:
    _wait_for_loop(begun)
    if (error := begun.result()) is not None:
        raise error
