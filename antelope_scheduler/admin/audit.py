"""Reading the history: what is known to have happened to a task, and who did it."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from ..model import wire
from ..model.clock import score_datetime, to_datetime
from ..model.error_text import ErrorText
from ..model.records import TaskRecord
from ..model.wire import Entry
from ..store import Store, history
from ..store.admin.actions import Action, decode
from ..store.history import KEPT_BYTES, Attempt
from ..store.paging import Page
from .filter import Filter
from .found import Found
from .places import Place

_EXAMPLES = 20
_OF_A_FILTER = {"handler_name", "info", "match", "where"}  # what an action keeps of its own


@dataclass(frozen=True, slots=True)
class ChangedTask:
    """A task that an action has changed."""

    handler_name: str
    task_info: str
    was_due_at: datetime | None
    due_at: datetime | None  # where the action put it
    digest: str = ""  # of the whole task, if its info was cut


@dataclass(frozen=True, slots=True)
class ActionRecord:
    """An action on one task has its `task_info`. A bulk action has its `filter`, in words."""

    action: str
    by: str
    at: datetime
    count: int
    handler_name: str | None = None
    task_info: str | None = None
    filter: str | None = None
    due_at: datetime | None = None  # where it put the task
    was_due_at: datetime | None = None
    schedule_name: str | None = None
    id: str = ""
    matched: int = 0  # how many of a bulk action's tasks the search's filter selects
    tasks: tuple[ChangedTask, ...] = ()  # the first 20 of those


@dataclass(frozen=True)
class Reach:
    """How far back the history goes. A field is None if nothing of its kind is kept."""

    attempts: datetime | None
    actions: datetime | None
    lists: datetime | None  # of the tasks that bulk actions changed


def reach(store: Store) -> Reach:
    keys = store.keys.history, store.keys.actions, store.keys.changed
    attempts, actions, micros = (store.actions.score_at(key, 0) for key in keys)
    return Reach(_time(attempts), _time(actions), _time(micros and micros / 1000))


class _History(Place):
    def read(self, after: Entry | None) -> Iterator[Page]:
        reader, keys = self.store.reader, self.store.keys
        key = keys.history if self.name == "attempts" else keys.actions
        return reader.pages_backwards(key, after) if self.newest_first else reader.pages(key, after)

    def _sift(self, entries: Sequence[bytes]) -> list[bytes]:
        """Each entry has its task after a newline. A match may be in a part that was cut off."""
        wanted = self.wanted
        if wanted.name is not None or wanted.info is not None:
            name = b"" if wanted.name is None else b"\n" + wanted.name
            start = (name + b":" + (wanted.info or b""))[: KEPT_BYTES // 2]
            entries = [entry for entry in entries if start in entry or entry[-1:] == b":"]
        return wanted.sift(entries) if wanted.info is None else [*entries]

    def _selects(self, each: Attempt | Action) -> bool:
        """A task that was cut is known by its digest, or else by what is left of it."""
        found = Found(self.name, 0, each.task)
        if isinstance(each, Attempt):
            found.state, found.error = each.outcome, ErrorText(each.error)
        if each.digest:
            found.member = each.task.partition(b":")[0] + b":" + (self.wanted.info or b"")
            if wire.digest(found.member).decode() != each.digest:
                start, found.data = history.parts(each.task)
                found.member = start + b"\xff"  # No text has that byte, so no info is equal.
        return self.wanted.selects(found)


class PastAttempts(_History):
    name = "attempts"

    def choose(self, entries: list[Entry]) -> list[Entry]:
        if not self.wanted.given:
            return entries
        likely = set(self._sift([entry for _, entry in entries]))
        return [e for e in entries if e[1] in likely and self._selects(history.decode(e[1]))]

    def describe(self, entries: list[Entry]) -> list[TaskRecord]:
        return [_attempt_record(history.decode(entry)) for _, entry in entries]


class PastActions(_History):
    name = "actions"

    def __init__(self, store: Store, wanted: Filter, newest_first: bool = False) -> None:
        super().__init__(store, wanted, newest_first)
        # For the page that was chosen last, and by an action's id, the tasks that fit the filter.
        self._matched: Counter[str] = Counter()
        self._examples: defaultdict[str, list[ChangedTask]] = defaultdict(list)

    def choose(self, entries: list[Entry]) -> list[Entry]:
        if not self.wanted.given:
            return entries
        actions = [decode(*entry) for entry in entries]
        self._matched.clear()
        self._examples.clear()
        if scores := [action.list_score for action in actions if action.list_score]:
            listed = self.store.actions.listed(min(scores), max(scores), self._sift)
            for each in filter(self._selects, listed):
                self._matched[each.id] += 1
                if self._matched[each.id] <= _EXAMPLES:
                    self._examples[each.id].append(_changed_task(each))
        oldest = self.store.actions.score_at(self.store.keys.changed, 0) or math.inf
        return [e for e, action in zip(entries, actions, strict=True) if self._fits(action, oldest)]

    def _fits(self, action: Action, oldest_list: float) -> bool:
        wanted = self.wanted
        if action.task:
            return self._selects(action)
        if (action.list_score or 0) < oldest_list:
            return says(action, wanted)
        # A list has no data. But each of its tasks has met the action's own conditions.
        is_implied = wanted.reads_data and says(action, wanted, of_every_task=True)
        return action.id in self._matched or is_implied

    def describe(self, entries: list[Entry]) -> Iterator[ActionRecord]:
        for action in (decode(*entry) for entry in entries):
            examples = self._examples.get(action.id, ())
            yield _action_record(action, self._matched[action.id], examples)


def says(action: Action, wanted: Filter, *, of_every_task: bool = False) -> bool:
    """Whether an action's own filter has what is wanted, or even allows of nothing else."""
    own, given = action.conditions or {}, wanted.given
    if given.keys() - _OF_A_FILTER:
        return False
    if any(given[name] != own.get(name) for name in given.keys() & {"handler_name", "info"}):
        return False
    text = (own.get("match") if of_every_task else action.words) or ""
    if wanted.match and not wanted.match.is_in(text.encode(errors="replace")):
        return False
    for key, values in wanted.fields.values.items() if wanted.fields else ():
        fitting = [value in values for value in (own.get("where") or {}).get(key, ())]
        if not any(fitting) or (of_every_task and not all(fitting)):
            return False
    return True


