"""What every screen uses: the queue, links, and the way back after a change."""

from typing import Any
from urllib.parse import urlencode

from flask import g, redirect, request
from werkzeug import Response

from ..admin import changes
from ..admin.actions import acting_as
from ..admin.filter import Filter
from ..api.scheduler import Scheduler
from ..store import Store


def scheduler() -> Scheduler:
    chosen: Scheduler = g.scheduler
    return chosen


def store() -> Store:
    return scheduler()._store


def remove(wanted: Filter) -> changes.Removed:
    """If this process has a worker too, that hears of it at once, as with `remove_tasks`."""
    with acting_as(g.user):
        return changes.remove(store(), wanted, scheduler()._supervisor.note)


def link(screen: str, /, **arguments: Any) -> str:
    """All screens lie side by side, so a relative URL is right behind any proxy or prefix."""
    given = {name: value for name, value in arguments.items() if value is not None}
    top = "../" * (request.path.count("/") - 1) or "./"  # An unknown address may lie deeper.
    return f"{top}{screen}?{urlencode(given, errors='surrogateescape')}".removesuffix("?")


def report(outcome: str, screen: str, /, **arguments: Any) -> Response:
    """Go to a screen, which says what came of a change. outcome.html has the sentences."""
    return redirect(link(screen, **arguments, outcome=outcome), 303)
