"""The search screen, and cancelling all that it finds."""

from flask import Blueprint, g, render_template
from werkzeug import Response

from .. import acting_as
from ..admin.filter import Filter
from ..model.errors import InvalidValue
from . import query, timeline
from .common import admin, report

blueprint = Blueprint("search", __name__)


@blueprint.get("/search")
def show() -> tuple[str, int]:
    arguments = query.arguments()
    try:
        wanted = query.wanted()
        found = timeline.gather(wanted, timeline.places_for(wanted))
    except InvalidValue as error:  # The form stays as it was typed, to be put right.
        return render_template("search.html", arguments=arguments, problem=str(error)), 400
    return render_template("search.html", arguments=arguments, wanted=wanted, timeline=found), 200


@blueprint.get("/cancel")
def ask_to_cancel() -> str:
    wanted = query.wanted()
    count, _ = admin().preview("remove", wanted)
    return render_template(
        "cancel.html",
        wanted=wanted,
        arguments=query.arguments(),
        count=count,
        examples=examples(wanted),
    )


@blueprint.post("/cancel")
def cancel() -> Response:
    with acting_as(g.user):
        removed = admin().apply("remove", query.wanted())
    return report("cancelled-many", "search", **query.arguments(), count=removed.total)


def examples(wanted: Filter) -> list[timeline.Row]:
    """A few of the tasks that a bulk action would touch."""
    return [timeline.row(each.state, each) for each in admin().page(wanted, limit=5).items]
