"""Removing all the tasks that a filter selects, while workers move them about."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from ..model import wire
from ..model.wire import Entry
from ..store.admin.walk import Part, whereabouts
from ..store.paging import chunked
from ..store.queue import CHUNK, Change, Changed
from ..worker.task import current_task
from . import actions
from .filter import Filter
from .found import Found
from .places import Count, Failed, Running, Waiting

if TYPE_CHECKING:
    from ..api.base import Base

# Tells this process's workers of a change. Returns for each task whether it now will not start.
Note = Callable[[Change, Changed], list[bool]]

# A filter with any other condition is about some of a task's members, and the others stay.
_ABOUT_WHOLE_TASKS = {"handler_name", "info", "match", "where", "error"}


def removing(tasks: list[wire.Entry], reach: str) -> Change:
    """remove.lua lists the values of `reach`."""
    if attempt := current_task():
        return Change("remove", reach, tasks, attempt._ticket, own_task=attempt._task)
    return Change("remove", reach, tasks)


class Removal:
    """One removal. `reach` is how whole tasks are removed; remove.lua lists the values."""

    def __init__(self, scheduler: "Base", wanted: Filter, reach: str = "everywhere") -> None:
        wanted.check_for_removal()
        self._store = store = scheduler._store
        self._wanted = wanted
        self._note: Note = scheduler._supervisor.note
        self._record = actions.BulkRecord(store, "removed", wanted)
        self._reach = reach
        self._takes_whole_tasks = wanted.given.keys() <= _ABOUT_WHOLE_TASKS
        self._places = {kind.name: kind(store, wanted) for kind in (Waiting, Running, Failed)}
        self._tickets: set[bytes] = set()  # A claimed task can be met more than once.
        self.removed = self._record.count

    def run(self, on_found: Callable[[list[Entry]], object] = len) -> Count:
        """`on_found` is given the members that match, just before they are removed."""
        wanted = self._wanted
        states = [state for state in self._places if wanted.admits(state)]

        def remove(parts: Iterator[Part]) -> None:
            for state, entries in parts:
                chosen = self._places[state].choose(entries) if state in states else []
                for chunk in chunked(chosen, CHUNK):
                    on_found(chunk)
                    self._remove(state, chunk)

        with self._record:
            if wanted.name is None or wanted.info is None:
                due = wanted.due_after, wanted.due_before
                self._store.walk(lambda walk: remove(walk.everything(states, *due)))
            elif len(wanted.given) == 2:
                self.remove_tasks([wanted.name + b":" + wanted.info], self._reach)
            else:
                remove(whereabouts(self._store.queue, [wanted.name + b":" + wanted.info]))
        return self.removed

    def remove_run(self, run: Found) -> bool:
        """Unless it has changed since it was found."""
        with self._record:
            self._remove(run.state, [(run.score, run.member)])
        return bool(self.removed.total)

    def _remove(self, state: str, members: list[Entry]) -> None:
        retries = [entry for entry in members if entry[1].startswith(b"RETRY-")]
        scores = {wire.first_attempt(m) if retries else m: score for score, m in members}
        if state == "running":
            reach = self._reach if self._takes_whole_tasks else "attempt"
            self.remove_tasks([*scores], reach, scores)
        elif self._takes_whole_tasks:
            self.remove_tasks([*scores], self._reach)
            # That finds high retries through an index, which a writer without Lua may have missed.
            if high := [entry for entry in retries if wire.split(entry[1])[0] > wire.NODE_RETRIES]:
                self._remove_members(high)
        elif state == "waiting":
            self._remove_members(members)
        else:
            taken = self._store.queue.take_failed(members, None)
            self._record.add(((task, b"", b"") for _, task in taken), failed=len(taken))

    def _remove_members(self, members: list[Entry]) -> None:
        gone = self._store.queue.remove_members(members)
        tasks = ((wire.first_attempt(member), b"%r" % score, b"") for score, member in gone)
        self._record.add(tasks, waiting=len(gone))

    def remove_tasks(
        self, tasks: list[bytes], reach: str, claimed_scores: dict[bytes, float] | None = None
    ) -> None:
        change = removing([(0, task) for task in tasks], reach)
        changed = self._store.apply(change)
        will_not_start = self._note(change, changed)
        was_due = {at: score for at, score in enumerate(changed.results) if score is not None}
        waiting, running = len(was_due), 0
        for at, ticket, _ in changed.claimed:
            if ticket in self._tickets:
                continue
            self._tickets.add(ticket)
            if will_not_start[at] and at not in was_due and self._takes_whole_tasks:
                waiting += 1
            else:
                running += 1
            was_due.setdefault(at, b"%r" % claimed_scores[tasks[at]] if claimed_scores else b"")
        for at in changed.failed:
            was_due.setdefault(at, b"")
        listed = ((tasks[at], score, b"") for at, score in was_due.items())
        self._record.add(listed, waiting, running, len(changed.failed))
