"""Putting a handler inside its middleware, which may be sync or async whatever the handler is."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ...model.handlers import Handler, Middleware
from ...model.outcomes import Outcome
from ..task import Call, Task, this_task
from .awaiting import await_fully, call_in_time, inside_async_scope, resolve
from .loop import Loop


class Layers:
    """A failure is judged at the innermost layer, to be logged inside the middleware's scopes."""

    def __init__(self, loop: Loop, judge: Callable[[Task, BaseException], Outcome]) -> None:
        self._loop = loop
        self._judge = judge

    def around(self, handler: Handler, middleware: Sequence[Middleware]) -> Call:
        call = handler.function
        if handler.is_async and handler.timeout:
            call = partial(call_in_time, call)
        inside = self._inside_async if handler.is_async else self._inside
        for layer in reversed(middleware):
            call = partial(inside, layer, call)
        return call

    def _inside(self, layer: Middleware, inner: Call, info: str) -> None:
        scope: Any = layer(this_task())
        if hasattr(scope, "__enter__") or not hasattr(scope, "__aenter__"):
            with scope:
                self._call(inner, info)
        else:
            inside_async_scope(self._loop, scope, partial(self._call, inner, info))

    async def _inside_async(self, layer: Middleware, inner: Call, info: str) -> None:
        scope: Any = layer(this_task())
        if hasattr(scope, "__enter__") or not hasattr(scope, "__aenter__"):
            with scope:
                await self._call_async(inner, info)
        else:
            async with scope:
                await self._call_async(inner, info)

    def _call(self, inner: Call, info: str) -> None:
        try:
            if (result := inner(info)) is not None:
                resolve(self._loop, result)
        except BaseException as error:
            self._judge(this_task(), error)
            raise

    async def _call_async(self, inner: Call, info: str) -> None:
        try:
            await await_fully(inner(info))
        except BaseException as error:
            self._judge(this_task(), error)
            raise
