"""Taking committed rows to Redis. Any number of threads and processes may do so at once.

Each starts at the oldest row, keeps to the order of the ids, and stops at the first error. So a row
reaches Redis only after the rows before it, and Redis knows a repeat by its token.
"""

import math
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import groupby

from django.db import DatabaseError, InterfaceError

from ...admin import actions
from ...api.scheduler import default_scheduler as scheduler
from ...model.clock import monotonic, now_ms
from ...model.errors import SchedulerError
from ...model.logs import Outage, log
from ...model.outbox import Backlog
from ...schedules.control import ScheduleChange
from ...store import Store
from ...store.plain.queue import needs_lua
from ...store.queue import Change
from ...worker.batch import withdraw
from ...worker.running.loop import running_loop
from . import table
from .table import Connection

# After a commit, each wait for Redis lasts so many seconds at most, and a call is tried twice.
_PATIENCE = 0.4
_DROP_TOKENS_EVERY = 600_000  # milliseconds


class Written:
    """The tokens of one block's rows. It is the block's `on_commit` callback, so Django keeps it
    for exactly as long as those rows have neither been committed nor rolled back."""

    def __init__(self) -> None:
        self.tokens: set[str] = set()

    def __call__(self) -> None:
        if self.tokens:
            OUTBOX.after_commit()


def is_in_test_case(connection: Connection) -> bool:
    """A `TestCase` never commits, so there a row counts as committed once its block has ended."""
    return any(block._from_testcase for block in connection.atomic_blocks)


class DatabaseOutbox:
    """Threads share it without a lock. A race can only cost a needless call, or a log line."""

    def __init__(self) -> None:
        self._outage = Outage("Delivering the outbox after a commit")
        self._probe: tuple[Store, threading.Thread] | None = None
        self._has_left_rows = False  # whether a commit in this process has
        self._dropped_tokens_at = 0.0

    def after_commit(self) -> None:
        """Deliver one batch. The workers deliver what this leaves, so it never raises."""
        if scheduler._outbox is None:
            return
        try:
            if self._deliver_quickly():
                return
        except Exception as error:
            self._outage.failed(error)
        self._has_left_rows = True

    def _deliver_quickly(self) -> bool:
        """Returns whether no row is left."""
        store, began = scheduler._store.with_time_limit(_PATIENCE), monotonic()
        if self._probe and self._probe[0] is store and self._probe[1].is_alive():
            return False
        connection = table.database()
        try:
            after = _deliver_batch(store, connection, 0, began + _PATIENCE)
            while after is not None and is_in_test_case(connection):
                after = _deliver_batch(store, connection, after)
        except Exception:
            if monotonic() - began > _PATIENCE:  # Until Redis answers, no other commit waits.
                probe = threading.Thread(
                    target=_await_answer, args=(store,), name="antelope-probe", daemon=True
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
        connection = table.database()
        was_closed = connection.connection is None
        try:
            after = self.deliver_batch()
            while after is not None:
                after = self.deliver_batch(after)
        finally:
            if was_closed:  # On some threads, nothing else would ever close it.
                connection.close()

    def deliver_batch(self, after: int = 0) -> int | None:
        store, connection, last = scheduler._store, table.database(), None
        # A fakeredis must not swallow the rows of other processes, and a test that uses one may
        # have no access to the database.
        if (
            self._has_left_rows
            or type(store.settings.client).__module__.split(".")[0] != "fakeredis"
        ):
            with _errors_as_ours():
                last = _deliver_batch_again_if_cut(store, connection, after)
            self._has_left_rows = last is not None
        is_due = abs(now_ms() - self._dropped_tokens_at) > _DROP_TOKENS_EVERY
        # A token must outlast its row, however long an outage has kept that from being deleted.
        if is_due and last is None and not _is_in_a_transaction(connection):
            self._dropped_tokens_at = now_ms()
            store.tokens.drop_lapsed()
        return last

    def close(self) -> None:
        table.database().close()

    def backlog(self) -> Backlog:
        with _errors_as_ours():
            return table.backlog(table.database())


OUTBOX = DatabaseOutbox()


@contextmanager
def _errors_as_ours() -> Iterator[None]:
    """The command line and the page know nothing of Django's errors."""
    try:
        yield
    except (DatabaseError, InterfaceError) as error:
        raise SchedulerError(f"cannot use the outbox's table: {error}") from error


def _is_in_a_transaction(connection: Connection) -> bool:
    is_manual = connection.connection is not None and not connection.autocommit
    return bool(connection.in_atomic_block or is_manual) and not is_in_test_case(connection)


def _deliver_batch_again_if_cut(store: Store, connection: Connection, after: int) -> int | None:
    """A connection that has lain idle may have been cut, which is no outage of the database."""
    if connection.connection is not None and connection.autocommit:
        with suppress(DatabaseError, InterfaceError):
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
    is_guest = _is_in_a_transaction(connection)
    if is_guest:
        hooks = (hook for _, hook, _ in connection.run_on_commit if isinstance(hook, Written))
        uncommitted = set().union(*(hook.tokens for hook in hooks))
        rows = [row for row in rows if row.token not in uncommitted]
    if rows and not store.settings.atomic_claim:
        raise needs_lua("the outbox")
    ids, changes = {row.token.encode(): row.id for row in rows}, {}
    for row in rows:
        try:
            changes[row.token.encode()] = table.decode(row.body)
        except Exception as error:  # Its text could have a customer's data.
            log.error("Outbox row %d cannot be decoded (%s)", row.id, type(error).__name__)
            if not is_guest:
                table.set_aside(connection, row.id)
    delivered: list[int] = []
    try:
        for tokens in _send(store, changes):
            delivered += map(ids.pop, tokens)
            if monotonic() > deadline:
                break
    finally:
        if delivered and not is_guest:
            table.delete(connection, delivered)
    if last is None and len(delivered) == len(changes):
        return None
    return last if is_guest else 0


def _send(store: Store, changes: dict[bytes, Change | ScheduleChange]) -> Iterator[list[bytes]]:
    """After each call to Redis, yields the tokens of the changes that Redis now has."""
    for _, alike in groupby(changes.items(), key=lambda row: type(row[1])):
        of_tasks = {}
        for token, change in alike:
            if isinstance(change, Change):
                of_tasks[token] = change
            else:
                with actions.acting_for(change.by):
                    scheduler._schedules.apply(store, change, token)
                yield [token]
        for tokens, made in store.tokens.apply(of_tasks, lambda ticket: withdraw(ticket, "moved")):
            for change, changed in made:
                scheduler._workers.note(change, changed)
            actions.record_changes(store, made)
            yield tokens


def _await_answer(store: Store) -> None:
    """Returns once Redis answers, or fails quickly enough for a commit to try it."""
    while True:
        began = monotonic()
        try:
            store.link.call("PING")
            return
        except Exception:
            if monotonic() - began < _PATIENCE / 2:
                return
