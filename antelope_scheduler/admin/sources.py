"""The places where a search looks. Each can be read from a cursor, a stretch at a time."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from itertools import repeat
from typing import Any, Generic, TypeVar

from ..model import wire
from ..model.clock import score_datetime
from ..model.data import decode as decode_data
from ..model.records import TaskRecord
from ..model.wire import PARKING, Entry
from ..store import Store
from ..store.admin import actions as stored_actions
from ..store.admin.scanning import Sieve, Stretch
from ..store.failures import Kind
from ..store.history import Attempt, decode
from ..store.paging import chunked
from ..store.queue import Failure
from . import actions
from .actions import ActionRecord
from .filter import Filter

Item = TypeVar("Item")
_Data = dict[str, Any] | None


class Source(ABC, Generic[Item]):
    state: str  # as `Filter.admits` takes it

    def __init__(self, store: Store, wanted: Filter, newest_first: bool = False) -> None:
        self.store = store
        self.wanted = wanted
        self.newest_first = newest_first  # only the histories can be read that way
        self._scanner = store.scanner

    def scan(self, after: Entry | None = None) -> Iterator[Stretch]:
        """The entries that the filter selects."""
        if self.wanted.admits(self.state):
            for stretch in self.read(after):
                yield stretch._replace(found=self.choose(stretch.found))

    @abstractmethod
    def read(self, after: Entry | None) -> Iterator[Stretch]:
        """The entries that the filter might select."""

    @abstractmethod
    def choose(self, entries: list[Entry]) -> list[Entry]: ...

    @abstractmethod
    def describe(self, entries: list[Entry]) -> Iterable[Item]: ...


class Tasks(Source[TaskRecord]):
    """A source whose entries are members, as the queue has them."""

    def choose(self, entries: list[Entry]) -> list[Entry]:
        wanted = self.wanted
        if not (wanted.reads_member and entries):
            return entries
        likely = set(self._sieve([member for _, member in entries]))
        entries = [entry for entry in entries if entry[1] in likely] if likely else []
        if wanted.info is None and not wanted.reads_data and b":" not in (wanted.name or b""):
            # The sieve has compared the names, except those of retries.
            return [e for e in entries if not e[1].startswith(b"RETRY-") or wanted(e[1])]
        data = self._data([m for _, m in entries]) if wanted.reads_data else repeat(None)
        return [entry for entry, text in zip(entries, data, strict=False) if wanted(entry[1], text)]

    def describe(self, entries: list[Entry]) -> Iterator[TaskRecord]:
        """One at a time, as each may have a mebibyte of data."""
        data = map(decode_data, self._data([member for _, member in entries]))
        return self._records(entries, data)

    @abstractmethod
    def _records(self, entries: list[Entry], data: Iterator[_Data]) -> Iterator[TaskRecord]:
        """`data` gives each entry's in turn."""

    def _data(self, members: Sequence[bytes]) -> Iterator[bytes | None]:
        if not (members and self.store.queue.has_data()):
            return repeat(None)
        return self.store.queue.read_data(_tasks_of(members))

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
        for texts in self._scanner.data_pages(_tasks_of(members)):
            found = set(wanted.sift([text for text in texts if text]))
            if found:
                likely.update(members[done + at] for at, text in enumerate(texts) if text in found)
            done += len(texts)
        return [member for member in members if member in likely]

    def _sieve_if_any(self) -> Sieve | None:
        """None if it would keep every member, as reading all the scores at once is then quicker."""
        return self._sieve if self.wanted.reads_member else None


class Waiting(Tasks):
    state = "waiting"

    def read(self, after: Entry | None) -> Iterator[Stretch]:
        wanted = self.wanted
        if after is None and wanted.due_after > -math.inf:
            after = (wanted.due_after, b"")
        sieve = _retries if wanted.reads_error else self._sieve_if_any()
        return self._scanner.forwards(self.store.keys.queue, after, sieve, wanted.due_before)

    def choose(self, entries: list[Entry]) -> list[Entry]:
        wanted = self.wanted
        chosen = [entry for entry in entries if entry[1] != PARKING]
        if wanted.given.keys() & {"due_after", "due_before"}:
            chosen = [entry for entry in chosen if wanted.fits_due_time(entry[0])]
        chosen = super().choose(chosen)
        if not wanted.reads_error:
            return chosen
        errors = self._errors(chosen)
        return [entry for entry in chosen if wanted.fits_error(errors.get(entry[1]))]

    def _records(self, entries: list[Entry], data: Iterator[_Data]) -> Iterator[TaskRecord]:
        errors = self._errors(entries)
        for score, member in entries:
            yield member_record(member, "waiting", score, error=errors.get(member), data=next(data))

    def _errors(self, entries: list[Entry]) -> dict[bytes, str]:
        retries = _retries([member for _, member in entries])
        kept = self.store.failures.errors([*map(wire.retry_field, retries)])
        return {m: error[1] for m, error in zip(retries, kept, strict=True) if error and error[1]}


