"""All that the core knows of an outbox: a table of changes that commit with a database.

A layer provides it. Without one, `TRANSACTION` is never set and a scheduler's `_outbox` is None.
"""

import threading
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Protocol

from .errors import SchedulerError
from .wire import Entry


@dataclass(frozen=True)
class Backlog:
    rows: int
    oldest_age: float | None  # in seconds
    set_aside: int


class Outbox(Protocol):
    missed_at: float  # when a handler here last left a row about its own task behind

    def deliver(self) -> None:
        """Deliver every committed row, or raise."""

    def deliver_batch(self) -> bool:
        """Returns whether there may be more. The thread keeps its connection until `close`."""

    def close(self) -> None: ...

    def backlog(self) -> Backlog | None: ...

    def erase(self, is_theirs: Callable[[bytes], bool], *, dry_run: bool) -> int:
        """Delete the rows that were set aside, if their JSON is theirs. Returns how many."""


# What a call may change: these tasks, those whose member and data pass this test, or anything.
Subject = Sequence[Entry] | Callable[[bytes, bytes | None], bool] | None
NO_TASK: Subject = ()


class Transaction(Protocol):
    def covers(self, subject: Subject) -> bool: ...

    def write(self, scheduler: Any, change: Any) -> None:
        """Make a row of a `Change` or a `ScheduleChange`."""


TRANSACTION: ContextVar[Transaction | None] = ContextVar("transaction", default=None)


class _OfThread(threading.local):
    """A block that ran in a copy of a context is still a part of its thread's transaction."""

    transaction: Transaction | None = None


OF_THREAD = _OfThread()


def open_transaction(subject: Subject = None) -> Transaction | None:
    """The transaction that a change must not overtake.

    Inside its block, that goes for every change. Afterwards it goes for those that its rows could
    undo, until those rows have committed.
    """
    for transaction in (TRANSACTION.get(), OF_THREAD.transaction):
        if transaction and transaction.covers(subject):
            return transaction
    return None


def refuse_in_transaction(call: str, subject: Subject = None) -> None:
    if open_transaction(subject):
        raise SchedulerError(
            f"{call} cannot be a part of a transaction, so is refused inside atomic(), and "
            "where it could overtake that block's changes; do it in transaction.on_commit()"
        )
