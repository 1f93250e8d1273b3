"""When an expression fires in a time zone. Instants here are whole Unix seconds."""

from bisect import bisect_left
from datetime import datetime, timedelta
from functools import lru_cache

from cronsim import CronSim, CronSimError

from ..model import clock
from ..model.errors import InvalidValue
from .expression import find_zone, normalize, split_zone

_WALL_EPOCH = datetime(1970, 1, 1)
_SECOND = timedelta(seconds=1)
_NEAR = 2 * 86_400  # no clock change is as large as this, and no two are as close
_FAR = 50 * 366 * 86_400  # cronsim looks no further either
_CACHED = 4096  # schedules that fall due together mostly ask the same questions
_HOUR = 3600


def parse_times(expression: str, timezone: str, origin: int = 0) -> "Cron | Every":
    """An interval is counted from `origin`."""
    expression, timezone = split_zone(expression, timezone)
    text = expression.strip()
    if text[:6].lower() == "@every":
        return Every(clock.parse_duration(text[6:].strip()), timezone, origin)
    return _cron(expression, timezone)


class Every:
    """A fixed beat of real time, which clock changes do not touch."""

    def __init__(self, interval: timedelta, timezone: str, origin: int) -> None:
        seconds = clock.seconds("the interval", interval, allow_zero=False)
        if not seconds.is_integer():
            raise InvalidValue(
                f"the interval of {seconds} s is not in whole seconds; use one such as '@every 2s'"
            )
        self.zone = find_zone(timezone)
        self._period = int(seconds)
        self._origin = origin
        self._phase = origin % self._period
        self.expression = f"@every {self._period}s +{self._phase}"

    def in_words(self) -> str:
        units = ((86_400, "day"), (3600, "hour"), (60, "minute"), (1, "second"))
        count, unit = next((self._period // n, unit) for n, unit in units if not self._period % n)
        return f"Every {unit}" if count == 1 else f"Every {count:,} {unit}s"

    def on_the_clock(self) -> str | None:
        """What to write for these times of day in the zone, if it has days or parts of a day."""
        hours, rest = divmod(self._period, 3600)
        if self.zone.key.endswith("UTC") or rest or hours == 1 or (hours % 24 and 24 % hours):
            return None
        first = datetime.fromtimestamp(self._origin, self.zone) if self._origin else _WALL_EPOCH
        at_hours = ",".join(map(str, range(first.hour % hours, 24, hours)))
        weekday = (first.isoweekday() if self._origin else 1) if hours == 7 * 24 else "*"
        cron = f"the cron '{first.minute} {at_hours} * * {weekday}'"
        return cron if hours <= 24 or weekday != "*" else f"{cron} with a handler that skips days"

    def at_or_after(self, instant: int) -> int:
        return instant + (self._phase - instant) % self._period

    def at_or_before(self, instant: int) -> int:
        return instant - (instant - self._phase) % self._period


class Cron:
    """cronsim matches the wall clock. This maps that to instants, as Debian cron does."""

    def __init__(self, expression: str, timezone: str) -> None:
        self.zone = find_zone(timezone)
        self.expression = _checked(expression)
        minute, hour = self.expression.split()[-5:-3]
        self._fixed_time = not (minute.startswith("*") or hour.startswith("*"))

    def in_words(self) -> str:
        return CronSim(self.expression, _WALL_EPOCH).explain()

    def at_or_after(self, instant: int) -> int:
        return _seek(self, instant, 1)

    def at_or_before(self, instant: int) -> int:
        return _seek(self, instant, -1)

    def _seek(self, instant: int, step: int) -> int:
        """Move through the stretches of constant UTC offset until one holds a tick."""
        start = instant
        while abs(instant - start) < _FAR:
            if self._ends_missed_gap(instant):
                return instant
            offset = self._offset(instant)
            match = self._match_wall(instant + offset, step) - offset
            reach = instant + step * min(abs(match - instant), _NEAR)
            if self._offset(reach) != offset:
                instant = self._past_change(instant, reach, step)
            elif reach != match:
                instant = match - step * min(abs(match - reach), _NEAR)
            elif self._fixed_time and datetime.fromtimestamp(match, self.zone).fold:
                instant = match + step  # the second pass of a repeated hour
            else:
                return match
        raise self._never()

    def _past_change(self, instant: int, reach: int, step: int) -> int:
        """Where to go on from, given a clock change between `instant` and `reach`."""
        offset, way = self._offset(instant), range(instant, reach + step, step)
        beyond = way[bisect_left(way, True, key=lambda at: self._offset(at) != offset)]
        return beyond + 1 if step < 0 and self._ends_missed_gap(beyond + 1) else beyond

    def _ends_missed_gap(self, instant: int) -> bool:
        """Whether the clock has just jumped over a time at which a fixed-time job should run."""
        if not self._fixed_time:
            return False
        before, after = self._offset(instant - 1), self._offset(instant)
        return after > before and self._match_wall(instant + before, 1) < instant + after

    def _offset(self, instant: int) -> int:
        return (datetime.fromtimestamp(instant, self.zone).utcoffset() or 0 * _SECOND) // _SECOND

    def _match_wall(self, wall: int, step: int) -> int:
        match = _nearest(self.expression, wall, step)
        if match is None:
            raise self._never()
        return match

    def _never(self) -> InvalidValue:
        return InvalidValue(
            f"cron {self.expression!r} never fires in {self.zone.key}; check its days and month"
        )


_cron = lru_cache(_CACHED)(Cron)
_seek = lru_cache(_CACHED)(Cron._seek)


@lru_cache(_CACHED)
def _checked(expression: str) -> str:
    normalized = normalize(expression)
    try:
        CronSim(normalized, _WALL_EPOCH)
    except CronSimError as error:
        raise InvalidValue(
            f"cron {expression!r} is not valid ({str(error).lower()}); write five fields "
            "such as '30 2 * * mon', six with seconds first, @hourly, @daily or '@every 90m'"
        ) from None
    return normalized


@lru_cache(_CACHED)
def _nearest(expression: str, wall: int, step: int) -> int | None:
    """The nearest wall time that matches, `wall` itself included."""
    match = next(CronSim(expression, _WALL_EPOCH + (wall - step) * _SECOND, step < 0), None)
    return None if match is None else (match - _WALL_EPOCH) // _SECOND


@lru_cache(_CACHED)
def ticks_between(times: Cron | Every, first: int, last: int) -> int:
    """How many there are, without visiting each one. Both ends are included."""
    at = times.at_or_after(first)
    if at > last:
        return 0
    if isinstance(times, Every):
        return (last - at) // (times.at_or_after(at + 1) - at) + 1
    # In every hour in which it fires at all, an expression fires at the same minutes and seconds.
    fields = CronSim(times.expression, _WALL_EPOCH)
    offsets = sorted(60 * minute + second for minute in fields.minutes for second in fields.seconds)
    count = 0
    while at <= last:
        wall = datetime.fromtimestamp(at, times.zone)
        hour = at - 60 * wall.minute - wall.second
        # A tick that a clock change skipped is made up at another minute, and counts as one.
        count += max(1, bisect_left(offsets, last + 1 - hour) - bisect_left(offsets, at - hour))
        at = times.at_or_after(hour + _HOUR)
    return count
