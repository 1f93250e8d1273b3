"""Taking committed rows to Redis. Any number of threads and processes may do so at once.

Each starts at the oldest row, keeps to the order of the ids, and stops at the first error. So a row
reaches Redis only after the rows before it, and Redis knows a repeat by its token.
"""

import math
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import takewhile
from typing import Any, cast

from django.db import Error as DatabaseError
from django.db import connections

from ...admin import actions
from ...api.scheduler import default_scheduler as scheduler
from ...model.clock import monotonic, now_ms
from ...model.errors import SchedulerError
from ...model.logs import Outage, log
from ...model.outbox import Backlog, Transaction
from ...schedules.control import ScheduleChange
from ...store import Store
from ...store.plain.queue import needs_lua
from ...store.queue import Change, Changed
from ...worker.batch import withdraw
from ...worker.running.loop import running_loop
from ..isolation import is_testing
from . import table
from .table import Connection

# After a commit, each wait for Redis lasts so many seconds at most, and a call is tried twice.
_PATIENCE = 0.4
_DROP_TOKENS_EVERY = 600_000  # milliseconds


class DatabaseOutbox:
    """Threads share it without a lock. A race can only cost a needless call, or a log line."""

    def __init__(self) -> None:
        self._outage = Outage("Delivering the outbox after a commit")
        self._probe: tuple[Store, threading.Thread] | None = None
        self.may_have_rows = False  # that this very process has written
        self._dropped_tokens_at = 0.0

    def after_commit(self) -> None:
        """Deliver one batch. The workers deliver what this leaves, so it never raises."""
        try:
            if scheduler._outbox is None or self._deliver_quickly():
                return
        except Exception as error:
            self._outage.failed(error)
        self.may_have_rows = True

    def _deliver_quickly(self) -> bool:
        """Returns whether no row is left."""
        store, connection = scheduler._store.with_time_limit(_PATIENCE), table.database()
        if self._probe and self._probe[0] is store and self._probe[1].is_alive():
            return False
        deadline = monotonic() + _PATIENCE
        try:
            after = _deliver_batch(store, connection, 0, deadline)
            while after is not None and is_in_test_case(connection):
                after = _deliver_batch(store, connection, after)
        except Exception:
            if monotonic() > deadline:  # Until Redis answers, no other commit is to wait for it.
                probe = threading.Thread(
                    None, _await_answer, "antelope-probe", [store], daemon=True
                )
                probe.start()
                self._probe = store, probe
            raise
        self._outage.over()
        return after is None

    def deliver(self) -> None:
        if running_loop():  # Django refuses a query on the thread of an event loop.
            with ThreadPoolExecutor(1, "antelope-outbox") as thread:
                return thread.submit(self.deliver).result()
        was_closed = table.database().connection is None
        try:
            after = self.deliver_batch()
            while after is not None:
                after = self.deliver_batch(after)
        finally:
            if was_closed:  # On some threads, nothing else would ever close it.
                self.close()

    def deliver_batch(self, after: int = 0) -> int | None:
        store, connection, more = scheduler._store, table.database(), None
        # A test may be on the real database, whose rows its Redis must not swallow.
        is_test = is_testing() or type(store.settings.client).__module__.startswith("fakeredis")
        try:
            if self.may_have_rows or not is_test:
                more = _deliver_batch_again_if_cut(store, connection, after)
        except DatabaseError as error:  # The command line and the page know only our errors.
            raise SchedulerError(f"cannot deliver the outbox: {error}") from error
        except (AssertionError, RuntimeError):  # This is how a test is refused the database.
            if not is_test:
                raise
        # A token must outlast its row, however long an outage has kept that from being deleted.
        is_empty = more is None and not _is_in_a_transaction(connection)
        if is_empty and abs(now_ms() - self._dropped_tokens_at) > _DROP_TOKENS_EVERY:
            self._dropped_tokens_at = now_ms()
            store.steps.drop_lapsed_tokens()
        return more

    def close(self) -> None:
        table.database().close()

    def backlog(self) -> Backlog:
        try:
            return table.backlog(table.database())
        except DatabaseError as error:
            raise SchedulerError(str(error).partition("\n")[0]) from error  # The rest is SQL.

    def ahead_of(self, change: Change) -> Transaction | None:
        for connection in connections.all(initialized_only=True):
            for _, block, _ in () if is_in_test_case(connection) else connection.run_on_commit:
                written = getattr(block, "outbox_tasks", ())
                if any(task in written for _, task in change.tasks):
                    return cast(Transaction, block)
        return None


OUTBOX = DatabaseOutbox()


def is_in_test_case(connection: Connection) -> bool:
    """A `TestCase` never commits, so there a row counts as committed once its block has ended."""
    return any(block._from_testcase for block in connection.atomic_blocks)


def _is_in_a_transaction(connection: Connection) -> bool:
    is_open = connection.in_atomic_block or (connection.connection and not connection.autocommit)
    return bool(is_open) and not is_in_test_case(connection)


def _deliver_batch_again_if_cut(store: Store, connection: Connection, after: int) -> int | None:
    """A connection that has lain idle may have been cut, which is no outage of the database."""
    if connection.connection and connection.autocommit:
        with suppress(DatabaseError):
            return _deliver_batch(store, connection, after)
        connection.close()
    return _deliver_batch(store, connection, after)


def _deliver_batch(
    store: Store, connection: Connection, after: int, deadline: float = math.inf
) -> int | None:
    """Returns None if that was all, and otherwise the `after` for the next batch.

    That is 0, except inside the caller's own transaction. There no row is deleted, as the locks
    would hold up every other deliverer, and the rows that it has written itself are left out.
    """
    rows, last = table.read(connection, after)
    may_write, uncommitted = not _is_in_a_transaction(connection), set[str]()
    for _, callback, _ in () if may_write else connection.run_on_commit:
        uncommitted.update(getattr(callback, "outbox_tokens", ()))
    ids, changes, sent = [], [], 0
    for row_id, token, body in (row for row in rows if row.token not in uncommitted):
        try:
            changes.append((token.encode(), table.decode(body)))
            ids.append(row_id)
        except Exception as error:  # Its text could have a customer's data.
            log.error("Outbox row %d cannot be decoded (%s)", row_id, type(error).__name__)
            if may_write:
                table.set_aside(connection, row_id)
    try:
        while sent < len(changes) and not (sent and monotonic() > deadline):
            sent += _send_some(store, changes[sent:])
    finally:
        if sent and may_write:
            table.delete(connection, ids[:sent])
    if last is None and sent == len(changes):
        return None
    return 0 if may_write else last


def _send_some(store: Store, changes: list[tuple[bytes, Any]]) -> int:
    """Returns how many of the first changes Redis now has."""
    if not store.settings.atomic_claim:
        raise needs_lua("the outbox")
    token, first = changes[0]
    if isinstance(first, ScheduleChange):
        with actions.acting_for(first.by):
            scheduler._schedules.apply(store, first, token)
        return 1
    of_tasks = takewhile(lambda row: isinstance(row[1], Change), changes)
    outcomes = store.steps.take_once(of_tasks, withdraw)
    pairs = zip(changes, outcomes, strict=False)
    made = [(change, outcome) for (_, change), outcome in pairs if isinstance(outcome, Changed)]
    for each in made:
        scheduler._workers.note(*each)
    actions.record_changes(store, made)
    return len(outcomes)


def _await_answer(store: Store) -> None:
    """Returns once Redis answers, or fails quickly enough for a commit to try it."""
    while True:
        began = monotonic()
        with suppress(Exception):
            store.link.call("PING")
            return
        if monotonic() - began < _PATIENCE / 2:
            return
