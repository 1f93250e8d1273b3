"""What is reported about schedules."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import islice

from ..model import wire
from ..model.clock import to_datetime
from ..store import Store
from ..store.schedules import Stored
from .definition import Definition, build, describe
from .plan import Cursor, adopt
from .record import Record
from .schedule import Schedule

_PAGE = 100  # records in one read
_CLOCKS_DIFFER_MS = 60_000


@dataclass(frozen=True)
class ScheduleRecord:
    """A field is None where it is unknown. `error` says why this process cannot read the rest."""

    name: str
    handler_name: str | None = None
    cron: str | None = None
    timezone: str | None = None
    saved: bool = False
    paused: bool = False
    skipped: int = 0
    last_tick: datetime | None = None
    next_tick: datetime | None = None  # None while paused, and after the end
    schedule: Schedule | None = None  # None if part of it is only in another process's code
    error: str | None = None


# With the schedule as far as it is known, which is enough to tell its ticks.
View = tuple[ScheduleRecord, Schedule | None]


def read_all(store: Store, names: Iterator[bytes]) -> Iterator[tuple[str, Stored]]:
    while page := list(islice(names, _PAGE)):
        yield from zip(map(wire.to_text, page), store.schedules.read(page), strict=True)


def views(
    store: Store,
    in_code: Mapping[str, Schedule],
    now: float,
    handler_name: str | None = None,
    names: Iterable[bytes] | None = None,
) -> Iterator[View]:
    """Of every schedule, or only of those with that handler, or with those names."""
    if names is None:
        names = store.schedules.names(map(str.encode, in_code))
    # Building a schedule takes far longer than a look for its handler in the stored JSON.
    clue = b"" if handler_name is None else json.dumps(handler_name).encode()
    for name, stored in read_all(store, iter(names)):
        if name in in_code or stored.cursor or clue in (stored.record or b""):
            found = view(name, stored, in_code.get(name), now)
            if found and handler_name in (None, found[0].handler_name):
                yield found


def view(name: str, stored: Stored, own: Schedule | None, now: float) -> View | None:
    """`own` is the schedule of that name in this process's code."""
    known = ScheduleRecord(name)
    try:
        record = Record.decode(stored.record)
        cursor = record.cursor_in(stored)
        own = None if record.saved or record.removed else own
        definition = record.saved or (describe(own) if own else record.code) or _outline(cursor)
        if not definition:
            return None
        known = ScheduleRecord(
            name,
            definition.get("handler_name"),
            definition.get("cron"),
            definition.get("timezone"),
            saved=bool(record.saved),
            paused=record.paused,
            skipped=record.skipped,
            last_tick=to_datetime(cursor.last * 1000) if cursor and cursor.last >= 0 else None,
        )
        schedule = own or build(name, definition)
        following = adopt(schedule, cursor, record.restart, now / 1000).next
    except (ValueError, TypeError, AttributeError) as error:
        return replace(known, error=str(error)), None
    goes_on = not record.paused and following <= schedule.latest
    return replace(
        known,
        timezone=schedule.times.zone.key,
        next_tick=to_datetime(following * 1000) if goes_on else None,
        schedule=schedule if own or "payload" in definition else None,
    ), schedule


def _outline(cursor: Cursor | None) -> Definition | None:
    """Of a schedule that only release 0.1.0 has run, the cursor is all there is."""
    if cursor is None:
        return None
    fields = {"cron": cursor.cron, "timezone": cursor.timezone, "handler_name": cursor.handler}
    return fields | {"missed": ["coalesce"]}


def cursors_ahead(store: Store, now: float) -> list[str]:
    """Up to 100 schedules that a clock which was ahead has moved past their next tick."""
    names, soon = [], now + _CLOCKS_DIFFER_MS
    for name, stored in read_all(store, iter(store.schedules.moved_after(soon))):
        record, schedule = view(name, stored, None, now) or (None, None)
        if record and record.next_tick and schedule:
            expected = schedule.times.at_or_after(max(int(soon // 1000), schedule.earliest))
            if record.next_tick.timestamp() > expected:
                names.append(name)
    return names
