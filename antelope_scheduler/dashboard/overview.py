"""The overview screen, and pausing or resuming the queue or a handler."""

import math
from datetime import timedelta

from flask import Blueprint, g, render_template, request
from werkzeug import Response

from .. import acting_as
from ..admin.overview import HORIZONS, NO_HANDLER
from . import times
from .common import admin, report, scheduler

blueprint = Blueprint("overview", __name__)

_HANDLERS = 50
_BEHIND_SECONDS = 60


@blueprint.get("/")
def show() -> str:
    overview = admin().overview()
    stats = overview.stats
    # One that is paused must be listed, or it could not be resumed.
    busiest = [*overview.by_handler, *sorted(stats.handlers - overview.by_handler.keys())]
    return render_template(
        "overview.html",
        overview=overview,
        stats=stats,
        is_behind=(overview.behind or 0) > _BEHIND_SECONDS,
        periods=_periods(),
        longest_bar=max(overview.due_when[each] + overview.ticks_when[each] for each in HORIZONS),
        handlers=sorted({*busiest[:_HANDLERS], *stats.paused_handlers}),
        has_more_handlers=len(busiest) > _HANDLERS,
        no_handler=NO_HANDLER,
    )


def _periods() -> dict[str, dict[str, str | None]]:
    """For each bar of the chart, the arguments of the links to what it counts."""
    now, periods, after = times.now().replace(microsecond=0), {}, None
    for label, seconds in HORIZONS.items():
        before = (now + timedelta(seconds=seconds + 1)).isoformat() if seconds < math.inf else None
        periods[label], after = {"after": after, "before": before}, before
    return periods


@blueprint.post("/<any(pause, resume):action>")
def change(action: str) -> Response:
    name, stats = request.args.get("handler"), scheduler().stats()
    is_paused = stats.paused if name is None else name in stats.paused_handlers
    if is_paused == (action == "pause"):  # Resuming what is not paused would end its holds.
        return report(f"not-{action}d", "", about=name)
    with acting_as(g.user):
        (scheduler().resume if is_paused else scheduler().pause)(name)
    return report(f"{action}d", "", about=name)
