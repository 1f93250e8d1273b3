"""Read-only views of a queue, each made of calls of bounded cost."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from redis import ResponseError

from ..clock import monotonic
from ..wire import DEFAULT_KEY, Entry
from .keys import Keys
from .lease import Lease, parse_fence
from .link import Link
from .paging import entries, next_size, scan_hash, walk

_KEY_SEARCH_SECONDS = 0.5


@dataclass(frozen=True)
class Counts:
    waiting: int
    due: int
    running: int
    failed: int
    paused: bool
    oldest_due_age: float | None
    longest_running_age: float | None


class Overview:
    def __init__(self, link: Link, keys: Keys) -> None:
        self._link = link
        self._keys = keys

    def counts(self, now: float) -> Counts:
        waiting, held, due, head, failed, paused, (server_time, micros) = self._link.pipeline(
            ("ZCARD", self._keys.queue),
            ("HVALS", self._keys.fences),
            ("ZCOUNT", self._keys.queue, "-inf", now),
            ("ZRANGE", self._keys.queue, 0, 0, "WITHSCORES"),
            ("ZCARD", self._keys.failed),
            ("EXISTS", self._keys.paused),
            ("TIME",),
        )
        fences = [*map(parse_fence, held)]
        due_ages = [(now - max(score, 0)) / 1000 for score, _ in entries(head) if score <= now]
        lease_ages = [int(server_time) + (int(micros) - int(at)) / 1e6 for at, *_ in fences]
        return Counts(
            waiting,
            due,
            running=sum(stop - first for _, first, stop, _ in fences),
            failed=failed,
            paused=bool(paused),
            oldest_due_age=max(due_ages, default=None),
            longest_running_age=max([0.0, *lease_ages]) if lease_ages else None,
        )

    def waiting(self) -> Iterator[Entry]:
        for page in walk(self._link, self._keys.queue):
            yield from page

    def running(self) -> Iterator[Entry]:
        for lease_id, fence in scan_hash(self._link, self._keys.fences).items():
            chunks = (b"%b:%d" % (lease_id, n + 1) for n in range(parse_fence(fence)[3]))
            batch = self._link.call("HMGET", self._keys.batches, lease_id, *chunks)
            if None not in batch:  # or it has ended meanwhile
                lease = Lease.decode(lease_id, fence, batch)
                yield from map(lease.entry, range(lease.first, lease.stop))

    def sample(self) -> Iterator[Entry]:
        """Waiting entries at random, with repeats, for as long as there are any."""
        size = 1
        while page := entries(
            self._link.call("ZRANDMEMBER", self._keys.queue, -size, "WITHSCORES")
        ):
            yield from page
            size = next_size(page)

    def histogram(self, edges: Sequence[float]) -> list[int]:
        """How many are due after each edge, up to the next."""
        return self._link.pipeline(
            *(("ZCOUNT", self._keys.queue, f"({low}", high) for low, high in pairwise(edges))
        )

    def prefixed_keys(self) -> list[bytes]:
        """If ours is empty, the queues like those of ioredis's `keyPrefix`, from a short search."""
        if self._link.call("EXISTS", self._keys.queue):
            return []
        found: set[bytes] = set()
        deadline = monotonic() + _KEY_SEARCH_SECONDS

        def search(call: Callable[..., Any]) -> None:
            cursor = b"0"
            while monotonic() < deadline:
                cursor, keys = call("SCAN", cursor, "MATCH", f"*{DEFAULT_KEY}", "COUNT", 1000)
                found.update(keys)
                if int(cursor) == 0:
                    return

        self._link.survey(search)
        return sorted(found - {self._keys.queue})

    def eviction_policy(self) -> str | None:
        """The server's policy, if it can evict keys like ours, which have no expiry."""
        with suppress(ResponseError):
            info = self._link.call("INFO", "memory")
            if found := re.search(rb"maxmemory_policy:(allkeys\S+)", info):
                return found[1].decode()
        return None
