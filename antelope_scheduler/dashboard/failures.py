"""What is failing, in groups, and retrying or purging the tasks that have failed."""

from datetime import timedelta
from itertools import islice
from typing import Any

from flask import Blueprint, render_template, request
from flask.typing import ResponseReturnValue

from ..admin import BulkAction
from ..model.clock import parse_duration
from ..model.errors import InvalidValue
from . import query, timeline, times
from .common import admin, apply, has_moved_on, report
from .search import ask

blueprint = Blueprint("failures", __name__)

_GROUPS = 50
_RETRIES = 3
_RETRIES_FOR = timedelta(days=1)  # So long a retry is linked from here.
_SECONDS_FOR_RETRIES = 0.4


@blueprint.get("/failures")
def show() -> str:
    wanted = query.wanted()
    groups, has_all_retries = admin().failing(wanted, _SECONDS_FOR_RETRIES)
    first = max(0, request.args.get("from", 0, type=int))
    shown = groups[first : first + _GROUPS]
    retries = islice(admin().latest_retries(), _RETRIES)
    return render_template(
        "failures.html",
        wanted=wanted,
        arguments=query.arguments(),
        groups=groups,
        has_all_retries=has_all_retries,
        shown=[(group, timeline.row("failed", group.example).url) for group in shown],
        following=first + _GROUPS,
        retries=[each for each in retries if each.at > times.now() - _RETRIES_FOR],
        other_searches=query.other_searches(bool(groups)),
    )


@blueprint.route("/<any(retry, purge):action>", methods=["GET", "POST"])
def change(action: BulkAction) -> ResponseReturnValue:
    """The answer has the question's `failed_before`, which spares what has failed since."""
    wanted, is_answer = query.wanted(), request.method == "POST"
    if is_answer and "failed_before" not in wanted.given:
        raise InvalidValue("This is not the answer to a question; start from the list of failures")
    count, pinned = admin().preview(action, wanted)
    listed: dict[str, Any] = query.arguments() | {"group": None, "failed_before": None}
    problem, is_stale = "", is_answer and has_moved_on(count)
    try:
        over = parse_duration(request.form.get("over", "").strip() or "0", needs_unit=True)
    except InvalidValue as error:
        problem = str(error)
    if is_answer and not (problem or is_stale):
        start = times.now()
        done = apply(action, pinned, over.total_seconds())
        if action == "retry" and not done["result"]:  # With no history, its period must do.
            done["result"] = f"{start.isoformat()}/{(times.now() + over).isoformat()}"
        about = pinned.group.name if pinned.group else request.args.get("handler")
        outcome = "retried" if action == "retry" else "purged"
        return report(outcome, "failures", **listed, **done, about=about)
    page = ask(
        "retry_or_purge.html",
        wanted,
        count,
        action=action,
        failed_before=pinned.given["failed_before"].isoformat(),
        listed=listed,
        problem=problem,
        has_moved_on=is_stale,
    )
    return page, 400 if problem else 409 if is_stale else 200