def _stored_action(store: Store, action_id: str) -> Action | None:
    clue = action_id.encode(errors="replace")
    for page in store.reader.pages_backwards(store.keys.actions, None):
        for action in (decode(*entry) for entry in page.entries if clue in entry[1]):
            if action.id == action_id:
                return action
    return None


def action(store: Store, action_id: str) -> ActionRecord | None:
    found = _stored_action(store, action_id)
    return _action_record(found) if found else None


def changed(store: Store, action_id: str) -> Iterator[ChangedTask]:
    found = _stored_action(store, action_id)
    if found and found.task:
        yield _changed_task(found)
    elif found and found.list_score:
        listed = store.actions.listed(found.list_score, found.list_score)
        yield from (_changed_task(each) for each in listed if each.id == action_id)


def _texts(kept: bytes, digest: str) -> tuple[str, str]:
    name, _, info = (history.parts(kept)[0] if digest else kept).partition(b":")
    text = info.decode(errors="ignore") + "..." if digest else wire.to_text(info)
    return wire.to_text(name), text


def _time(score: float | None) -> datetime | None:
    return None if score is None else score_datetime(score)


def _changed_task(each: Action) -> ChangedTask:
    name, info = _texts(each.task, each.digest)
    return ChangedTask(name, info, _time(each.was_due), _time(each.due), each.digest)


def _action_record(
    action: Action, matched: int = 0, tasks: Sequence[ChangedTask] = ()
) -> ActionRecord:
    own_name = (action.conditions or {}).get("handler_name")
    name, info = _texts(action.task, action.digest) if action.task else (own_name, None)
    return ActionRecord(
        action.action,
        action.by,
        to_datetime(action.at),
        action.tasks,
        name,
        info,
        action.words,
        _time(action.due),
        _time(action.was_due),
        action.schedule,
        action.id,
        matched,
        tuple(tasks),
    )


def _attempt_record(attempt: Attempt) -> TaskRecord:
    due = attempt.due
    return TaskRecord(
        *_texts(attempt.task, attempt.digest),
        attempt.outcome,
        attempt.attempt,
        _time(due),
        error=attempt.error or None,
        worker=attempt.worker,
        started_at=score_datetime(attempt.started_at),
        duration=attempt.duration,
        lateness=max(0, attempt.started_at - due) / 1000 if due and due > 0 else None,
    )
