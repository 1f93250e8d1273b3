"""Clocks, durations and due times. Points in time are Unix milliseconds; durations are seconds."""

import re
import time
from datetime import UTC, datetime, timedelta
from functools import partial
from numbers import Real
from typing import Any

from .errors import InvalidType, InvalidValue

Duration = float | timedelta
DueTime = float | datetime | timedelta

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MILLISECOND = timedelta(milliseconds=1)
LAST_MS = 253_402_300_799_999  # the end of the year 9999
LEAST_DATE_MS = 1e10  # A smaller due time is not meant as a date. It is a slip, or means "now".
MAX_DURATION = 100 * 365 * 86_400  # threading's timed waits overflow not far above this

# `time.monotonic` may tick only every 15.6 ms, which is longer than a batch of tasks takes.
# Behind a partial, freezegun does not replace it: heartbeats go on while a test stops the clock.
monotonic = partial(time.perf_counter)
_UNITS = {
    name: seconds
    for seconds, names in (
        (0.001, "ms millisecond milliseconds"),
        (1, "s sec secs second seconds"),
        (60, "m min mins minute minutes"),
        (3600, "h hr hrs hour hours"),
        (86_400, "d day days"),
        (604_800, "w week weeks"),
    )
    for name in names.split()
}
_CALENDAR_UNITS = {"mo", "mon", "month", "months", "y", "yr", "year", "years"}
_CAPITAL_M = re.compile(r"(?<![A-Za-z])M(?![A-Za-z])")
_AMOUNT = re.compile(r"(\d+(?:\.\d*)?|\.\d+)\s*([a-z]+)(?:,?\s+|)")


def now_ms() -> float:
    """The process clock, to the microsecond."""
    return round(time.time() * 1e6) / 1000


def ms_from_now(delay: float) -> float:
    """The time `delay` seconds ahead, rounded like `now_ms` so that the two compare exactly."""
    return (round(time.time() * 1e6) + round(delay * 1e6)) / 1000


def to_ms(name: str, moment: datetime) -> float:
    """Convert the aware datetime that was passed as argument `name`."""
    if not isinstance(moment, datetime):
        raise InvalidType(f"{name} {moment!r} is not a datetime; pass an aware datetime")
    if moment.utcoffset() is None:
        raise InvalidValue(
            f"{name} {moment.isoformat()} has no time zone; "
            "pass an aware datetime, such as datetime.now(timezone.utc)"
        )
    # Subclasses such as pendulum's have their own arithmetic, so this uses datetime's.
    plain = datetime.combine(moment, datetime.timetz(moment))
    zone: Any = plain.tzinfo
    if hasattr(zone, "localize") and not _is_localized(plain, zone):
        raise InvalidValue(
            f"{name} {moment.isoformat()} has an offset that {zone} does not use at that time, as "
            "happens with tzinfo= or arithmetic in pytz; use zone.localize(naive), or zoneinfo"
        )
    return (plain - EPOCH) / MILLISECOND


def _is_localized(moment: datetime, zone: Any) -> bool:
    naive = moment.replace(tzinfo=None)
    return any(zone.localize(naive, is_dst=dst) == moment for dst in (False, True))


def to_datetime(ms: float) -> datetime:
    return EPOCH + timedelta(0, 0, 0, ms)  # That is milliseconds, and quicker than by name.


def score_datetime(score: float) -> datetime | None:
    """None for a score that is no date: other programs may store any, infinity included."""
    try:
        return to_datetime(score)
    except OverflowError:
        return None


def iso(moment: datetime) -> str:
    """Write an aware datetime as JavaScript's `toISOString` does."""
    utc = moment.astimezone(UTC)
    return f"{utc.date().isoformat()}T{utc.time().isoformat('milliseconds')}Z"


