"""How many tasks to claim: enough to keep the slots busy, and few enough to start in time."""

import math
from collections import deque

from ...model.limits import START_WITHIN

MOST_TASKS = 2000
_GROWTH = 8  # A batch is at most so many times larger than the one before it.
_MARGIN = 0.002  # A batch holds the work of one round trip, and so many seconds more.
_LONGEST_BATCH = 0.025
_MEMORY = 0.95  # Earlier batches keep this share of their weight at each new one.
_SLOWEST_TASK = 0.015  # A task that is claimed behind a slower one might not start in time.


class Pace:
    """The dispatcher owns it. It needs no Redis and no thread."""

    def __init__(self, slots: int) -> None:
        self._slots = slots
        self._round_trip = math.inf
        self._replies: deque[float] = deque(maxlen=3)  # The latest claims took so many seconds.
        self._ahead = 0  # So many tasks are claimed beyond the idle slots.
        # These two are sums over the recent batches.
        self._tasks = 0.0
        self._seconds = 0.0

    @property
    def round_trip(self) -> float:
        """The seconds that a quick claim takes, or 0 before the first."""
        return self._round_trip if self._round_trip < math.inf else 0

    @property
    def expected_reply(self) -> float:
        """The seconds within which the next reply should come. One stall does not count."""
        return 1.25 * self._usual_reply

    @property
    def expected_start(self) -> float:
        """The same, until the next claim's tasks may start. After a late reply, they wait for a
        heartbeat too."""
        return self.expected_reply * (2 if self.is_late(self._usual_reply) else 1)

    @property
    def _usual_reply(self) -> float:
        replies = sorted(self._replies) or [0.0]
        return replies[len(replies) // 2]

    def note_reply(self, seconds: float) -> None:
        self._replies.append(seconds)

    def wanted(self, idle: int, *, backlog: bool) -> int:
        """`idle` is the slots less the unfinished tasks, so it is negative while tasks wait."""
        if idle > 0:
            return min(MOST_TASKS, idle + self._ahead)
        # About one batch may wait, so that the slots have work while the next claim travels.
        return self._ahead if backlog and -idle <= 1.25 * self._ahead else 0

    def claim_took(self, seconds: float) -> None:
        # It follows the quickest of late, as a reply often waits for a slot to let go of the GIL.
        self._round_trip = min(seconds, self._round_trip * 1.05)

    def is_late(self, seconds: float) -> bool:
        """Whether a claim's reply took so long that its tasks may have changed meanwhile."""
        return seconds > START_WITHIN + self.round_trip

    def batch_took(self, tasks: int, slot_seconds: float) -> None:
        # A rare slow task stalls its batch, and a crash would then repeat all that was done in it.
        # So a task is taken to be as slow as in this batch, or in the recent ones if that is worse.
        self._tasks = _MEMORY * self._tasks + tasks
        self._seconds = _MEMORY * self._seconds + slot_seconds
        each = max(slot_seconds / tasks, self._seconds / self._tasks)
        if not 0 < each < _SLOWEST_TASK:
            self._ahead = 0
            return
        span = max(each, min(self._round_trip + _MARGIN, _LONGEST_BATCH))
        affordable = self._slots * span / each
        self._ahead = int(min(affordable, max(self._ahead, _GROWTH * tasks), MOST_TASKS))

    def slow_down(self) -> None:
        self._ahead //= 2

    def forget(self) -> None:
        """What comes next may be slow, and should then spread over the workers."""
        self._ahead = 0
