"""The failed tasks in groups, and retrying or purging them."""

from flask import Blueprint, g, render_template, request
from werkzeug import Response

from ..admin import BulkAction
from ..admin.actions import acting_as
from ..admin.filter import Filter
from ..model import durations
from ..model.errors import InvalidValue
from . import query, timeline
from .common import admin, report
from .search import examples

blueprint = Blueprint("failures", __name__)

_GROUPS = 50


@blueprint.get("/failures")
def show() -> str:
    wanted = query.wanted()
    groups = admin().groups(wanted)
    first = max(0, request.args.get("from", 0, type=int))
    shown = groups[first : first + _GROUPS]
    return render_template(
        "failures.html",
        wanted=wanted,
        arguments=query.arguments(),
        groups=groups,
        shown=[(group, timeline.row("failed", group.example).url) for group in shown],
        following=first + _GROUPS,
    )


@blueprint.get("/<any(retry, purge):action>")
def ask(action: BulkAction) -> str:
    wanted = query.wanted()
    count, pinned = admin().preview(action, wanted)
    return render_template(
        "retry_or_purge.html",
        action=action,
        wanted=wanted,
        arguments=query.arguments(),
        failed_before=pinned.given["failed_before"].isoformat(),
        count=count.total,
        examples=examples(pinned),
    )


@blueprint.post("/retry")
def retry() -> Response:
    over = durations.parse(request.form.get("over", "").strip() or "0", needs_unit=True)
    with acting_as(g.user):
        count = admin().apply("retry", _as_asked(), over=over.total_seconds()).total
    return report("retried-many", "failures", count=count)


@blueprint.post("/purge")
def purge() -> Response:
    with acting_as(g.user):
        count = admin().apply("purge", _as_asked()).total
    return report("purged-many", "failures", count=count)


def _as_asked() -> Filter:
    """The question's filter, which spares the tasks that have failed since it was asked."""
    wanted = query.wanted()
    if "failed_before" not in wanted.given:
        raise InvalidValue("This is not the answer to a question; start from the list of failures")
    return wanted
