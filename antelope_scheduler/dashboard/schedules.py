"""The schedules, what they will fire, and pausing, triggering or removing one."""

from dataclasses import replace
from datetime import datetime, timedelta
from itertools import islice
from typing import Any

from flask import Blueprint, g, render_template, request
from werkzeug import Response

from .. import ScheduleRecord, acting_as, stringify
from ..admin.filter import Filter
from ..admin.ticks import UpcomingTick
from ..model import wire
from ..model.clock import iso
from ..model.errors import InvalidValue
from . import query, timeline, times
from .common import admin, report, scheduler

blueprint = Blueprint("schedules", __name__)

_ROWS = 50
_TICKS = 100
_LAST_YEAR = 9000


@blueprint.get("/schedules")
def show() -> str:
    wanted = query.wanted()
    page = admin().page(wanted, "schedules", cursor=request.args.get("cursor"), limit=_ROWS)
    return render_template(
        "schedules.html",
        wanted=wanted,
        page=page,
        is_full=len(page.items) >= _ROWS,
        changed=_record(request.args["about"]) if "about" in request.args else None,
    )


@blueprint.get("/ticks")
def ticks() -> str:
    start, skip = times.read("after") or times.now(), request.args.get("skip", 0, type=int)
    end = times.read("before")
    if any(moment and not 1970 < moment.year < _LAST_YEAR for moment in (start, end)):
        raise InvalidValue(f"Ticks are listed from now until {_LAST_YEAR}; choose a time then")
    end = end or max(start, times.now()) + timedelta(days=7)
    if end < start:
        raise InvalidValue('"From" is later than "Before", so nothing fits; swap them')
    if start <= times.now() or not 0 < skip < 10**9:  # Ticks that have fired are not listed.
        skip = 0
    shown, following = _ticks_from(start, end, skip)
    return render_template("ticks.html", start=start, end=end, ticks=shown, following=following)


def _ticks_from(
    start: datetime, end: datetime, skip: int
) -> tuple[list[UpcomingTick], dict[str, Any] | None]:
    """A page of ticks, and the arguments of the next. A page splits only a moment that fills it."""
    handler_name = request.args.get("handler", "").strip() or None
    coming = scheduler().list_ticks(start, end, handler_name)
    found = [*islice(coming, skip, skip + _TICKS + 1)]
    if len(found) <= _TICKS:
        return found, None
    moment = found.pop().scheduled_at
    following = {"after": moment.isoformat(), "before": end.isoformat(), "handler": handler_name}
    if earlier := [tick for tick in found if tick.scheduled_at < moment]:
        return earlier, following
    if start < moment:  # The ticks of one moment have the same order only from the same start.
        return _ticks_from(moment, end, 0)
    return found, following | {"skip": skip + _TICKS}


@blueprint.get("/schedule")
def one() -> str:
    name = request.args["name"]
    record, schedule = admin().schedule(name) or (None, None)
    quoted = stringify(name)  # Its actions have this text, and so do its ticks.
    past = timeline.gather(Filter(match=quoted), timeline.HISTORY)
    past.rows = [
        row
        for row in past.rows
        if getattr(row.record, "schedule_name", None) == name
        or f'"scheduleName":{quoted}' in (row.record.task_info or "")
    ]
    return render_template(
        "schedule.html", name=name, record=record, schedule=schedule, timeline=past
    )


def _record(name: str) -> ScheduleRecord | None:
    found = admin().schedule(name)
    return found[0] if found else None


@blueprint.app_template_filter()
def version(record: ScheduleRecord) -> str:
    """It changes with all that is shown of a schedule, apart from its ticks."""
    settled = replace(record, last_tick=None, next_tick=None, skipped=0)
    return wire.digest(ascii(settled).encode()).decode()


@blueprint.post("/schedule-<any(pause, resume, trigger, remove):action>")
def change(action: str) -> Response:
    name = request.args["name"]
    with acting_as(g.user):
        outcome = _change(action, name)
    tick = iso(admin().last_trigger(name)) if outcome == "trigger" else None
    if outcome == "remove" or "listed" in request.args:
        listed = query.arguments() | {"cursor": request.args.get("cursor")}
        return report(outcome, "schedules", **listed, about=name, result=tick)
    return report(outcome, "schedule", name=name, result=tick)


def _change(action: str, name: str) -> str:
    before = _record(name)
    if before and version(before) != request.args.get("shown"):
        return "changed"
    if not (before and getattr(scheduler(), f"{action}_schedule")(name)):
        return "missing"
    after = _record(name)
    return "skipped" if action == "trigger" and after and after.skipped > before.skipped else action
