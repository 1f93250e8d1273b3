"""Read-only views of a queue, each made of calls of bounded cost."""

import math
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

from redis import ResponseError

from ..model import wire
from ..model.clock import LEAST_DATE_MS, monotonic
from ..model.wire import DEFAULT_KEY, PARKING
from .lanes import VALUE_MARK
from .paging import PAGE_BYTES, entries, scan_hash
from .queue import OnQueue, member_of
from .scripts import Command
from .signatures import ReadLease

_KEY_SEARCH_SECONDS = 0.5
_DATA_STRIDE = 31
_STARTS_SAMPLE = 5000
_ALONE = 3  # crashes, as in leases.lua


@dataclass(frozen=True)
class Counts:
    waiting: int
    due: int
    running: int
    failed: int
    paused: bool
    oldest_due_age: float | None
    longest_running_age: float | None
    paused_handlers: frozenset[str]
    node_parked: bool
    trimmed: int  # failures that `max_failed` has deleted


class ClaimedTask(NamedTuple):
    score: float
    member: bytes
    worker: str
    claimed_at: float
    removed: bool = False


class Hold(NamedTuple):
    """See holds.lua."""

    allowance: bytes
    ends_at: float
    task: bytes

    @property
    def limit_name(self) -> str:
        return self.allowance.partition(VALUE_MARK)[0].decode()


class _Claim(NamedTuple):
    worker: str
    at: float
    left: int

    @classmethod
    def decode(cls, header: bytes) -> "_Claim":
        worker, _, at, _, left, _ = header.split(b" ", 5)
        return cls(worker.decode(), int(at), int(left))


