"""An attempt, as its handler and middleware see it."""

import asyncio
import math
import time
from collections.abc import Sequence
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, fields, replace
from datetime import datetime
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, NoReturn

from redis.exceptions import RedisClusterException, RedisError

from ..model import data as task_data
from ..model import wire
from ..model.clock import DueTime, monotonic, next_due_score, now_ms, score_datetime
from ..model.errors import Abort, SchedulerError
from ..model.handlers import Handler, Middleware, Observer
from ..model.logs import Outage
from ..model.outcomes import Outcome, repeated
from ..schedules.record import Record
from ..schedules.tick import retries_of
from ..store import Store
from ..store.leases import ticket
from ..store.plain.queue import needs_lua

if TYPE_CHECKING:
    from .batch import Batch


@dataclass(frozen=True)
class Wrapped(Handler):
    """A handler as one worker calls it."""

    middleware: Sequence[Middleware]
    observers: Sequence[Observer]
    is_timed: bool  # It has a timeout or an observer, so its attempts must read the clock.
    store: Store | None  # This is the worker's queue. An attempt that a test has made up has none.

    @classmethod
    def of(
        cls,
        handler: Handler,
        middleware: Sequence[Middleware] = (),
        observers: Sequence[Observer] = (),
        store: Store | None = None,
    ) -> "Wrapped":
        given = {field.name: getattr(handler, field.name) for field in fields(handler)}
        is_timed = bool(handler.timeout or observers)
        return cls(
            **given, middleware=middleware, observers=observers, is_timed=is_timed, store=store
        )

    def refusing(self, error: UnicodeDecodeError) -> "Wrapped":
        def refuse(_info: str) -> NoReturn:
            raise Abort("the task's info is not UTF-8") from error

        return replace(self, function=refuse, middleware=())


class Cancelled(Enum):
    """Why a running task has been told to stop."""

    REMOVED = auto()
    TIMED_OUT = auto()
    LEASE_LOST = auto()
    DRAIN_OVER = auto()


class Task:
    """One attempt at a task, from `current_task()`."""

    # Most attempts set none of these, so they are defaults that cost nothing to make.
    _cancelled: Cancelled | None = None  # Its batch writes this, under the batch's lock.
    # The attempt itself writes the rest. Other threads only read them.
    _began = 0.0
    _deadline = math.inf  # This is when its timeout is over.
    _thread: int | None = None  # It is known if the attempt has a timeout.
    _is_on_loop = False
    _coroutine: asyncio.Task[Any] | None = None
    _data: dict[str, Any] | None = None  # It is decoded when first asked for.
    _now: float | None = None  # This stands for a due time of 0, from when that is first read.
    _next_run: Outcome | None = None  # `repeat` has asked for it, in place of a plain success.
    _failure: tuple[BaseException, Outcome] | None = None
    _asked_for_shutdown = False
    _was_cut_short = False  # It has seen that it should stop, though its work is still wanted.

    def __init__(
        self, batch: "Batch", index: int, handler: Wrapped, task_info: str, attempt: int
    ) -> None:
        self._batch = batch
        self._index = index
        self._handler = handler
        self.task_info = task_info
        self.attempt = attempt

    @property
    def handler_name(self) -> str:
        return self._handler.name

    @property
    def is_last_attempt(self) -> bool:
        of_schedule = retries_of(self.task_info, self.handler_name, self._handler_of_schedule)
        return self.attempt > (self._handler.retries if of_schedule is None else of_schedule)

    def _handler_of_schedule(self, name: str) -> str | None:
        """None if that cannot be told, as the attempt needs its outcome even without Redis."""
        if store := self._handler.store:
            with suppress(RedisError, RedisClusterException, ValueError):
                record = Record.decode(store.schedules.read([name.encode()])[0].record)
                return (record.saved or record.code or {}).get("handler_name")
        return None

    @property
    def due_at(self) -> datetime | None:
        """When this attempt was due. None for a score that is no date."""
        score = self._score()
        if score == 0:  # It means now. A handler that counted on from 1970 would run many times.
            self._now = self._now or now_ms()
            score = self._now
        return None if score is None else score_datetime(score)

    @property
    def data(self) -> dict[str, Any] | None:
        """The task's data as it was at the claim, or None if it has none."""
        if self._data is None:
            self._data = task_data.decode(self._raw_data)
        return self._data

    @property
    def cancelled(self) -> bool:
        """Whether the handler should stop: it was removed, timed out, lost its lease, or outlasted
        a drain."""
        now = monotonic()
        still_wanted = self._cancelled in (Cancelled.DRAIN_OVER, Cancelled.LEASE_LOST)
        if (still_wanted or now >= self._batch.lease_ends_at) and self._batch.is_running(self):
            self._was_cut_short = True
        return self._was_cut_short or self._cancelled is not None or now >= self._deadline

    def repeat(self, due_time: DueTime, *, data: task_data.Data | None = None) -> None:
        """If this attempt succeeds, add the task again, unless it is removed or added anew."""
        if not self._batch.is_running(self) and not self.cancelled:
            raise SchedulerError("this attempt has ended; call repeat() before the handler returns")
        if data is not None and not self._batch.has_lua:
            raise needs_lua("data")
        self._next_run = repeated(
            next_due_score(due_time), None if data is None else task_data.encode(data)
        )

    @property
    def _raw_data(self) -> bytes | None:
        data = self._batch.lease.data
        return data[self._index] if data else None

    def _score(self) -> float | None:
        """The due time. If its claim did not bring it, this waits for Redis as long as it takes."""
        outage = None
        while True:
            try:
                score = self._batch.score(self._index)
                break
            except (RedisError, RedisClusterException) as error:
                if self._cancelled or not self._batch.is_running(self):
                    self._was_cut_short = True  # So this error spends no retry.
                    raise
                outage = outage or Outage("Reading a due time")
                time.sleep(outage.failed(error))
        if score is None and self._batch.is_running(self):  # Redis no longer knows of its lease.
            self._was_cut_short = True
        return score

    @property
    def _ticket(self) -> bytes:
        return ticket(self._batch.lease.id, self._index)

    @property
    def _task(self) -> bytes:
        """`handler:info`, as it is stored."""
        member = self._batch.lease.members[self._index]
        return wire.first_attempt(member) if member.startswith(b"RETRY-") else member

    def __repr__(self) -> str:
        return f"<Task {self.handler_name!r}, attempt {self.attempt}>"


CURRENT: ContextVar[Task | None] = ContextVar("antelope_scheduler.task", default=None)


def current_task() -> Task | Any:
    """The attempt that the calling code runs in, or None outside a handler.

    `Any` stands for that None, as it does in typeshed. Type checkers then check each use of the
    task, and neither demand a test for None inside a handler nor object to one elsewhere.
    """
    return CURRENT.get()
