"""The tasks of one lease on their way through a worker, and the state that each of them is in."""

import math
import threading
from collections import deque
from collections.abc import Callable, Container, Iterator, Mapping
from enum import Enum, auto
from itertools import groupby, islice

from ..model import wire
from ..model.clock import monotonic
from ..model.limits import START_WITHIN
from ..model.outcomes import PASSED, UNSTARTED, Outcome
from ..store.leases import Lease, new_id, split_ticket
from ..store.unsent import HistoryEntry
from .lifecycle import Lifecycle
from .task import Cancelled, Task, Wrapped

# Every batch of this process, by lease id, from before its claim is sent until all is reported.
# Each use is a single dict operation, which is safe in any thread.
BATCHES: dict[bytes, "Batch"] = {}


class Ended(Enum):
    """The states from which a task will not start. Its outcome has been written."""

    RAN = auto()
    TAKEN_BACK = auto()  # No slot started it in time.
    PASSED_OVER = auto()  # It fell due during this `run_tasks`, and waits for the next.
    WITHDRAWN = auto()  # It was moved or removed before it started.
    KEPT = auto()  # It was withdrawn by an add that left its due time as it was.


class Group:
    """Neighbouring tasks of a batch whose handlers are all sync, or all async."""

    def __init__(self, batch: "Batch", is_async: bool, indexes: range) -> None:
        self.batch = batch
        self.is_async = is_async
        self.untried = deque(indexes)  # Any slot may pop the next, as a deque is thread-safe.
        self.slots_wanted = len(indexes)  # The lock of `FreeSlots` guards this.


