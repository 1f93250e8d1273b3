"""The search screen, which also follows the tasks of one change, and cancelling all it finds."""

from flask import Blueprint, render_template, request
from flask.typing import ResponseReturnValue

from ..admin.filter import Filter
from ..admin.places import Count
from ..admin.search import Results
from ..model.errors import InvalidValue
from ..model.records import TaskRecord
from . import query, timeline
from .common import admin, apply, has_moved_on, report

blueprint = Blueprint("search", __name__)

_SCHEDULES = 10


@blueprint.get("/search")
def show() -> ResponseReturnValue:
    if "action" in request.args:
        return _follow(request.args["action"], request.args.get("state"))
    arguments = query.arguments()
    try:
        wanted = query.wanted()
        found = timeline.gather(wanted, timeline.places_for(wanted))
    except InvalidValue as error:  # The form stays as it was typed, to be put right.
        return render_template("search.html", arguments=arguments, problem=str(error)), 400
    return render_template(
        "search.html",
        arguments=arguments,
        wanted=wanted,
        timeline=found,
        schedules=_schedules(wanted) if request.args.get("outcome") == "cancelled" else None,
        other_searches=query.other_searches(bool(found.rows) or "cursor" in request.args),
    )


def _follow(action_id: str, fate: str | None) -> str:
    action = admin().action(action_id)
    progress = admin().follow(action) if action else None
    return render_template(
        "search.html",
        arguments={"action": action_id, "state": fate},
        progress=progress,
        timeline=timeline.of_progress(progress, fate) if progress else timeline.Timeline(),
    )


@blueprint.route("/cancel", methods=["GET", "POST"])
def cancel() -> ResponseReturnValue:
    count, wanted = admin().preview("remove", query.wanted())
    is_answer = request.method == "POST"
    if is_answer and not has_moved_on(count):
        return report("cancelled", "search", **query.arguments(), **apply("remove", wanted))
    page = ask("cancel.html", wanted, count, has_moved_on=is_answer, schedules=_schedules(wanted))
    return page, 409 if is_answer else 200


def ask(template: str, wanted: Filter, count: Count, **details: object) -> str:
    """The question before a bulk action."""
    examples = admin().page(wanted, limit=5).items
    if details.get("action") == "retry":  # That leaves out the tasks which also wait or run.
        examples = [each for each in examples if _only_lies_failed(each)]
    return render_template(
        template,
        wanted=wanted,
        arguments=query.arguments(),
        count=count,
        examples=[timeline.row(each.state, each) for each in examples],
        **details,
    )


def _only_lies_failed(task: TaskRecord) -> bool:
    return len(admin().everywhere(task.handler_name or "", task.task_info)) == 1


def _schedules(wanted: Filter) -> Results | None:
    """Those of the same handler or customer, whichever of their tasks the filter selects."""
    given = {name: wanted.given.get(name) for name in ("handler_name", "match", "where")}
    if not any(given.values()):
        return None
    return admin().page(Filter(**given), "schedules", limit=_SCHEDULES, seconds=0.2)
