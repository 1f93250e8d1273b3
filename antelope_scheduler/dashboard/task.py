"""The screen of one task, and moving, running or cancelling it."""

from datetime import datetime

from flask import Blueprint, g, render_template, request
from flask.typing import ResponseReturnValue

from ..admin.actions import acting_as
from ..admin.filter import Filter
from ..model.errors import InvalidValue
from . import query, timeline, times
from .common import admin, report

blueprint = Blueprint("task", __name__)


@blueprint.get("/task")
def show(problem: str = "") -> str:
    task = query.named_task()
    name, info = task or (request.args.get("handler", "…"), None)
    records = admin().everywhere(*task) if task else []
    return render_template(
        "task.html",
        address=query.task_arguments(),
        handler_name=name,
        info=info,
        records=records,
        timeline=task and timeline.gather(Filter(name, info=info), timeline.HISTORY),
        about=times.read("about"),
        problem=problem,
    )


@blueprint.post("/task-<any(move, run, cancel):action>")
def change(action: str) -> ResponseReturnValue:
    try:
        due = _new_due_time() if action == "move" else None
    except InvalidValue as error:  # The question stays open, with what was typed.
        return show(str(error)), 400
    task = query.named_task()
    with acting_as(g.user):
        outcome, about = _change(action, *task, due) if task else ("missing", None)
    return report(outcome, "task", **query.task_arguments(), about=about and about.isoformat())


def _change(action: str, name: str, info: str, due: datetime | None) -> tuple[str, datetime | None]:
    """The outcome, and the due time of the run that it is about.

    Without the time that was shown, a renewal that has run since would lose next month's run.
    """
    if action == "cancel":
        state, shown = request.args["state"], times.read("shown")
        outcome: str = admin().cancel(name, info, state, shown)
        if outcome == "cancelled":
            outcome = {"failed": "purged", "running": "cancelled-running"}.get(state, outcome)
        return outcome, shown
    if due:
        return admin().move(name, info, due, shown=_required("shown")), due
    outcome = admin().run_now(name, info, shown=_required("shown"))
    return "made-due" if outcome == "moved" else outcome, None


def _new_due_time() -> datetime:
    due = _required("to")
    if due < times.now():  # A slip must not make a task run at once.
        raise InvalidValue(f"{times.local(due)} has passed; choose a later time, or Run now")
    return due


def _required(field: str) -> datetime:
    if moment := times.read(field):
        return moment
    raise InvalidValue(f"The form has no time in {field!r}; go back, reload it and fill it in")
