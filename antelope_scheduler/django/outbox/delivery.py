"""Taking committed rows to Redis. Any number of threads and processes may do so at once.

Each starts at the oldest row, keeps to the order of the ids, and stops at the first error. So a row
reaches Redis only after the rows before it, and Redis knows a repeat by its token.
"""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import takewhile
from threading import Thread
from typing import Any, TypeVar

from django.db import Error as DatabaseError

from ...admin import actions
from ...api.scheduler import default_scheduler as scheduler
from ...model.clock import monotonic, now_ms
from ...model.errors import SchedulerError
from ...model.logs import Outage, log
from ...model.outbox import Backlog
from ...schedules.control import ScheduleChange
from ...store import Store
from ...store.plain.queue import needs_lua
from ...store.queue import Change, Changed
from ...worker.batch import withdraw
from ...worker.running.loop import running_loop
from ..isolation import is_testing
from . import table
from .table import Connection

Result = TypeVar("Result")

# After a commit, each wait for Redis lasts so many seconds at most, and a call is tried twice.
_PATIENCE = 0.4
_DROP_TOKENS_EVERY = 600_000  # milliseconds


class DatabaseOutbox:
    """Threads share it without a lock. A race can only cost a needless call, or a log line."""

    def __init__(self) -> None:
        self._outage = Outage("Delivering the outbox after a commit")
        self._probe: tuple[Store, Thread] | None = None
        self.may_have_rows = False  # that this very process has written
        self.missed_at = -math.inf
        self._dropped_tokens_at = 0.0

    def after_commit(self) -> bool:
        """Deliver one batch, and never raise. Returns whether rows are left for the workers."""
        try:
            if scheduler._outbox is None or self._deliver_quickly():
                return False
        except Exception as error:
            self._outage.failed(error)
        self.may_have_rows = True
        return True

    def _deliver_quickly(self) -> bool:
        """Returns whether no row is left."""
        store = scheduler._store.with_time_limit(_PATIENCE)
        if self._probe and self._probe[0] is store and self._probe[1].is_alive():
            return False
        deadline = monotonic() + _PATIENCE
        try:
            has_more = _deliver(store, is_in_test_case(table.database()), deadline)
        except Exception:
            if monotonic() > deadline:  # Until Redis answers, no other commit is to wait for it.
                probe = Thread(None, _await_answer, "antelope-probe", [store], daemon=True)
                probe.start()
                self._probe = store, probe
            raise
        self._outage.over()
        return not has_more

    def deliver(self) -> None:
        _on_a_connection(partial(self.deliver_batch, to_the_end=True))

    def deliver_batch(self, *, to_the_end: bool = False) -> bool:
        store, connection = scheduler._store, table.database()
        # A connection that has lain idle may have been cut, which is no outage of the database.
        if connection.connection and connection.autocommit and not connection.is_usable():
            connection.close()
        has_more = bool(self._query(partial(_deliver, store, to_the_end)))
        # A token must outlast its row, however long an outage has kept that from being deleted.
        is_empty = not (has_more or _is_in_a_transaction(connection))
        if is_empty and abs(now_ms() - self._dropped_tokens_at) > _DROP_TOKENS_EVERY:
            self._dropped_tokens_at = now_ms()
            store.steps.drop_lapsed_tokens()
        return has_more

    def close(self) -> None:
        table.database().close()

    def backlog(self) -> Backlog | None:
        return self._query(table.backlog)

    def erase(self, is_theirs: Callable[[bytes], bool], *, dry_run: bool) -> int:
        return _on_a_connection(lambda: self._query(partial(table.erase, is_theirs, dry_run))) or 0

    def _query(self, work: Callable[[], Result]) -> Result | None:
        # A test may be on the real database, whose rows its Redis must not swallow.
        is_test = is_testing() or "fakeredis" in type(scheduler._store.settings.client).__module__
        try:
            return work() if self.may_have_rows or not is_test else None
        except DatabaseError as error:  # The command line and the page know only our errors.
            cause = str(error).partition("\n")[0]  # The rest is SQL.
            raise SchedulerError(f"cannot use the outbox: {cause}") from error
        except (AssertionError, RuntimeError):  # This is how a test is refused the database.
            if not is_test:
                raise
            return None


OUTBOX = DatabaseOutbox()


def is_in_test_case(connection: Connection) -> bool:
    """A `TestCase` never commits, so there a row counts as committed once its block has ended."""
    return any(block._from_testcase for block in connection.atomic_blocks)


def _is_in_a_transaction(connection: Connection) -> bool:
    return bool(
        connection.connection and not (connection.autocommit or is_in_test_case(connection))
    )


def _on_a_connection(work: Callable[[], Result]) -> Result:
    if running_loop():  # Django refuses a query on the thread of an event loop.
        with ThreadPoolExecutor(1, "antelope-outbox") as thread:
            return thread.submit(lambda: _on_a_connection(work)).result()
    was_closed = table.database().connection is None
    try:
        return work()
    finally:
        if was_closed:  # On some threads, nothing else would ever close it.
            table.database().close()


def _deliver(store: Store, to_the_end: bool, deadline: float = math.inf) -> bool:
    """Deliver every row, or else one batch until the deadline. Returns whether there may be more.

    Inside the caller's own transaction no row is deleted, as the locks would hold up every other
    deliverer, and the rows that it has written itself are left out.
    """
    connection, after, uncommitted = table.database(), 0, set[str]()
    may_write = not _is_in_a_transaction(connection)
    for _, callback, _ in () if may_write else connection.run_on_commit:
        uncommitted.update(getattr(callback, "outbox_tokens", ()))
    while True:
        rows, last = table.read(connection, after)
        ids, changes = _decode([row for row in rows if row[1] not in uncommitted], may_write)
        sent = 0
        try:
            while sent < len(changes) and (to_the_end or not sent or monotonic() < deadline):
                sent += _send_some(store, changes[sent:])
        finally:
            if sent and may_write:
                table.delete(connection, ids[:sent])
        if last is None or not to_the_end:
            return last is not None or sent < len(changes)
        after = 0 if may_write else last


def _decode(rows: list[table.Row], may_write: bool) -> tuple[list[int], list[tuple[bytes, Any]]]:
    """The ids of those that can be decoded, and their tokens and changes."""
    ids, changes = [], []
    for row_id, token, body in rows:
        try:
            changes.append((token.encode(), table.decode(body)))
            ids.append(row_id)
        except Exception as error:  # Its text could have a customer's data.
            log.error("Outbox row %d cannot be decoded (%s)", row_id, type(error).__name__)
            if may_write:
                table.rows().filter(id=row_id).update(is_set_aside=True)
    return ids, changes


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
