"""Where handlers run. A batch goes through its tasks in order, on a thread or on the loop."""

import asyncio
import inspect
import math
import threading
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from functools import partial

from .. import wire
from ..clock import monotonic
from ..errors import SchedulerError
from ..handlers import CURRENT, Registry, Task, after_failure, give_up
from ..logs import log
from ..outcomes import DONE, HANDED_BACK, Outcome
from .batch import Batch
from .loop import Loop
from .threads import Pool

MAX_DELIVERIES = 4


class Slots:
    def __init__(
        self, registry: Registry, loop: Loop, concurrency: int, finished: Callable[[Batch], None]
    ) -> None:
        self._registry = registry
        self._loop = loop
        self._finished = finished
        self.threads = Pool("antelope-slot", concurrency)
        self._lock = threading.Lock()  # guards `_free`, and taking from `_waiting`
        self._free = concurrency
        self._waiting: deque[Batch] = deque()
        # Any thread may set these; none is ever unset.
        self.halted = False  # no further task starts
        self.halt_on_error = False
        self.error: BaseException | None = None

    def offer(self, batches: list[Batch]) -> None:
        """Each starts as soon as a slot is free, with no further help from the pump."""
        self._waiting.extend(batches)
        self._fill()

    def withdraw(self) -> list[Batch]:
        """Take back the batches that are still waiting for a slot."""
        with self._lock:
            batches, self._waiting = list(self._waiting), deque()
        return batches

    def _fill(self, *, freed: int = 0, on_loop: bool = False) -> None:
        with self._lock:
            self._free += freed
            count = 0 if self.halted else min(self._free, len(self._waiting))
            self._free -= count
            batches = [self._waiting.popleft() for _ in range(count)]
        for batch in batches:
            batch.started_at = monotonic()
            if (losses := batch.lease.losses) >= MAX_DELIVERIES:
                error = SchedulerError(f"its worker died or stalled in each of {losses} deliveries")
                with suppress(IndexError):  # the pump has taken it back
                    batch.member = batch.lease.members[0]
                    self._reject(batch, batch.pending.popleft(), error)
            if batch.unpacked:
                self._route(batch, on_loop=on_loop)
            else:
                self.threads.submit(batch.unpack, partial(self._route, batch))

    def _finish(self, batch: Batch, *, on_loop: bool = False) -> None:
        batch.ended_at = monotonic()
        self._finished(batch)
        self._fill(freed=1, on_loop=on_loop)

    def _route(self, batch: Batch, *, on_loop: bool = False) -> None:
        """Send a batch to where its next task runs, or back to the pump."""
        batch.member, batch.coroutine, batch.deadline = None, None, math.inf
        try:
            member = batch.pending[0] if batch.pending else None
        except IndexError:  # the pump has just taken the rest
            member = None
        handler = None if member is None else self._registry.handlers[wire.split(member)[1] or b""]
        batch.needs_loop = handler is not None and handler.is_async
        if self._loop.ending:
            self.halted = True
        if handler is None or self.halted:
            self._finish(batch, on_loop=on_loop)
        elif not handler.is_async:
            self.threads.submit(partial(self._run_on_thread, batch), partial(self._route, batch))
        elif on_loop:
            self._spawn(batch)
        else:
            self._to_loop(batch)

    def _to_loop(self, batch: Batch) -> None:
        try:
            self._loop.call_soon(self._spawn, batch)
        except (RuntimeError, OSError):
            log.exception("Cannot start an event loop; handing the tasks back")
            self._finish(batch)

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
                began, error = monotonic(), None
                try:
                    with ExitStack() as stack:
                        self._enter_middleware(stack, task)
                        self._resolve(batch, task, task.handler.function(task.task_info))
                except BaseException as raised:
                    error = raised
                self._conclude(batch, task, error, began)
        except KeyboardInterrupt:  # it can land after a task is taken and before it is called
            self.halted = True
            if batch.member:
                batch.outcomes.setdefault(batch.member, HANDED_BACK)
            raise
        finally:
            CURRENT.set(outer)

    def _run_direct(self, batch: Batch) -> None:
        """What `_run_on_thread` does, for a run of the simplest tasks, at a tenth of the cost."""
        registry, pending, set_current = self._registry, batch.pending, CURRENT.set
        direct, prefix = registry.direct, b""
        while not self.halted and registry.direct is direct:
            try:
                member = pending[0]
                encoded = member.removeprefix(prefix)
                if encoded == member:  # not the last task's handler
                    name, _, encoded = member.partition(b":")
                    handler = direct[name]
                    prefix, function = handler.prefix, handler.function
                info = encoded.decode()
                batch.member = member
                pending.popleft()
            except (LookupError, UnicodeDecodeError):
                return
            set_current((handler, info, 1, batch))
            try:
                if (result := function(info)) is not None and hasattr(type(result), "__await__"):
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
                began, error = monotonic(), None
                try:
                    with ExitStack() as stack:
                        self._enter_middleware(stack, task)
                        result = task.handler.function(task.task_info)
                        await _await_in_time(task, batch.deadline, result)
                except BaseException as raised:
                    error = raised
                self._conclude(batch, task, error, began)
        finally:
            self._route(batch, on_loop=True)

    def _enter_middleware(self, stack: ExitStack, task: Task) -> None:
        for middleware in self._registry.middleware:
            stack.enter_context(middleware(task))

    def _conclude(
        self, batch: Batch, task: Task, error: BaseException | None, began: float
    ) -> None:
        seconds, batch.deadline = monotonic() - began, math.inf
        outcome = DONE if error is None else self._fail(batch, task, error)
        self._observe(task.handler_name, outcome, seconds)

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
            log.info("Handler %r was cut short by exit; handing back", task.handler_name)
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
