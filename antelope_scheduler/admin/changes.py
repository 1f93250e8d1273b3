"""What an operator does to tasks, from the command line or the web page. It needs no handlers."""

from datetime import datetime
from typing import Literal

from ..model.clock import DueTime, due_score, now_ms, score_datetime, to_ms
from ..store import Store
from ..store.signatures import TaskState
from ..worker.batch import withdraw
from . import actions, failed
from .filter import Filter, stored_task
from .removal import Note, Removal
from .removal import Removed as Removed
from .removal import check_removal as check_removal

Refusal = Literal["running", "changed", "missing"]


def remove(store: Store, wanted: Filter, note: Note | None = None) -> Removed:
    removed = Removal(store, wanted, note).run()
    actions.record_many(store, "removed", removed.total, wanted)
    return removed


def move(
    store: Store,
    handler_name: str,
    task_info: str,
    due_time: DueTime,
    *,
    shown: datetime | None = None,
) -> Literal["moved"] | Refusal:
    """Move a waiting task, unless its due time is no longer the one that was `shown`."""
    task, due = stored_task(handler_name, task_info), due_score(due_time)
    return _move(store, task, due, to_ms("shown", shown) if shown else None)


def run_now(
    store: Store, handler_name: str, task_info: str, *, shown: datetime | None = None
) -> Literal["moved", "due", "retried"] | Refusal:
    """Make a task due now. `shown` is the time at which it is due, or failed."""
    task, now = stored_task(handler_name, task_info), now_ms()
    [state] = store.queue.states([task])
    due_times = [
        each.score for each in state.members if shown in (None, score_datetime(each.score))
    ]
    if due_times:
        return "due" if min(due_times) <= now else _move(store, task, now, min(due_times))
    if state.members or state.claim or state.failed_at is None:
        return _refusal(state)
    if shown not in (None, score_datetime(state.failed_at)):
        return "changed"
    return "retried" if failed.retry_one(store, (state.failed_at, task)) else "changed"


def _move(
    store: Store, task: bytes, due: float, expected: float | None
) -> Literal["moved"] | Refusal:
    if not store.queue.move(task, due, expected, lambda ticket: withdraw(ticket, "moved")):
        return _refusal(*store.queue.states([task]))
    actions.record_one(store, "moved", task, due)
    return "moved"


def _refusal(state: TaskState) -> Refusal:
    if state.members:
        return "changed"
    return "running" if state.claim else "missing"
