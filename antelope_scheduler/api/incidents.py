"""The public calls with which one looks into a queue, and mends it after an incident."""

from collections.abc import Iterator
from typing import Unpack

from ..admin import Admin, inspection, ticks
from ..admin.audit import ActionRecord
from ..admin.filter import AttemptState, Conditions, Filter, State, score_of
from ..admin.groups import FailureGroup
from ..admin.inspection import Stats, WorkerRecord
from ..admin.ticks import UpcomingTick
from ..model import clock, wire
from ..model.clock import DueTime, Duration
from ..model.errors import InvalidValue
from ..model.records import TaskRecord
from .base import Base


class IncidentCalls(Base):
    """A part of `Scheduler`. `Conditions` has the keywords of the filter that these calls share."""

    def get_task(self, handler_name: str, task_info: str) -> TaskRecord | None:
        """The task if it is waiting, else if it is running, else if it has failed."""
        return Admin(self).get(handler_name, task_info)

    def list_tasks(
        self,
        handler_name: str | None = None,
        *,
        state: State | None = None,
        **conditions: Unpack[Conditions],
    ) -> Iterator[TaskRecord]:
        """Stream the waiting tasks in due order, then the running ones, then the failed ones."""
        return Admin(self).find(Filter(handler_name, state=state, **conditions))

    def list_attempts(
        self,
        handler_name: str | None = None,
        *,
        state: AttemptState | None = None,
        **conditions: Unpack[Conditions],
    ) -> Iterator[TaskRecord]:
        """Stream the history, oldest first. A record's `state` is the attempt's outcome."""
        return Admin(self).find(Filter(handler_name, state=state, **conditions), "attempts")

    def list_actions(
        self, handler_name: str | None = None, **conditions: Unpack[Conditions]
    ) -> Iterator[ActionRecord]:
        """Stream who removed, moved, retried or purged tasks, oldest first."""
        return Admin(self).find(Filter(handler_name, **conditions), "actions")

    def list_ticks(
        self, start: DueTime, end: DueTime, handler_name: str | None = None
    ) -> Iterator[UpcomingTick]:
        """Stream what the schedules will fire from `start` until before `end`, in order."""
        first, last = score_of("start", start), score_of("end", end)
        if last < first:
            raise InvalidValue(f"end {end} is before start {start}; swap them")
        if handler_name is not None:
            wire.encode("handler_name", handler_name)
        in_code = self._timetable.schedules.copy()
        return ticks.upcoming(self._store, in_code, first, last, handler_name)

    def group_failures(
        self, handler_name: str | None = None, **conditions: Unpack[Conditions]
    ) -> list[FailureGroup]:
        """The failed tasks by handler, exception type and where it was raised, largest first."""
        return Admin(self).groups(Filter(handler_name, **conditions))

    def retry_failed(
        self,
        handler_name: str | None = None,
        *,
        over: Duration | None = None,
        state: State | None = None,
        **conditions: Unpack[Conditions],
    ) -> int:
        """Queue failed tasks as first attempts: now, or spread `over` a time. Returns how many."""
        seconds = 0 if over is None else clock.seconds("over", over)
        wanted = Filter(handler_name, state=state, **conditions)
        return Admin(self).apply("retry", wanted, over=seconds).total

    def purge_failed(
        self,
        handler_name: str | None = None,
        *,
        older_than: Duration | None = None,
        state: State | None = None,
        **conditions: Unpack[Conditions],
    ) -> int:
        """Delete failed tasks. Returns how many."""
        wanted = Filter(handler_name, state=state, **conditions)
        if older_than is not None:
            wanted = wanted.older_than(clock.seconds("older_than", older_than))
        return Admin(self).apply("purge", wanted).total

    def list_workers(self) -> list[WorkerRecord]:
        """The listeners and `Worker`s of this queue, in any process."""
        return inspection.workers(self._store)

    def stats(self) -> Stats:
        """Counts and ages for the whole queue."""
        return inspection.stats(self._store)
