"""How the tasks of one action have fared since, which is how a retry is followed to its end."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import chain, islice

from ..model import wire
from ..model.clock import MILLISECOND, score_datetime, to_ms
from ..model.records import TaskRecord
from ..store import Store, history
from ..store.history import Attempt
from ..store.signatures import TaskState
from . import audit
from .audit import ActionRecord, ChangedTask
from .filter import Filter, stored_task

FATES = {
    "waiting": "waiting",
    "running": "running",
    "retrying": "between retries",
    "done": "succeeded",
    "failed": "failed again",
    "unknown": "result unknown",  # It was cancelled, or its attempt is not in the history.
}
_CLOCKS_DIFFER_MS = 60_000
_ACTION_PAGES = 20


@dataclass(frozen=True)
class Progress:
    action: ActionRecord
    tasks: list[TaskRecord]  # none if their list is gone. For a retry, each state is a fate.

    @property
    def counts(self) -> dict[str, int]:
        """For a retry. The rarer fates are left out while no task has them."""
        counts = Counter(task.state for task in self.tasks)
        return {f: counts[f] for f in FATES if counts[f] or f in ("waiting", "done", "failed")}

    @property
    def is_over(self) -> bool:
        return not any(task.state in ("waiting", "running", "retrying") for task in self.tasks)

    @property
    def last_due_at(self) -> datetime | None:
        waiting = (task for task in self.tasks if task.state in ("waiting", "retrying"))
        return max((task.due_at for task in waiting if task.due_at), default=None)


def latest_retries(store: Store) -> Iterator[ActionRecord]:
    """The bulk retries among the latest actions, newest first."""
    place = audit.PastActions(store, Filter(), newest_first=True)
    for entry in (entry for page in islice(place.scan(), _ACTION_PAGES) for entry in page.entries):
        for action in place.describe([entry] if b'"retried"' in entry[1] else []):
            if action.action == "retried" and action.task_info is None:
                yield action


def follow(store: Store, action: ActionRecord) -> Progress:
    changed = [*audit.changed(store, action.id)]
    if action.action != "retried" or not changed:
        return Progress(action, [_record(each, action.action, each.was_due_at) for each in changed])
    start = to_ms("at", action.at)
    keys = [
        each.digest.encode() or stored_task(each.handler_name, each.task_info) for each in changed
    ]
    # A task that ends between these two reads is in the second, so none is missed.
    states = _states(store, changed, keys, start)
    attempts, is_whole = _attempts(store, set(keys), start)
    pairs = zip(changed, keys, strict=True)
    tasks = [_fate(each, states.get(key), attempts.get(key), is_whole) for each, key in pairs]
    return Progress(action, tasks)


def _states(
    store: Store, changed: list[ChangedTask], keys: list[bytes], start: float
) -> dict[bytes, TaskState]:
    """Where each task is. One whose info was cut is looked for where a retry puts tasks."""
    tasks = {key: key for each, key in zip(changed, keys, strict=True) if not each.digest}
    if digests := set(keys) - tasks.keys():
        end = to_ms("due_at", max(each.due_at for each in changed if each.due_at) + MILLISECOND)
        pages = chain(
            store.reader.pages(store.keys.queue, (start - 1, b""), end),
            store.reader.pages(store.keys.failures, (start - _CLOCKS_DIFFER_MS, b"")),
        )
        members = (member for page in pages for _, member in page.entries)
        for member in chain(members, (each.member for each in store.views.running())):
            if (key := wire.digest(task := wire.first_attempt(member))) in digests:
                tasks[key] = task
    return dict(zip(tasks, store.queue.states([*tasks.values()]), strict=True))


def _attempts(store: Store, keys: set[bytes], start: float) -> tuple[dict[bytes, Attempt], bool]:
    """Each task's first attempt since `start` that was final, or else its latest.

    With them comes whether the history reaches back to `start`.
    """
    found: dict[bytes, Attempt] = {}
    for page in store.reader.pages(store.keys.history, (start - _CLOCKS_DIFFER_MS, b"")):
        for _, entry in page.entries:
            task = entry.partition(b"\n")[2]
            if task in keys or len(task) >= history.KEPT_BYTES:
                attempt = history.decode(entry)
                key = attempt.digest.encode() or task
                is_settled = key in found and found[key].outcome in ("done", "failed")
                if max(attempt.started_at, attempt.due or 0) >= start - 1e-3 and not is_settled:
                    found[key] = attempt
    oldest = store.actions.score_at(store.keys.history, 0)
    return found, oldest is not None and oldest <= start


def _fate(
    task: ChangedTask, state: TaskState | None, attempt: Attempt | None, is_whole: bool
) -> TaskRecord:
    error = (attempt and attempt.error) or None
    if attempt and attempt.outcome in ("done", "failed"):
        return _record(task, attempt.outcome, task.due_at, error)
    if state is None:  # Its info was cut, and it is not where the retry put it.
        fate = "retrying" if attempt and attempt.outcome == "retry" else "unknown"
        return _record(task, fate, task.due_at, error)
    if state.failed_at is not None:
        return _record(task, "failed", task.due_at)
    if state.claim and not state.claim.is_removed:
        return _record(task, "running", task.due_at)
    if member := min(state.members, key=lambda each: each.score, default=None):
        due_at = score_datetime(member.score)
        if member.retry not in (b"-", b"0"):
            return _record(task, "retrying", due_at, error)
        # With a gap in the history, a later due time might be the next run after a success.
        if is_whole or (due_at and task.due_at and due_at <= task.due_at + MILLISECOND):
            return _record(task, "waiting", due_at)
    return _record(task, "unknown", task.due_at)


def _record(
    task: ChangedTask, state: str, due_at: datetime | None, error: str | None = None
) -> TaskRecord:
    return TaskRecord(task.handler_name, task.task_info, state, None, due_at, error)
