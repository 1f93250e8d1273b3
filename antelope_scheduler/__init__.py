"""Delayed tasks and durable cron on Redis, sharing its data with the Node scheduler of AntelopeJS.

The functions here are the methods of one `Scheduler`, `default_scheduler`.
"""

from . import aio
from .admin.actions import acting_as
from .admin.audit import ActionRecord
from .admin.forgetting import Forgotten
from .admin.groups import FailureGroup
from .admin.inspection import Stats, WorkerRecord
from .admin.ticks import UpcomingTick
from .api.foreground import Worker
from .api.scheduler import Scheduler, default_scheduler
from .model.errors import (
    Abort,
    InvalidType,
    InvalidValue,
    SchedulerError,
    ScriptsRefused,
    UnknownHandler,
)
from .model.js_json import stringify
from .model.limits import Limit
from .model.outcomes import Postpone
from .model.records import TaskRecord
from .schedules.schedule import Backfill, Coalesce, Schedule, Skip
from .schedules.tick import Tick
from .schedules.views import ScheduleRecord
from .version import __version__ as __version__
from .worker.task import Task, current_task

configure = default_scheduler.configure
set_handler = default_scheduler.set_handler
handler = default_scheduler.handler
declare_handler = default_scheduler.declare_handler
typed_handler = default_scheduler.typed_handler
declare_typed_handler = default_scheduler.declare_typed_handler
add_middleware = default_scheduler.add_middleware
on_failure = default_scheduler.on_failure
add_task = default_scheduler.add_task
add_tasks = default_scheduler.add_tasks
move_task = default_scheduler.move_task
remove_task = default_scheduler.remove_task
run_tasks = default_scheduler.run_tasks
update_timer = default_scheduler.update_timer
enable_listener = default_scheduler.enable_listener
disable_listener = default_scheduler.disable_listener
shutdown = default_scheduler.shutdown
add_schedule = default_scheduler.add_schedule
remove_schedule = default_scheduler.remove_schedule
materialize_due = default_scheduler.materialize_due
list_tasks = default_scheduler.list_tasks
retry_failed = default_scheduler.retry_failed
purge_failed = default_scheduler.purge_failed
stats = default_scheduler.stats
pause = default_scheduler.pause
resume = default_scheduler.resume
remove_tasks = default_scheduler.remove_tasks
get_task = default_scheduler.get_task
list_attempts = default_scheduler.list_attempts
list_workers = default_scheduler.list_workers
save_schedule = default_scheduler.save_schedule
get_schedule = default_scheduler.get_schedule
pause_schedule = default_scheduler.pause_schedule
resume_schedule = default_scheduler.resume_schedule
trigger_schedule = default_scheduler.trigger_schedule
list_schedules = default_scheduler.list_schedules
list_actions = default_scheduler.list_actions
list_ticks = default_scheduler.list_ticks
forget = default_scheduler.forget
group_failures = default_scheduler.group_failures

__all__ = [
    "Abort",
    "ActionRecord",
    "Backfill",
    "Coalesce",
    "FailureGroup",
    "Forgotten",
    "InvalidType",
    "InvalidValue",
    "Limit",
    "Postpone",
    "Schedule",
    "ScheduleRecord",
    "Scheduler",
    "SchedulerError",
    "ScriptsRefused",
    "Skip",
    "Stats",
    "Task",
    "TaskRecord",
    "Tick",
    "UnknownHandler",
    "UpcomingTick",
    "Worker",
    "WorkerRecord",
    "acting_as",
    "add_middleware",
    "add_schedule",
    "add_task",
    "add_tasks",
    "aio",
    "configure",
    "current_task",
    "declare_handler",
    "declare_typed_handler",
    "default_scheduler",
    "disable_listener",
    "enable_listener",
    "forget",
    "get_schedule",
    "get_task",
    "group_failures",
    "handler",
    "list_actions",
    "list_attempts",
    "list_schedules",
    "list_tasks",
    "list_ticks",
    "list_workers",
    "materialize_due",
    "move_task",
    "on_failure",
    "pause",
    "pause_schedule",
    "purge_failed",
    "remove_schedule",
    "remove_task",
    "remove_tasks",
    "resume",
    "resume_schedule",
    "retry_failed",
    "run_tasks",
    "save_schedule",
    "set_handler",
    "shutdown",
    "stats",
    "stringify",
    "trigger_schedule",
    "typed_handler",
    "update_timer",
]
