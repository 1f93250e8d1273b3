"""The search screen, which also follows the tasks of one change."""

from flask import Blueprint, render_template, request
from flask.typing import ResponseReturnValue

from ..admin.filter import Filter
from ..admin.search import Results
from ..model.errors import InvalidValue
from . import query, timeline
from .common import admin

blueprint = Blueprint("search", __name__)

_SCHEDULES = 10


@blueprint.get("/search")
def show() -> ResponseReturnValue:
    if "action" in request.args:
        action = admin().action(request.args["action"])
        progress = action and admin().follow(action)
        found = progress and timeline.of_progress(progress, request.args.get("state"))
        return render_template("progress.html", progress=progress, timeline=found)
    try:
        wanted = query.wanted()
        found = timeline.gather(wanted, timeline.places_for(wanted))
    except InvalidValue as error:  # The form stays as it was typed, to be put right.
        return render_template("search.html", problem=str(error)), 400
    schedules = schedules_beside(wanted) if request.args.get("outcome") == "cancel" else None
    return render_template(
        "search.html", problem="", wanted=wanted, timeline=found, schedules=schedules
    )


def schedules_beside(wanted: Filter) -> Results | None:
    """Those of the same handler or customer, whichever of their tasks the filter selects."""
    given = {name: wanted.given.get(name) for name in ("handler_name", "match", "where")}
    if not any(given.values()):
        return None
    return admin().page(Filter(**given), "schedules", limit=_SCHEDULES, seconds=0.2)
