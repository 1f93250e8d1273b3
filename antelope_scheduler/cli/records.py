"""Printing tasks, attempts and actions."""

import json
import sys
from collections.abc import Iterable
from textwrap import indent

import click

from ..admin.actions import ActionRecord
from ..admin.sources import Waiting
from ..model.error_text import one_line
from ..model.records import TaskRecord
from . import text
from .quick_lines import json_lines, text_lines

_WIDEST = 200  # characters of an info on a terminal, and of an error's one line
_HEADING = f"{'STATE':9}  {'DUE OR FAILED AT':20}  ATTEMPT  {'HANDLER':16}  INFO\n"

Record = TaskRecord | ActionRecord


class Printer:
    """With `whole` it prints tracebacks and data, and cuts nothing."""

    def __init__(self, as_json: bool, *, whole: bool = False) -> None:
        self._as_json = as_json
        self._whole = whole
        self._widest = _WIDEST if sys.stdout.isatty() and not whole else sys.maxsize
        self._is_empty = True

    def print(self, records: Iterable[Record]) -> None:
        for record in records:
            self._write(self._format(record))

    def print_waiting(self, source: Waiting) -> None:
        """`print` for a queue that may be huge. The usual page is printed without records."""
        is_quick = self._widest == sys.maxsize  # On a terminal, speed does not matter.
        if self._as_json:
            is_quick = not source.store.queue.has_data()
        for stretch in source.scan():
            if not (is_quick and stretch.found):
                self.print(source.describe(stretch.found))
                continue
            lines = (json_lines if self._as_json else text_lines)(stretch.found)
            if "" in lines:
                pairs = zip(stretch.found, lines, strict=True)
                others = map(self._format, source.describe([e for e, line in pairs if not line]))
                lines = [line or next(others) for line in lines]
            self._write("".join(lines))

    def finish(self) -> None:
        if self._is_empty and not self._as_json:
            click.echo("No tasks.", err=True)

    def _write(self, lines: str) -> None:
        sys.stdout.write(_HEADING + lines if self._is_empty and not self._as_json else lines)
        self._is_empty = False

    def _format(self, record: Record) -> str:
        if self._as_json:
            return text.json_line(text.fields_of(record))
        return self._action(record) if isinstance(record, ActionRecord) else self._task(record)

    def _task(self, record: TaskRecord) -> str:
        at = text.when(record.due_at or record.failed_at)
        lines = self._row(record.state, at, record.attempt, record.handler_name, record.task_info)
        if record.started_at:
            lines += f"    {_attempt(record)}\n"
        if record.data is not None and self._whole:
            lines += f"    data: {text.plain(json.dumps(record.data, ensure_ascii=False))}\n"
        if record.error and self._whole:
            lines += indent(text.plain(record.error, lines=True), "    ") + "\n"
        elif record.error:
            lines += f"    {text.cut(one_line(record.error), _WIDEST)}\n"
        return lines

    def _action(self, record: ActionRecord) -> str:
        what = record.task_info
        if what is None:
            what = text.tasks(record.count) + (f" ({record.filter})" if record.filter else "")
        row = self._row(record.action, text.when(record.at), None, record.handler_name, what)
        due = f", to {text.when(record.due_at)}" if record.due_at else ""
        return f"{row}    by {text.plain(record.by)}{due}\n"

    def _row(self, state: str, at: str, attempt: int | None, name: str | None, info: str) -> str:
        name = "-" if name is None else text.plain(name)
        return (
            f"{state:9}  {at:20}  {attempt or '-':>7}  {name:16}  {text.cut(info, self._widest)}\n"
        )


def print_records(records: Iterable[Record], as_json: bool = False, *, whole: bool = False) -> None:
    printer = Printer(as_json, whole=whole)
    printer.print(records)
    printer.finish()


def _attempt(record: TaskRecord) -> str:
    worker = f" on {text.plain(record.worker)}" if record.worker else ""
    late = "" if record.lateness is None else f", {text.span(record.lateness)} late"
    took = "" if record.duration is None else f", took {record.duration:.3f} s"
    return f"started {text.when(record.started_at)}{worker}{late}{took}"
