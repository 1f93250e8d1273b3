"""Awaiting within an attempt: a coroutine's timeout, and a thread that needs the event loop."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextvars import Context, copy_context
from typing import Any

from ...model.clock import monotonic
from ..task import Call, Cancelled, this_task
from .loop import Loop
from .threads import jobs_ended


async def call_in_time(call: Call, info: str) -> None:
    task = this_task()
    seconds = task._deadline - monotonic() if task._handler.timeout else None
    try:
        async with asyncio.timeout(seconds) as limit:
            await await_fully(call(info))
    except TimeoutError as error:
        if not limit.expired():
            raise
        cause = error.__cause__
    else:
        if not limit.expired():
            return
        cause = None  # The handler has swallowed the cancellation.
    task._deadline = min(task._deadline, monotonic())  # The loop's timer may fire a moment early.
    task._batch.cancel(task, Cancelled.TIMED_OUT)
    raise TimeoutError(
        f"handler {task.handler_name!r} ran past its {task._handler.timeout:g} s timeout"
    ) from cause


async def await_fully(result: object) -> None:
    while result is not None and isinstance(result, Awaitable):
        result = await result


def resolve(loop: Loop, result: object) -> None:
    """Wait for the awaitable, if a plain function has returned one."""
    if not isinstance(result, Awaitable):
        return
    task = this_task()

    async def await_result() -> None:
        task._coroutine = asyncio.current_task()
        try:
            await call_in_time(lambda _: result, task.task_info)
        finally:
            task._coroutine = None
            await jobs_ended(task)

    _finish(_begin(loop, await_result))


def inside_async_scope(loop: Loop, scope: Any, work: Callable[[], None]) -> None:
    """The scope is entered and left on the loop, while `work` stays on this thread."""
    entered: Future[Context] = Future()
    worked: Future[BaseException | None] = Future()

    async def keep_open() -> None:
        async with scope:
            entered.set_result(copy_context())
            if error := await asyncio.shield(asyncio.wrap_future(worked)):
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
    async def catching() -> BaseException | None:
        try:
            await work()
        except BaseException as error:
            return error
        return None

    this_task()._score()  # Reading `due_at` must never make the loop wait for Redis.
    return loop.submit(catching)


def _wait_for_loop(*futures: Future[Any]) -> None:
    task = this_task()
    task._is_on_loop = True
    try:
        wait(futures, return_when=FIRST_COMPLETED)
    finally:
        task._is_on_loop = False


def _finish(begun: Future[BaseException | None]) -> None:
    _wait_for_loop(begun)
    if (error := begun.result()) is not None:
        raise error
