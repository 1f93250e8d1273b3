"""Which reasons for holding tasks back a claim should check. No Redis and no thread.

There can be thousands, one for each limit and each running twin, so a claim checks only a few.
Those that may have gone come first: a message has named them, or their rate's time is up. The rest
fill the list in turn, because a message can be lost.
"""

import heapq
import math
from collections import OrderedDict
from itertools import islice

from ..model.clock import monotonic

FEW = 16
# With no message, each reason is checked again after so many seconds for each reason that there
# is, and not before the least. That waits for a claim which is made anyway.
_PATIENCE_EACH, _LEAST_PATIENCE = 0.002, 0.5


class Checklist:
    def __init__(self) -> None:
        self._doubtful: OrderedDict[bytes, None] = OrderedDict()  # the longest waiting first
        self._holding: OrderedDict[bytes, float] = OrderedDict()  # with when each was checked
        self._opens_at: dict[bytes, float] = {}
        self._timers: list[tuple[float, bytes]] = []  # a heap of those, and of outdated ones

    def doubt(self, reason: bytes) -> None:
        self._holding.pop(reason, None)
        self._doubtful[reason] = None

    def send_to_the_back(self, reason: bytes) -> None:
        if reason in self._doubtful:
            self._doubtful.move_to_end(reason)

    def holds(self, reason: bytes, opens_in: float | None) -> None:
        now = monotonic()
        self._doubtful.pop(reason, None)
        self._holding[reason] = now
        self._holding.move_to_end(reason)
        # Each check gives about the same time again, which needs no second timer.
        if opens_in is not None and now + opens_in < self._opens_at.get(reason, math.inf) - 0.002:
            self._opens_at[reason] = now + opens_in
            heapq.heappush(self._timers, (now + opens_in, reason))

    def forget(self, reason: bytes) -> None:
        self._doubtful.pop(reason, None)
        self._holding.pop(reason, None)
        self._opens_at.pop(reason, None)

    def next_few(self) -> list[bytes]:
        doubtful = self.doubtful(FEW)
        return doubtful + self.holding(FEW - len(doubtful))

    def doubtful(self, most: int) -> list[bytes]:
        while self.next_timer_in() <= 0:
            _, reason = heapq.heappop(self._timers)
            del self._opens_at[reason]
            self.doubt(reason)
        return list(islice(self._doubtful, most))

    def holding(self, most: int) -> list[bytes]:
        return list(islice(self._holding, most))

    def next_timer_in(self) -> float:
        while self._timers:
            at, reason = self._timers[0]
            if self._opens_at.get(reason) == at:
                return at - monotonic()
            heapq.heappop(self._timers)
        return math.inf

    def has_work(self) -> bool:
        """Whether another claim should follow at once."""
        patience = max(_LEAST_PATIENCE, _PATIENCE_EACH * len(self._holding))
        oldest_check = next(iter(self._holding.values()), math.inf)
        return bool(self._doubtful) or monotonic() > oldest_check + patience
