"""Reading what people type, and writing what they read."""

import json
import re
import sys
from collections.abc import Callable, Iterable
from datetime import datetime, timedelta
from functools import cache
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import click

from ..model.clock import EPOCH, iso, parse_duration
from ..model.errors import InvalidValue

if TYPE_CHECKING:
    from rich.console import Console
    from rich.table import Table


def duration(text: str | float, *, needs_unit: bool = False) -> timedelta:
    try:
        return parse_duration(text, needs_unit=needs_unit)
    except InvalidValue as error:
        raise click.BadParameter(str(error)) from None


def duration_with_unit(text: str) -> timedelta:
    """For where a bare number would as likely mean minutes or days as seconds."""
    return duration(text, needs_unit=True)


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
_WRITERS: dict[type, Callable[[Any], str]] = {
    int: str,
    str: json.encoder.encode_basestring_ascii,
    datetime: lambda at: f'"{iso(at)}"',
}


def fields_of(record: Any) -> dict[str, object]:
    """Of a dataclass with slots. Unlike `asdict`, it copies nothing."""
    return {name: getattr(record, name) for name in record.__slots__}


def json_line(fields: dict[str, object]) -> str:
    return _encode(fields) + "\n"


def print_json(fields: dict[str, object]) -> None:
    sys.stdout.write(json_line(fields))


def record_line(record: Any) -> str:
    """Of a dataclass with slots. Setting the encoder up for each would take twice as long."""
    template, values_of = _layout(record.__slots__)
    values = values_of(record)
    return template % (
        *["null" if v is None else _WRITERS.get(type(v), _encode)(v) for v in values],
    )


@cache
def _layout(names: tuple[str, ...]) -> tuple[str, Callable[[Any], tuple[Any, ...]]]:
    return "{" + ", ".join(f'"{name}": %s' for name in names) + "}\n", attrgetter(*names)


def console(*, stderr: bool = False) -> "Console":
    """It takes no text for markup. Imported late, as most commands do without it."""
    from rich.console import Console

    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def table(*headings: str, numbers: tuple[int, ...] = ()) -> "Table":
    from rich.table import Table

    result = Table(box=None, pad_edge=False, show_header=any(headings))
    for index, heading in enumerate(headings):
        result.add_column(heading, justify="right" if index in numbers else "left", overflow="fold")
    return result
