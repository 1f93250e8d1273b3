"""The places where a search looks. Each says which of its entries a filter selects."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import dropwhile, islice, repeat
from typing import Any

from ..model import wire
from ..model.clock import now_ms, score_datetime
from ..model.data import decode as decode_data
from ..model.error_text import ErrorText
from ..model.js_json import stringify
from ..model.records import TaskRecord
from ..model.wire import PARKING, Entry
from ..schedules.views import View, views
from ..store import Store
from ..store.paging import Page, chunked
from ..store.queue import Failure
from .filter import Filter

_NAMES = 200  # schedules in one read


@dataclass
class Count:
    """Of the tasks that were found or changed, by their state."""

    waiting: int = 0
    running: int = 0
    failed: int = 0
    fingerprint: int = field(default=0, compare=False)  # of those found, and their times

    @property
    def total(self) -> int:
        return self.waiting + self.running + self.failed


class Place(ABC):
    state = "attempt"  # as `Filter.admits` takes it

    def __init__(self, store: Store, wanted: Filter, newest_first: bool = False) -> None:
        self.store = store
        self.wanted = wanted
        self.newest_first = newest_first  # Only the histories can be read that way.

    def scan(self, after: Entry | None = None) -> Iterator[Page]:
        """The entries that the filter selects."""
        if self.wanted.admits(self.state):
            for page in self.read(after):
                yield page._replace(entries=self.choose(page.entries))

    @abstractmethod
    def read(self, after: Entry | None) -> Iterator[Page]:
        """The entries that the filter might select."""

    @abstractmethod
    def choose(self, entries: list[Entry]) -> list[Entry]: ...

    @abstractmethod
    def describe(self, entries: list[Entry]) -> Iterable[Any]:
        """Their records. They come one at a time where each may have a mebibyte of data."""


class _Tasks(Place):
    """A place whose entries are members, as the queue has them."""

    def choose(self, entries: list[Entry]) -> list[Entry]:
        wanted = self.wanted
        if not (wanted.reads_member and entries):
            return entries
        sieved = self._sieve([member for _, member in entries])
        if len(sieved) < len(entries):
            likely = set(sieved)
            entries = [entry for entry in entries if entry[1] in likely]
        if wanted.given.keys() <= {"handler_name", "state"} and b":" not in (wanted.name or b""):
            # The sieve has compared the names, except those of retries.
            return [e for e in entries if not e[1].startswith(b"RETRY-") or wanted(e[1])]
        data = self._data(entries) if wanted.reads_data else repeat(None)
        return [entry for entry, text in zip(entries, data, strict=False) if wanted(entry[1], text)]

    def _data(self, entries: list[Entry]) -> Iterator[bytes | None]:
        if not (entries and self.store.queue.has_data()):
            return repeat(None)
        return self.store.queue.read_data(_tasks_of([member for _, member in entries]))

    def _sieve(self, members: Sequence[bytes]) -> list[bytes]:
        """Leaves out what the filter is sure not to select, and is much quicker than that."""
        wanted = self.wanted
        if wanted.info is not None:
            members = [member for member in members if member.endswith(wanted.info)]
        if wanted.name is not None:
            starts = (wanted.name + b":", b"RETRY-")
            members = [member for member in members if member.startswith(starts)]
        kept = wanted.sift(members)
        if not (wanted.reads_data and members and self.store.queue.has_data()):
            return kept
        likely, done = set(kept), 0
        for texts in self.store.views.data_pages(_tasks_of(members)):
            found = set(wanted.sift([text for text in texts if text]))
            if found:
                likely.update(members[done + at] for at, text in enumerate(texts) if text in found)
            done += len(texts)
        return [member for member in members if member in likely]


class Waiting(_Tasks):
    state = "waiting"

    def read(self, after: Entry | None) -> Iterator[Page]:
        wanted = self.wanted
        sieve = _retries if wanted.reads_error else self._sieve if wanted.reads_member else None
        start = after or (wanted.due_after, b"")
        return self.store.reader.pages(self.store.keys.queue, start, wanted.due_before, sieve)

    def choose(self, entries: list[Entry]) -> list[Entry]:
        wanted = self.wanted
        chosen = [entry for entry in entries if entry[1] != PARKING]
        if wanted.given.keys() & {"due_after", "due_before"}:
            chosen = [entry for entry in chosen if wanted.fits_due_time(entry[0])]
        chosen = super().choose(chosen)
        if not wanted.reads_error:
            return chosen
        errors = self._errors(chosen)
        return [e for e in chosen if e[1] in errors and wanted.fits_failure(e[1], errors[e[1]])]

    def describe(self, entries: list[Entry]) -> Iterator[TaskRecord]:
        errors, data = self._errors(entries), map(decode_data, self._data(entries))
        for score, member in entries:
            yield member_record(member, "waiting", score, errors.get(member), next(data))

    def _errors(self, entries: list[Entry]) -> dict[bytes, ErrorText]:
        retries = _retries([member for _, member in entries])
        kept = self.store.failures.errors([*map(wire.retry_field, retries)])
        return {m: error[1] for m, error in zip(retries, kept, strict=True) if error and error[1]}


class Running(_Tasks):
    state = "running"

    def read(self, after: Entry | None) -> Iterator[Page]:
        self._claimed = {(each.score, each.member): each for each in self.store.views.running()}
        entries = sorted(entry for entry in self._claimed if after is None or entry > after)
        return (Page(chunk, chunk[-1], len(chunk)) for chunk in chunked(entries))

    def describe(self, entries: list[Entry]) -> Iterator[TaskRecord]:
        data = map(decode_data, self._data(entries))
        for score, member, worker, at, _ in map(self._claimed.__getitem__, entries):
            yield member_record(
                member, "running", score, None, next(data), worker, score_datetime(at)
            )


class Failed(_Tasks):
    state = "failed"

    def read(self, after: Entry | None) -> Iterator[Page]:
        sieve = self._sieve if self.wanted.reads_member else None
        return self.store.reader.pages(
            self.store.keys.failures, after, self.wanted.failed_below, sieve
        )

    def choose(self, entries: list[Entry]) -> list[Entry]:
        wanted, failures = self.wanted, self.store.failures
        chosen = super().choose([entry for entry in entries if entry[0] < wanted.failed_below])
        if not wanted.reads_error:
            return chosen
        pairs = zip(chosen, failures.errors_of(chosen), strict=True)
        return [entry for entry, error in pairs if wanted.fits_failure(entry[1], error)]

    def describe(self, entries: list[Entry]) -> Iterator[TaskRecord]:
        data = map(decode_data, self._data(entries))
        return map(Failure.record, self.store.failures.described(entries), data)


class KnownSchedules(Place):
    """`match` looks in the name and the payload, and `where` in the payload."""

    def read(self, after: Entry | None) -> Iterator[Page]:
        names = self.store.schedules.names()
        if after:
            names = dropwhile(lambda name: name <= after[1], names)
        while page := [(0.0, name) for name in islice(names, _NAMES)]:
            yield Page(page, page[-1], len(page))

    def choose(self, entries: list[Entry]) -> list[Entry]:
        wanted = self.wanted
        if wanted.state or wanted.reads_error or wanted.info is not None:
            return []
        if not wanted.reads_data:
            return entries  # `describe` leaves out those of other handlers.
        # Building a schedule takes far longer than a look at its text.
        stored = self.store.schedules.read([name for _, name in entries])
        pairs = zip(entries, stored, strict=True)
        return [entry for entry, each in pairs if wanted.sift([entry[1], each.record or b""])]

    def describe(self, entries: list[Entry]) -> Iterator[View]:
        handler_name, names = self.wanted.given.get("handler_name"), [name for _, name in entries]
        return filter(self._fits, views(self.store, {}, now_ms(), handler_name, names))

    def _fits(self, found: View) -> bool:
        record, schedule = found
        payload = stringify(schedule.payload).encode() if schedule else None
        member = f"{record.handler_name or ''}:{record.name}"
        return self.wanted(member.encode(errors="surrogateescape"), payload)


def _tasks_of(members: Sequence[bytes]) -> list[bytes]:
    return [wire.first_attempt(m) if m[:6] == b"RETRY-" else m for m in members]


def _retries(members: Sequence[bytes]) -> list[bytes]:
    return [member for member in members if member.startswith(b"RETRY-")]


def member_record(
    member: bytes,
    state: str,
    score: float,
    error: str | None = None,
    data: dict[str, Any] | None = None,
    worker: str | None = None,
    started_at: datetime | None = None,
) -> TaskRecord:
    retry, name, info = wire.split(member)
    handler_name, attempt = (None, None) if name is None else (wire.to_text(name), retry + 1)
    due_at = score_datetime(score)
    text = wire.to_text(info)
    # A listing makes one for every task, and keywords would slow that by a tenth.
    return TaskRecord(
        handler_name,
        text,
        state,
        attempt,
        due_at,
        error,
        None,
        worker,
        started_at,
        None,
        None,
        data,
    )