def is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def seconds(name: str, value: Duration, *, allow_zero: bool = True) -> float:
    """Check the duration that was passed as argument `name`."""
    if isinstance(value, timedelta):
        value = value.total_seconds()
    elif not is_number(value):
        raise InvalidType(f"{name} {value!r} is not a duration; pass seconds or a timedelta")
    if not 0 <= value <= MAX_DURATION or (value == 0 and not allow_zero):
        least = "at least 0" if allow_zero else "above 0"
        raise InvalidValue(f"{name} {value!r} is out of range; pass seconds {least}, to 100 years")
    return float(value)


def parse_duration(text: str | float, *, needs_unit: bool = False) -> timedelta:
    """As people type one: `10m`, `1h30m`, `2 days`; unless it `needs_unit`, `90` for seconds."""
    spelled = str(text).strip().lower()
    if spelled.replace(".", "", 1).isdigit():
        if needs_unit and spelled.strip("0."):
            raise InvalidValue(
                f"{text!r} has no unit; write {spelled}s, {spelled}m, {spelled}h or {spelled}d"
            )
        spelled += "s"
    parts = _AMOUNT.findall(spelled)
    units = {unit for _, unit in parts}
    if units & _CALENDAR_UNITS:
        raise InvalidValue(
            f"{text!r} is not a duration, as months and years vary; write days, as in 30d"
        )
    # Beside hours or seconds, as in 1H30M, it can only mean minutes.
    if _CAPITAL_M.search(str(text)) and not {1, 3600} & {_UNITS.get(unit) for unit in units}:
        raise InvalidValue(
            f"the M in {text!r} may mean minutes or months; write m for minutes, or days as in 30d"
        )
    if not parts or _AMOUNT.sub("", spelled) or not units <= _UNITS.keys():
        raise InvalidValue(f"{text!r} is not a duration; write it like 30s, 10m, 1h30m or 2d")
    seconds = sum(float(number) * _UNITS[unit] for number, unit in parts)
    if seconds > MAX_DURATION:
        raise InvalidValue(f"{text!r} is too long; give at most 100 years")
    return timedelta(seconds=seconds)


def count(name: str, value: int, *, least: int) -> int:
    """Check the whole number that was passed as argument `name`."""
    problem = f"{name} {value!r} is not allowed; pass an int of {least} or more"
    if not isinstance(value, int) or isinstance(value, bool):
        raise InvalidType(problem)
    if value < least:
        raise InvalidValue(problem)
    return value


def due_score(due_time: DueTime) -> float:
    """Turn a `due_time` into its score in the queue."""
    if (type(due_time) is int or type(due_time) is float) and LEAST_DATE_MS <= due_time <= LAST_MS:
        return float(due_time)
    fix = "pass Unix milliseconds, an aware datetime or a timedelta from now"
    if isinstance(due_time, timedelta):
        score = ms_from_now(due_time.total_seconds())
    elif isinstance(due_time, datetime):
        score = to_ms("due_time", due_time)
    elif not is_number(due_time):
        raise InvalidType(f"due_time {due_time!r} is a {type(due_time).__name__}; {fix}")
    elif 1e9 <= due_time < LEAST_DATE_MS:
        raise InvalidValue(f"due_time {due_time} looks like seconds; multiply by 1000, or {fix}")
    elif 10 <= due_time < 1e9:
        raise _looks_like_a_delay(due_time)
    else:
        score = due_time
    if 0 <= score <= LAST_MS:
        return float(score)
    if score < 0:
        raise InvalidValue(f"due_time {due_time} is negative, so before 1970; {fix}")
    if score < float("inf"):
        raise InvalidValue(f"due_time {due_time} is past the year 9999 (microseconds?); {fix}")
    raise InvalidValue(f"due_time {due_time} is not a finite number; {fix}")


def next_due_score(due_time: DueTime) -> float:
    """For a task that books itself, where a delay taken for a time would make it run for ever."""
    if is_number(due_time) and 0 < due_time < 10:  # type: ignore[operator]
        raise _looks_like_a_delay(due_time)
    return due_score(due_time)


def _looks_like_a_delay(number: object) -> InvalidValue:
    return InvalidValue(
        f"due_time {number} looks like a delay, but a number is Unix milliseconds; "
        f"pass timedelta(seconds={number}), or timedelta() for now"
    )
