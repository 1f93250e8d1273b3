"""The thread that begins a scheduler's `aio` calls, in the order in which they were made.

It makes the short calls itself. A long one gets a thread of its own when its turn comes.
"""

import asyncio
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from contextvars import copy_context
from enum import Enum, auto
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, cast
from weakref import WeakSet

import redis

from ..model import forks
from ..model.logs import log
from ..store.paging import PAGE_BYTES
from ..store.queue import CHUNK, Change
from ..worker.running.loop import running_loop

_IDLE = 0.5  # seconds after which the thread ends
_FINISH = 15  # seconds to wait for calls that were never awaited
_FOR_THE_LOCK = 1  # seconds; no thread that is running keeps it for so long
_MOST_READERS = 64  # calls that read through the queue at once, each with a thread and a connection
_OUTAGES = (redis.TimeoutError, redis.ConnectionError)

# Makes the first few of some changes, and gives an answer or an error for each of their tasks.
Apply = Callable[[list[Change]], list[Any]]


class Kind(Enum):
    READ = auto()
    CHANGE = auto()
    STOP = auto()  # It stops workers, so it is made even if Redis is out of reach.
    LONG_READ = auto()  # It reads through the queue, so it gets a thread in its turn.
    # The same. If its caller makes another call meanwhile, that and all behind it wait for it.
    LONG_CHANGE = auto()


class Call:
    """One call's result, on its way from a thread to whichever loop awaits it."""

    __slots__ = ("__weakref__", "abandoned", "future", "kind", "outcome", "thread", "work")

    def __init__(self, work: Change | Callable[["Call"], None], kind: Kind = Kind.CHANGE) -> None:
        self.work = work  # A function ends the call, starts a thread that will, or raises.
        self.kind = kind
        self.outcome: tuple[Any, BaseException | None] | None = None
        self.future: asyncio.Future[None] | None = None
        self.abandoned = False
        self.thread: threading.Thread | None = None  # one that ends with this call

    async def result(self) -> Any:
        """Cancelling this ends the wait, but the call is still made, as in Node."""
        # We set `future` and then read `outcome`; the thread sets `outcome` and then reads
        # `future`. So at least one of us sees both, and no wake-up is lost without a lock.
        self.future = asyncio.get_running_loop().create_future()
        if self.outcome is None:
            try:
                await self.future
            except asyncio.CancelledError:
                self.abandoned = True
                raise
        assert self.outcome
        value, error = self.outcome
        if self.thread:
            _join(self.thread, None)  # It is about to end, and must not outlive the call.
        if error is not None:
            raise error
        return value

    def end(self, value: Any, error: BaseException | None = None) -> None:
        self.outcome = value, error
        _announce([self])

    def start_thread(self, function: Callable[[], Any]) -> None:
        def run() -> None:
            try:
                value = function()
            except BaseException as error:
                self.end(None, error)
            else:
                self.end(value)

        self.thread = threading.Thread(target=run, name="antelope-aio", daemon=True)
        self.thread.start()

    def hold_up(self, _: "Call") -> None:
        """Wait for this long call, whose turn has passed. Raises if it could not reach Redis."""
        _join(self.thread, None)
        if self.outcome and isinstance(error := self.outcome[1], _OUTAGES):
            raise error


