"""When a cron expression fires in a time zone. Instants here are whole Unix seconds."""

import re
from bisect import bisect_left
from datetime import datetime, timedelta
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from ..errors import InvalidType, InvalidValue

_MACROS = {
    "@YEARLY": "0 0 1 1 *",
    "@ANNUALLY": "0 0 1 1 *",
    "@MONTHLY": "0 0 1 * *",
    "@WEEKLY": "0 0 * * 0",
    "@DAILY": "0 0 * * *",
    "@MIDNIGHT": "0 0 * * *",
    "@HOURLY": "0 * * * *",
}
_RANGE_TO_SUNDAY = re.compile(r"(?<!SUN)(?<!0)-SUN")
_WALL_EPOCH = datetime(1970, 1, 1)
_SECOND = timedelta(seconds=1)
_NEAR = 2 * 86_400  # no clock change is as large as this, and no two are as close
_FAR = 50 * 366 * 86_400  # cronsim looks no further either


class Cron:
    """cronsim matches the wall clock. This maps that to instants, as Debian cron does."""

    def __init__(self, expression: str, timezone: str) -> None:
        self.zone = _find_zone(timezone)
        self.expression = _normalize(expression)
        try:
            self._simulate(0)
        except CronSimError as error:
            raise InvalidValue(
                f"cron {expression!r} is not valid ({str(error).lower()}); write five fields "
                "such as '30 2 * * mon', six with seconds first, or @hourly, @daily and so on"
            ) from None
        times = self.expression.split()[:-3]
        for field, size in zip(reversed(times), (24, 60, 60), strict=False):
            if any(int(step) > size for step in re.findall(r"/(\d+)", field)):
                raise InvalidValue(
                    f"cron {expression!r} has a step over {size}, but a field starts afresh after "
                    f"{size}; list the times instead, in several schedules if need be"
                )
        minute, hour = times[-2:]
        self._fixed_time = not (minute.startswith("*") or hour.startswith("*"))

    def in_words(self) -> str:
        return self._simulate(0).explain()

    def at_or_after(self, instant: int) -> int:
        return self._seek(instant, 1)

    def at_or_before(self, instant: int) -> int:
        return self._seek(instant, -1)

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
        """The nearest wall time that matches, `wall` itself included."""
        match = next(self._simulate(wall - step, reverse=step < 0), None)
        if match is None:
            raise self._never()
        return (match - _WALL_EPOCH) // _SECOND

    def _simulate(self, wall: int, reverse: bool = False) -> CronSim:
        return CronSim(self.expression, _WALL_EPOCH + timedelta(seconds=wall), reverse)

    def _never(self) -> InvalidValue:
        return InvalidValue(
            f"cron {self.expression!r} never fires in {self.zone.key}; check its days and month"
        )


def _normalize(expression: str) -> str:
    if not isinstance(expression, str):
        raise InvalidType(f"cron {expression!r} is not a str; pass one such as '30 2 * * *'")
    text = expression.strip().upper()
    fields = _MACROS.get(text, text).split()
    if len(fields) in (5, 6):
        for day in (-3, -1):
            fields[day] = "*" if fields[day] == "?" else fields[day]
        fields[-1] = _RANGE_TO_SUNDAY.sub("-7", fields[-1])
    return " ".join(fields)


def _find_zone(name: str) -> ZoneInfo:
    if not isinstance(name, str):
        raise InvalidType(f"timezone {name!r} is not a str; pass a name such as 'Europe/Paris'")
    spelled = _zones_by_lower_case().get(name.strip().lower().replace(" ", "_"))
    if spelled is None:
        raise InvalidValue(
            f"timezone {name!r} is unknown; pass an IANA name such as 'Europe/Paris'"
        )
    return ZoneInfo(spelled)


@cache
def _zones_by_lower_case() -> dict[str, str]:
    return {name.lower(): name for name in available_timezones() - {"localtime"}}
