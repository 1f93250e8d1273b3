"""The public calls that set handlers, change tasks and schedules, and run workers."""

from collections.abc import Callable, Iterable, Iterator, Sized
from datetime import datetime
from typing import TypedDict, TypeVar, Unpack

from ..admin import Admin, actions
from ..admin.filter import Conditions, Filter, State, Where, stored_task
from ..admin.forgetting import Forgotten
from ..admin.inspection import end_holds
from ..admin.removal import removing
from ..model import wire
from ..model.clock import DueTime, Duration, due_score
from ..model.data import Data
from ..model.errors import InvalidType
from ..model.handlers import (
    DEFAULT_WAIT,
    Handler,
    HandlerFunction,
    Middleware,
    OnFailure,
    WaitStrategy,
)
from ..model.limits import Limit
from ..model.outbox import NO_TASK, open_transaction, refuse_in_transaction
from ..schedules.control import ScheduleChange
from ..schedules.schedule import Schedule
from ..schedules.views import ScheduleRecord
from ..store.paging import Ahead
from ..store.queue import Change
from ..worker.options import WorkerOptions
from . import adding
from .adding import NewTask, Replace
from .base import check_limit
from .incidents import IncidentCalls

Function = TypeVar("Function", bound=HandlerFunction)
Alert = TypeVar("Alert", bound=OnFailure)


class HandlerOptions(TypedDict, total=False):
    """The keywords of `set_handler`, which the decorators hand on to it."""

    retries: int
    wait: Duration | WaitStrategy
    timeout: Duration | None
    limit: Limit | None


