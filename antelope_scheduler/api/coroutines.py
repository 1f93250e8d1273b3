"""A scheduler's calls as coroutines. Each takes its turn when it is made, not when awaited."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from concurrent.futures import Future
from functools import partial, wraps
from typing import Any, ParamSpec, TypeVar, Unpack, cast

from ..model.clock import Duration
from ..model.outbox import refuse_in_transaction
from ..store.paging import chunked
from ..store.queue import Change
from ..worker.options import WorkerOptions
from ..worker.running.loop import running_loop, watches_ended
from ..worker.runtime import Runtime
from . import adding
from .calls import Calls
from .courier import Call, Kind

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Async = Coroutine[Any, Any, Result]
Function = TypeVar("Function", bound=Callable[..., Any])

_AIO = "an asynchronous change"
_DATA_GUESS = 16_384  # bytes for a record's data, as measuring it would cost as much as reading it


def _as_coroutine_function(function: Function) -> Function:
    """So that frameworks and mocks which ask will await it."""
    if mark := getattr(inspect, "markcoroutinefunction", None):
        return mark(function)  # type: ignore[no-any-return]
    function._is_coroutine = asyncio.coroutines._is_coroutine  # type: ignore[attr-defined]
    return function


def _like_a_coroutine_function(function: Function) -> Function:
    """Its errors come when it is awaited, which matters to `gather`."""

    @wraps(function)
    def start(*args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except Exception as error:
            return _raise(error)

    return cast(Function, _as_coroutine_function(start))


async def _raise(error: Exception) -> Any:
    raise error


class AsyncScheduler:
    """`scheduler.aio`. It holds no loop, so it serves any number of them."""

    def __init__(self, scheduler: Calls) -> None:
        self._scheduler = scheduler
        self._supervisor = scheduler._supervisor
        self._courier = scheduler._courier
        self.add_task = self._together(scheduler.add_task, partial(adding.one, scheduler))
        self.remove_task = self._together(scheduler.remove_task, scheduler._removing)
        self.add_tasks = self._in_turn(scheduler.add_tasks)
        self.remove_tasks = self._in_turn(scheduler.remove_tasks, Kind.LONG_CHANGE)
        self.move_task = self._together(scheduler.move_task, scheduler._moving)
        self.get_task = self._together(scheduler.get_task, scheduler._getting, is_change=False)
        self.disable_listener = self._in_turn(scheduler.disable_listener, Kind.STOP)
        self.save_schedule = self._in_turn(scheduler.save_schedule)
        self.get_schedule = self._in_turn(scheduler.get_schedule, Kind.READ)
        self.pause_schedule = self._in_turn(scheduler.pause_schedule)
        self.resume_schedule = self._in_turn(scheduler.resume_schedule)
        self.trigger_schedule = self._in_turn(scheduler.trigger_schedule)
        self.remove_schedule = self._in_turn(scheduler.remove_schedule)
        self.materialize_due = self._in_turn(scheduler.materialize_due)
        self.retry_failed = self._in_turn(scheduler.retry_failed, Kind.LONG_CHANGE)
        self.purge_failed = self._in_turn(scheduler.purge_failed, Kind.LONG_CHANGE)
        self.list_workers = self._in_turn(scheduler.list_workers, Kind.READ)
        self.stats = self._in_turn(scheduler.stats, Kind.READ)
        self.pause = self._in_turn(scheduler.pause)
        self.resume = self._in_turn(scheduler.resume)
        self.forget = self._in_turn(scheduler.forget, Kind.LONG_CHANGE)
        self.group_failures = self._in_turn(scheduler.group_failures, Kind.LONG_READ)
        self.list_actions = self._streamed(scheduler.list_actions)
        self.list_ticks = self._streamed(scheduler.list_ticks)
        self.list_tasks = self._streamed(scheduler.list_tasks)
        self.list_schedules = self._streamed(scheduler.list_schedules)
        self.list_attempts = self._streamed(scheduler.list_attempts)

    def _in_turn(
        self, call: Callable[Arguments, Result], kind: Kind = Kind.CHANGE
    ) -> Callable[Arguments, Async[Result]]:
        @wraps(call)
        def start(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Async[Result]:
            if kind not in (Kind.READ, Kind.LONG_READ):
                refuse_in_transaction(_AIO)
            return self._courier.submit(partial(call, *args, **kwargs), kind).result()

        return _like_a_coroutine_function(start)

    def _together(
        self,
        call: Callable[Arguments, Result],
        change: Callable[..., Change],
        *,
        is_change: bool = True,
    ) -> Callable[Arguments, Async[Result]]:
        """For a call on a single task, which shares its round trip with those around it."""

        @wraps(call)
        def start(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Async[Result]:
            made = change(*args, **kwargs)
            if is_change:
                refuse_in_transaction(_AIO, made.tasks)
            return self._courier.send(made).result()

        return _like_a_coroutine_function(start)

    def _streamed(
        self, call: Callable[Arguments, Iterator[Result]]
    ) -> Callable[Arguments, AsyncIterator[Result]]:
        read_some = self._in_turn(_read_some, Kind.LONG_READ)

        def lazily(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Iterator[Result]:
            yield from call(*args, **kwargs)

        @wraps(call)
        async def stream(
            *args: Arguments.args, **kwargs: Arguments.kwargs
        ) -> AsyncIterator[Result]:
            records = lazily(*args, **kwargs)
            while some := await read_some(records):
                for record in some:
                    yield record

        return stream

    def _on_loop(
        self, start: Callable[[asyncio.AbstractEventLoop], Async[Result]]
    ) -> Async[Result]:
        """For a call that needs its loop: at once if that is running, and else when awaited."""

        async def later() -> Result:
            return await start(asyncio.get_running_loop())

        return start(loop) if (loop := running_loop()) else later()

    @_as_coroutine_function
    def enable_listener(self, **worker_options: Unpack[WorkerOptions]) -> Async[None]:
        """Run tasks in the background: `async def` handlers on this loop, others in threads."""

        enable = partial(self._supervisor.enable_listener, worker_options)
        return self._on_loop(lambda loop: self._courier.submit(partial(enable, loop)).result())

    @_as_coroutine_function
    def update_timer(self) -> Async[None]:
        """Make the listener look for due tasks. If there is none, run them and start one."""

        begin = self._supervisor.begin_update
        return self._on_loop(lambda loop: self._courier.submit_long(partial(begin, loop)).result())

    @_as_coroutine_function
    def run_tasks(self, *, raise_errors: bool = False) -> Async[int]:
        """Run each task that is due now, once: `async def` handlers on this loop."""
        worker: Future[Runtime] = Future()

        def begin(loop: asyncio.AbstractEventLoop) -> Callable[[], int]:
            run = self._supervisor.new_run({}, loop)
            worker.set_result(run)
            return partial(run.run, raise_errors)

        async def finish(call: Call) -> int:
            try:
                return int(await _then_tidy(call))
            except asyncio.CancelledError:
                worker.add_done_callback(lambda known: known.result().drain())
                raise

        return self._on_loop(lambda loop: finish(self._courier.submit_long(partial(begin, loop))))

    @_as_coroutine_function
    def shutdown(self, timeout: Duration | None = None) -> Async[bool]:
        """Drain, and end our threads and connections. Returns whether every handler finished."""
        begin = partial(self._scheduler._begin_shutdown, timeout)
        return _then_tidy(self._courier.submit_long(begin, Kind.STOP))


async def _then_tidy(call: Call) -> Any:
    result = await call.result()
    await watches_ended()
    return result


def _read_some(records: Iterator[Result]) -> list[Result]:
    def bytes_of(record: Result) -> int:
        size = len(getattr(record, "task_info", None) or "")
        return size + _DATA_GUESS if getattr(record, "data", None) else size

    return next(chunked(records, bytes_of=bytes_of), [])
