"""Where handlers run. A batch goes through its tasks in order, on a thread or on the loop."""

import asyncio
import inspect
import math
import threading
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from contextlib import ExitStack, contextmanager
from queue import SimpleQueue

from .. import wire
from ..clock import monotonic
from ..errors import SchedulerError
from ..handlers import CURRENT, Registry, Task, after_failure, give_up
from ..logs import log
from ..outcomes import DONE, HANDED_BACK, Outcome
from .batch import Batch
from .loop import Loop

MAX_DELIVERIES = 4


class Slots:
    """The pump bounds how many batches are in here, and so how many threads there are."""

    def __init__(self, registry: Registry, loop: Loop, finished: Callable[[Batch], None]) -> None:
        self._registry = registry
        self._loop = loop
        self._finished = finished
        self._batches: SimpleQueue[Batch | None] = SimpleQueue()
        self._free: deque[None] = deque()  # one item for each thread that has no batch
        self._threads: list[threading.Thread] = []
        # Any thread may set these; none is ever unset.
        self.halted = False  # no further task starts
        self.halt_on_error = False
        self.error: BaseException | None = None

    def add_thread(self) -> None:
        thread = threading.Thread(target=self.serve, name="antelope-slot", daemon=True)
        thread.start()
        self._threads.append(thread)

    def expect_thread(self) -> None:
        """Count on one more thread calling `serve`."""
        self._free.append(None)

    def serve(self) -> None:
        while batch := self._batches.get():
            try:
                self._run_on_thread(batch)
            finally:
                self._free.append(None)
                self._route(batch)
        self._batches.put(None)

    def start(self, batch: Batch) -> None:
        if batch.lease.losses >= MAX_DELIVERIES:
            error = SchedulerError(
                f"the task's worker died or stalled in each of {batch.lease.losses} deliveries"
            )
            self._reject(batch, batch.pending.popleft(), error)
        self._route(batch)

    def close(self, timeout: float) -> None:
        """End the threads, waiting no longer than `timeout` for those stuck in a handler."""
        deadline = monotonic() + timeout
        self._batches.put(None)
        for thread in self._threads:
            thread.join(max(0, deadline - monotonic()))
        self._loop.release(max(0.05, deadline - monotonic()))

    def _route(self, batch: Batch, *, on_loop: bool = False) -> None:
        """Send a batch to where its next task runs, or back to the pump."""
        batch.member, batch.coroutine, batch.deadline = None, None, math.inf
        try:
            handler = self._registry.handlers.get(wire.split(batch.pending[0])[1] or b"")
        except IndexError:
            handler = None
        batch.needs_loop = handler is not None and handler.is_async
        if handler is None or self.halted or self._loop.ending:
            batch.ended_at = monotonic()
            self._finished(batch)
        elif not handler.is_async:
            self._to_thread(batch)
        elif on_loop:
            self._spawn(batch)
        else:
            self._to_loop(batch)

    def _to_thread(self, batch: Batch) -> None:
        self._batches.put(batch)
        try:
            self._free.pop()
        except IndexError:
            try:
                self.add_thread()
            except RuntimeError as error:  # the batch waits for one of the threads there are
                log.warning("Running below the set concurrency: %s", error)

    def _to_loop(self, batch: Batch) -> None:
        try:
            self._loop.call_soon(self._spawn, batch)
        except (RuntimeError, OSError):
            log.exception("Cannot start an event loop; handing the tasks back")
            self._finished(batch)

    def _spawn(self, batch: Batch) -> None:
        batch.coroutine = self._loop.spawn(self._run_on_loop(batch))

    def _take(self, batch: Batch, is_async: bool) -> Task | None:
        """The batch's next task, if it is of the given kind and may start."""
        try:
            member = batch.pending[0]
            retry, name, info = wire.split(member)
            handler = self._registry.handlers[name or b""]
            if self.halted or handler.is_async is not is_async:
                return None
            batch.member = member
            batch.pending.popleft()
        except IndexError:  # it is empty, or the pump has just taken the rest
            return None
        try:
            task = Task(handler, info.decode(), retry + 1, batch)
        except UnicodeDecodeError as error:
            self._reject(batch, member, error)
            return None
        batch.deadline = monotonic() + handler.timeout if handler.timeout else math.inf
        CURRENT.set(task)
        return task

    def _run_on_thread(self, batch: Batch) -> None:
        outer = CURRENT.get()
        try:
            while True:
                self._run_direct(batch)
                if not (task := self._take(batch, False)):
                    return
                with self._attempt(batch, task):
                    self._resolve(batch, task, task.handler.function(task.task_info))
                batch.deadline = math.inf
        finally:
            CURRENT.set(outer)

    def _run_direct(self, batch: Batch) -> None:
        """`_take` and `_attempt` for a run of the simplest tasks, at a tenth of their cost."""
        registry, pending, set_current = self._registry, batch.pending, CURRENT.set
        while not self.halted:
            try:
                member = pending[0]
                name, _, encoded = member.partition(b":")
                handler, info = registry.direct[name], encoded.decode()
                batch.member = member
                pending.popleft()
            except (LookupError, UnicodeDecodeError):
                return
            set_current((handler, info, 1, batch))
            function = handler.function
            try:
                if (result := function(info)) is not None and hasattr(result, "__await__"):
                    self._resolve(batch, Task(handler, info, 1, batch), result)
            except BaseException as error:
                self._fail(batch, Task(handler, info, 1, batch), error)

    def _resolve(self, batch: Batch, task: Task, result: object) -> None:
        """Wait for the awaitable, if a plain function returned one."""
        raised: list[BaseException] = []

        async def await_result() -> None:
            batch.coroutine = asyncio.current_task()
            try:
                await _await_in_time(task, batch.deadline, result)
            except BaseException as error:  # SystemExit would stop the loop
                raised.append(error)

        if inspect.isawaitable(result):
            batch.needs_loop = True
            self._loop.wait_for(await_result())
            batch.needs_loop, batch.coroutine = False, None
        if raised:
            raise raised.pop()

    async def _run_on_loop(self, batch: Batch) -> None:
        try:
            if task := self._take(batch, True):
                with self._attempt(batch, task):
                    await _await_in_time(
                        task, batch.deadline, task.handler.function(task.task_info)
                    )
        finally:
            self._route(batch, on_loop=True)

    @contextmanager
    def _attempt(self, batch: Batch, task: Task) -> Iterator[None]:
        """Enter the middleware, and turn an exception into an outcome."""
        began = monotonic()
        outcome: Outcome = DONE
        try:
            with ExitStack() as stack:
                for middleware in self._registry.middleware:
                    stack.enter_context(middleware(task))
                yield
        except BaseException as error:
            outcome = self._fail(batch, task, error)
        self._observe(task.handler_name, outcome, monotonic() - began)

    def _fail(self, batch: Batch, task: Task, error: BaseException) -> Outcome:
        outcome: Outcome = HANDED_BACK
        member = batch.member or b""
        batch.outcomes[member] = outcome  # stands unless the failure counts
        if (
            isinstance(error, KeyboardInterrupt)
            and threading.current_thread() is threading.main_thread()
        ):
            self.halted = True
            raise error
        if self._loop.ending:
            self.halted = True
            log.info("Handler %r was cut short by exit", task.handler_name, exc_info=error)
        elif not batch.abandoned:
            batch.outcomes[member] = outcome = after_failure(task, error)
            if self.halt_on_error:
                self.error, self.halted = self.error or error, True
        return outcome

    def _reject(self, batch: Batch, member: bytes, error: Exception) -> None:
        """Fail a task that cannot be given to its handler."""
        retry, name, _ = wire.split(member)
        handler_name = wire.to_text(name or b"")
        batch.outcomes[member] = outcome = give_up(handler_name, retry + 1, error)
        self._observe(handler_name, outcome, 0)

    def _observe(self, handler_name: str, outcome: Outcome, seconds: float) -> None:
        for observer in self._registry.observers:
            observer(handler_name, outcome, seconds)


async def _await_in_time(task: Task, deadline: float, result: object) -> None:
    if task.handler.timeout is None:
        await _await_fully(result)
        return
    try:
        async with asyncio.timeout(deadline - monotonic()) as limit:
            await _await_fully(result)
    except TimeoutError as error:
        if not limit.expired():
            raise
        raise _timed_out(task) from error.__cause__
    if limit.expired():  # it swallowed the cancellation
        raise _timed_out(task)


async def _await_fully(result: object) -> None:
    while result is not None and isinstance(result, Awaitable):
        result = await result


def _timed_out(task: Task) -> TimeoutError:
    return TimeoutError(
        f"handler {task.handler_name!r} ran past its {task.handler.timeout:g} s timeout"
    )