class Views(OnQueue):
    def counts(self, now: float) -> Counts:
        keys = self._keys
        waiting, due, parking, headers, *rest = self._link.pipeline(
            ("ZCARD", keys.queue),
            ("ZCOUNT", keys.queue, "-inf", now),
            ("ZSCORE", keys.queue, PARKING),
            ("HVALS", keys.claims),
            ("ZRANGE", keys.queue, 0, 1, "WITHSCORES"),
            ("ZCARD", keys.failures),
            ("EXISTS", keys.paused),
            ("SMEMBERS", keys.paused_handlers),
            ("GET", keys.trimmed),
        )
        head, failed, paused, paused_handlers, trimmed = rest
        claims = [*map(_Claim.decode, headers)]
        first = min(
            (score for score, member in entries(head) if member != PARKING), default=now + 1
        )
        server_now = (self._queue.server_ms() or now) if claims else now
        return Counts(
            waiting - (parking is not None),
            due - (parking is not None and float(parking) <= now),
            running=sum(claim.left for claim in claims),
            failed=failed,
            paused=bool(paused),
            oldest_due_age=(now - max(first, 0)) / 1000 if first <= now else None,
            longest_running_age=max(
                (max(0, server_now - c.at) / 1000 for c in claims), default=None
            ),
            paused_handlers=frozenset(map(wire.to_text, paused_handlers)),
            node_parked=parking is not None and float(parking) < 0,
            trimmed=int(trimmed or 0),
        )

    def due_now(self, now: float) -> tuple[int, float]:
        """How many members are due, and the score of the last."""
        key, newest = self._keys.queue, ("BYSCORE", "REV", "LIMIT", 0, 1, "WITHSCORES")
        count, last = self._link.pipeline(
            ("ZCOUNT", key, "-inf", now), ("ZRANGE", key, now, "-inf", *newest)
        )
        return count, float(last[1]) if last else now

    def next_due(self, now: float) -> float:
        """The score of the first member that is not due yet."""
        range_ = (f"({now}", "+inf", "BYSCORE", "LIMIT", 0, 1, "WITHSCORES")
        later = self._link.call("ZRANGE", self._keys.queue, *range_)
        return float(later[1]) if later else math.inf

    def next_room_in_a_rate(self, now: float) -> float:
        """The next time at which a start stops counting. limits.lua describes the entries."""
        starts = self._link.call("ZRANGE", self._keys.starts, 0, -1)
        expiries = (int(entry.rpartition(b"\0")[2].split()[0]) for entry in starts)
        return min((expiry for expiry in expiries if expiry > now), default=math.inf)

    def first_dated(self, now: float) -> float | None:
        """The earliest due time that has come, apart from small numbers that stand for "now"."""
        range_ = (LEAST_DATE_MS, now, "BYSCORE", "LIMIT", 0, 2, "WITHSCORES")
        head = entries(self._link.call("ZRANGE", self._keys.queue, *range_))
        return min((score for score, member in head if member != PARKING), default=None)

    def running(self) -> Iterator[ClaimedTask]:
        """Plain mode leaves out the leases, which only a script can read."""
        claims = scan_hash(self._link, self._keys.claims) if self._queue.has_scripts else {}
        for lease_id, header in sorted(claims.items(), key=lambda pair: _Claim.decode(pair[1]).at):
            worker, at, _ = _Claim.decode(header)
            for each in self._queue.run(ReadLease(lease_id)):
                member = member_of(each.task, each.retry)
                yield ClaimedTask(each.score, member, worker, at, each.change == b"removed")

    def data_pages(self, tasks: Sequence[bytes]) -> Iterator[list[bytes | None]]:
        """The data of up to 2,500 tasks, in order. A sample tells whether it fits one reply."""
        sample = self._queue.read_data(tasks[::_DATA_STRIDE])
        if sum(len(text or b"") for text in sample) * _DATA_STRIDE <= PAGE_BYTES:
            yield self._link.call("HMGET", self._keys.data, *tasks)
        else:
            yield from ([text] for text in self._queue.read_data(tasks))

    def due_times(self, lease_id: bytes) -> dict[int, float]:
        """Of the tasks that are still in a lease, by their index."""
        return {each.index: each.score for each in self._queue.run(ReadLease(lease_id))}

    def running_by_worker(self) -> Counter[str]:
        counts: Counter[str] = Counter()
        for claim in map(_Claim.decode, self._link.call("HVALS", self._keys.claims)):
            counts[claim.worker] += claim.left
        return counts

    def limits_use(self, names: Collection[str]) -> dict[str, tuple[int, int]]:
        """For each limit: how many attempts run under it, and how many starts count to its rate."""
        keys, reads = self._keys, list[Command]()
        now = b"%015.0f" % (self._queue.server_ms() or 0) if names else b""
        for name in map(str.encode, names):
            reads += [
                ("HGET", keys.shares, b" " + name),
                ("HGET", keys.start_totals, name),
                ("ZRANGE", keys.starts, b"[%b\0" % name, b"(%b\0%b" % (name, now), "BYLEX"),
            ]
        replies = iter(self._link.pipeline(*reads) if reads else ())
        return {
            name: (int(shares or 0), int(total or 0) - sum(int(e.split()[-1]) for e in expired))
            for name, shares, total, expired in zip(names, replies, replies, replies, strict=True)
        }

    def running_by_value(self, name: str) -> list[int]:
        """For a limit with `by`: how many attempts run for each value that has any."""
        prefix, shares = b" " + name.encode() + VALUE_MARK, scan_hash(self._link, self._keys.shares)
        return [int(count) for field, count in shares.items() if field.startswith(prefix)]

    def most_starts(self, name: str) -> int:
        """The same: the most starts that count to one value's rate, from a sample if many do."""
        now, prefix = self._queue.server_ms() or 0, name.encode() + VALUE_MARK
        range_ = (b"[" + prefix, b"(%b\xff" % prefix, "BYLEX", "LIMIT", 0, _STARTS_SAMPLE)
        starts: Counter[bytes] = Counter()
        for entry in self._link.call("ZRANGE", self._keys.starts, *range_):
            allowance, _, rest = entry.partition(b"\0")
            expiry, _, count = rest.split()
            starts[allowance] += int(count) if int(expiry) > now else 0
        return max(starts.values(), default=0)

    def holds(self) -> list[Hold]:
        """Also those that are over, but not yet deleted."""
        stored = scan_hash(self._link, self._keys.holds).items()
        parts = ((allowance, *text.split(b" ", 1)) for allowance, text in stored)
        return [Hold(allowance, float(ends_at), task) for allowance, ends_at, task in parts]

    def suspects(self) -> int:
        """How many tasks wait to run alone, for having been in three crashes."""
        return int(self._link.call("ZCOUNT", self._keys.suspects, _ALONE, "+inf"))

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
