"""Saved schedules as JSON objects, for `export` and `import`."""

import dataclasses
import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from ..model.errors import InvalidValue
from ..store import Store
from ..store.schedules import Stored, Write
from .control import first_look, record_or_blank
from .definition import build, to_save
from .plan import Cursor
from .record import Record
from .schedule import Schedule
from .views import read_all

_TYPES = {
    "schedule": str,
    "definition": dict,
    "paused": bool,
    "skipped": int,
    "restart": int | None,
    "cursor": dict | None,
    "live": str | None,
    "held": list | None,
}
_LAST_INSTANT = 250_000_000_000  # near the end of the year 9999


def export_schedules(store: Store, on_damaged: Callable[[str], None]) -> Iterator[dict[str, Any]]:
    """Each has the key `schedule`, with its name.

    One that cannot be read is left out, and `on_damaged` gets a sentence that names it.
    """
    for name, stored in read_all(store, store.schedules.names()):
        try:
            if fields := _exported(name, stored):
                check_schedule(fields)  # One line that `import` refuses would spoil the backup.
                yield fields
        except (ValueError, TypeError, AttributeError) as error:
            on_damaged(f"Schedule {name!r} is not in the backup: {error}.")


def _exported(name: str, stored: Stored) -> dict[str, Any] | None:
    """None for a schedule in code."""
    record = Record.decode(stored.record)
    if not record.saved:
        return None
    cursor = record.cursor_in(stored)
    return {
        "schedule": name,
        "definition": record.saved,
        "paused": record.paused,
        "skipped": record.skipped,
        "restart": record.restart,
        "cursor": cursor and vars(cursor),
        "live": record.live,
        "held": record.held and list(record.held),
    }


def check_schedule(fields: dict[str, Any]) -> tuple[Schedule, Record]:
    """Raises `InvalidValue` unless `restore_schedule` can take it."""
    if fields.keys() != _TYPES.keys():
        raise InvalidValue(f"a schedule must have just the keys {', '.join(_TYPES)}")
    for key, kind in _TYPES.items():
        if not isinstance(fields[key], kind):
            raise InvalidValue(f"a schedule's {key!r} has the wrong type; export it again")
    schedule = build(fields["schedule"], fields["definition"])
    state = {key: value for key, value in fields.items() if key not in ("schedule", "definition")}
    record = Record.decode(json.dumps(state | {"saved": to_save(schedule)}).encode())
    cursor = record.cursor or Cursor("", "", "", 0)
    instants = [record.skipped, record.restart or 0, cursor.next, cursor.last, cursor.backfill_to]
    if not (
        _all_within(instants, -1, _LAST_INSTANT)
        and isinstance(cursor.displaced, dict)
        and _all_within(cursor.displaced.values(), -1, _LAST_INSTANT)
        and _all_within(record.held or (), 0, _LAST_INSTANT * 1000)
    ):
        raise InvalidValue("a schedule's cursor or count is out of range; export it again")
    return schedule, record


def _all_within(numbers: Iterable[object], least: int, limit: int) -> bool:
    return all(isinstance(number, int) and least <= number < limit for number in numbers)


def restore_schedule(store: Store, fields: dict[str, Any], *, replace: bool = True) -> bool:
    """Returns whether it was stored. Ticks that were queued here since the backup do not repeat."""
    schedule, backed_up = check_schedule(fields)
    last_in_backup = backed_up.cursor.last if backed_up.cursor else -1

    def change(stored: bytes | None) -> Write | None:
        here = record_or_blank(stored)
        if here.saved and not replace:
            return None
        record = dataclasses.replace(backed_up, code=here.code, holders=here.holders)
        if here.cursor and here.cursor.last > last_in_backup:
            record.cursor = here.cursor
            record.live = here.live
            record.held = None
            record.restart = here.restart or here.cursor.next
        due = 0 if record.held else first_look(schedule, record)
        return record.write(schedule.name.encode(), due, skipped=record.skipped - here.skipped)

    return store.schedules.edit(schedule.name.encode(), change)
