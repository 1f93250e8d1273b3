"""The screen of one task, and moving, running or cancelling it."""

from datetime import datetime, timedelta

from flask import Blueprint, abort, g, render_template
from werkzeug import Response

from ..admin.actions import acting_as
from ..admin.filter import Filter
from ..model.errors import InvalidValue
from . import address, display, timeline, times
from .common import admin, report

blueprint = Blueprint("task", __name__)

_TYPING_TIME = timedelta(minutes=5)


@blueprint.get("/task")
def show() -> str:
    task, arguments = address.named(), address.arguments()
    if task is None:
        return render_template("task_gone.html", arguments=arguments)
    name, info = task
    return render_template(
        "task.html",
        arguments=arguments,
        handler_name=name,
        info=info,
        record=address.look_up(name, info),
        timeline=timeline.gather(Filter(name, info=info), timeline.HISTORY),
    )


@blueprint.get("/task-<any(info, data, error):part>")
def whole(part: str) -> Response:
    task = address.named()
    if task and part == "info":
        return Response(task[1].encode(errors="surrogateescape"), mimetype="text/plain")
    record = address.look_up(*task) if task else None
    if record is None:
        abort(404, "This task has run, or was cancelled.")
    return display.whole_text(
        display.as_json(record.data) if part == "data" else record.error or ""
    )


@blueprint.post("/task-<any(move, run, cancel):action>")
def change(action: str) -> Response:
    task = address.named()
    with acting_as(g.user):
        outcome = _change(action, *task) if task else "missing"
    return report(outcome, "task", **address.arguments())


def _change(action: str, name: str, info: str) -> str:
    if action == "cancel":
        removed = admin().apply("remove", Filter(name, info=info))
        if removed.running:
            return "cancelled-running"
        return "cancelled" if removed.total else "missing"
    # Without the time that was shown, a renewal that has run since would run for next month.
    shown = _required("shown")
    if action == "move":
        return admin().move(name, info, _new_due_time(), shown=shown)
    outcome = admin().run_now(name, info, shown=shown)
    return "made-due" if outcome == "moved" else outcome


def _new_due_time() -> datetime:
    due = _required("to")
    if due < times.now() - _TYPING_TIME:  # A slip in the year must not make a task run at once.
        raise InvalidValue(f"{times.local(due)} has passed; choose a later time, or Run now")
    return due


def _required(field: str) -> datetime:
    if moment := times.read(field):
        return moment
    raise InvalidValue(f"The form has no time in {field!r}; go back, reload it and fill it in")
