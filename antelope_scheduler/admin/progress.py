"""How the tasks of one action have fared since, which is how a retry is followed to its end."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from itertools import chain, islice

from ..model import wire
from ..model.clock import MILLISECOND, score_datetime, to_ms
from ..model.records import TaskRecord
from ..store import Store, history
from ..store.admin.actions import decode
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


@dataclass
class _Trail:
    """What is known of one retried task since its retry."""

    task: ChangedTask
    moved_to: datetime | None = None
    cancelled_at: float = math.inf  # From then on, a task of this name is another one.
    attempt: Attempt | None = None  # the first that was final, or else the latest
    state: TaskState | None = None

    @property
    def result(self) -> str | None:
        outcome = self.attempt and self.attempt.outcome
        return outcome if outcome in ("done", "failed") else None


_Trails = dict[bytes, _Trail]  # by the task or, if its info was cut, by its digest


def follow(store: Store, action: ActionRecord) -> Progress:
    changed = [*audit.changed(store, action.id)]
    if action.action != "retried" or not changed:
        return Progress(action, [_record(each, action.action, each.was_due_at) for each in changed])
    start = to_ms("at", action.at)
    trails = {
        each.digest.encode() or stored_task(each.handler_name, each.task_info): _Trail(each)
        for each in changed
    }
    _read_changes(store, trails, start)
    if any(each.digest for each in changed):  # This spares a search for those that have ended.
        _read_attempts(store, trails, start)
    # A task that ends between these two reads is in the second, so none is missed.
    _read_states(store, trails, start)
    _read_attempts(store, trails, start)
    is_whole = (store.actions.score_at(store.keys.history, 0) or math.inf) <= start
    return Progress(action, [_fate(trail, is_whole) for trail in trails.values()])


def _read_changes(store: Store, trails: _Trails, start: float) -> None:
    for page in store.reader.pages(store.keys.actions, (start, b"")):
        for action in (decode(*entry) for entry in page.entries):
            if action.action not in ("moved", "removed"):
                continue
            score = action.list_score
            for each in store.actions.listed(score, score) if score else [action]:
                trail = trails.get(each.digest.encode() or each.task)
                if trail and action.action == "removed":
                    trail.cancelled_at = min(trail.cancelled_at, action.at)
                elif trail and each.due is not None:
                    trail.moved_to = score_datetime(each.due)


def _read_states(store: Store, trails: _Trails, start: float) -> None:
    """A task whose info was cut must be searched for. It is usually near the front of the queue."""
    tasks = {key: key for key, trail in trails.items() if not trail.task.digest}
    unended = (key for key, trail in trails.items() if not trail.result)
    sought = {key for key in unended if key not in tasks and trails[key].cancelled_at == math.inf}
    members = (each for each in _members(store, start) if len(each) > history.KEPT_BYTES)
    while sought and (member := next(members, None)):
        if (key := wire.digest(task := wire.first_attempt(member))) in sought:
            sought.remove(key)
            tasks[key] = task
    for key, state in zip(tasks, store.queue.states([*tasks.values()]), strict=True):
        trails[key].state = state


def _members(store: Store, start: float) -> Iterator[bytes]:
    yield from (each.member for each in store.views.running())
    failures = store.reader.pages(store.keys.failures, (start - _CLOCKS_DIFFER_MS, b""))
    for page in chain(failures, store.reader.pages(store.keys.queue)):
        yield from (member for _, member in page.entries)
    yield from (each.member for each in store.views.running())  # One may have started meanwhile.


def _read_attempts(store: Store, trails: _Trails, start: float) -> None:
    for page in store.reader.pages(store.keys.history, (start - _CLOCKS_DIFFER_MS, b"")):
        for _, entry in page.entries:
            task = entry.partition(b"\n")[2]
            if task in trails or history.may_be_cut(task):
                attempt = history.decode(entry)
                trail = trails.get(attempt.digest.encode() or task)
                is_new = max(attempt.started_at, attempt.due or 0) >= start - 1e-3
                if (
                    trail
                    and is_new
                    and not trail.result
                    and attempt.started_at < trail.cancelled_at
                ):
                    trail.attempt = attempt


def _fate(trail: _Trail, is_whole: bool) -> TaskRecord:
    """`is_whole` is whether the history of attempts reaches back to the retry."""
    task, state, attempt = trail.task, trail.state, trail.attempt
    error = (attempt and attempt.error) or None
    if attempt and trail.result:
        return _record(task, trail.result, score_datetime(attempt.started_at), error)
    if state is None or trail.cancelled_at < math.inf:
        return _record(task, "unknown", task.due_at)
    if state.failed_at is not None:
        return _record(task, "failed", task.due_at)
    if state.claim and not state.claim.is_removed:
        return _record(task, "running", task.due_at)
    if member := min(state.members, key=lambda each: each.score, default=None):
        due_at = score_datetime(member.score)
        if member.retry not in (b"-", b"0"):
            return _record(task, "retrying", due_at, error)
        # A due time that the history cannot explain may be a new task's, or follow a success.
        was_postponed = attempt is not None and attempt.outcome == "postponed"
        is_explained = is_whole and (was_postponed or _is_same(due_at, trail.moved_to))
        if is_explained or _is_same(due_at, task.due_at):
            return _record(task, "waiting", due_at)
    return _record(task, "unknown", task.due_at)


def _is_same(one: datetime | None, other: datetime | None) -> bool:
    return one is not None and other is not None and abs(one - other) <= MILLISECOND


def _record(
    task: ChangedTask, state: str, due_at: datetime | None, error: str | None = None
) -> TaskRecord:
    return TaskRecord(task.handler_name, task.task_info, state, None, due_at, error)
