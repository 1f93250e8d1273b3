"""Moving, running or cancelling one task. Each refuses if the task is no longer as it was seen."""

from datetime import datetime
from typing import Literal

from ..model.clock import EPOCH, MILLISECOND, now_ms, score_datetime
from ..store import Store
from ..store.signatures import TaskState
from ..worker.batch import withdraw
from . import actions, failed, removal
from .filter import Filter, stored_task

Refusal = Literal["running", "changed", "missing"]


def run_now(
    store: Store, task: bytes, shown: datetime | None
) -> Literal["moved", "due", "retried"] | Refusal:
    now = now_ms()
    [state] = store.queue.states([task])
    due_times = [
        each.score for each in state.members if shown in (None, score_datetime(each.score))
    ]
    if due_times:
        return "due" if min(due_times) <= now else move(store, task, now, min(due_times))
    if state.claim or state.failed_at is None:
        return _refusal(state)
    if shown not in (None, score_datetime(state.failed_at)):
        return "changed"
    return "retried" if failed.retry_one(store, (state.failed_at, task)) else "changed"


def cancel(
    store: Store, wanted: Filter, shown: datetime | None, note: removal.Note
) -> Literal["cancelled"] | Refusal:
    """`wanted` names a task and a state. A run with no date was `shown` with none."""
    task = stored_task(wanted.given["handler_name"], wanted.given["info"])
    [state] = store.queue.states([task])
    if wanted.state == "waiting":
        scores = [member.score for member in state.members]
    elif wanted.state == "running":
        scores = [state.claim.score] if state.claim and not state.claim.is_removed else []
    else:
        scores = [] if state.failed_at is None else [state.failed_at]
    if shown not in map(score_datetime, scores):
        return _refusal(state)
    # The removal itself then compares the score, so what changes from here on is spared too.
    if shown and wanted.state == "failed":
        wanted = wanted.narrowed(failed_before=shown)
    elif shown and wanted.state == "waiting" and 1970 <= shown.year < 9999:
        first, last = max(EPOCH, shown - MILLISECOND), shown + MILLISECOND
        wanted = wanted.narrowed(due_after=first, due_before=last)
    if removal.Removal(store, wanted, note).run().total:
        return "cancelled"
    return _refusal(*store.queue.states([task]))


def move(
    store: Store, task: bytes, due: float, expected: float | None
) -> Literal["moved"] | Refusal:
    if not store.queue.move(task, due, expected, withdraw):
        return _refusal(*store.queue.states([task]))
    actions.record(store, "moved", placed=(due, task))
    return "moved"


def _refusal(state: TaskState) -> Refusal:
    if state.members or (state.failed_at is not None and not state.claim):
        return "changed"
    return "running" if state.claim else "missing"
