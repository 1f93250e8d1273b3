"""Removing all the tasks that a filter selects, while workers move them about."""

from collections.abc import Callable, Iterator

from ..model import wire
from ..model.wire import Entry
from ..store import Store
from ..store.admin.walk import Part, whereabouts
from ..store.paging import chunked
from ..store.queue import CHUNK, Change, Changed
from ..worker.task import current_task
from . import actions
from .filter import Filter
from .places import Count, Failed, Running, Waiting

# Tells this process's workers of a change. Returns for each task whether it now will not start.
Note = Callable[[Change, Changed], list[bool] | Exception]

# With one of these, a filter is about some of a task's members, and the others stay.
_OF_MEMBERS = {"state", "due_after", "due_before", "group", "failed_before"}


def remove(store: Store, wanted: Filter, note: Note) -> Count:
    removed = Removal(store, wanted, note).run()
    actions.record_many(store, "removed", removed.total, wanted)
    return removed


def removing(tasks: list[wire.Entry], reach: str) -> Change:
    """remove.lua lists the values of `reach`."""
    if attempt := current_task():
        return Change("remove", reach, tasks, attempt._ticket, own_task=attempt._task)
    return Change("remove", reach, tasks)


class Removal:
    """One removal. `reach` is how whole tasks are removed; remove.lua lists the values."""

    def __init__(self, store: Store, wanted: Filter, note: Note, reach: str = "everywhere") -> None:
        wanted.check_for_removal()
        self._store = store
        self._wanted = wanted
        self._note = note
        self._reach = reach
        self._takes_whole_tasks = not wanted.given.keys() & _OF_MEMBERS
        self._places = {kind.state: kind(store, wanted) for kind in (Waiting, Running, Failed)}
        self._tickets: set[bytes] = set()  # A claimed task can be met more than once.
        self.removed = Count()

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

        if wanted.name is None or wanted.info is None:
            due = wanted.due_after, wanted.due_before
            self._store.walk(lambda walk: remove(walk.everything(states, *due)))
        elif len(wanted.given) == 2:
            self.remove_tasks([wanted.name + b":" + wanted.info], self._reach)
        else:
            remove(whereabouts(self._store.queue, [wanted.name + b":" + wanted.info]))
        return self.removed

    def _remove(self, state: str, members: list[Entry]) -> None:
        tasks = [*dict.fromkeys(wire.first_attempt(member) for _, member in members)]
        if self._takes_whole_tasks:
            self.remove_tasks(tasks, self._reach)
            # That finds high retries through an index, which a writer without Lua may have missed.
            high = [entry for entry in members if wire.split(entry[1])[0] > wire.NODE_RETRIES]
            if high:
                self.removed.waiting += self._store.queue.remove_members(high)
        elif state == "running":
            self.remove_tasks(tasks, "attempt")
        elif state == "waiting":
            self.removed.waiting += self._store.queue.remove_members(members)
        else:
            self.removed.failed += self._store.queue.take_failed(members, None)

    def remove_tasks(self, tasks: list[bytes], reach: str) -> None:
        change = removing([(0, task) for task in tasks], reach)
        [changed] = self._store.apply([change])
        if isinstance(changed, Exception):
            raise changed
        was_waiting = [result is not None for result in changed.results]
        will_not_start = self._note(change, changed)
        assert not isinstance(will_not_start, Exception)
        self.removed.waiting += sum(was_waiting)
        self.removed.failed += len(changed.failed)
        for at, ticket, _ in changed.claimed:
            if ticket in self._tickets:
                continue
            self._tickets.add(ticket)
            if will_not_start[at] and not was_waiting[at] and self._takes_whole_tasks:
                self.removed.waiting += 1
            else:
                self.removed.running += 1
