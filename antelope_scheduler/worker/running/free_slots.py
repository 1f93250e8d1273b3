"""Whose turn it is to have one of a worker's slots, so that tasks start in due order."""

import threading
from collections import deque

from ...model.clock import monotonic
from ..batch import Batch, Group
from ..lifecycle import Lifecycle


class FreeSlots:
    """Counts the free slots, which threads and coroutines share. Safe in any thread."""

    def __init__(self, slots: int, lifecycle: Lifecycle) -> None:
        self._lifecycle = lifecycle
        self._lock = threading.Lock()  # It guards the two below, and each group's `slots_wanted`.
        self.free = slots
        self._groups: deque[Group] = deque()

    def add(self, batch: Batch) -> None:
        with self._lock:
            self._groups.extend(batch.groups)

    def release(self) -> None:
        with self._lock:
            self.free += 1

    def share_out(self) -> tuple[list[Group], int]:
        """Returns a group for each thread to start, and how many coroutines have their turn.

        The threads' slots are taken now. A coroutine takes its slot only when the event loop gets
        to it, so that a blocked loop occupies none.
        """
        for_threads: list[Group] = []
        coroutines = 0
        with self._lock:
            for group, count in self._shares():
                if group.is_async:
                    coroutines += count
                else:
                    self.free -= count
                    group.slots_wanted -= count
                    for_threads += [group] * count
        return for_threads, coroutines

    def take_for_coroutine(self) -> Group | None:
        """Take a slot, if one is free and it is a coroutine's turn."""
        with self._lock:
            group = self._first() if self.free else None
            if group and not group.is_async:
                group = next((each for each, _ in self._shares() if each.is_async), None)
            if group:
                self.free -= 1
            return group

    def first(self) -> Group | None:
        """The group whose turn it is, for a slot that has been taken already."""
        with self._lock:
            return self._first()

    def _first(self) -> Group | None:
        """A group that is too late blocks those behind it until the dispatcher takes them back."""
        groups = self._groups
        while groups and not groups[0].untried:
            groups.popleft()
        if groups and monotonic() < groups[0].batch.start_by and not self._lifecycle.stopping:
            return groups[0]
        return None

    def _shares(self) -> list[tuple[Group, int]]:
        """How many of the free slots each group gets."""
        shares = []
        free = self.free
        if free and self._first():
            for group in self._groups:
                if count := min(free, len(group.untried), group.slots_wanted):
                    shares.append((group, count))
                    free -= count
                if not free:
                    break
        return shares
