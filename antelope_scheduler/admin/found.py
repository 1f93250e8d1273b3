"""The one kind of record that every place makes of what it holds, and that a filter judges."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from ..model import wire
from ..model.clock import score_datetime
from ..model.data import decode as decode_data
from ..model.error_text import ErrorText
from ..model.records import TaskRecord
from ..store import Store
from ..store.queue import Failure, member_of
from ..store.signatures import TaskState
from ..store.views import ClaimedTask


@dataclass(slots=True)
class Found:
    """One run of a task, or else an attempt, a changed task or a schedule in the same form."""

    state: str
    score: float  # when it is due, or when it failed
    member: bytes
    data: bytes | None = None  # It is JSON.
    error: ErrorText | None = None
    attempts: int = 0  # of a failure
    claim: ClaimedTask | None = None

    @property
    def at(self) -> datetime | None:
        return score_datetime(self.score)

    @property
    def is_removed(self) -> bool:
        """An attempt goes on running after its task has been removed."""
        return bool(self.claim and self.claim.removed)

    def with_data(self, data: bytes | None) -> "Found":
        return Found(
            self.state, self.score, self.member, data, self.error, self.attempts, self.claim
        )

    def record(self) -> TaskRecord:
        data = decode_data(self.data) if self.data else None
        if self.state == "failed":
            return Failure(self.score, self.member, self.attempts, self.error or "").record(data)
        retry, name, info = wire.split(self.member)
        handler_name, attempt = (None, None) if name is None else (wire.to_text(name), retry + 1)
        due_at = score_datetime(self.score)
        record = TaskRecord(handler_name, wire.to_text(info), self.state, attempt, due_at)
        record.error, record.data = self.error or None, data
        if claim := self.claim:
            record.worker, record.started_at = claim.worker, score_datetime(claim.claimed_at)
        return record


def runs_of(task: bytes, state: TaskState) -> list[Found]:
    """Those that wait in due order, then the one that runs, and then the failure."""
    runs = [
        Found("waiting", each.score, member_of(task, each.retry), state.data)
        for each in sorted(state.members, key=lambda member: member.score)
    ]
    if claim := state.claim:
        member = member_of(task, claim.retry)
        claimed = ClaimedTask(claim.score, member, claim.worker, claim.at, claim.is_removed)
        runs.append(Found("running", claim.score, member, state.data, claim=claimed))
    if state.failed_at is not None:
        runs.append(Found("failed", state.failed_at, task, state.data))
    return runs


def with_errors(store: Store, runs: list[Found]) -> list[Found]:
    """Give the failures and the waiting retries among these their errors."""
    failures = [run for run in runs if run.state == "failed"]
    retries = [run for run in runs if run.member[:6] == b"RETRY-" and run.state == "waiting"]
    fields = [wire.digest(run.member) for run in failures]
    fields += [wire.retry_field(run.member) for run in retries]
    for run, kept in zip(failures + retries, store.failures.errors(fields), strict=True):
        if kept:
            run.attempts, run.error = kept
    return runs


def with_data(store: Store, runs: list[Found]) -> Iterator[Found]:
    """Copies that have their data. They come one at a time, as each may have a mebibyte."""
    if not (runs and store.queue.has_data()):
        return iter(runs)
    texts = store.queue.read_data(tasks_of([run.member for run in runs]))
    return map(Found.with_data, runs, texts)


def tasks_of(members: Sequence[bytes]) -> list[bytes]:
    return [wire.first_attempt(m) if m[:6] == b"RETRY-" else m for m in members]
