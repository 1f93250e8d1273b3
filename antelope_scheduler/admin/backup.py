"""Taking all of a queue's tasks out for a backup, and putting them back."""

import pickle
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import chain

from redis import ResponseError

from ..model import wire
from ..model.errors import ScriptsRefused
from ..model.wire import Entry
from ..store import Store
from ..store.admin.walk import Walk
from ..store.connection.refusals import refuses_writes
from ..store.paging import chunked
from ..store.queue import RESTORE_CHUNK, Saved, member_of, retry_word
from ..store.signatures import TaskState


class _Spool:
    """Tasks in a temporary file, as a whole queue may not fit in memory."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._chunks = 0

    def close(self) -> None:
        self._file.close()

    def add(self, tasks: Iterable[Saved]) -> None:
        for chunk in _chunks(tasks):
            pickle.dump([*map(tuple, chunk)], self._file)
            self._chunks += 1

    def clear(self) -> None:
        self._file.seek(0)
        self._chunks = 0

    def __iter__(self) -> Iterator[Saved]:
        self._file.seek(0)
        for _ in range(self._chunks):
            yield from map(Saved._make, pickle.load(self._file))


def _chunks(tasks: Iterable[Saved]) -> Iterator[list[Saved]]:
    def bytes_of(saved: Saved) -> int:
        return len(saved.task) + len(saved.data or b"")

    return chunked(tasks, RESTORE_CHUNK, bytes_of, lambda saved: len(saved.members) or 1)


def every_task(store: Store, on_read_only: Callable[[], None]) -> Iterator[Saved]:
    """Each task that exists throughout, and each of its runs once. A claimed one comes as waiting.

    What the walk has read of a task that then moved may be outdated, so that is left out, and the
    task is read again as a whole. Nothing can be given before the walk has ended.

    A server that cannot write needs a backup most. So it is read without its list of the tasks that
    move, and `on_read_only` is called.
    """
    with closing(_Spool()) as in_place, closing(_Spool()) as read_again:

        def read(walk: Walk) -> set[bytes]:
            in_place.clear()
            read_again.clear()
            digests: set[bytes] = set()
            # These are the likeliest to move, and not every move is noted.
            claimed_at_first = list(walk.claimed())
            for page in walk.waiting():
                in_place.add(_waiting(store, page))
            for page in chain(claimed_at_first, walk.claimed()):
                tasks = [wire.first_attempt(member) for _, member in page]
                read_again.add(_whole(store, tasks, digests))
            for page in walk.failed():
                in_place.add(_failed(store, page))
            for tasks in walk.moved():
                read_again.add(_whole(store, tasks, digests))
            return digests

        try:
            outdated = store.walk(read)
        except (ResponseError, ScriptsRefused) as error:
            if not (store.queue.has_scripts and refuses_writes(error)):
                raise
            outdated = read(Walk(store.link, store.keys, store.queue, is_watched=False))
            on_read_only()
        for saved in in_place:
            if not (outdated and wire.digest(saved.task) in outdated):
                yield saved
        yield from read_again


def _data(store: Store, tasks: Sequence[bytes]) -> Iterable[bytes | None]:
    return store.queue.read_data(tasks) if store.queue.has_data() else [None] * len(tasks)


def _waiting(store: Store, page: list[Entry]) -> Iterator[Saved]:
    tasks = [wire.first_attempt(member) for _, member in page]
    for task, entry, data in zip(tasks, page, _data(store, tasks), strict=True):
        yield Saved(task, (entry,), None, data)


def _failed(store: Store, page: list[Entry]) -> Iterator[Saved]:
    data = _data(store, [task for _, task in page])
    for failure, text in zip(store.failures.described(page), data, strict=True):
        yield Saved(failure.task, (), failure, text)


def _whole(store: Store, tasks: list[bytes], digests: set[bytes]) -> Iterator[Saved]:
    """Those of the tasks that are not in `digests` yet, each as it is at one instant."""
    tasks = [task for task in tasks if wire.digest(task) not in digests]
    digests.update(map(wire.digest, tasks))
    for task, state in zip(tasks, store.queue.states(tasks, with_data=True), strict=True):
        failure = None
        if state.failed_at is not None:
            [failure] = store.failures.described([(state.failed_at, task)])
        if (members := _members(task, state)) or failure:
            yield Saved(task, members, failure, state.data)


def _members(task: bytes, state: TaskState) -> list[Entry]:
    """As they would be if the task's worker died now; see `put_back_begun` in ending.lua."""
    scores = dict(state.members)
    if (claim := state.claim) and not claim.is_removed:
        retry = b"0" if claim.retry == b"-" and b"-" in scores else claim.retry
        scores[retry] = min(claim.score, scores.get(retry, claim.score))
    return sorted((score, member_of(task, retry)) for retry, score in scores.items())


class Restoration(_Spool):
    """Give it all the lines of a backup with `read`, and then store its `chunks`.

    A task's next run and its retries may be on lines far apart, but must be stored together, as
    they replace whatever the task has waiting.
    """

    def read(self, lines: Iterable[Saved]) -> None:
        """Each line has one member, or a failure."""
        self._retries: dict[bytes, dict[bytes, float]] = {}  # by the digest of their task
        self._has_failures = False
        self.add(map(self._take_note, lines))

    def _take_note(self, line: Saved) -> Saved:
        if line.failure:
            self._has_failures = True
        for score, member in line.members:
            if member != line.task:
                self._retries.setdefault(wire.digest(line.task), {})[retry_word(member)] = score
        return line

    def chunks(self) -> Iterator[list[Saved]]:
        """The failures come last, as they must not overwrite the data of a task that waits."""
        yield from _chunks(self._waiting_tasks())
        if self._has_failures:
            yield from _chunks(line for line in self if line.failure)

    def _waiting_tasks(self) -> Iterator[Saved]:
        if not self._retries:
            yield from (line for line in self if line.members)
            return
        without_next_run = set(self._retries)
        for line in self:
            if line.members and line.members[0][1] == line.task:
                without_next_run.discard(wire.digest(line.task))
                yield line._replace(members=[*line.members, *self._retries_of(line.task)])
        for line in self:
            if line.members and wire.digest(line.task) in without_next_run:
                without_next_run.remove(wire.digest(line.task))
                yield line._replace(members=self._retries_of(line.task))

    def _retries_of(self, task: bytes) -> list[Entry]:
        retries = self._retries.get(wire.digest(task), {})
        return [(score, member_of(task, retry)) for retry, score in retries.items()]
