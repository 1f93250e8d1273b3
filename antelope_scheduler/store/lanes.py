"""Whose turn it is among the values of limits that have a `by`. No Redis and no thread.

Each value has an allowance, and so a reason, just as a limit without `by` has. But thousands of
values can lie mixed in the queue, and with one stretch each they would all pass over the same
members. So a scan takes none of these tasks. It cuts what it passes into small blocks, and says
which values each has. A value's lane is the list of its blocks, and a claim visits a few lanes.
"""

import math
from bisect import bisect_left
from collections import OrderedDict, defaultdict
from collections.abc import Mapping, Sequence
from itertools import islice, zip_longest
from typing import NamedTuple

from .checklist import FEW, Checklist

# In a value's reason, this stands between the limit's name and the value's digest; see values.lua.
VALUE_MARK = b"\xfe"
NO_VALUE = VALUE_MARK + b"0" * 16
_MOST_BLOCKS = 48  # in one claim


class Block(NamedTuple):
    """A few neighbouring members, from a position on; see positions.lua. They sort in due order."""

    score: float
    member: bytes
    from_end: int  # the position's `ties_left`, made negative
    last_score: float
    last_member: bytes


class PassedBlock(NamedTuple):
    block: Block
    reasons: list[bytes]  # of the values that have tasks in it


class Visit(NamedTuple):
    """A plan asks for this block of a lane. A reply has what is left of the block, if anything."""

    reason: bytes
    block: Block | None


class Lanes:
    def __init__(self) -> None:
        self._blocks: dict[bytes, list[Block]] = {}  # by reason, in due order, and never empty
        # A lane of one block that has had no visit is here, and each other one is on the checklist.
        # The two kinds alternate, so a quiet value does not wait for a whole round of the busy
        # ones, and a stream of new values cannot starve those.
        self._new: OrderedDict[bytes, None] = OrderedDict()
        self._checklist = Checklist()
        self._is_new_next = True

    def __bool__(self) -> bool:
        return bool(self._blocks)

    def reopen(self, reason: bytes) -> bool:
        """The allowance may have room again. Returns whether any task waits for it here."""
        if reason in self._blocks and reason not in self._new:
            self._checklist.doubt(reason)
        return reason in self._blocks

    def has_work(self) -> bool:
        return bool(self._new) or self._checklist.has_work()

    def next_timer_in(self) -> float:
        return self._checklist.next_timer_in()

    def plan(self, most: int) -> tuple[list[Visit], int]:
        """The visits for a claim of `most` tasks, and how many of those one lane may have."""
        if not (most and self._blocks):
            return [], 0
        # Some blocks give nothing, as other workers have been there, so there are some to spare.
        wanted = min(2 * most + 4, _MOST_BLOCKS)
        kinds = [islice(self._new, wanted), iter(self._checklist.doubtful(wanted))]
        pairs = zip_longest(*(kinds if self._is_new_next else reversed(kinds)))
        ready = [reason for pair in pairs for reason in pair if reason][:wanted]
        depth = wanted // max(1, len(ready))
        visits = [Visit(each, block) for each in ready for block in self._blocks[each][:depth]]
        # The settlement that travels with this claim may free one that was last seen to hold.
        holding = self._checklist.holding(max(0, min(wanted, FEW) - len(ready)))
        visits += (Visit(reason, self._blocks[reason][0]) for reason in holding)
        return visits, math.ceil(most / max(1, len(ready)))

    def record(
        self,
        visits: Sequence[Visit],
        passed: Sequence[PassedBlock],
        holding: Mapping[bytes, float | None],
    ) -> None:
        """Take in a claim's reply. `holding` has the seconds after which each reason may go."""
        for reason, rest in visits:
            self._blocks[reason][:1] = [rest] if rest else []
        for reason in dict.fromkeys(visit.reason for visit in visits):
            self._is_new_next = reason not in self._new
            self._new.pop(reason, None)
            if not self._blocks[reason]:
                del self._blocks[reason]
                self._checklist.forget(reason)
            elif reason in holding:
                self._checklist.holds(reason, holding[reason])
            else:
                self._checklist.doubt(reason)
                self._checklist.send_to_the_back(reason)
        if passed:
            self._take_in(passed)

    def _take_in(self, passed: Sequence[PassedBlock]) -> None:
        """A sweep passes members again, so the new blocks replace those that lie within them."""
        by_reason: defaultdict[bytes, list[Block]] = defaultdict(list)
        for block, reasons in passed:
            for reason in reasons:
                by_reason[reason].append(block)
        first, last = passed[0].block, passed[-1].block
        start, end = first[:3], _end(last)
        for reason, blocks in by_reason.items():
            if reason not in self._blocks:
                self._blocks[reason], self._new[reason] = [], None
            lane = self._blocks[reason]
            low, high = bisect_left(lane, start), bisect_left(lane, (*end, math.inf))
            longer = [each for each in lane[low:high] if _end(each) > end]
            lane[low:high] = sorted(blocks + longer)
            # Blocks that overlap may be about one task, which a sweep has passed again.
            if reason in self._new and lane[-1][:2] > _end(lane[0]):
                del self._new[reason]
                self._checklist.doubt(reason)


def _end(block: Block) -> tuple[float, bytes]:
    return block.last_score, block.last_member
