"""All that the core knows of an outbox: a table of changes that commit with a database.

A layer provides it. Without one, `TRANSACTION` is never set and a scheduler's `_outbox` is None.
"""

from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Protocol

from .errors import SchedulerError


@dataclass(frozen=True)
class Backlog:
    rows: int
    oldest_age: float | None  # in seconds
    set_aside: int


class Outbox(Protocol):
    def deliver(self) -> None:
        """Deliver every committed row, or raise."""

    def deliver_batch(self) -> int | None:
        """Returns None if that was all. The thread keeps its connection until it calls `close`."""

    def close(self) -> None: ...

    def backlog(self) -> Backlog: ...

    def ahead_of(self, change: Any) -> "Transaction | None":
        """The caller's own transaction, if it has yet to commit a row for one of these tasks.

        That row would undo the change if it went straight to Redis, so it must become a row too.
        """


class Transaction(Protocol):
    is_open: bool  # A copy of the context can outlive the transaction.

    def write(self, scheduler: Any, change: Any) -> None:
        """Make a row of a `Change` or a `ScheduleChange`."""


TRANSACTION: ContextVar[Transaction | None] = ContextVar("transaction", default=None)


def open_transaction() -> Transaction | None:
    transaction = TRANSACTION.get()
    return transaction if transaction and transaction.is_open else None


def refuse_in_transaction(call: str) -> None:
    if open_transaction():
        raise SchedulerError(
            f"{call} cannot be a part of a transaction, so is refused inside atomic(); "
            "do that after the block"
        )
