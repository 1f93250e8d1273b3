"""Where each schedule has got to, and the compare-and-set that moves it on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ..wire import Entry
from .keys import Keys
from .link import Command, Link
from .paging import scan_hash
from .queue import Queue


@dataclass(frozen=True)
class Move:
    name: bytes
    before: bytes | None
    after: bytes
    tasks: list[Entry]


class Cursors:
    def __init__(self, link: Link, keys: Keys, queue: Queue) -> None:
        self._link = link
        self._key = keys.cursors
        self._queue = queue

    def read(self, names: Sequence[bytes]) -> list[bytes | None]:
        _, stored = self._link.pipeline(self._queue.type_check, ("HMGET", self._key, *names))
        return list(stored)

    def apply(self, moves: Sequence[Move]) -> set[bytes]:
        """Make each move whose cursor is still as it was read. Returns the names of the others."""
        made: list[Move] = []

        def decide(stored: list[bytes | None]) -> list[Command]:
            made[:] = (move for move, now in zip(moves, stored, strict=True) if now == move.before)
            return [
                *(self._queue.adding(move.tasks, replace=False) for move in made if move.tasks),
                *(("HSET", self._key, move.name, move.after) for move in made),
            ]

        self._link.transact(("HMGET", self._key, *(move.name for move in moves)), decide)
        if any(move.tasks for move in made):
            self._queue.wake()
        return {move.name for move in moves} - {move.name for move in made}

    def remove(self, name: bytes) -> bool:
        return bool(self._link.call("HDEL", self._key, name))

    def __iter__(self) -> Iterator[tuple[bytes, bytes]]:
        return iter(sorted(scan_hash(self._link, self._key).items()))
