"""A batch of tasks that has left the queue, and the form in which Redis holds it."""

import math
from dataclasses import dataclass
from functools import cached_property

from ..wire import Entry

SEPARATOR = b"\xff"
_LONG_AGO = 1e15


@dataclass(eq=False)
class Lease:
    """Of `members`, those from `first` up to `stop` are still held."""

    chunks: list[bytes]
    scores: list[float]  # of every `stride`-th member, and of the last
    stride: int = 1
    count: int = 1
    first: int = 0
    stop: int = 1
    losses: int = 0  # the leases that its tasks have lost before
    id: bytes = b""
    stamp: bytes = b""  # the server's time of the claim, in microseconds

    @classmethod
    def decode(cls, lease_id: bytes, fence: bytes, batch: list[bytes]) -> "Lease":
        stamp, first, stop, _ = parse_fence(fence)
        count, losses, stride, *sample = batch[0].split()
        numbers = (int(stride), int(count), first, stop, int(losses))
        return cls(batch[1:], [*map(float, sample)], *numbers, lease_id, stamp)

    @cached_property
    def members(self) -> list[bytes]:
        """One to a chunk, or all joined in one. A member that holds the separator is alone."""
        return self.chunks if len(self.chunks) == self.count else self.chunks[0].split(SEPARATOR)

    @property
    def fence(self) -> bytes:
        """What a settlement must show. It differs for each claim, and after each settlement."""
        return b"%b %d %d %d" % (self.stamp, self.first, self.stop, len(self.chunks))

    def entry(self, index: int) -> Entry:
        """A member with its score, or with one between its neighbours' that keeps the order."""
        sample, offset = divmod(index, self.stride)
        score = self.scores[sample]
        if offset and score != (following := self.scores[sample + 1]):
            span = min(self.stride, self.count - 1 - sample * self.stride)
            low = score if score > -math.inf else following - _LONG_AGO
            score = following - (following - low) * (span - offset) / span
        return score, self.members[index]


def parse_fence(fence: bytes) -> tuple[bytes, int, int, int]:
    stamp, first, stop, chunks = fence.split()
    return stamp, int(first), int(stop), int(chunks)
