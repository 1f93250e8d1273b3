"""Cancelling, retrying or purging all that a filter selects: the question, and then the answer."""

from typing import Any

from flask import Blueprint, g, render_template, request
from flask.typing import ResponseReturnValue

from ..admin import BulkAction
from ..admin.actions import acting_as
from ..admin.filter import Filter
from ..model.clock import parse_duration
from ..model.errors import InvalidValue
from . import query, search, timeline
from .common import admin, report

blueprint = Blueprint("bulk", __name__)


@blueprint.route("/<any(cancel, retry, purge):verb>", methods=["GET", "POST"])
def ask_or_apply(verb: str) -> ResponseReturnValue:
    action: BulkAction = "remove" if verb == "cancel" else "retry" if verb == "retry" else "purge"
    wanted, is_answer, problem = query.wanted(), request.method == "POST", ""
    # An answer has the question's `failed_before`, which spares what has failed since.
    if is_answer and verb != "cancel" and "failed_before" not in wanted.given:
        raise InvalidValue("This is not the answer to a question; start from the list of failures")
    count, pinned = admin().preview(action, wanted)
    is_as_shown = request.form.get("shown") == str(count) or "anyway" in request.form
    try:
        over = parse_duration(request.form.get("over", "").strip() or "0", needs_unit=True)
    except InvalidValue as error:
        problem = str(error)

    # The list that the question came from, to which both of its buttons lead back.
    screen, listed = "search", dict[str, Any](query.arguments())
    if verb != "cancel":
        screen, listed = "failures", listed | {"group": None, "failed_before": None}

    if is_answer and is_as_shown and not problem:
        with acting_as(g.user):
            done = admin().apply(action, pinned, over=over.total_seconds())
        about = pinned.group.name if pinned.group else request.args.get("handler")
        return report(verb, screen, **listed, count=done.total, about=about, result=done.action_id)
    page = render_template(
        "bulk.html",
        verb=verb,
        wanted=wanted,
        failed_before=pinned.given.get("failed_before"),
        count=count,
        examples=_examples(wanted, verb),
        schedules=search.schedules_beside(wanted) if verb == "cancel" else None,
        screen=screen,
        listed=listed,
        problem=problem,
        has_moved_on=is_answer and not is_as_shown,
    )
    return page, 400 if problem else 409 if is_answer else 200


def _examples(wanted: Filter, verb: str) -> list[timeline.Row]:
    tasks = admin().page(wanted, limit=5).items
    if verb == "retry":  # That leaves out the tasks which also wait or run.
        tasks = [t for t in tasks if len(admin().everywhere(t.handler_name, t.task_info)) == 1]
    return [timeline.row(task.state, task) for task in tasks]
