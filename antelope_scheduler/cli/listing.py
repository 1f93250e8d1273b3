"""`get`, `list`, `history`, `workers` and `upcoming`, and how records are printed."""

import heapq
import json
import sys
from collections.abc import Iterable
from datetime import datetime, timedelta
from functools import partial
from itertools import islice
from textwrap import indent

import click

from .. import Scheduler
from ..admin import Admin
from ..admin.audit import ActionRecord, ChangedTask
from ..admin.filter import ATTEMPT_STATES, Filter
from ..admin.progress import FATES, Progress
from ..model.clock import EPOCH, due_score, now_ms, to_datetime
from ..model.error_text import one_line
from ..model.records import TaskRecord
from . import text
from .common import Exit, Problem, connect, warn_of_claimed, warn_of_prefix
from .options import filters, handler_option, json_option

_FOLLOWED = 10  # Following a retry reads all the attempts since then.
Time = datetime | timedelta | None
_WIDEST = 200  # characters of an info on a terminal, and of an error's one line
_HEADING = f"{'STATE':9}  {'DUE OR FAILED AT':20}  ATTEMPT  {'HANDLER':16}  INFO\n"

Record = TaskRecord | ActionRecord


@click.command()
@click.argument("handler")
@click.argument("info")
@json_option
def get(handler: str, info: str, as_json: bool) -> None:
    """Show one task, with its data and its last error."""
    print_records([existing_task(connect(), handler, info)], as_json, whole=True)


def existing_task(scheduler: Scheduler, handler: str, info: str) -> TaskRecord:
    if record := scheduler.get_task(handler, info):
        return record
    warn_of_claimed(warn_of_prefix(scheduler), "seen")
    advice = "the info must match exactly. `list --match` finds it by a part."
    raise Problem(f"No such task; {advice}", Exit.NEGATIVE)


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
            text.print_json(worker)
            continue
        click.secho(text.plain(worker.id), bold=True)
        lines = [
            f"handlers: {text.names(worker.handlers) or 'none'}",
            f"host {worker.host}, pid {worker.pid}, version {worker.version}",
            f"started {text.when(worker.started_at)}",
            f"holds {text.tasks(worker.running)}, concurrency {worker.concurrency}",
        ]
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
    ticks = (
        (tick.scheduled_at, "tick", tick.handler_name, tick.schedule_name)
        for tick in scheduler.list_ticks(first, last, handler_name)
    )
    tasks = (
        (task.due_at or first, "task", task.handler_name, task.task_info)
        for task in scheduler.list_tasks(handler_name, due_after=first, due_before=last)
    )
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


def print_records(
    records: Iterable[Record | Progress], as_json: bool = False, *, whole: bool = False
) -> None:
    """With `whole` it prints tracebacks and data, and cuts nothing."""
    if as_json:
        for each in records:
            if isinstance(each, TaskRecord):
                sys.stdout.write(text.task_line(each))
            else:
                text.print_json(_with_progress(each) if isinstance(each, Progress) else each)
        return
    heading, widest = _HEADING, _WIDEST if sys.stdout.isatty() and not whole else sys.maxsize
    for each in records:
        if isinstance(each, TaskRecord):
            lines = _task(each, widest, whole)
        elif isinstance(each, ActionRecord):
            lines = _action(each, widest)
        else:
            lines = _action(each.action, widest) + _fates(each)
        sys.stdout.write(heading + lines)
        heading = ""
    if heading:
        click.echo("No tasks.", err=True)


def _with_progress(progress: Progress) -> dict[str, object]:
    tally = {**progress.counts, "last_due_at": progress.last_due_at} if progress.tasks else None
    return text.fields_of(progress.action) | {"progress": tally}


def _fates(progress: Progress) -> str:
    if not progress.tasks:
        return "    which tasks these were is not in the history\n"
    counts = ", ".join(f"{count:,} {FATES[fate]}" for fate, count in progress.counts.items())
    last = f"; the last is due {text.when(progress.last_due_at)}" if progress.last_due_at else ""
    return f"    {'over' if progress.is_over else 'under way'}: {counts}{last}\n"


def _task(record: TaskRecord, widest: int, whole: bool) -> str:
    at, info = record.due_at or record.failed_at, text.cut(record.task_info, widest)
    lines = _row(record.state, at, record.attempt, record.handler_name, info)
    if record.started_at:
        lines += f"    {_attempt(record)}\n"
    if record.data is not None and whole:
        lines += f"    data: {text.plain(json.dumps(record.data, ensure_ascii=False))}\n"
    if record.error and whole:
        lines += indent(text.plain(record.error, lines=True), "    ") + "\n"
    elif record.error:
        lines += f"    {text.cut(one_line(record.error), _WIDEST)}\n"
    return lines


def _action(record: ActionRecord, widest: int) -> str:
    what = record.task_info
    if what is None and not record.count:  # It is a pause, or a change to a schedule.
        what = record.filter or ("the handler" if record.handler_name else "the queue")
    elif record.action == "forgot":
        what = f"{record.count:,} record{'' if record.count == 1 else 's'} about somebody"
    elif what is None:
        what = text.tasks(record.count) + (f" ({record.filter})" if record.filter else "")
    lines = _row(record.action, record.at, None, record.handler_name, text.cut(what, widest))
    lines += f"    by {text.plain(record.by)}{_due_times(record)}\n"
    for task in record.tasks:
        name, info = text.plain(task.handler_name), text.cut(task.task_info, widest)
        lines += f"    {name} {info}{_due_times(task)}\n"
    if more := record.matched - len(record.tasks):
        lines += f"    and {more:,} more\n"
    return lines


def _due_times(change: ActionRecord | ChangedTask) -> str:
    was = f", was due {text.when(change.was_due_at)}" if change.was_due_at else ""
    return was + (f", to {text.when(change.due_at)}" if change.due_at else "")


def _row(state: str, at: datetime | None, attempt: int | None, name: str | None, info: str) -> str:
    name = "-" if name is None else text.plain(name)
    when, number = text.when(at).ljust(20), str(attempt or "-").rjust(7)
    return f"{state.ljust(9)}  {when}  {number}  {name.ljust(16)}  {info}\n"


def _attempt(record: TaskRecord) -> str:
    worker = f" on {text.plain(record.worker)}" if record.worker else ""
    late = "" if record.lateness is None else f", {text.span(record.lateness)} late"
    took = "" if record.duration is None else f", took {record.duration:.3f} s"
    return f"started {text.when(record.started_at)}{worker}{late}{took}"