class Batch:
    """A task is known here by its index in the lease, and has exactly one state.

        waiting -> running -> Ended.RAN      A slot takes it from `starts`, and calls `end`.
        waiting -> Ended.PASSED_OVER         A slot meets it in `starts`.
        waiting -> Ended.TAKEN_BACK          The dispatcher calls `close`.
        waiting -> Ended.WITHDRAWN or KEPT   Any thread calls `withdraw`.

    A waiting task has no entry in `_states`, and a running one has its `Task` there. The only way
    out of waiting is `_states.setdefault`, which is atomic with or without the GIL. The thread
    whose entry gets in owns the task from then on, and it alone writes the outcome. (Taking
    `_lock` for that as well would slow quick tasks by a tenth.)
    """

    def __init__(
        self, worker_id: str, read_scores: Callable[[bytes], dict[int, float]], has_lua: bool = True
    ) -> None:
        # Only the dispatcher writes these.
        self.worker_id = worker_id
        self.has_lua = has_lua
        self.lease = Lease(new_id())
        self.groups: list[Group] = []
        self.claimed_at = monotonic()
        self.lease_ends_at = math.inf  # Each heartbeat that is answered moves this on.
        self.closed = False
        self.reported = 0  # This many outcomes have been taken for reports.
        self._recorded = 0  # So have this many entries of the history.
        self._handlers: Mapping[bytes, Wrapped] = {}
        self._passed_over: Container[bytes] = ()

        self._states: dict[int, Task | Ended] = {}
        self._outcomes: dict[int, Outcome] = {}  # It only grows.
        self.history: list[HistoryEntry] = []  # Slots append to it, and it only grows.
        self.slot_seconds: list[float] = []  # Slots append the times that they have spent on it.

        # The lock guards the writes to the two below, and each change of an existing state by a
        # thread that is not its owner: telling a running task to stop, or withdrawing an ended one.
        self._lock = threading.RLock()
        self.start_by = 0.0  # No task starts after this, as it may have been removed unnoticed.
        self._no_start_after = math.inf

        self._read_scores = read_scores
        self._scores: dict[int, float] | None = None  # At worst, two threads both fetch them.

    def __len__(self) -> int:
        return len(self.lease.members)

    # What the dispatcher does.

    def fill(
        self, lease: Lease, handlers: Mapping[bytes, Wrapped], passed_over: Container[bytes] = ()
    ) -> None:
        """Take in the claim's reply. Members that are in `passed_over` at their turn go back."""
        self.lease, self._handlers, self._passed_over = lease, handlers, passed_over
        self.allow_starts_until(monotonic() + START_WITHIN)
        kinds = {handlers[name].is_async for name in lease.names}
        if len(kinds) == 1:
            self.groups = [Group(self, kinds.pop(), range(len(self)))]
            return
        names = (wire.split(member)[1] or b"" for member in lease.members)
        start = 0
        for is_async, alike in groupby(handlers[name].is_async for name in names):
            stop = start + len(list(alike))
            self.groups.append(Group(self, is_async, range(start, stop)))
            start = stop

    def allow_starts_until(self, moment: float) -> None:
        with self._lock:
            self.start_by = min(moment, self._no_start_after)

    def forbid_starts_after(self, moment: float) -> None:
        """No later `allow_starts_until` undoes this."""
        with self._lock:
            self._no_start_after = min(moment, self._no_start_after)
            self.start_by = min(moment, self.start_by)

    def close(self) -> None:
        """Take back the tasks that are still waiting."""
        self.closed = True
        if len(self._states) < len(self):
            for index in range(len(self)):
                if index not in self._states:
                    self._end_unstarted(index, Ended.TAKEN_BACK, UNSTARTED)
        for group in self.groups:
            group.untried.clear()

    def take_outcomes(self) -> dict[int, Outcome]:
        """The outcomes that were written since the last call."""
        outcomes = self._outcomes.copy()
        if self.reported:
            outcomes = dict(islice(outcomes.items(), self.reported, None))
        self.reported += len(outcomes)
        return outcomes

    def take_history(self) -> list[HistoryEntry]:
        """The entries that were written since the last call."""
        entries = self.history[self._recorded :]
        self._recorded += len(entries)
        return entries

    @property
    def unreported(self) -> int:
        """How many outcomes are there to take."""
        return len(self._outcomes) - self.reported

    @property
    def is_only_running(self) -> bool:
        """Whether every task of it that has not been reported is still running."""
        return self.reported + len(self.running()) == len(self)

    @property
    def has_untried(self) -> bool:
        return any(group.untried for group in self.groups)

    def could_wait_for_loop(self, now: float) -> bool:
        """Whether it has coroutines that only lack a fresh word from Redis to start later."""
        has_coroutines = any(group.is_async and group.untried for group in self.groups)
        return has_coroutines and now < self._no_start_after

    # What a slot does.

    def starts(self, group: Group, lifecycle: Lifecycle) -> Iterator[Task]:
        """Make the group's waiting tasks running ones, each only when a slot asks for it."""
        # This loop is half of a quick task's time, so it keeps what it needs in local names.
        members, handlers, passed_over = self.lease.members, self._handlers, self._passed_over
        next_index, take, clock = group.untried.popleft, self._states.setdefault, monotonic.func
        while clock() <= self.start_by and not lifecycle.stopping:
            try:
                index = next_index()
            except IndexError:
                return
            member = members[index]
            if passed_over and member in passed_over:
                self._end_unstarted(index, Ended.PASSED_OVER, PASSED)
                continue
            name, _, info = member.partition(b":")
            try:
                task = Task(self, index, handlers[name], info.decode(), 1)
            except (KeyError, UnicodeDecodeError):
                task = self._unusual_task(index)
            state = take(index, task)
            if state is task:
                yield task
            elif state is Ended.KEPT:
                self.forbid_starts_after(0)  # It goes back, and the rest must not overtake it.

    def end(self, task: Task, outcome: Outcome) -> None:
        """For a running task's owner, which needs no lock. Only the first outcome counts."""
        self._outcomes.setdefault(task._index, outcome)
        self._states[task._index] = _RAN

    def _unusual_task(self, index: int) -> Task:
        """For a retry, or for an info that its handler cannot be given."""
        retry, name, info = wire.split(self.lease.members[index])
        handler = self._handlers[name or b""]
        try:
            return Task(self, index, handler, info.decode(), retry + 1)
        except UnicodeDecodeError as error:
            return Task(self, index, handler.refusing(error), wire.to_text(info), retry + 1)

    def _end_unstarted(self, index: int, state: Ended, outcome: Outcome) -> None:
        if self._states.setdefault(index, state) is state:
            self._outcomes[index] = outcome

    # What any thread may do.

    def withdraw(self, index: int, change: str) -> bool:
        """Note that a task was "moved", "removed" or "kept", so that it does not start.

        Its outcome is `unstarted`, and its record in Redis decides whether it goes back. A running
        task is only told to stop, and only if it was removed.

        Returns True if it has not started, and had not been withdrawn before.
        """
        withdrawn = Ended.KEPT if change == "kept" else Ended.WITHDRAWN
        with self._lock:
            if self._states.get(index) in (Ended.KEPT, Ended.WITHDRAWN):
                return False
            self._end_unstarted(index, withdrawn, UNSTARTED)
            state = self._states[index]
            if isinstance(state, Task) and change == "removed":
                state._cancelled = Cancelled.REMOVED
            if isinstance(state, Task) or state is Ended.RAN:
                return False
            self._states[index] = withdrawn  # It may have been taken back or passed over already.
            return True

    def cancel(self, task: Task, reason: Cancelled) -> bool:
        """Tell a running task to stop. Returns False if it has ended, or was told before."""
        with self._lock:
            if not self.is_running(task) or task._cancelled:
                return False
            task._cancelled = reason
            return True

    def is_running(self, task: Task) -> bool:
        return self._states.get(task._index) is task

    def running(self) -> list[Task]:
        return [state for state in self._states.copy().values() if isinstance(state, Task)]

    def score(self, index: int) -> float | None:
        """A task's due time. A bulk lease may have come without them, and then this asks Redis."""
        if self.lease.scores:
            return float(self.lease.scores[index])
        if self._scores is None:
            self._scores = self._read_scores(self.lease.id)
        return self._scores.get(index)


_RAN = Ended.RAN  # Looking up an enum's member would take a twentieth of a quick task's time.


def withdraw(ticket: bytes, change: str = "moved") -> bool:
    """If this process has claimed the task, keep it from starting. Returns whether that worked."""
    lease_id, index = split_ticket(ticket)
    batch = BATCHES.get(lease_id)
    return batch is not None and batch.withdraw(index, change)
