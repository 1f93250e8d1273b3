"""How an attempt on a thread has the event loop do a part of its work, and waits for that."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextvars import Context, copy_context
from typing import Any

from ..task import current_task
from .loop import Loop


def run(loop: Loop, work: Callable[[], Awaitable[None]]) -> None:
    _finish(_begin(loop, work))


def inside(loop: Loop, scope: Any, work: Callable[[], None]) -> None:
    """An async scope is entered and left on the loop, while `work` stays on this thread."""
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

    current_task()._score()  # Reading `due_at` must never make the loop wait for Redis.
    return loop.submit(catching)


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
