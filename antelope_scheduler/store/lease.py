"""A batch of tasks that has left the queue, and the form in which Redis holds it."""

import math
from dataclasses import dataclass
from itertools import chain

from ..wire import Entry

SEPARATOR = b"\xff"
_LONG_AGO = 1e15


@dataclass(slots=True, eq=False)
class Lease:
    """Of `members`, those from `first` up to `stop` are still held."""

    members: list[bytes]
    scores: list[float]  # of every `stride`-th member, and of the last
    stride: int = 1
    first: int = 0
    stop: int = 1
    losses: int = 0  # the leases that its tasks have lost before
    id: bytes = b""
    stamp: bytes = b""  # the server's time of the claim, in microseconds
    chunks: int = 0  # the fields that Redis holds the members in

    @classmethod
    def decode(cls, lease_id: bytes, fence: bytes, batch: list[bytes]) -> "Lease":
        stamp, first, stop, chunks = parse_fence(fence)
        count, losses, stride, *sample = batch[0].split()
        members = batch[1:]
        if int(count) > 1:  # a member that holds the separator is always claimed alone
            members = [*chain.from_iterable(chunk.split(SEPARATOR) for chunk in members)]
        scores = [*map(float, sample)]
        return cls(members, scores, int(stride), first, stop, int(losses), lease_id, stamp, chunks)

    @property
    def fence(self) -> bytes:
        """What a settlement must show. It differs for each claim, and after each settlement."""
        return b"%b %d %d %d" % (self.stamp, self.first, self.stop, self.chunks)

    def entry(self, index: int) -> Entry:
        """A member with its score, or with one between its neighbours' that keeps the order."""
        sample, offset = divmod(index, self.stride)
        score = self.scores[sample]
        if offset and score != (following := self.scores[sample + 1]):
            span = min(self.stride, len(self.members) - 1 - sample * self.stride)
            low = score if score > -math.inf else following - _LONG_AGO
            score = following - (following - low) * (span - offset) / span
        return score, self.members[index]


def parse_fence(fence: bytes) -> tuple[bytes, int, int, int]:
    stamp, first, stop, chunks = fence.split()
    return stamp, int(first), int(stop), int(chunks)