class Calls(IncidentCalls):
    """A `Scheduler` without its `aio`."""

    def set_handler(
        self,
        name: str,
        handler: HandlerFunction,
        *,
        retries: int = wire.NODE_RETRIES,
        wait: Duration | WaitStrategy = DEFAULT_WAIT,
        timeout: Duration | None = None,
        limit: Limit | None = None,
    ) -> None:
        """Run `handler(task_info)` for tasks of this name. It may be a `def` or an `async def`."""
        checked = Handler.checked(name, handler, retries, wait, timeout, limit)
        check_limit(checked, self._settings)
        self._registry.set(checked)
        self._supervisor.refresh()

    def handler(
        self, name: str, **options: Unpack[HandlerOptions]
    ) -> Callable[[Function], Function]:
        """`set_handler` as a decorator."""
        if callable(name):
            raise InvalidType('@handler needs the name of its tasks; write @handler("name")')

        def register(function: Function) -> Function:
            self.set_handler(name, function, **options)
            return function

        return register

    def declare_handler(self, name: str) -> None:
        """Allow adding and removing tasks for a handler that runs in another process."""
        self._registry.declare(name)

    def add_middleware(self, fn: Middleware) -> None:
        """Enter the context manager `fn(task)` around each attempt, the first added outermost."""
        self._registry.add_middleware(fn)

    def on_failure(self, fn: Alert) -> Alert:
        """Have this process's workers call `fn(record)` when a task fails for good. Best effort."""
        self._registry.add_on_failure(fn)
        return fn

    def add_task(
        self,
        handler_name: str,
        due_time: DueTime,
        task_info: str,
        *,
        replace: Replace = True,
        data: Data | None = None,
    ) -> bool:
        """Store a task, or move it as `replace` allows. Returns whether that changed anything.

        `data` is a JSON object that goes with the task, and is no part of its identity.
        """
        change = adding.one(self, handler_name, due_time, task_info, replace=replace, data=data)
        return self._apply(change)[0]

    def add_tasks(self, tasks: Iterable[NewTask], *, replace: Replace = True) -> int:
        """Store `(handler_name, due_time, task_info)` triples, with any data as a fourth item.

        Returns how many were stored. A collection is checked whole before any is stored; a
        generator, one chunk at a time.
        """
        source = adding.many(self, tasks, adding.how_to_replace(replace))
        changes = Ahead(list(source) if isinstance(tasks, Sized) else source)
        sent = added = 0
        try:
            for change in changes:
                added += sum(self._apply(change, changes.prepare))
                sent += len(change.tasks)
        except Exception as error:
            error.add_note(f"add_tasks had stored the first {sent} tasks")
            raise
        return sent if replace is True else added

    def move_task(self, handler_name: str, due_time: DueTime, task_info: str) -> bool:
        """Move a waiting task, or its retry if it has one. Returns whether it was waiting."""
        change = self._moving(handler_name, due_time, task_info)
        if open_transaction(change.tasks):
            wire.member(wire.encode_name(handler_name), task_info)  # A row holds only text.
            self._registry.check_info(handler_name, task_info)  # Nobody will see its result.
        return self._apply(change)[0]

    def remove_task(
        self, handler_name: str, task_info: str, *, include_retries: bool = True
    ) -> bool:
        """Cancel a task wherever it is. Returns whether it was waiting."""
        change = self._removing(handler_name, task_info, include_retries=include_retries)
        if open_transaction(change.tasks):
            self._registry.check_info(handler_name, task_info)
        return self._apply(change)[0]

    def remove_tasks(
        self,
        handler_name: str | None = None,
        *,
        state: State | None = None,
        **conditions: Unpack[Conditions],
    ) -> int:
        """`remove_task` for each task that matches. Returns how many were waiting.

        With a state or a due time, only the members that match are removed, and are counted.
        """
        if handler_name is not None:
            self._registry.known(handler_name)
        removed = Admin(self).apply("remove", Filter(handler_name, state=state, **conditions))
        return removed.waiting if state is None else removed.total

    def forget(self, *, match: str | None = None, where: Where | None = None) -> Forgotten:
        """Erase the tasks, data, errors, history and saved schedules that are about somebody."""
        return Admin(self).forget(Filter(match=match, where=where))

    def _removing(
        self, handler_name: str, task_info: str, *, include_retries: bool = True
    ) -> Change:
        task = wire.member(self._registry.known(handler_name), task_info)
        change = removing([(0, task)], "everywhere" if include_retries else "next run")
        by = actions.actor(self._settings.history)
        return change._replace(by=by) if by else change

    def _moving(self, handler_name: str, due_time: DueTime, task_info: str) -> Change:
        self._registry.known(handler_name)
        task, by = stored_task(handler_name, task_info), actions.actor(self._settings.history)
        return Change("move", "", [(due_score(due_time), task)], by=by)

    def _getting(self, handler_name: str, task_info: str) -> Change:
        return Change("get", "", [(0, stored_task(handler_name, task_info))])

    def run_tasks(self, *, raise_errors: bool = False) -> int:
        """Run each task that is due now, once, in this thread. Returns the number of attempts."""
        return self._supervisor.new_run({}).run(raise_errors)

    def update_timer(self) -> None:
        """Make the listener look for due tasks. If there is none, run them here and start one."""
        self._supervisor.begin_update()()

    def enable_listener(self, **worker_options: Unpack[WorkerOptions]) -> None:
        """Run tasks in the background. This does not keep the process alive; `Worker.run` does."""
        self._supervisor.enable_listener(worker_options)

    def disable_listener(self) -> None:
        """Stop claiming tasks, without waiting for the running ones."""
        self._supervisor.disable_listener()

    def shutdown(self, timeout: Duration | None = None) -> bool:
        """Drain, and end our threads and connections. Returns whether every handler finished."""
        self._supervisor.refuse_to_block_host()
        return self._begin_shutdown(timeout)()

    def add_schedule(self, schedule: Schedule) -> None:
        """Have workers and `run_tasks` queue its ticks. It replaces a schedule of the same name."""
        self._schedules.add(schedule)
        self._supervisor.refresh()

    def save_schedule(self, schedule: Schedule) -> None:
        """Store a schedule in Redis for every worker to run. It replaces one of the same name."""
        if transaction := open_transaction():
            name = self._schedules.fit_to_save(schedule).name
            self._write(transaction, ScheduleChange(name, schedule))
        else:
            self._schedules.save(schedule)

    def get_schedule(self, name: str) -> ScheduleRecord | None:
        """A schedule of either kind, with its state."""
        return self._schedules.get(name)

    def list_schedules(self, handler_name: str | None = None) -> Iterator[ScheduleRecord]:
        """Stream the schedules of both kinds, by name."""
        return self._schedules.list(handler_name)

    def pause_schedule(self, name: str) -> bool:
        """Have no worker queue its ticks until `resume_schedule`. Returns whether it exists."""
        refuse_in_transaction("pause_schedule")
        return self._schedules.pause(name, True)

    def resume_schedule(self, name: str) -> bool:
        """Go on from now, without making up for the pause. Returns whether it exists."""
        refuse_in_transaction("resume_schedule")
        return self._schedules.pause(name, False)

    def trigger_schedule(self, name: str) -> bool:
        """Fire one extra tick now, subject to `overlap`. Returns whether the schedule exists."""
        refuse_in_transaction("trigger_schedule")
        return self._schedules.trigger(name)

    def remove_schedule(self, name: str) -> bool:
        """End a schedule on every worker; queued ticks stay. Returns whether it existed."""
        if transaction := open_transaction():
            name = wire.encode("schedule name", name).decode()
            return self._write(transaction, ScheduleChange(name, None))
        self._before_removal()
        return self._schedules.remove(name)

    def materialize_due(self, schedule: Schedule, now: datetime | None = None) -> datetime:
        """Queue the schedule's due ticks in one bounded observation. Returns its next cursor."""
        refuse_in_transaction("materialize_due", NO_TASK)
        return self._schedules.materialize(schedule, now)

    def pause(self, handler_name: str | None = None) -> None:
        """Stop every worker from claiming this handler's tasks, or any, until `resume`."""
        refuse_in_transaction("pause", NO_TASK)
        if self._store.queue.pause(
            None if handler_name is None else wire.encode_name(handler_name)
        ):
            actions.record(self._store, "paused", handler_name)

    def resume(self, handler_name: str | None = None) -> None:
        """End the pause that was made with the same argument.

        If that handler was not paused, end the holds on its limit instead.
        """
        refuse_in_transaction("resume", NO_TASK)
        name = None if handler_name is None else wire.encode_name(handler_name)
        has_resumed = self._store.queue.resume(name)
        if name is not None and not has_resumed:
            handler = self._registry.snapshot().handlers.get(name)
            has_resumed = end_holds(self._store, name.decode(), handler.limit if handler else None)
        if has_resumed:
            actions.record(self._store, "resumed", handler_name)
