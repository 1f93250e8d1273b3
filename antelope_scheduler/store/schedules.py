"""Each schedule's record, the indexes over them, and the transactions that change them.

A record is a key of its own, so that a transaction is undone only by a change to one of its own
schedules. A saved schedule has its cursor in its record. Those in code share one hash of cursors.

Redis Enterprise can hash a key by its last braces, where Redis takes the first. So a name with a
`}`, such as `report/{acme}`, gets an alias without braces, which stands for it in the record's key.
Such schedules have their own index of due times, which is part of the stored format.
"""

import heapq
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import redis

from ..model.wire import UPDATE, Entry
from .paging import scan_hash
from .queue import OnQueue
from .scripts import Command
from .steps import record_token

_PAGE = 1000  # names in one read of an index
_WORDS = 2000  # in one command, where 3,000 are allowed. It is even, so no pair is split.
_TRIES = 3  # of one transaction, before it is halved
# UTF-8 never has these two bytes, so no alias is the name of another schedule.
_HIDE_BRACES = bytes.maketrans(b"{}", b"\xfe\xff")


class Stored(NamedTuple):
    record: bytes | None
    cursor: bytes | None  # from the hash of cursors
    due: float
    place: bytes  # the name or its alias, whichever the record's key ends in


@dataclass(frozen=True)
class Write:
    name: bytes
    record: bytes | None
    due: float = math.inf  # when any worker should next read it
    wanted: bool = False  # whether a worker that has it in code should read it now
    cursor: bytes | None = None  # for the hash, if that changes
    moved_at: float | None = None  # the writer's time, if the cursor moves
    tasks: Sequence[Entry] = ()
    skipped: int = 0  # the change in the total
    removal: bool = False  # All is deleted. A `record` then stays as a notice, until it is `due`.


Move = tuple[Stored, Write]  # what was read, and what to write if that still holds


class _Contended(Exception):
    pass


