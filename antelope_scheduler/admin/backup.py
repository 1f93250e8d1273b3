"""Taking all of a queue's tasks out for a backup, and putting them back."""

import json
import pickle
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import chain, starmap
from operator import attrgetter

from redis import ResponseError

from ..model import wire
from ..model.errors import ScriptsRefused
from ..schedules.backup import restore_schedule
from ..store import Store
from ..store.admin.walk import Walk
from ..store.connection.refusals import refuses_writes
from ..store.paging import chunked
from ..store.plain.queue import needs_lua
from ..store.queue import RESTORE_CHUNK, Failure, Saved, member_of, retry_word
from .found import Found, with_data, with_errors

_fields_of = attrgetter(*Found.__match_args__)  # A tuple is much quicker to pickle.


class _Spool:
    """Lines of a backup in a temporary file, as a whole queue may not fit in memory."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._chunks = 0

    def close(self) -> None:
        self._file.close()

    def add(self, lines: Iterable[Found]) -> None:
        for chunk in chunked(lines, bytes_of=lambda line: len(line.member) + len(line.data or b"")):
            pickle.dump([*map(_fields_of, chunk)], self._file)
            self._chunks += 1

    def clear(self) -> None:
        self._file.seek(0)
        self._chunks = 0

    def __iter__(self) -> Iterator[Found]:
        self._file.seek(0)
        for _ in range(self._chunks):
            yield from starmap(Found, pickle.load(self._file))


def every_task(store: Store, on_read_only: Callable[[], None]) -> Iterator[Found]:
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
                in_place.add(with_data(store, [Found("waiting", *entry) for entry in page]))
            for page in chain(claimed_at_first, walk.claimed()):
                tasks = [wire.first_attempt(member) for _, member in page]
                read_again.add(_whole(store, tasks, digests))
            for page in walk.failed():
                failures = with_errors(store, [Found("failed", *entry) for entry in page])
                in_place.add(with_data(store, failures))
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
        for run in in_place:
            if not (outdated and wire.digest(wire.first_attempt(run.member)) in outdated):
                yield run
        yield from read_again


def _whole(store: Store, tasks: list[bytes], digests: set[bytes]) -> Iterator[Found]:
    """Those of the tasks that are not in `digests` yet, each as it is at one instant.

    A claimed one is as it would be if its worker died now; see `put_back_begun` in ending.lua.
    """
    tasks = [task for task in tasks if wire.digest(task) not in digests]
    digests.update(map(wire.digest, tasks))
    for task, state in zip(tasks, store.queue.states(tasks, with_data=True), strict=True):
        scores = dict(state.members)
        if (claim := state.claim) and not claim.is_removed:
            retry = b"0" if claim.retry == b"-" and b"-" in scores else claim.retry
            scores[retry] = min(claim.score, scores.get(retry, claim.score))
        for retry in sorted(scores, key=scores.__getitem__):
            yield Found("waiting", scores[retry], member_of(task, retry), state.data)
        if state.failed_at is not None:
            yield from with_errors(store, [Found("failed", state.failed_at, task, state.data)])


class Restoration(_Spool):
    """Give it all the lines of a backup with `add`, and then `run` it.

    A task's next run and its retries may be on lines far apart, but must be stored together, as
    they replace whatever the task has waiting.
    """

    def __init__(self, store: Store) -> None:
        super().__init__()
        self._store = store
        self._scores: dict[bytes, dict[bytes, float]] = {}  # of each task that has a retry
        self.counts: Counter[str] = Counter()  # of the lines, by their state

    def add(self, lines: Iterable[Found]) -> None:
        super().add(map(self._take_note, lines))

    def _take_note(self, line: Found) -> Found:
        self.counts[line.state] += 1
        if line.data and line.state != "schedule" and not self._store.queue.has_scripts:
            raise needs_lua("importing data")
        if line.state == "waiting" and (task := wire.first_attempt(line.member)) != line.member:
            self._scores.setdefault(wire.digest(task), {})[retry_word(line.member)] = line.score
        return line

    def run(self, watch: Callable[[Iterator[Saved]], Iterable[Saved]], *, replace: bool) -> int:
        """The tasks pass through `watch`. Returns how many of the members are new."""
        new = self._store.queue.restore(_chunks(watch(self._waiting())), replace=replace)
        # The failures come later, as they must not overwrite the data of a task that waits.
        self._store.queue.restore(_chunks(self._failed()), replace=replace)
        for line in self._lines("schedule"):
            restore_schedule(self._store, json.loads(line.data or b""), replace=replace)
        return new

    def _lines(self, state: str) -> Iterable[Found]:
        return (line for line in self if line.state == state) if self.counts[state] else ()

    def _waiting(self) -> Iterator[Saved]:
        """First the tasks that have no retry, and then the others, each with all of its runs."""
        for line in self._lines("waiting"):
            task = wire.first_attempt(line.member)
            if self._scores and (scores := self._scores.get(wire.digest(task))):
                scores[retry_word(line.member)] = line.score
            else:
                yield Saved(task, [(line.score, task)], None, line.data)
        for line in self._lines("waiting") if self._scores else ():
            task = wire.first_attempt(line.member)
            if scores := self._scores.pop(wire.digest(task), None):
                members = [(score, member_of(task, retry)) for retry, score in scores.items()]
                yield Saved(task, members, None, line.data)

    def _failed(self) -> Iterator[Saved]:
        for line in self._lines("failed"):
            failure = Failure(line.score, line.member, line.attempts, line.error or "")
            yield Saved(line.member, (), failure, line.data)


def _chunks(tasks: Iterable[Saved]) -> Iterator[list[Saved]]:
    def bytes_of(saved: Saved) -> int:
        return len(saved.task) + len(saved.data or b"")

    return chunked(tasks, RESTORE_CHUNK, bytes_of, lambda saved: len(saved.members) or 1)
