"""Reading what people type, and writing what they read."""

import json
import re
import sys
from collections.abc import Callable, Iterable
from dataclasses import fields
from datetime import datetime, timedelta
from functools import partial
from json.encoder import encode_basestring_ascii as _quoted
from typing import Any, TypeVar

import click

from ..model.clock import EPOCH, iso, parse_duration
from ..model.errors import InvalidValue
from ..model.records import TaskRecord

Value = TypeVar("Value")


def option_type(name: str, parse: Callable[[str], Value]) -> Callable[[str], Value]:
    """Of a ValueError, click 8.2 would show only the value, and not what is wrong with it."""

    def convert(text: str) -> Value:
        try:
            return parse(text)
        except InvalidValue as error:
            raise click.BadParameter(str(error)) from None

    convert.__name__ = name
    return convert


duration = option_type("duration", parse_duration)
# This is for where a bare number would as likely mean minutes or days as seconds.
duration_with_unit = option_type("duration", partial(parse_duration, needs_unit=True))


def moment_or_delay(text: str) -> datetime | timedelta:
    if text.strip().lower() == "now":
        return timedelta()
    return moment(text) if re.match(r"\s*\d{4}(-|\d{4}T)", text) else duration_with_unit(text)


def moment(text: str) -> datetime:
    """An ISO 8601 time with its offset."""
    spelled = re.sub(r"\s*(UTC|GMT|Z)$|\s+(?=[+-])", lambda m: m[1] and "Z", text.strip().upper())
    fix = "write it like 2027-03-01T09:00+01:00, or with Z for UTC"
    try:
        parsed = datetime.fromisoformat(spelled)
    except ValueError:
        raise click.BadParameter(f"{text!r} is not an ISO 8601 time; {fix}") from None
    if parsed.tzinfo is None:
        raise click.BadParameter(f"{text!r} has no UTC offset, so could be many times; {fix}")
    if parsed < EPOCH:
        raise click.BadParameter(f"{text!r} is before 1970; for now, leave the option out")
    return parsed


def json_value(text: str, fix: str = "put a text in double quotes") -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise click.BadParameter(f"it is not JSON ({error}); {fix}") from None


def plain(text: str, *, lines: bool = False) -> str:
    """Escape whatever a terminal would act on."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or (lines and c == "\n") else ascii(c)[1:-1] for c in text)


def cut(text: str, widest: int) -> str:
    return plain(text if len(text) <= widest else text[:widest] + "...")


def when(at: datetime | None) -> str:
    """`at` is in UTC."""
    return f"{at.date().isoformat()} {at.time().isoformat('seconds')}Z" if at else "-"


def span(seconds: float) -> str:
    for size, unit in ((86_400, "d"), (3600, "h"), (60, "min")):
        if seconds >= 2 * size:
            return f"{seconds / size:,.0f} {unit}"
    return f"{seconds:.1f} s"


def tasks(count: int) -> str:
    return f"{count:,} task{'' if count == 1 else 's'}"


def names(found: Iterable[str], most: int | None = None) -> str:
    every = [name or "''" for name in sorted(found)]
    shown = ", ".join(every[:most])
    return shown if every[:most] == every else f"{shown}, ..."


def _as_json(value: Any) -> object:
    if isinstance(value, datetime):
        return iso(value)
    return sorted(value) if isinstance(value, set | frozenset) else fields_of(value)


_encode = json.JSONEncoder(default=_as_json).encode


def fields_of(record: Any) -> dict[str, object]:
    """Of a dataclass. Unlike `asdict`, it copies nothing."""
    return {field.name: getattr(record, field.name) for field in fields(record)}


def print_json(value: object) -> None:
    sys.stdout.write(_encode(value) + "\n")


def task_line(task: TaskRecord) -> str:
    """As JSON. Setting the encoder up for each task would make a listing twice as slow."""
    return (
        f'{{"handler_name": {_json(task.handler_name)}, "task_info": {_quoted(task.task_info)}, '
        f'"state": "{task.state}", "attempt": {task.attempt or "null"}, '
        f'"due_at": {_json_time(task.due_at)}, "error": {_json(task.error)}, '
        f'"failed_at": {_json_time(task.failed_at)}, "worker": {_json(task.worker)}, '
        f'"started_at": {_json_time(task.started_at)}, "duration": {_json(task.duration)}, '
        f'"lateness": {_json(task.lateness)}, "data": {_json(task.data)}}}\n'
    )


def _json(value: object) -> str:
    if value is None:
        return "null"
    return _quoted(value) if isinstance(value, str) else _encode(value)


def _json_time(at: datetime | None) -> str:
    return f'"{iso(at)}"' if at else "null"
