"""Removing all the tasks that a filter selects, while workers move them about."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from ..model import wire
from ..model.clock import now_ms
from ..model.errors import InvalidValue
from ..model.wire import Entry
from ..store import Store
from ..store.admin.walk import Walk
from ..store.paging import chunked
from ..store.queue import CHUNK, Change, Changed, member_of
from ..worker.task import current_task
from .filter import Filter
from .sources import Failed, Running, Waiting

# Tells this process's workers of a change. Returns for each task whether it now will not start.
Note = Callable[[Change, Changed], list[bool] | Exception]

_SOON = 3_600_000  # milliseconds
# With one of these, a filter is about some of a task's members, and the others stay.
_OF_MEMBERS = {"state", "due_after", "due_before", "group", "failed_before"}


@dataclass
class Removed:
    waiting: int = 0
    running: int = 0
    failed: int = 0

    @property
    def total(self) -> int:
        return self.waiting + self.running + self.failed


def check_removal(wanted: Filter) -> None:
    wanted.require_a_condition()
    if wanted.state not in (None, "waiting", "running", "failed"):
        raise InvalidValue(
            f"state {wanted.state!r} has nothing to remove; pass 'waiting', 'running' or 'failed'"
        )


def removing(tasks: list[wire.Entry], reach: str) -> Change:
    """remove.lua lists the values of `reach`."""
    if attempt := current_task():
        return Change("remove", reach, tasks, attempt._ticket, own_task=attempt._task)
    return Change("remove", reach, tasks)


class Removal:
    """One removal. `reach` is how whole tasks are removed; remove.lua lists the values."""

    def __init__(
        self, store: Store, wanted: Filter, note: Note | None = None, reach: str = "everywhere"
    ) -> None:
        check_removal(wanted)
        self._store = store
        self._wanted = wanted
        self._note = note
        self._reach = reach
        self._takes_whole_tasks = not wanted.given.keys() & _OF_MEMBERS
        self._sources = {kind.state: kind(store, wanted) for kind in (Waiting, Running, Failed)}
        self._tickets: set[bytes] = set()  # A claimed task can be met more than once.
        self.removed = Removed()

    def run(self, on_found: Callable[[list[Entry]], object] = len) -> Removed:
        """`on_found` is given the members that match, just before they are removed."""

        def remove(parts: Iterator[tuple[str, list[Entry]]]) -> None:
            for state, entries in parts:
                for chunk in chunked(self._sources[state].choose(entries), CHUNK):
                    on_found(chunk)
                    self._remove(state, chunk)

        name, info = self._wanted.name, self._wanted.info
        if name is None or info is None:
            self._store.walk(lambda walk: remove(self._everything(walk)))
        elif len(self._wanted.given) == 2:
            self.remove_tasks([name + b":" + info], self._reach)
        else:
            remove(self._members_of([name + b":" + info]))
        return self.removed

    def _everything(self, walk: Walk) -> Iterator[tuple[str, list[Entry]]]:
        """Pages of members, each with their state."""
        wanted = self._wanted
        if wanted.admits("waiting"):
            for page in walk.waiting(wanted.due_after, wanted.due_before):
                yield "waiting", page
        if wanted.admits("running"):
            for page in walk.claimed():
                yield "running", page
        if wanted.admits("failed"):
            for page in walk.failed():
                yield "failed", page
        for tasks in walk.moved():
            yield from self._members_of(tasks)
        if wanted.admits("waiting"):
            # Node, release 0.2 and plain mode note no moves. A task that one of them has run
            # meanwhile is most likely back near the front.
            for page in walk.waiting(wanted.due_after, min(wanted.due_before, now_ms() + _SOON)):
                yield "waiting", page

    def _members_of(self, tasks: list[bytes]) -> Iterator[tuple[str, list[Entry]]]:
        """Where these tasks are now."""
        found: dict[str, list[Entry]] = {"waiting": [], "running": [], "failed": []}
        for task, state in zip(tasks, self._store.queue.states(tasks), strict=True):
            found["waiting"] += ((m.score, member_of(task, m.retry)) for m in state.members)
            if state.claim:
                found["running"].append((state.claim.score, member_of(task, state.claim.retry)))
            if state.failed_at is not None:
                found["failed"].append((state.failed_at, task))
        return ((state, each) for state, each in found.items() if self._wanted.admits(state))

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
        will_not_start = self._note(change, changed) if self._note else was_waiting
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
