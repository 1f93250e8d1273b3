"""Moving one task, or making it due now. Each refuses if the task is no longer as it was seen."""

from datetime import datetime
from typing import Literal

from ..model.clock import DueTime, due_score, now_ms, score_datetime, to_ms
from ..store import Store
from ..store.signatures import TaskState
from ..worker.batch import withdraw
from . import actions, failed

Refusal = Literal["running", "changed", "missing"]


def move(
    store: Store, task: bytes, due_time: DueTime, shown: datetime | None
) -> Literal["moved"] | Refusal:
    return _move(store, task, due_score(due_time), to_ms("shown", shown) if shown else None)


def run_now(
    store: Store, task: bytes, shown: datetime | None
) -> Literal["moved", "due", "retried"] | Refusal:
    now = now_ms()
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