class Schedules(OnQueue):
    def read(self, names: Sequence[bytes]) -> list[Stored]:
        """For up to 1,000 names."""
        places = [*dict.fromkeys([*names, *map(_alias_of, names)])]
        _, records, cursors, scores, aliased_scores = self._link.pipeline(
            # This fails on a key of another type, before a transaction could fail halfway.
            ("ZCARD", self._keys.queue),
            ("MGET", *map(self._keys.schedule, places)),
            ("HMGET", self._keys.cursors, *names),
            ("ZMSCORE", self._keys.schedules_due, *names),
            ("ZMSCORE", self._keys.aliased_due, *names),
        )
        record_at = dict(zip(places, records, strict=True))
        stored = []
        for name, cursor, *both in zip(names, cursors, scores, aliased_scores, strict=True):
            place = _alias_of(name) if record_at[name] is None else name
            due = min((float(score) for score in both if score is not None), default=math.inf)
            stored.append(Stored(record_at[place], cursor, due, place))
        return stored

    def due(self, now: float, most: int) -> tuple[list[bytes], list[bytes]]:
        """The names of the saved schedules that are due, and of the wanted ones in code.

        If there are fewer than `most` of the first kind, they are all that are due.
        """
        until_now = ("-inf", now, "BYSCORE", "LIMIT", 0, most)
        saved, aliased, wanted = self._link.pipeline(
            ("ZRANGE", self._keys.schedules_due, *until_now),
            ("ZRANGE", self._keys.aliased_due, *until_now),
            ("ZRANGE", self._keys.schedules_wanted, 0, -1),
        )
        return [*dict.fromkeys(saved + aliased)], wanted

    def edit(
        self, name: bytes, change: Callable[[bytes | None], Write | None], token: bytes = b""
    ) -> bool:
        """Write `change(record)`, in two round trips. It is called again if the record changes.

        With a `token`, it happens only once; see steps.py. Returns whether anything was written.
        """
        place = name if _alias_of(name) == name else self.read([name])[0].place
        write: Write | None = None

        def decide(record: bytes | None) -> list[Command]:
            nonlocal write
            is_repeat = token and self._link.call("ZSCORE", self._keys.tokens, token)
            write = None if is_repeat else change(record)
            commands = self._commands({place: write}) if write else []
            if token:
                commands.append(("ZADD", self._keys.tokens, self._queue.server_ms() or 0, token))
            return commands

        wake_up = ("PUBLISH", self._keys.channel, UPDATE)  # Idle workers do not poll for schedules.
        try:
            self._link.transact(("GET", self._keys.schedule(place)), decide, wake_up)
        except redis.ResponseError as error:
            if isinstance(error, redis.OutOfMemoryError) and (write.removal if write else token):
                if write:  # A full Redis still deletes, but not within a transaction.
                    self._link.pipeline(*self._commands({place: write}))
                if token:
                    record_token(self._queue, token)
            elif self._mend_slots(error, [name]):
                return self.edit(name, change, token)
            else:
                raise
        return write is not None

    def apply(self, moves: Sequence[Move]) -> set[bytes]:
        """Make each move whose schedule is still as it was read. Returns the others' names."""
        names = [write.name for _, write in moves]
        watched = [self._keys.schedule(before.place) for before, _ in moves]
        if any(write.cursor for _, write in moves):
            watched.append(self._keys.cursors)
        made: dict[bytes, Write] = {}
        tries = 0

        def decide(_: object) -> list[Command]:
            nonlocal made, tries
            tries += 1
            if tries > _TRIES and len(moves) > 1:
                raise _Contended
            current = zip(moves, self.read(names), strict=True)
            made = {now.place: write for (before, write), now in current if now == before}
            return self._commands(made)

        try:
            self._link.transact(("WATCH", *watched), decide)
        except _Contended:  # One schedule that keeps changing must not hold up the rest.
            return self.apply(moves[::2]) | self.apply(moves[1::2])
        except redis.ResponseError as error:
            if self._mend_slots(error, names):
                return set(names)
            raise
        if any(write.tasks for write in made.values()):
            self._queue.wake()
        return set(names) - {write.name for write in made.values()}

    def _mend_slots(self, error: Exception, names: list[bytes]) -> bool:
        """Returns whether the error was due to records in other slots, which have now moved.

        Version 2 of the keys had each record under its plain name. No transaction can span that
        key and the alias. None is needed, as nobody can change the old one either.
        """
        link, keys, moved = self._link, self._keys, False
        for name in names if "same slot" in str(error) else ():
            if _alias_of(name) != name and (record := link.call("GET", keys.schedule(name))):
                link.call("SET", keys.schedule(_alias_of(name)), record, "NX")
                link.call("DEL", keys.schedule(name))
                moved = True
        return moved

    def _commands(self, writes: dict[bytes, Write]) -> list[Command]:
        """`writes` are by their places. Those of many schedules are gathered in a few commands."""
        # The deletions come first, as a removal may leave a notice under the same key.
        gathered: dict[Command, list[bytes | float]] = {("DEL",): []}
        for place, write in writes.items():
            for start, words in self._changes(place, write):
                gathered.setdefault(start, []).extend(words)
        commands: list[Command] = []
        for start, words in gathered.items():
            commands += ((*start, *words[at : at + _WORDS]) for at in range(0, len(words), _WORDS))
        if skipped := sum(write.skipped for write in writes.values()):
            # The total is in a sorted set, because that can vanish at zero without being read.
            commands.append(("ZINCRBY", self._keys.skipped, skipped, "total"))
            commands.append(("ZREMRANGEBYSCORE", self._keys.skipped, "-inf", 0))
        return commands

    def _changes(self, place: bytes, write: Write) -> Iterator[tuple[Command, list[bytes | float]]]:
        """Each is the start of a command, and this schedule's words in it."""
        keys, name, alias = self._keys, write.name, _alias_of(write.name)
        if write.removal:
            yield ("DEL",), [keys.schedule(place)]
            yield ("HDEL", keys.cursors), [name]
        if write.record:
            yield ("MSET",), [keys.schedule(place), write.record]
        if place != alias:  # A record under the plain name wins over the other.
            yield ("DEL",), [keys.schedule(alias)]
        if write.cursor:
            yield ("HSET", keys.cursors), [name, write.cursor]
        # These are its scores in the indexes. An infinite one takes it out of that index.
        scores = {
            keys.schedules: math.inf if write.removal else 0,
            keys.schedules_wanted: 0 if write.wanted else math.inf,
            keys.schedules_due: write.due if place == name else math.inf,
        }
        if alias != name:
            scores[keys.aliased_due] = write.due if place == alias else math.inf
        if write.moved_at or write.removal:
            scores[keys.schedules_moved] = write.moved_at or math.inf
        for index, score in scores.items():
            if score < math.inf:
                yield ("ZADD", index), [score, name]
            else:
                yield ("ZREM", index), [name]
        for task in write.tasks:
            yield ("ZADD", keys.queue, "NX"), [*task]

    def skipped(self) -> int:
        """The ticks that `overlap` has dropped, over the schedules that exist."""
        return int(float(self._link.call("ZSCORE", self._keys.skipped, "total") or 0))

    def moved_after(self, time: float) -> list[bytes]:
        """Up to 100 names whose cursor was last moved at a later time."""
        index = self._keys.schedules_moved
        return sorted(self._link.call("ZRANGE", index, time, "+inf", "BYSCORE", "LIMIT", 0, 100))

    def names(self, also: Iterable[bytes] = ()) -> Iterator[bytes]:
        """Every schedule's name once, in order."""
        # Of a schedule that only release 0.1.0 has run, there is nothing but its cursor.
        in_code = {*also, *scan_hash(self._link, self._keys.cursors)}
        for name, _ in groupby(heapq.merge(sorted(in_code), self._indexed())):
            yield name

    def _indexed(self) -> Iterator[bytes]:
        start, index = b"-", self._keys.schedules
        while page := self._link.call("ZRANGE", index, start, "+", "BYLEX", "LIMIT", 0, _PAGE):
            yield from page
            start = b"(" + page[-1]


def _alias_of(name: bytes) -> bytes:
    """Most names are their own alias."""
    return name.translate(_HIDE_BRACES) if b"}" in name else name
