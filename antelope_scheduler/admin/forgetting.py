"""`forget`: erase everything that a queue has about somebody."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice

from ..model import wire
from ..model.errors import InvalidValue
from ..model.js_json import stringify
from ..model.wire import Entry
from ..schedules.record import Record
from ..store import Store, history
from ..store.admin import actions as stored_actions
from ..store.admin.erasure import Erasure
from ..store.paging import chunked
from ..store.queue import CHUNK
from ..store.schedules import Stored
from . import actions, search
from .filter import Filter
from .mentions import Mentions
from .places import Count
from .removal import Note, Removal

_NAMES = 500  # schedules in one read
_LONG_ERROR = 200  # characters. In the history, an error of this length has been cut.


@dataclass(frozen=True)
class Forgotten:
    """What `forget` erased, and what it could not."""

    waiting: int
    running: int  # They are cancelled. Redis has their infos until their attempts end.
    failed: int
    history: int  # attempts and actions
    errors: int  # other tasks' errors, from which the mention was taken out
    schedules: int
    schedules_left: tuple[str, ...]  # They have it in their code, or cannot be read here.

    @property
    def total(self) -> int:
        tasks = self.waiting + self.running + self.failed
        return tasks + self.history + self.errors + self.schedules


class Forgetting:
    """One call of `forget`. With `dry_run` it only counts."""

    def __init__(self, store: Store, wanted: Filter, note: Note, *, dry_run: bool) -> None:
        if not wanted.given.keys() & {"match", "where"}:
            raise InvalidValue("forget needs match or where, such as where={'userId': 7}")
        wanted.check_for_removal()
        self._store = store
        self._wanted = wanted
        self._note = note
        self._dry_run = dry_run
        self._mentions = Mentions(wanted)
        self._erasure = Erasure(store.link, store.keys)
        self._digests: set[bytes] = set()  # of the tasks that matched

    def run(self, remove_schedule: Callable[[str], bool]) -> Forgotten:
        # Schedules go first, or they would queue new ticks. The history goes last, as an attempt
        # can enter it until its task has been cancelled.
        schedules, left = self._schedules(remove_schedule)
        tasks = self._tasks()
        censor = self._mentions.censor
        errors = self._erasure.censor_errors(censor, self._digests, dry_run=self._dry_run)
        entries = self._entries(self._store.keys.history, self._is_their_attempt)
        entries += self._entries(self._store.keys.actions, self._is_their_action)
        result = Forgotten(
            tasks.waiting, tasks.running, tasks.failed, entries, errors, schedules, tuple(left)
        )
        if not self._dry_run:
            actions.record_many(self._store, "forgot", result.total, None)
        return result

    def _schedules(self, remove: Callable[[str], bool]) -> tuple[int, list[str]]:
        removed, left = 0, []
        for name, stored in self._likely_schedules():
            try:
                record = Record.decode(stored.record)
            except InvalidValue:
                if self._mentions.are_in(name + b" " + (stored.record or b"")):
                    left.append(wire.to_text(name))
                continue
            if record.code and self._has(name, record.code.get("payload")):
                left.append(wire.to_text(name))
            if record.saved and self._has(name, record.saved.get("payload")):
                removed += self._dry_run or remove(wire.to_text(name))
            elif not self._dry_run:
                self._forget_last_tick(name, stored)
        return removed, left

    def _likely_schedules(self) -> Iterator[tuple[bytes, Stored]]:
        names = self._store.schedules.names()
        while page := [*islice(names, _NAMES)]:
            read = self._store.schedules.read(page)
            likely = {*self._wanted.sift([*page, *(stored.record or b"" for stored in read)])}
            for name, stored in zip(page, read, strict=True):
                # The last tick's task is a JSON text within JSON, so `sift` could not read it.
                if (
                    name in likely
                    or stored.record in likely
                    or b'"live":' in (stored.record or b"")
                ):
                    yield name, stored

    def _has(self, name: bytes, payload: object) -> bool:
        return self._wanted(b":" + name, None if payload is None else stringify(payload).encode())

    def _forget_last_tick(self, name: bytes, stored: Stored) -> None:
        """A schedule keeps that task for `overlap`, and its payload may have been another then."""
        while (record := Record.decode(stored.record)).live and self._wanted(record.live.encode()):
            write = replace(record, live=None).write(name, stored.due)
            if not self._store.schedules.apply([(stored, write)]):
                return
            [stored] = self._store.schedules.read([name])

    def _tasks(self) -> Count:
        store, wanted = self._store, self._wanted
        if self._dry_run:
            counts = []
            for place in search.places(store, wanted, "tasks"):
                counts.append(sum(self._remember(page.entries) for page in place.scan()))
            return Count(*counts)
        removal = Removal(store, wanted, self._note, reach="forget")
        removal.run(self._remember)
        for page in self._erasure.data():
            left_behind = [(0.0, task) for task, data in page.items() if wanted(task, data)]
            for chunk in chunked(left_behind, CHUNK):
                self._remember(chunk)
                removal.remove_tasks([task for _, task in chunk], "forget")
        return removal.removed

    def _remember(self, members: list[Entry]) -> int:
        self._digests.update(wire.digest(wire.first_attempt(member)) for _, member in members)
        return len(members)

    def _entries(self, key: bytes, is_theirs: Callable[[Entry], bool]) -> int:
        count = 0
        for page in self._store.reader.pages(key):
            theirs = [entry[1] for entry in page.entries if is_theirs(entry)]
            count += len(theirs) if self._dry_run else self._erasure.delete_entries(key, theirs)
        return count

    def _is_their_attempt(self, entry: Entry) -> bool:
        attempt = history.decode(entry[1])
        error = attempt.error.encode(errors="replace")
        if self._is_their_task(attempt.task, attempt.digest):
            return True
        if len(attempt.error) >= _LONG_ERROR:
            return self._mentions.may_be_in_the_start(error)
        return self._mentions.are_in(error)

    def _is_their_action(self, entry: Entry) -> bool:
        action = stored_actions.decode(*entry)
        if action.task:
            return self._is_their_task(action.task, action.digest)
        texts = (text.encode(errors="replace") for text in actions.texts_of(action))
        return actions.concerns(action, self._wanted) or any(map(self._is_in_a_filter, texts))

    def _is_in_a_filter(self, text: bytes) -> bool:
        return self._wanted(b":" + text) or self._mentions.are_in(text)

    def _is_their_task(self, task: bytes, digest: str) -> bool:
        """With a `digest`, only the start of the task was kept."""
        if (digest.encode() or wire.digest(task)) in self._digests:
            return True
        if digest:
            return self._mentions.may_be_in_the_start(task.partition(b":")[2])
        return self._wanted(task)
