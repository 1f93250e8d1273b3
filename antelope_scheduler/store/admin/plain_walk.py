"""Plain mode's walk. With no scripts, nothing notes the tasks that move, and none are claimed."""

from collections.abc import Iterator
from typing import Self

from ...model.wire import Entry
from .walk import Walk


class PlainWalk(Walk):
    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def claimed(self) -> Iterator[list[Entry]]:
        return iter(())

    def moved(self) -> Iterator[list[bytes]]:
        return iter(())

    def _read_page(self, key: bytes, rank: int, count: int) -> tuple[list[Entry], bool]:
        return self._queue.read(key, rank, count)
