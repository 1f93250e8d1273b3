"""The places where a search looks. Each reads its entries, and has the filter judge them."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from ..model.clock import now_ms
from ..model.js_json import stringify
from ..model.records import TaskRecord
from ..model.wire import PARKING, Entry
from ..schedules.views import View, views
from ..store import Store
from ..store.paging import Page, Sieve, chunked
from ..store.views import ClaimedTask
from .filter import Filter
from .found import Found, tasks_of, with_data, with_errors

_PAGE = 200  # running tasks, or schedules


@dataclass
class Count:
    """Of the tasks that were found or changed, by their state."""

    waiting: int = 0
    running: int = 0
    failed: int = 0
    _: KW_ONLY
    fingerprint: int = field(default=0, compare=False)  # of those found, and their times
    action_id: str | None = field(default=None, compare=False)  # of a change, in the history

    @property
    def total(self) -> int:
        return self.waiting + self.running + self.failed


class Place(ABC):
    name: str  # as `Filter.admits` takes it

    def __init__(self, store: Store, wanted: Filter, newest_first: bool = False) -> None:
        self.store = store
        self.wanted = wanted
        self.newest_first = newest_first  # Only the histories can be read that way.

    def scan(self, after: Entry | None = None) -> Iterator[Page]:
        """The entries that the filter selects."""
        if self.wanted.admits(self.name):
            for page in self.read(after):
                yield page._replace(entries=self.choose(page.entries))

    @abstractmethod
    def read(self, after: Entry | None) -> Iterator[Page]:
        """The entries that the filter might select."""

    @abstractmethod
    def choose(self, entries: list[Entry]) -> list[Entry]:
        """Those that `Filter.selects`. A place may first sift them, which is much quicker."""

    @abstractmethod
    def describe(self, entries: list[Entry]) -> Iterable[Any]:
        """The records that callers get."""


class Tasks(Place):
    """A place whose entries are members, as the queue has them. Its name is their state."""

    def runs(self, entries: list[Entry]) -> list[Found]:
        return [Found(self.name, score, member) for score, member in entries]

    def choose(self, entries: list[Entry]) -> list[Entry]:
        wanted, store = self.wanted, self.store
        entries = [entry for entry in entries if entry[1] != PARKING]
        if sieve := self.sieve:
            likely = set(sieve([member for _, member in entries]))
            entries = [entry for entry in entries if entry[1] in likely]
        if wanted.given.keys() <= {"handler_name", "state"}:  # Then the sieve was exact.
            return entries
        runs = with_errors(store, self.runs(entries)) if wanted.reads_error else self.runs(entries)
        judged = with_data(store, runs) if wanted.reads_data else runs
        return [(run.score, run.member) for run in judged if wanted.selects(run)]

    def describe(self, entries: list[Entry]) -> Iterator[TaskRecord]:
        runs = with_errors(self.store, self.runs(entries))
        return map(Found.record, with_data(self.store, runs))

    @property
    def sieve(self) -> Sieve | None:
        return self._sift if self.wanted.reads_text else None

    def _sift(self, members: Sequence[bytes]) -> list[bytes]:
        wanted = self.wanted
        members = wanted.sift_by_identity(members)
        kept = wanted.sift(members)
        if not (wanted.reads_data and members and self.store.queue.has_data()):
            return kept
        likely, done = set(kept), 0
        for texts in self.store.views.data_pages(tasks_of(members)):
            found = set(wanted.sift([text for text in texts if text]))
            if found:
                likely.update(members[done + at] for at, text in enumerate(texts) if text in found)
            done += len(texts)
        return [member for member in members if member in likely]


class Waiting(Tasks):
    name = "waiting"

    def read(self, after: Entry | None) -> Iterator[Page]:
        start, below = after or (self.wanted.due_after, b""), self.wanted.due_before
        sieve = _retries if self.wanted.reads_error else self.sieve
        return self.store.reader.pages(self.store.keys.queue, start, below, sieve)


def _retries(members: Sequence[bytes]) -> list[bytes]:
    """No other waiting task has an error."""
    return [member for member in members if member.startswith(b"RETRY-")]


class Running(Tasks):
    name = "running"
    _claims: Mapping[Entry, ClaimedTask] = {}  # as they were last read

    def read(self, after: Entry | None) -> Iterator[Page]:
        self._claims = {(each.score, each.member): each for each in self.store.views.running()}
        return _in_pages(sorted(self._claims), after)

    def runs(self, entries: list[Entry]) -> list[Found]:
        return [Found(self.name, *entry, claim=self._claims.get(entry)) for entry in entries]


class Failed(Tasks):
    name = "failed"

    def read(self, after: Entry | None) -> Iterator[Page]:
        key, below = self.store.keys.failures, self.wanted.failed_below
        return self.store.reader.pages(key, after, below, self.sieve)


class KnownSchedules(Place):
    """A schedule is judged as a task whose info is its name, and whose data is its payload."""

    name = "schedules"

    def read(self, after: Entry | None) -> Iterator[Page]:
        return _in_pages(((0.0, name) for name in self.store.schedules.names()), after)

    def choose(self, entries: list[Entry]) -> list[Entry]:
        wanted = self.wanted
        if wanted.given.keys() <= {"handler_name"}:
            return entries  # `describe` leaves out those of other handlers.
        # Building a schedule takes far longer than a look at its text.
        stored = self.store.schedules.read([name for _, name in entries])
        pairs = zip(entries, stored, strict=True)
        likely = [entry for entry, each in pairs if wanted.sift([entry[1], each.record or b""])]
        chosen = []
        for record, schedule in self.describe(likely):
            name = record.name.encode(errors="surrogateescape")
            member = (record.handler_name or "").encode(errors="surrogateescape") + b":" + name
            payload = stringify(schedule.payload).encode() if schedule else None
            if wanted.selects(Found(self.name, 0, member, payload)):
                chosen.append((0.0, name))
        return chosen

    def describe(self, entries: list[Entry]) -> Iterator[View]:
        handler_name, names = self.wanted.given.get("handler_name"), [name for _, name in entries]
        return views(self.store, {}, now_ms(), handler_name, names)


def _in_pages(entries: Iterable[Entry], after: Entry | None) -> Iterator[Page]:
    rest = (entry for entry in entries if after is None or entry > after)
    return (Page(chunk, chunk[-1], len(chunk)) for chunk in chunked(rest, _PAGE))
