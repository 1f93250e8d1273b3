"""`upcoming`: the tasks that fall due in a period, and the ticks that schedules will fire."""

import heapq
import sys
from datetime import datetime, timedelta

import click

from ..admin.ticks import UpcomingTick
from ..model.clock import due_score, now_ms, to_datetime
from ..model.records import TaskRecord
from . import text
from .common import connect, connection_options, json_option, warn_of_prefix
from .filters import handler_option

_WIDEST = 200
Time = datetime | timedelta | None


@click.command()
@click.option(
    "--from",
    "start",
    type=text.moment_or_delay,
    metavar="TIME",
    help="The start: an ISO time, or a delay such as 2h.  [default: now]",
)
@click.option(
    "--until",
    "end",
    type=text.moment_or_delay,
    metavar="TIME",
    help="The end, given in the same way.  [default: a day after --from]",
)
@handler_option
@click.option("--ticks", "only_ticks", is_flag=True, help="List only the ticks of schedules.")
@json_option
@connection_options
def upcoming(
    start: Time, end: Time, handler_name: str | None, only_ticks: bool, as_json: bool
) -> None:
    """List what will run in a period. It shows waiting tasks and schedules' ticks, in order."""
    first = to_datetime(now_ms() if start is None else due_score(start))
    last = first + timedelta(days=1) if end is None else to_datetime(due_score(end))
    if last < first:
        raise click.UsageError("--until is before --from. A delay counts from now in both.")
    scheduler = warn_of_prefix(connect())
    ticks = map(_tick, scheduler.list_ticks(first, last, handler_name))
    tasks = map(_task, scheduler.list_tasks(handler_name, due_after=first, due_before=last))
    heading = f"{'AT':20}  KIND  {'HANDLER':16}  SCHEDULE OR INFO\n"
    widest = _WIDEST if sys.stdout.isatty() else sys.maxsize
    for at, kind, name, what in heapq.merge(ticks, () if only_ticks else tasks, key=lambda r: r[0]):
        if as_json:
            label = "schedule_name" if kind == "tick" else "task_info"
            text.print_json({"at": at, "kind": kind, "handler_name": name, label: what})
        else:
            row = f"{text.when(at)}  {kind}  {text.plain(name or '-'):16}  {text.cut(what, widest)}"
            sys.stdout.write(f"{heading}{row}\n")
        heading = ""
    if heading and not as_json:
        click.echo(f"Nothing from {text.when(first)} until {text.when(last)}.", err=True)


def _tick(tick: UpcomingTick) -> tuple[datetime, str, str | None, str]:
    return tick.scheduled_at, "tick", tick.handler_name, tick.schedule_name


def _task(task: TaskRecord) -> tuple[datetime, str, str | None, str]:
    assert task.due_at  # It lies between two dates.
    return task.due_at, "task", task.handler_name, task.task_info
