"""Moving what release 0.1.0 stored, in version 1 of our keys, to the present ones.

A process checks for those keys once, before its first command. No other code knows of them. The
pause, the cursors and the roster are the same in every version, and later ones only add to 2.
"""

import json
import math
from collections.abc import Sequence
from contextlib import suppress

from redis.exceptions import OutOfMemoryError

from ..model import wire
from ..model.logs import log
from ..model.wire import Entry
from .paging import scan_hash
from .queue import CHUNK, RESTORE_CHUNK, Failure, OnQueue, Saved, retry_word
from .scripts import Script
from .signatures import QueuedTask

_SEPARATOR = b"\xff"


class MigrateLease(Script[None]):
    lease_id: bytes
    fence: bytes
    next_fence: bytes | None  # if some of its tasks are left for the next call
    chunks: int
    crashes: int
    tasks: Sequence[QueuedTask]


class MigrateCrashes(Script[bool]):
    pass


class Migration(OnQueue):
    def run(self) -> None:
        """Any number of processes may do this at once, and any of them may die halfway."""
        keys = self._keys
        old = (keys.old_fences, keys.old_crashes, keys.old_failed, keys.old_retries)
        if not self._link.call("EXISTS", *old):
            return
        # Leases and crash counts take Lua. Plain mode has no use for either, and leaves them.
        if self._queue.has_scripts:
            while self._queue.run(MigrateCrashes()):
                pass
            for lease_id in scan_hash(self._link, keys.old_fences):
                self._hand_back(lease_id)
        # A full Redis must still drain. What it refuses here is left for the next process.
        with suppress(OutOfMemoryError):
            self._move_failures()
            self._index_high_retries()
        log.info("Moved what release 0.1.0 had stored to the present keys")

    def _move_failures(self) -> None:
        key = self._keys.old_failed
        while page := self._queue.reader.page_after(key, None, RESTORE_CHUNK)[0]:
            latest = {}  # A task could have several records. They come oldest first.
            for at, record in page:
                header, _, task = record.partition(b"\n")
                fields = json.loads(header)
                failure = Failure(at, task, fields["attempts"], fields["error"])
                latest[task] = Saved(task, failure=failure)
            self._queue.restore([[*latest.values()]], replace=False)
            self._link.call("ZREM", key, *(record for _, record in page))

    def _index_high_retries(self) -> None:
        """Version 1 lists only the counts that each handler has, so this reads the whole queue."""
        if not self._link.call("EXISTS", self._keys.old_retries):
            return
        for page in self._queue.reader.pages(self._keys.queue):
            for _, member in page.entries:
                if member.startswith(b"RETRY-") and wire.split(member)[0] > wire.NODE_RETRIES:
                    self._queue.note_retry(member)
        self._link.call("DEL", self._keys.old_retries)

    def _hand_back(self, lease_id: bytes) -> None:
        """Its worker has been stopped, so there is no need to wait for the lease to run out."""
        # A fence has the claim's time, the range of tasks that is left, and the number of chunks.
        while fence := self._link.call("HGET", self._keys.old_fences, lease_id):
            claimed_at, first, stop, chunks = map(int, fence.split())
            crashes, claimed = self._read_batch(lease_id, chunks)
            end = min(first + CHUNK, stop)
            tasks = [
                QueuedTask(wire.first_attempt(member), retry_word(member), score)
                for score, member in claimed[first:end]
            ]
            next_fence = b"%d %d %d %d" % (claimed_at, end, stop, chunks) if end < stop else None
            self._queue.run(MigrateLease(lease_id, fence, next_fence, chunks, crashes, tasks))

    def _read_batch(self, lease_id: bytes, chunks: int) -> tuple[int, list[Entry]]:
        """A lease's crash count and all of its tasks. It has none once it has been moved."""
        fields = [lease_id, *(b"%b:%d" % (lease_id, n + 1) for n in range(chunks))]
        values = self._link.pipeline(*(("HGET", self._keys.old_batches, each) for each in fields))
        if None in values:
            return 0, []
        header, *members = values
        count, crashes, stride, *sample = header.split()
        if len(members) != int(count):
            members = members[0].split(_SEPARATOR)
        known = [*map(float, sample)]
        scores = (_score(known, int(stride), int(count), n) for n in range(len(members)))
        return int(crashes), list(zip(scores, members, strict=True))


def _score(sample: list[float], stride: int, count: int, index: int) -> float:
    """A lease has the score of every `stride`-th member and the last. The rest lie between."""
    before, offset = divmod(index, stride)
    if not offset or sample[before] == sample[before + 1]:
        return sample[before]
    high, span = sample[before + 1], min(stride, count - 1 - before * stride)
    low = sample[before] if sample[before] > -math.inf else high - 1e15
    return high - (high - low) * (span - offset) / span
