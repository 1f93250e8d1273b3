"""What `list_tasks` and `stats` report."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from . import wire
from .clock import now_ms, score_datetime
from .errors import InvalidValue
from .store import Store
from .store.overview import Counts

STATES = ("waiting", "running", "failed")


@dataclass(frozen=True, slots=True)
class TaskRecord:
    """A field is None where it is unknown. A member with no `:` has no `handler_name`."""

    handler_name: str | None
    task_info: str
    state: str
    attempt: int | None
    due_at: datetime | None
    error: str | None = None
    failed_at: datetime | None = None


@dataclass(frozen=True)
class Stats(Counts):
    """`due` counts those of the waiting tasks whose time has come. Ages are in seconds."""

    workers: int
    handlers: frozenset[str]  # those that some live worker runs
    other_subscribers: int  # on the channel and none of ours: perhaps Node listeners


class Filter:
    """Selects members by handler name and by a substring of the info."""

    def __init__(self, handler_name: str | None, match: str | None) -> None:
        self._name = None if handler_name is None else wire.encode("handler_name", handler_name)
        self._match = b"" if match is None else wire.encode("match", match)

    def __call__(self, member: bytes) -> bool:
        if self._name is None and not self._match:
            return True
        if self._match not in member:
            return False
        _, name, info = wire.split(member)
        return self._name in (None, name) and self._match in info


def records(store: Store, wanted: Filter, state: str | None) -> Iterator[TaskRecord]:
    """Checks `state` at once, and reads as it is iterated."""
    chosen = state.strip().lower() if isinstance(state, str) else state
    if chosen is not None and chosen not in STATES:
        raise InvalidValue(f"state {state!r} is unknown; pass 'waiting', 'running' or 'failed'")
    return (
        record
        for each in ((chosen,) if chosen else STATES)
        for record in (_failed(store, wanted) if each == "failed" else _queued(store, wanted, each))
    )


def _queued(store: Store, wanted: Filter, state: str) -> Iterator[TaskRecord]:
    entries = store.overview.waiting() if state == "waiting" else store.overview.running()
    for score, member in entries:
        if wanted(member):
            retry, name, info = wire.split(member)
            handler_name, attempt = (
                (None, None) if name is None else (wire.to_text(name), retry + 1)
            )
            yield TaskRecord(
                handler_name, wire.to_text(info), state, attempt, score_datetime(score)
            )


def _failed(store: Store, wanted: Filter) -> Iterator[TaskRecord]:
    for failure in store.failures:
        if wanted(failure.task):
            name, _, info = wire.to_text(failure.task).partition(":")
            end = failure.outcome
            yield TaskRecord(
                name, info, "failed", end.attempts, None, end.error, score_datetime(end.at)
            )


def stats(store: Store) -> Stats:
    counts, workers = store.overview.counts(now_ms()), store.roster.workers()
    return Stats(
        **vars(counts),
        workers=len(workers),
        handlers=frozenset().union(*workers),
        other_subscribers=store.roster.other_subscribers(),
    )