class Running(Tasks):
    state = "running"

    def read(self, after: Entry | None) -> Iterator[Stretch]:
        self._claimed = {(each.score, each.member): each for each in self.store.views.running()}
        entries = sorted(entry for entry in self._claimed if after is None or entry > after)
        return (Stretch(chunk, chunk[-1], len(chunk)) for chunk in chunked(entries))

    def _records(self, entries: list[Entry], data: Iterator[_Data]) -> Iterator[TaskRecord]:
        for claimed in map(self._claimed.__getitem__, entries):
            details = {"worker": claimed.worker, "started_at": score_datetime(claimed.claimed_at)}
            yield member_record(
                claimed.member, "running", claimed.score, data=next(data), **details
            )


class Failed(Tasks):
    state = "failed"

    def read(self, after: Entry | None) -> Iterator[Stretch]:
        key, below = self.store.keys.failures, self.wanted.failed_below
        return self._scanner.forwards(key, after, self._sieve_if_any(), below)

    def choose(self, entries: list[Entry]) -> list[Entry]:
        wanted, failures = self.wanted, self.store.failures
        chosen = super().choose([entry for entry in entries if entry[0] < wanted.failed_below])
        if wanted.group is not None:
            kinds = zip(chosen, failures.kinds(chosen), strict=True)
            chosen = [entry for entry, kind in kinds if group_id(kind) == wanted.group]
        if "error" in wanted.given:
            described = failures.described(chosen)
            chosen = [(each.at, each.task) for each in described if wanted.fits_error(each.error)]
        return chosen

    def _records(self, entries: list[Entry], data: Iterator[_Data]) -> Iterator[TaskRecord]:
        return map(failure_record, self.store.failures.described(entries), data)


class _History(Source[Item]):
    state = "attempt"

    def _read(self, key: bytes, after: Entry | None) -> Iterator[Stretch]:
        if self.newest_first:
            return self._scanner.backwards(key, after)
        return self._scanner.forwards(key, after)


class Attempts(_History[TaskRecord]):
    def read(self, after: Entry | None) -> Iterator[Stretch]:
        return self._read(self.store.keys.history, after)

    def choose(self, entries: list[Entry]) -> list[Entry]:
        if not self.wanted.given:
            return entries
        if self.wanted.info is None:  # The text might be in the part of an info that was cut.
            likely = set(self.wanted.sift([entry for _, entry in entries]))
            entries = [entry for entry in entries if entry[1] in likely]
        return [entry for entry in entries if self._fits(decode(entry[1]))]

    def _fits(self, attempt: Attempt) -> bool:
        wanted = self.wanted
        return (
            wanted.state in (None, attempt.outcome)
            and wanted(actions.uncut(attempt.task, attempt.digest, wanted))
            and wanted.fits_error(attempt.error or None)
        )

    def describe(self, entries: list[Entry]) -> list[TaskRecord]:
        return [_attempt_record(decode(entry)) for _, entry in entries]


class Actions(_History[ActionRecord]):
    def read(self, after: Entry | None) -> Iterator[Stretch]:
        return self._read(self.store.keys.actions, after)

    def choose(self, entries: list[Entry]) -> list[Entry]:
        if self.wanted.state or self.wanted.reads_error:
            return []
        return [e for e in entries if actions.concerns(stored_actions.decode(*e), self.wanted)]

    def describe(self, entries: list[Entry]) -> list[ActionRecord]:
        return [actions.describe(stored_actions.decode(*entry)) for entry in entries]


def group_id(kind: Kind) -> str:
    return wire.digest(repr(tuple(kind)).encode()).decode()


def _tasks_of(members: Sequence[bytes]) -> list[bytes]:
    return [wire.first_attempt(m) if m[:6] == b"RETRY-" else m for m in members]


def _retries(members: Sequence[bytes]) -> list[bytes]:
    return [member for member in members if member.startswith(b"RETRY-")]


def member_record(member: bytes, state: str, score: float, **details: Any) -> TaskRecord:
    retry, name, info = wire.split(member)
    handler_name, attempt = (None, None) if name is None else (wire.to_text(name), retry + 1)
    due_at = score_datetime(score)
    return TaskRecord(handler_name, wire.to_text(info), state, attempt, due_at, **details)


def failure_record(failure: Failure, data: _Data) -> TaskRecord:
    name, _, info = wire.to_text(failure.task).partition(":")
    attempts, at = failure.attempts or None, score_datetime(failure.at)
    return TaskRecord(name, info, "failed", attempts, None, failure.error or None, at, data=data)


def _attempt_record(attempt: Attempt) -> TaskRecord:
    name, _, info = attempt.task.partition(b":")
    due = attempt.due
    return TaskRecord(
        wire.to_text(name),
        actions.kept_text(info, attempt.digest),
        attempt.outcome,
        attempt.attempt,
        None if due is None else score_datetime(due),
        error=attempt.error or None,
        worker=attempt.worker,
        started_at=score_datetime(attempt.started_at),
        duration=attempt.duration,
        lateness=max(0, attempt.started_at - due) / 1000 if due and due > 0 else None,
    )
