"""Reaching every task of a queue, while workers move them about.

A walk reads the waiting tasks, then the claimed, then the failed. A task can slip past that, by
moving from where the walk has not been yet to where it has. So while a walk is under way, every
script notes the tasks that it moves (see walks.lua), and the walk reads those last.

Each read is sent with a numbered step. If Redis has forgotten a step, or the walk was silent for so
long that it was ended, the notes are incomplete and the walk begins again.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Self

from redis import RedisError

from ...model import wire
from ...model.clock import now_ms
from ...model.errors import SchedulerError
from ...model.wire import PARKING, Entry
from ..connection.link import Link, checked
from ..keys import Keys
from ..leases import new_id
from ..paging import PAGE_BYTES, Pager, entries
from ..queue import Queue, member_of
from ..scripts import Command, Key, Reply, Script, Scripts, read_reply
from ..signatures import EndWalk, ReadLease, ReadPage, StepWalk

_LIFETIME_MS = 60_000  # after its last step
_SOON_MS = 3_600_000


class WalkBroken(SchedulerError):
    """Redis has lost track of a walk."""

    def __init__(self) -> None:
        super().__init__(
            "Redis kept losing track of a call that reads the whole queue, as happens in a "
            "failover, so the call may have missed tasks; make it again"
        )


class Walk:
    """A context manager. Read its four parts in the order in which they stand here."""

    def __init__(self, link: Link, keys: Keys, queue: Queue) -> None:
        self._link = link
        self._keys = keys
        self._queue = queue
        self._scripts = Scripts(keys)
        self._pager = Pager(link, self._read_page)
        self.id = new_id()
        self._step = 0

    def __enter__(self) -> Self:
        self._queue.run(StepWalk(self.id, 0, _LIFETIME_MS))
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(RedisError):  # Then it lapses instead.
            self._queue.run(EndWalk(self.id))

    def waiting(self, first: float = -math.inf, last: float = math.inf) -> Iterator[list[Entry]]:
        """At least those that are due from `first` to `last`."""
        for page in self._pager.walk(self._keys.queue, (first, b"") if first > -math.inf else None):
            yield [entry for entry in page if entry[1] != PARKING]
            if page[-1][0] > last:
                return

    def claimed(self) -> Iterator[list[Entry]]:
        """The tasks of each lease, as the members and scores that they had."""
        [claims] = checked([self._send_with_step(("HGETALL", self._keys.claims))])
        for lease_id in claims[::2]:
            tasks = self._run_with_step(ReadLease(lease_id))
            yield [(each.score, member_of(each.task, each.retry)) for each in tasks]

    def failed(self) -> Iterator[list[Entry]]:
        return self._pager.walk(self._keys.failures)

    def moved(self) -> Iterator[list[bytes]]:
        """The tasks that have moved or changed since the walk began. Some may be gone by now."""
        own_score = float(self.id)
        after, has_ended = (own_score, b""), False
        while not has_ended:
            page, _, has_ended = self._pager.page_after(self._keys.moved, after)
            own = [entry for entry in page if entry[0] == own_score]
            has_ended = has_ended or len(own) < len(page)
            if own:
                after = own[-1]
                yield [note[len(self.id) :] for _, note in own]

    def every_task(self) -> Iterator[list[bytes]]:
        """All four parts, as pages of `handler:info`. A task may come more than once."""
        for part in (self.waiting, self.claimed, self.failed):
            for page in part():
                yield [wire.first_attempt(member) for _, member in page]
        yield from self.moved()
        # Node, plain mode and release 0.2 note nothing. What they put back is mostly due soon.
        until = now_ms() + _SOON_MS
        for page in self.waiting():
            yield [wire.first_attempt(member) for _, member in page]
            if page and page[-1][0] > until:
                return

    def _read_page(self, key: bytes, rank: int, count: int) -> tuple[list[Entry], bool]:
        page = self._run_with_step(ReadPage(Key(key), rank, count, PAGE_BYTES))
        return entries(page.words), page.has_ended

    def _run_with_step(self, script: Script[Reply]) -> Reply:
        return read_reply(script, self._send_with_step(self._scripts.command(script)))

    def _send_with_step(self, read: Command) -> Any:
        self._step += 1
        step = StepWalk(self.id, self._step, _LIFETIME_MS)
        reply, stepped = self._link.send([read, self._scripts.command(step)])
        if not read_reply(step, stepped):
            raise WalkBroken
        return reply


class ReadOnlyWalk(Walk):
    """For a server that takes no writes. It needs no `with`, and knows of no task that moves."""

    def moved(self) -> Iterator[list[bytes]]:
        return iter(())

    def _send_with_step(self, read: Command) -> Any:
        return self._link.send([read])[0]
