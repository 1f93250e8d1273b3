"""What a worker has yet to tell Redis about its leases, and how that is put into reports."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from operator import countOf
from typing import NamedTuple

from ..model import wire
from ..model.outcomes import Outcome
from . import tracebacks
from .paging import PAGE_BYTES, chunked
from .scripts import MOST_WORDS
from .signatures import Ending, Report, Traceback

# A task's index in its lease, the start of its attempt, and the entry as history.py encodes it.
HistoryEntry = tuple[int, float | bytes, bytes]

# These keep each command within MOST_WORDS.
_WORDS_FOR_REPORTS = MOST_WORDS - 100  # the rest is for the script's keys
_WORDS_PER_REPORT, _WORDS_PER_ENDING = 8, 10
_MOST_ENDINGS, _MOST_ENTRIES = 250, 1400  # in one report


class _Span(NamedTuple):
    """Neighbouring tasks, from the index `first` to `last`, that have the very same outcome."""

    first: int
    last: int
    outcome: Outcome


@dataclass
class _OfLease:
    spans: list[_Span] = field(default_factory=list)
    history: list[HistoryEntry] = field(default_factory=list)
    is_unseen: bool = False


class Unsent:
    """Each report stands alone, so Redis may get it twice, or forget it and get the next.

    It is cleared once Redis has answered, so a report that Redis forgets is never sent again.
    """

    def __init__(self) -> None:
        self._by_lease = defaultdict[bytes, _OfLease](_OfLease)

    def __bool__(self) -> bool:
        return bool(self._by_lease)

    def lease_ids(self) -> list[bytes]:
        return list(self._by_lease)

    def add_outcomes(self, lease_id: bytes, outcomes: dict[int, Outcome]) -> None:
        self._by_lease[lease_id].spans += _spans(outcomes)

    def add_history(self, lease_id: bytes, entries: Sequence[HistoryEntry]) -> None:
        self._by_lease[lease_id].history += entries

    def add_unseen(self, lease_id: bytes) -> None:
        """The claim may have run, but its reply never came."""
        self._by_lease[lease_id].is_unseen = True

    def clear(self) -> None:
        self._by_lease.clear()

    @property
    def has_results(self) -> bool:
        return any(unsent.spans for unsent in self._by_lease.values())

    @property
    def has_hand_backs(self) -> bool:
        return any(
            unsent.is_unseen or any(span.outcome.label == "handed_back" for span in unsent.spans)
            for unsent in self._by_lease.values()
        )

    def reports(self) -> Iterator[list[Report]]:
        """The reports, in groups that one command may carry."""
        group: list[Report] = []
        words = size = 0
        for lease_id, unsent in self._by_lease.items():
            for report in _reports(lease_id, unsent):
                if group and (words + _words(report) > _WORDS_FOR_REPORTS or size >= PAGE_BYTES):
                    yield group
                    group, words, size = [], 0, 0
                group.append(report)
                words += _words(report)
                size += sum(len(ending.data or b"") for ending in report.outcomes)
        if group:
            yield group


def _words(report: Report) -> int:
    return _WORDS_PER_REPORT + _WORDS_PER_ENDING * len(report.outcomes) + len(report.history)


def _reports(lease_id: bytes, unsent: _OfLease) -> Iterator[Report]:
    # The history comes first, as settling a task deletes the note that `forget` may have left.
    for start in range(0, len(unsent.history), _MOST_ENTRIES):
        indexes, times, entries = zip(*unsent.history[start : start + _MOST_ENTRIES], strict=True)
        words = [*times, *entries]
        words[::2], words[1::2] = times, entries
        yield Report(lease_id, history=words, history_indexes=str(indexes))
    in_order = sorted(unsent.spans, key=lambda span: span.first)
    for spans in chunked(in_order, _MOST_ENDINGS, lambda span: len(span.outcome.data or b"")):
        yield _report_of_endings(lease_id, spans)
    if unsent.is_unseen:
        yield Report(lease_id, is_unseen=True)


def _report_of_endings(lease_id: bytes, spans: list[_Span]) -> Report:
    endings, texts = [], set()
    for first, last, outcome in spans:
        detail = None
        if outcome.attempts:
            detail, text = tracebacks.pack(outcome.attempts, outcome.error)
            texts.add(text)
        ending = Ending(first, last, outcome.kind, outcome.at, detail, outcome.data, outcome.hold)
        endings.append(ending)
    return Report(lease_id, endings, [Traceback(wire.digest(text), text) for text in texts])


def _spans(outcomes: dict[int, Outcome]) -> Iterator[_Span]:
    if not outcomes:
        return
    indexes = sorted(outcomes)
    first = last = indexes[0]
    # In a backlog, all of a lease is mostly one span, which this finds without a loop in Python.
    if indexes[-1] - first + 1 == countOf(outcomes.values(), outcomes[first]):
        last, indexes = indexes[-1], []
    for index in indexes[1:]:
        if index != last + 1 or outcomes[index] is not outcomes[first]:
            yield _Span(first, last, outcomes[first])
            first = index
        last = index
    yield _Span(first, last, outcomes[first])
