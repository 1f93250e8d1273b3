"""What is failing: the failed tasks, and those between retries, in groups with their messages."""

import heapq
import math
from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime

from ..model import wire
from ..model.clock import monotonic, score_datetime
from ..model.error_text import ErrorText
from ..model.records import TaskRecord
from ..store import Store
from ..store.failures import Kind
from .filter import Filter
from .found import Found, with_data, with_errors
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
    """One group while it is being counted. The three dictionaries go by the errors' lines."""

    latest: Found
    first: float = math.inf  # the times of its failures
    last: float = -math.inf
    next_retry: float = math.inf
    tasks: Counter[str] = field(default_factory=Counter)
    retrying: Counter[str] = field(default_factory=Counter)
    last_failed: dict[str, float] = field(default_factory=dict)

    def add(self, run: Found, line: str, failed_at: float | None) -> None:
        self.tasks[line] = self.tasks.get(line, 0) + 1
        if run.state == "waiting":
            self.retrying[line] += 1
            self.next_retry = min(self.next_retry, run.score)
        if failed_at is not None:
            self.last_failed[line] = max(failed_at, self.last_failed.get(line, failed_at))
            self.first = min(self.first, failed_at)
            if failed_at >= self.last:
                self.last, self.latest = failed_at, run

    def describe(self, kind: Kind, example: TaskRecord) -> FailureGroup:
        ranked = (
            (n, self.last_failed.get(line, -math.inf), line) for line, n in self.tasks.items()
        )
        messages = []
        for count, last, line in heapq.nlargest(_MESSAGES, ranked):
            retrying, at = self.retrying[line], score_datetime(last)
            messages.append(Message(kind.id(line), line, count - retrying, retrying, at))
        return FailureGroup(
            kind.id(),
            wire.to_text(kind.handler),
            kind.type,
            kind.place,
            self.tasks.total() - self.retrying.total(),
            score_datetime(self.first),
            score_datetime(self.last),
            example,
            tuple(messages),
            self.retrying.total(),
            score_datetime(self.next_retry),
        )


class Groups:
    """Counts the failed tasks that the filter selects, and on request those between retries."""

    def __init__(self, store: Store, wanted: Filter) -> None:
        self._store = store
        self._wanted = wanted
        self._tallies: dict[tuple[bytes, str | None, str | None], _Tally] = {}  # by `Kind`
        place = Failed(store, wanted)
        for page in place.scan():
            for run in with_errors(store, place.runs(page.entries)):
                self._add(run, run.error or ErrorText(), run.score)

    def add_retries(self, seconds: float = math.inf) -> bool:
        """The soonest come first. Returns whether all were reached in so many seconds."""
        store, wanted, deadline = self._store, self._wanted, monotonic() + seconds
        # A retry's error has its due time, so most of a large queue need not be read.
        due_times = [due for page in store.failures.retries() for due in page.values()]
        if not due_times or wanted.state not in (None, "waiting"):
            return True
        place, final = Waiting(store, wanted.narrowed(state="waiting")), max(due_times)
        place.wanted.reads_error = True  # Then it passes quickly over all but the retries.
        for page in place.scan((min(due_times), b"")):
            for run in with_errors(store, place.runs(page.entries)):
                if run.error:
                    self._add(run, run.error, run.error.at)
            if page.last[0] > final:
                break
            if monotonic() > deadline:
                return False
        return True

    def _add(self, run: Found, error: ErrorText, failed_at: float | None) -> None:
        kind = wire.split(run.member)[1] or b"", error.type, error.place
        if kind not in self._tallies:
            self._tallies[kind] = _Tally(run)
        self._tallies[kind].add(run, error.line, failed_at)

    def in_order(self) -> list[FailureGroup]:
        """Those that are still failing come first, and then the largest."""
        examples = with_data(self._store, [tally.latest for tally in self._tallies.values()])
        groups = [
            tally.describe(Kind(*kind), example.record())
            for (kind, tally), example in zip(self._tallies.items(), examples, strict=True)
        ]
        return sorted(groups, key=lambda each: (not each.retrying, -each.count - each.retrying))
