"""What `get_task`, `list_workers` and `stats` report, and the holds on limits."""

from dataclasses import dataclass
from datetime import datetime

from ..model import wire
from ..model.clock import now_ms, score_datetime, to_datetime
from ..model.limits import Limit
from ..model.records import TaskRecord
from ..store import Store
from ..store.signatures import TaskState
from ..store.views import Counts
from .found import runs_of, with_errors


@dataclass(frozen=True)
class WorkerRecord:
    id: str
    handlers: frozenset[str]
    running: int
    host: str
    pid: int
    version: str
    started_at: datetime
    concurrency: int
    limits: dict[str, Limit]  # by handler name
    overdue: frozenset[str]  # the handlers of threads that are past their timeout


@dataclass(frozen=True)
class Stats(Counts):
    """`due` counts those of the waiting tasks whose time has come. Ages are in seconds."""

    workers: int
    handlers: frozenset[str]  # those that some live worker runs
    other_subscribers: int  # on the channel and none of ours: perhaps Node listeners


def first_records(store: Store, found: list[tuple[bytes, TaskState]]) -> list[TaskRecord | None]:
    """What `get_task` gives, for tasks whose states have been read."""
    firsts = [next(iter(runs_of(task, state)), None) for task, state in found]
    with_errors(store, [run for run in firsts if run])
    return [run.record() if run else None for run in firsts]


def workers(store: Store) -> list[WorkerRecord]:
    running, found = store.views.running_by_worker(), []
    for worker_id, handlers, details in store.roster.workers(now_ms()):
        known = {name: details[name] for name in ("host", "pid", "version", "concurrency")}
        known["started_at"] = to_datetime(details["started_at"])
        limits = details["limits"] | details.get("limits_by_value", {})
        known["limits"] = {name: Limit(**each) for name, each in limits.items()}
        known["overdue"] = frozenset(details["overdue"])
        found.append(WorkerRecord(worker_id, frozenset(handlers), running[worker_id], **known))
    return sorted(found, key=lambda worker: worker.id)


def stats(store: Store) -> Stats:
    counts, enrolled = store.views.counts(now_ms()), store.roster.workers(now_ms())
    return Stats(
        **vars(counts),
        workers=len(enrolled),
        handlers=frozenset(name for worker in enrolled for name in worker.handlers),
        other_subscribers=store.roster.other_subscribers(),
    )


@dataclass(frozen=True)
class HoldRecord:
    """An allowance that a handler has held with `Postpone(hold_limit=True)`."""

    limit_name: str
    handler_name: str  # of the task that asked for it
    value: str | None  # the field that the limit goes by, as a JSON object, if the task had it
    ends_at: datetime | None  # None if no datetime can hold it


def holds_in_force(store: Store) -> list[HoldRecord]:
    """The one that lasts longest is first."""
    now, records = now_ms(), []
    for hold in sorted(store.views.holds(), key=lambda hold: -hold.ends_at):
        handler_name, _, info = wire.to_text(hold.task).partition(":")
        if hold.ends_at > now:
            value, ends_at = None if info == "{}" else info, score_datetime(hold.ends_at)
            records.append(HoldRecord(hold.limit_name, handler_name, value, ends_at))
    return records


def end_holds(store: Store, handler_name: str, own_limit: Limit | None) -> bool:
    """End those on a handler's limit, which this process may not know. True if any has ended."""
    if not (holds := store.views.holds()):
        return False
    limits = [own_limit, *(each.limits.get(handler_name) for each in workers(store))]
    names = {limit.name for limit in limits if limit}
    names |= {
        hold.limit_name for hold in holds if hold.task.startswith(f"{handler_name}:".encode())
    }
    ended = [hold for hold in holds if hold.limit_name in names]
    store.queue.end_holds([hold.allowance for hold in ended])
    return any(hold.ends_at > now_ms() for hold in ended)
