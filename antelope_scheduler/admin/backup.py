"""Taking all of a queue's tasks out for a backup, and putting them back."""

import json
import pickle
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from io import BufferedRandom
from itertools import chain, starmap
from operator import attrgetter
from tempfile import TemporaryFile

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
from .found import Found, tasks_of, with_data, with_errors

_fields_of = attrgetter(*Found.__match_args__)  # A tuple is much quicker to pickle.


def _spool(lines: Iterable[Found], file: BufferedRandom) -> None:
    """Lines wait in a temporary file, as a whole queue may not fit in memory."""
    for chunk in chunked(lines, bytes_of=lambda line: len(line.member) + len(line.data or b"")):
        pickle.dump([*map(_fields_of, chunk)], file)


def _spooled(file: BufferedRandom) -> Iterator[Found]:
    file.seek(0)
    while file.peek():
        yield from starmap(Found, pickle.load(file))


def every_task(store: Store, on_read_only: Callable[[], None]) -> Iterator[Found]:
    """Each task that exists throughout, and each of its runs once. A claimed one comes as waiting.

    What the walk has read of a task that then moved may be outdated, so that is left out, and the
    task is read again as a whole. Nothing can be given before the walk has ended.

    A server that cannot write needs a backup most. So it is read without its list of the tasks that
    move, and `on_read_only` is called.
    """
    with TemporaryFile() as in_place, TemporaryFile() as read_again:

        def read(walk: Walk) -> set[bytes]:
            for file in (in_place, read_again):  # An earlier walk may have broken.
                file.truncate(file.seek(0))
            digests: set[bytes] = set()
            # These are the likeliest to move, and not every move is noted.
            claimed_at_first = list(walk.claimed())
            for page in walk.waiting():
                _spool(with_data(store, [Found("waiting", *entry) for entry in page]), in_place)
            for page in chain(claimed_at_first, walk.claimed()):
                _spool(_whole(store, tasks_of([member for _, member in page]), digests), read_again)
            for page in walk.failed():
                failures = with_errors(store, [Found("failed", *entry) for entry in page])
                _spool(with_data(store, failures), in_place)
            for tasks in walk.moved():
                _spool(_whole(store, tasks, digests), read_again)
            return digests

        try:
            outdated = store.walk(read)
        except (ResponseError, ScriptsRefused) as error:
            if not (store.queue.has_scripts and refuses_writes(error)):
                raise
            outdated = read(Walk(store.link, store.keys, store.queue, is_watched=False))
            on_read_only()
        for run in _spooled(in_place):
            if not (outdated and wire.digest(wire.first_attempt(run.member)) in outdated):
                yield run
        yield from _spooled(read_again)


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


class Restoration:
    """Making one reads all the lines of a backup into `spool`. Only `run` changes the queue.

    A task's next run and its retries may be on lines far apart, but must be stored together, as
    they replace whatever the task has waiting.
    """

    def __init__(self, store: Store, lines: Iterable[Found], spool: BufferedRandom) -> None:
        self._store = store
        self._spool = spool
        self._scores: dict[bytes, dict[bytes, float]] = {}  # of each task that has a retry
        self.counts: Counter[str] = Counter()  # of the lines, by their state
        _spool(map(self._take_note, lines), spool)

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
        lines = _spooled(self._spool) if self.counts[state] else ()
        return (line for line in lines if line.state == state)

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
