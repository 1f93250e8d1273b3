"""What is failing: the failed tasks, and those between retries, in groups with their messages."""

import heapq
import math
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime

from ..model import wire
from ..model.clock import monotonic, score_datetime
from ..model.error_text import ErrorText
from ..model.records import TaskRecord
from ..model.wire import Entry
from ..store import Store
from ..store.failures import Kind
from ..store.paging import chunked
from .filter import Filter
from .places import Failed, Waiting

_MESSAGES = 4  # in a group


@dataclass(frozen=True, slots=True)
class Message:
    """The tasks of a group whose errors have the same first line."""

    id: str  # for `group=`
    text: str
    count: int
    retrying: int
    last_failed_at: datetime | None


@dataclass(frozen=True, slots=True)
class FailureGroup:
    """The failed tasks of one handler whose exceptions have one type, and came from one place."""

    id: str  # for `group=`
    handler_name: str
    error_type: str | None
    raised_at: str | None  # `file:line in function`
    count: int
    first_failed_at: datetime | None
    last_failed_at: datetime | None
    example: TaskRecord  # the latest
    messages: tuple[Message, ...] = ()  # the commonest
    retrying: int = 0  # the tasks that are between retries, if those were asked for
    next_retry_at: datetime | None = None

    @property
    def with_other_messages(self) -> int:
        listed = sum(message.count + message.retrying for message in self.messages)
        return self.count + self.retrying - listed


@dataclass(slots=True)
class _Tally:
    failed: int = 0
    retrying: int = 0
    last: float = -math.inf  # the time of the latest failure


@dataclass(slots=True)
class _Group:
    latest: tuple[Failed | Waiting, Entry]
    first: float = math.inf
    last: float = -math.inf
    next_retry: float = math.inf
    by_line: defaultdict[str, _Tally] = field(default_factory=lambda: defaultdict(_Tally))


class Groups:
    """Counts the failed tasks that the filter selects, and on request those between retries."""

    def __init__(self, store: Store, wanted: Filter) -> None:
        self._store = store
        self._wanted = wanted
        self._groups: dict[Kind, _Group] = {}
        place = Failed(store, wanted)
        for entries, *_ in place.scan():
            for entry, error in zip(entries, store.failures.errors_of(entries), strict=True):
                self._add(place, entry, entry[1].partition(b":")[0], error, entry[0])

    def add_retries(self, seconds: float = math.inf) -> bool:
        """The soonest come first. Returns whether all were reached in so many seconds."""
        wanted, failures, deadline = self._wanted, self._store.failures, monotonic() + seconds
        if wanted.state not in (None, "waiting"):
            return True
        # A retry's error has its due time, so most of a large queue need not be read.
        due_times = [due for page in failures.retries() for due in page.values()]
        if not due_times:
            return True
        place, final = Waiting(self._store, wanted.narrowed(state="waiting")), max(due_times)
        place.wanted.reads_error = True  # Then it selects only the retries that have an error.
        for entries, last, _ in place.scan((min(due_times), b"")):
            errors = failures.errors([wire.retry_field(member) for _, member in entries])
            for entry, kept in zip(entries, errors, strict=True):
                if kept:
                    self._add(place, entry, wire.split(entry[1])[1] or b"", kept[1], kept[1].at)
            if last[0] > final:
                break
            if monotonic() > deadline:
                return False
        return True

    def _add(
        self, place: Failed | Waiting, entry: Entry, name: bytes, error: ErrorText, at: float | None
    ) -> None:
        kind = Kind(name, error.type, error.place)
        if not (group := self._groups.get(kind)):
            group = self._groups[kind] = _Group((place, entry))
        tally = group.by_line[error.line]
        if place.state == "failed":
            tally.failed += 1
        else:
            tally.retrying += 1
            group.next_retry = min(group.next_retry, entry[0])
        if at is not None:
            tally.last, group.first = max(tally.last, at), min(group.first, at)
            if at >= group.last:
                group.last, group.latest = at, (place, entry)

    def in_order(self) -> list[FailureGroup]:
        """Those that are still failing come first, and then the largest."""
        examples: dict[Entry, TaskRecord] = {}
        latest = [group.latest for group in self._groups.values()]
        for place in {place for place, _ in latest}:
            for chunk in chunked(entry for each, entry in latest if each is place):
                examples.update(zip(chunk, place.describe(chunk), strict=True))
        groups = [
            _describe(kind, group, examples[group.latest[1]])
            for kind, group in self._groups.items()
        ]
        return sorted(groups, key=lambda each: (not each.retrying, -each.count - each.retrying))


def _describe(kind: Kind, group: _Group, example: TaskRecord) -> FailureGroup:
    lines = group.by_line
    commonest = heapq.nlargest(
        _MESSAGES, lines.items(), key=lambda pair: (pair[1].failed + pair[1].retrying, pair[1].last)
    )
    messages = (
        Message(kind.id(line), line, tally.failed, tally.retrying, score_datetime(tally.last))
        for line, tally in commonest
    )
    return FailureGroup(
        kind.id(),
        wire.to_text(kind.handler),
        kind.type,
        kind.place,
        sum(tally.failed for tally in lines.values()),
        score_datetime(group.first),
        score_datetime(group.last),
        example,
        tuple(messages),
        sum(tally.retrying for tally in lines.values()),
        score_datetime(group.next_retry),
    )
