"""The schedules, what they will fire, and pausing, triggering or removing one."""

from datetime import timedelta
from itertools import islice
from zoneinfo import ZoneInfo

from flask import Blueprint, abort, render_template, request
from werkzeug import Response

from ..admin import search
from ..model.clock import now_ms
from ..schedules.views import read_all, view
from . import display, query, times
from .common import report, scheduler, store

blueprint = Blueprint("schedules", __name__)

_ROWS = 50
_TICKS = 100


@blueprint.get("/schedules")
def show() -> str:
    wanted = query.wanted()
    page = search.schedules(store(), wanted, cursor=request.args.get("cursor"), limit=_ROWS)
    return render_template(
        "schedules.html",
        wanted=wanted,
        arguments=query.arguments(),
        page=page,
        is_full=len(page.items) >= _ROWS,
    )


@blueprint.get("/ticks")
def ticks() -> str:
    start = times.read("after") or times.now()
    end = times.read("before") or max(start, times.now() + timedelta(days=7))
    handler_name = request.args.get("handler", "").strip() or None
    found = list(islice(scheduler().list_ticks(start, end, handler_name), _TICKS + 1))
    return render_template(
        "ticks.html",
        start=start,
        end=end,
        ticks=[(tick, ZoneInfo(tick.timezone)) for tick in found[:_TICKS]],
        following=found[_TICKS] if len(found) > _TICKS else None,
    )


@blueprint.get("/schedule")
def one() -> str:
    [(name, stored)] = read_all(store(), iter([request.args["name"].encode()]))
    record, schedule = view(name, stored, None, now_ms()) or (None, None)
    return render_template("schedule.html", name=name, record=record, schedule=schedule)


@blueprint.get("/schedule-payload")
def payload() -> Response:
    record = scheduler().get_schedule(request.args["name"])
    if not (record and record.schedule) or callable(record.schedule.payload):
        abort(404, "No schedule of this name has its payload in Redis.")
    return display.whole_text(display.as_json(record.schedule.payload))


@blueprint.post("/schedule-<any(pause, resume, trigger, remove):action>")
def change(action: str) -> Response:
    name = request.args["name"]
    outcome = _change(action, name)
    if action == "remove" or "listed" in request.args:
        return report(outcome, "schedules", **query.arguments(), cursor=request.args.get("cursor"))
    return report(outcome, "schedule", name=name)


def _change(action: str, name: str) -> str:
    calls = {
        "pause": scheduler().pause_schedule,
        "resume": scheduler().resume_schedule,
        "trigger": scheduler().trigger_schedule,
        "remove": scheduler().remove_schedule,
    }
    before = scheduler().get_schedule(name)
    if not calls[action](name):
        return "schedule-missing"
    after = scheduler().get_schedule(name)
    if action == "trigger" and before and after and after.skipped > before.skipped:
        return "schedule-skipped"
    return f"schedule-{action}"