class Courier:
    """Calls on single tasks that are waiting together share a round trip."""

    def __init__(self, apply: Apply) -> None:
        self._apply = apply
        self.after_fork()

    def after_fork(self) -> None:
        self._calls: deque[Call] = deque()  # Only the thread takes from it, at the front.
        self._bell: SimpleQueue[None] = SimpleQueue()  # It wakes the thread.
        self._lock = threading.Lock()  # guards the three below, and the order of `_calls`
        self._thread: threading.Thread | None = None
        self._should_end = False  # The thread is to end once no call is waiting.
        # Each long change, with who made it. That is None once the later calls wait for it.
        self._long_changes: dict[Call, object] = {}
        self._readers: WeakSet[Call] = WeakSet()  # Only the thread uses this.

    def send(self, change: Change) -> Call:
        return self._queue(Call(change))

    def submit(self, function: Callable[[], Any], kind: Kind = Kind.CHANGE) -> Call:
        context = copy_context()

        def work(call: Call) -> None:
            if kind in (Kind.LONG_READ, Kind.LONG_CHANGE):
                self._wait_for_a_reader()
                call.start_thread(partial(context.run, function))
                self._readers.add(call)
            else:
                call.end(context.run(function))

        return self._queue(Call(work, kind), is_long_change=kind is Kind.LONG_CHANGE)

    def submit_long(self, begin: Callable[[], Callable[[], Any]], kind: Kind = Kind.CHANGE) -> Call:
        """Call `begin` in turn. What it returns gets a thread, and delays no call."""
        context = copy_context()

        def work(call: Call) -> None:
            call.start_thread(partial(context.run, context.run(begin)))

        return self._queue(Call(work, kind))

    def _wait_for_a_reader(self) -> None:
        """If there are too many, wait for one to end. A burst could use up the process's files."""
        busy = [call for call in self._readers if call.outcome is None]
        if len(busy) >= _MOST_READERS:
            while not (ended := next((call for call in busy if call.outcome), None)):
                _join(busy[0].thread, 0.005)
            ended.hold_up(ended)

    def finish(self) -> None:
        """Wait for the calls made so far, and end the thread."""
        forks.notice()
        if not self._lock.acquire(timeout=_FOR_THE_LOCK):
            return  # This is a signal handler that has interrupted `_queue`, so it cannot wait.
        try:
            if thread := self._thread:
                self._should_end = True
                self._bell.put(None)
            changes = [*self._long_changes]
        finally:
            self._lock.release()
        _join(thread, _FINISH)
        for change in changes:
            _join(change.thread, _FINISH)

    def _queue(self, call: Call, is_long_change: bool = False) -> Call:
        forks.notice()
        with self._lock:
            if self._thread is None:
                thread = threading.Thread(target=self._run, name="antelope-courier", daemon=True)
                thread.start()
                self._thread = thread
            if forks.is_uwsgi_master():  # There, the thread must not stay to wait for more calls.
                call.thread, self._should_end = self._thread, True
            if self._long_changes:
                self._wait_for_changes_of(_caller())
            if is_long_change:
                self._long_changes[call] = _caller()
            self._calls.append(call)
            if self._bell.empty():
                self._bell.put(None)
        return call

    def _wait_for_changes_of(self, caller: object) -> None:
        """Have the thread stop at this point until the caller's long changes have ended."""
        for change, made_by in [*self._long_changes.items()]:
            if change.outcome is not None:
                del self._long_changes[change]
            elif made_by is caller:
                self._long_changes[change] = None
                self._calls.append(Call(change.hold_up))

    def _run(self) -> None:
        calls = self._calls
        while self._wait_for_calls():
            work = calls[0].work
            is_alone = callable(work) or len(calls) == 1
            begun = [calls.popleft()] if is_alone else [*_leading_changes(calls)]
            try:
                if callable(work):
                    work(begun[0])
                else:
                    calls.extendleft(reversed(self._send(begun)))
            except BaseException as error:
                # This comes before a caller hears of the error, or it could fail their next try.
                if isinstance(error, _OUTAGES):
                    self._fail_waiting(error)
                for call in begun:
                    call.end(None, error)

    def _wait_for_calls(self) -> bool:
        """Returns False if the thread is to end, as it is idle or has been asked to."""
        while not self._calls:
            try:
                self._bell.get(block=not self._should_end, timeout=_IDLE)
            except Empty:
                with self._lock:
                    if not self._calls:
                        self._thread, self._should_end = None, False
                        return False
        return True

    def _fail_waiting(self, outage: Exception) -> None:
        """Otherwise each would wait out a timeout of its own, and might be sent long after."""
        waiting = [self._calls.popleft() for _ in range(len(self._calls))]
        for call in reversed(waiting):
            if call.kind is Kind.STOP:
                self._calls.appendleft(call)
            else:
                call.end(None, type(outage)(f"not sent, as an earlier call failed: {outage}"))

    def _send(self, calls: list[Call]) -> list[Call]:
        """End as many of these calls as one round trip can. Returns the rest."""
        answers = self._apply(_merged(cast(list[Change], [call.work for call in calls])))
        for call, answer in zip(calls, answers, strict=False):
            call.outcome = (None, answer) if isinstance(answer, Exception) else (answer, None)
        _announce(calls[: len(answers)])
        return calls[len(answers) :]


def _caller() -> object:
    return (running_loop() and asyncio.current_task()) or threading.current_thread()


def _join(thread: threading.Thread | None, timeout: float | None) -> None:
    """A thread that could not be started is not alive, and must not be joined."""
    if thread and thread.is_alive() and thread is not threading.current_thread():
        thread.join(timeout)


def _leading_changes(calls: deque[Call]) -> Iterator[Call]:
    """Take as many from the front as one round trip should carry."""
    size = 0
    for _ in range(CHUNK):
        if not calls or size >= PAGE_BYTES or not isinstance(change := calls[0].work, Change):
            return
        size += change.size
        yield calls.popleft()


def _merged(changes: list[Change]) -> list[Change]:
    """Neighbours that are alike become one change, which costs Redis much less."""
    if len(changes) == 1:
        return changes
    groups: list[list[Change]] = []
    removed: set[bytes] = set()  # A removal looks its tasks up first, so it would find one twice.
    for change in changes:
        is_repeat = False
        if change.step == "remove":
            [(_, task)] = change.tasks
            is_repeat = task in removed
            removed.add(task)
        if groups and groups[-1][0].goes_with(change) and not is_repeat:
            groups[-1].append(change)
        else:
            groups.append([change])
    return [*map(Change.merged, groups)]


def _announce(calls: list[Call]) -> None:
    """Tell the calls' loops of their outcomes, waking each loop only once."""
    by_loop: dict[asyncio.AbstractEventLoop, list[asyncio.Future[None]]] = {}
    for call in calls:
        if call.abandoned and call.outcome and (error := call.outcome[1]):
            log.error("An aio call failed after it was cancelled: %s", error)
        elif future := call.future:
            by_loop.setdefault(future.get_loop(), []).append(future)
    for loop, futures in by_loop.items():
        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(_resolve, futures)


def _resolve(futures: list["asyncio.Future[None]"]) -> None:
    for future in futures:
        if not future.done():
            future.set_result(None)
