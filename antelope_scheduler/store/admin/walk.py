"""Reaching every task of a queue, while workers move them about.

A walk reads the waiting tasks, then the claimed, then the failed. A task can slip past that, by
moving from where the walk has not been yet to where it has. So while a walk is under way, every
script notes the tasks that it moves (see walks.lua), and the walk reads those last.

Each read is sent with a numbered step. If Redis has forgotten a step, or the walk was silent for so
long that it was ended, the notes are incomplete and the walk begins again.
"""

import math
from collections.abc import Container, Iterator
from contextlib import suppress
from typing import Any, Self

from redis import RedisError

from ...model.clock import now_ms
from ...model.errors import SchedulerError
from ...model.wire import PARKING, Entry
from ..connection.link import Link, checked
from ..keys import Keys
from ..leases import new_id
from ..paging import Reader
from ..queue import Queue, member_of
from ..scripts import Command, Reply, Script, Scripts, read_reply
from ..signatures import EndWalk, ReadLease, StepWalk

_LIFETIME_MS = 60_000  # after its last step
_SOON_MS = 3_600_000
_STATES = ("waiting", "running", "failed")

Part = tuple[str, list[Entry]]  # a state, and members that are in it


class WalkBroken(SchedulerError):
    """Redis has lost track of a walk."""

    def __init__(self) -> None:
        super().__init__(
            "Redis kept losing track of a call that reads the whole queue, as happens in a "
            "failover, so the call may have missed tasks; make it again"
        )


class Walk:
    """A context manager. Read `everything`, or its four parts in the order in which they stand.

    A walk that is not watched writes nothing, and knows of no task that moves. That is for plain
    mode, and for a server that takes no writes.
    """

    def __init__(self, link: Link, keys: Keys, queue: Queue, *, is_watched: bool = True) -> None:
        self._link = link
        self._keys = keys
        self._queue = queue
        self._is_watched = is_watched and queue.has_scripts
        self._scripts = Scripts(keys)
        self._reader = Reader(link, self._run if queue.has_scripts else None, is_quick=False)
        self.id = new_id()
        self._step = 0

    def __enter__(self) -> Self:
        if self._is_watched:
            self._queue.run(StepWalk(self.id, 0, _LIFETIME_MS))
        return self

    def __exit__(self, *_: object) -> None:
        if self._is_watched:
            with suppress(RedisError):  # Then it lapses instead.
                self._queue.run(EndWalk(self.id))

    def everything(
        self, states: Container[str] = _STATES, first: float = -math.inf, below: float = math.inf
    ) -> Iterator[Part]:
        """At least the tasks in these states, and due in this range. One may come several times."""
        if "waiting" in states:
            yield from (("waiting", page) for page in self.waiting(first, below))
        if "running" in states:
            yield from (("running", page) for page in self.claimed())
        if "failed" in states:
            yield from (("failed", page) for page in self.failed())
        for tasks in self.moved():
            yield from whereabouts(self._queue, tasks)
        if "waiting" in states:
            # Node and plain mode note no moves. What they have put back is mostly due soon.
            soon = min(below, now_ms() + _SOON_MS)
            yield from (("waiting", page) for page in self.waiting(first, soon))

    def waiting(self, first: float = -math.inf, below: float = math.inf) -> Iterator[list[Entry]]:
        for page in self._reader.pages(self._keys.queue, (first, b""), below):
            yield [entry for entry in page.entries if entry[1] != PARKING]

    def claimed(self) -> Iterator[list[Entry]]:
        """The tasks of each lease, as the members and scores that they had."""
        if self._queue.has_scripts:
            [claims] = checked([self._send(("HGETALL", self._keys.claims))])
            for lease_id in claims[::2]:
                tasks = self._run(ReadLease(lease_id))
                yield [(each.score, member_of(each.task, each.retry)) for each in tasks]

    def failed(self) -> Iterator[list[Entry]]:
        return (page.entries for page in self._reader.pages(self._keys.failures))

    def moved(self) -> Iterator[list[bytes]]:
        """The tasks that have moved or changed since the walk began. Some may be gone by now."""
        if self._is_watched:
            own = float(self.id)
            for page in self._reader.pages(self._keys.moved, (own, b""), own + 1):
                yield [*map(noted_task, page.entries)]

    def _run(self, script: Script[Reply]) -> Reply:
        return read_reply(script, self._send(self._scripts.command(script)))

    def _send(self, read: Command) -> Any:
        if not self._is_watched:
            return self._link.send([read])[0]
        self._step += 1
        step = StepWalk(self.id, self._step, _LIFETIME_MS)
        reply, stepped = self._link.send([read, self._scripts.command(step)])
        if not read_reply(step, stepped):
            raise WalkBroken
        return reply


def noted_task(note: Entry) -> bytes:
    """The task of an entry of `moved`, which starts with its walk's id."""
    return note[1].removeprefix(b"%d" % note[0])


def whereabouts(queue: Queue, tasks: list[bytes]) -> Iterator[Part]:
    """Where these tasks are now."""
    found: dict[str, list[Entry]] = {state: [] for state in _STATES}
    for task, state in zip(tasks, queue.states(tasks), strict=True):
        found["waiting"] += ((each.score, member_of(task, each.retry)) for each in state.members)
        if state.claim:
            found["running"].append((state.claim.score, member_of(task, state.claim.retry)))
        if state.failed_at is not None:
            found["failed"].append((state.failed_at, task))
    return iter(found.items())
