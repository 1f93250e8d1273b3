"""`get`, `list`, `history`, `workers` and `upcoming`."""

import heapq
import sys
from dataclasses import asdict
from datetime import datetime, timedelta
from functools import partial
from itertools import islice

import click

from ..admin import Admin
from ..admin.audit import ActionRecord
from ..admin.filter import ATTEMPT_STATES, Filter
from ..admin.ticks import UpcomingTick
from ..model.clock import EPOCH, due_score, now_ms, to_datetime
from ..model.records import TaskRecord
from . import text
from .common import (
    Exit,
    Problem,
    connect,
    json_option,
    warn_of_claimed,
    warn_of_prefix,
)
from .filters import filters, handler_option
from .records import Record, print_records

_FOLLOWED = 10  # Following a retry reads all the attempts since then.
NO_SUCH_TASK = "No such task; the info must match exactly. `list --match` finds it by a part."
_WIDEST = 200
Time = datetime | timedelta | None


@click.command()
@click.argument("handler")
@click.argument("info")
@json_option
def get(handler: str, info: str, as_json: bool) -> None:
    """Show one task, with its data and its last error."""
    scheduler = connect()
    if not (record := scheduler.get_task(handler, info)):
        warn_of_claimed(warn_of_prefix(scheduler), "seen")
        raise Problem(NO_SUCH_TASK, Exit.NEGATIVE)
    print_records([record], as_json, whole=True)


@click.command("list")
@filters
@json_option
def list_(wanted: Filter, as_json: bool) -> None:
    """List tasks. The waiting ones come first, in due order, then the running and failed ones."""
    scheduler = warn_of_prefix(connect())
    print_records(Admin(scheduler).find(wanted), as_json)
    if wanted.admits("running"):
        warn_of_claimed(scheduler, "listed")
    if wanted.state == "done":
        _explain_no_history(Admin(scheduler))


@click.command()
@partial(filters, states=ATTEMPT_STATES[2:])
@click.option("--actions", "only_actions", is_flag=True, help="Show only who changed tasks.")
@json_option
def history(wanted: Filter, only_actions: bool, as_json: bool) -> None:
    """List the latest attempts, and who changed tasks. The oldest come first.

    Only workers that have configure(history=N) record attempts. With --json this prints only
    attempts, or only actions if you add --actions. The latest bulk retries say how they have fared.
    """
    admin = Admin(warn_of_prefix(connect()))
    attempts = () if only_actions else admin.find(wanted, "attempts")
    actions = () if as_json and not only_actions else admin.find(wanted, "actions")
    followed = {action.id for action in islice(admin.latest_retries(), _FOLLOWED)}
    records = (
        admin.follow(each) if isinstance(each, ActionRecord) and each.id in followed else each
        for each in heapq.merge(attempts, actions, key=_time_of)
    )
    print_records(records, as_json)
    _explain_no_history(admin)


def _time_of(record: Record) -> datetime:
    return record.at if isinstance(record, ActionRecord) else record.started_at or EPOCH


def _explain_no_history(admin: Admin) -> None:
    if not admin.page(Filter(), "attempts", limit=1).items:
        click.echo(
            "The history has no attempts; only workers with configure(history=N) keep it. "
            "It shows past attempts, who changed a task, and how a retry has fared.",
            err=True,
        )


@click.command()
@json_option
def workers(as_json: bool) -> None:
    """List the Python workers that are running."""
    found = warn_of_prefix(connect()).list_workers()
    for worker in found:
        if as_json:
            text.print_json(asdict(worker))
            continue
        click.secho(text.plain(worker.id), bold=True)
        lines = [f"handlers: {text.names(worker.handlers) or 'none'}"]
        if worker.started_at:
            lines += (
                f"host {worker.host}, pid {worker.pid}, version {worker.version}",
                f"started {text.when(worker.started_at)}",
                f"holds {text.tasks(worker.running)}, concurrency {worker.concurrency}",
            )
        if worker.overdue:
            lines.append(f"past their timeout: {text.names(worker.overdue)}")
        for line in lines:
            click.echo(f"  {text.plain(line)}")
    if not found and not as_json:
        click.echo("No Python worker is running.", err=True)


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
