"""`atomic`, and the rows that the calls inside it become."""

from collections.abc import Callable, Generator
from contextlib import _GeneratorContextManager
from inspect import iscoroutinefunction
from typing import Any, TypeVar, overload

from django.apps import apps
from django.core.exceptions import ImproperlyConfigured
from django.db import transaction

from ...api.scheduler import default_scheduler
from ...model.clock import monotonic
from ...model.errors import InvalidType, SchedulerError
from ...model.outbox import OF_THREAD, TRANSACTION, Subject, open_transaction
from ...schedules.control import ScheduleChange
from ...schedules.schedule import Firing
from ...store.plain.queue import needs_lua
from ...store.queue import Change
from ...worker.task import current_task
from . import table
from .delivery import OUTBOX, is_in_test_case

Function = TypeVar("Function", bound=Callable[..., Any])


class _Atomic(_GeneratorContextManager[None]):
    def __call__(self, function: Function) -> Function:
        if iscoroutinefunction(function):  # The block would end before its first line ran.
            raise InvalidType(
                "atomic() cannot cover an async def, as Django has no async transactions; put it "
                "on a plain function, and call that with sync_to_async"
            )
        return super().__call__(function)


@overload
def atomic(using: Function) -> Function: ...
@overload
def atomic(using: str | None = None, savepoint: bool = True, durable: bool = False) -> _Atomic: ...
def atomic(using: Any = None, savepoint: bool = True, durable: bool = False) -> Any:
    """Django's `transaction.atomic`, which also covers the changes that it makes to the queue."""
    if callable(using):
        return atomic(None, savepoint, durable)(using)
    return _Atomic(_atomic, (using, savepoint, durable), {})


def _atomic(using: str | None, savepoint: bool, durable: bool) -> Generator[None, None, None]:
    connection, outer = transaction.get_connection(using), open_transaction()
    _check(connection)
    with transaction.atomic(using, savepoint, durable):
        if isinstance(outer, _Block) and outer.connection is connection:
            block = outer
        else:
            connection.on_commit(block := _Block(connection))
        token, was_open, block.is_open = TRANSACTION.set(block), block.is_open, True
        try:
            yield
        finally:
            block.is_open = was_open
            # In a transaction that goes on, later calls must still find the block.
            goes_on = len(connection.atomic_blocks) > 1 or not connection.commit_on_exit
            OF_THREAD.transaction = block if goes_on else None
            if outer or not goes_on:
                TRANSACTION.reset(token)
    if is_in_test_case(connection) and not was_open:
        block()


def _check(connection: table.Connection) -> None:
    if not apps.is_installed("antelope_scheduler.django.outbox"):
        raise ImproperlyConfigured(
            'atomic() needs its table; add "antelope_scheduler.django.outbox" to INSTALLED_APPS, '
            "and run migrate"
        )
    if not default_scheduler._settings.atomic_claim:
        raise needs_lua("the outbox")
    if not connection.settings_dict["AUTOCOMMIT"]:
        raise ImproperlyConfigured("the outbox needs its database to have AUTOCOMMIT on")
    if connection.alias != (alias := table.database().alias):
        raise SchedulerError(
            f"atomic() is for the database {alias!r}, which has the outbox, and not for "
            f"{connection.alias!r}; pass using={alias!r}, or route the outbox's app to the other"
        )


class _Block:
    """The `atomic()` blocks of one transaction. It is its own `on_commit` callback, so Django
    keeps it for exactly as long as its rows have neither been committed nor rolled back."""

    def __init__(self, connection: table.Connection) -> None:
        self.connection = connection
        self.is_open = False
        self.outbox_tokens: set[str] = set()
        self._tasks: dict[bytes, bytes | None] = {}  # of its rows, each with any data

    def covers(self, subject: Subject) -> bool:
        if self.is_open:
            return True
        if not self.outbox_tokens or is_in_test_case(self.connection):
            return False
        if not any(callback is self for _, callback, _ in self.connection.run_on_commit):
            return False
        if callable(subject):
            return any(subject(task, data) for task, data in self._tasks.items())
        return subject is None or any(task in self._tasks for _, task in subject)

    def __call__(self) -> None:
        are_rows_left, attempt = self.outbox_tokens and OUTBOX.after_commit(), current_task()
        if are_rows_left and attempt and attempt._task in self._tasks:
            OUTBOX.missed_at = monotonic()
        self._tasks.clear()  # Its thread may keep the block long after this.

    def write(self, scheduler: object, change: Change | ScheduleChange) -> None:
        if scheduler is not default_scheduler:
            raise SchedulerError(
                "atomic() covers only the project's own scheduler; call this one after the block"
            )
        if transaction.get_connection(self.connection.alias) is not self.connection:
            raise SchedulerError(
                "atomic() was entered on another thread, whose transaction this call cannot join; "
                "make the call on that thread"
            )
        OUTBOX.may_have_rows |= not is_in_test_case(self.connection)
        self.outbox_tokens.add(table.insert(self.connection, change))
        if isinstance(change, Change):
            for at, (_, task) in enumerate(change.tasks):
                self._tasks[task] = (change.data or {}).get(at) or self._tasks.get(task)
        elif change.schedule:  # A filter selects a schedule as it would its ticks.
            self._tasks[change.schedule.task(Firing(0, 0))[1]] = None
