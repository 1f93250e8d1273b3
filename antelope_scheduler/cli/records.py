"""Printing tasks, attempts and actions."""

import json
import sys
from collections.abc import Iterable
from datetime import datetime
from textwrap import indent

import click

from ..admin.audit import ActionRecord, ChangedTask
from ..admin.progress import FATES, Progress
from ..model.error_text import one_line
from ..model.records import TaskRecord
from . import text

_WIDEST = 200  # characters of an info on a terminal, and of an error's one line
_HEADING = f"{'STATE':9}  {'DUE OR FAILED AT':20}  ATTEMPT  {'HANDLER':16}  INFO\n"

Record = TaskRecord | ActionRecord


def print_records(
    records: Iterable[Record | Progress], as_json: bool = False, *, whole: bool = False
) -> None:
    """With `whole` it prints tracebacks and data, and cuts nothing."""
    if as_json:
        sys.stdout.writelines(map(_json_line, records))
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


def _json_line(record: Record | Progress) -> str:
    if not isinstance(record, Progress):
        return text.record_line(record)
    progress = {**record.counts, "last_due_at": record.last_due_at} if record.tasks else None
    return text.json_line(text.fields_of(record.action) | {"progress": progress})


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
    return f"{state:9}  {text.when(at):20}  {attempt or '-':>7}  {name:16}  {info}\n"


def _attempt(record: TaskRecord) -> str:
    worker = f" on {text.plain(record.worker)}" if record.worker else ""
    late = "" if record.lateness is None else f", {text.span(record.lateness)} late"
    took = "" if record.duration is None else f", took {record.duration:.3f} s"
    return f"started {text.when(record.started_at)}{worker}{late}{took}"
