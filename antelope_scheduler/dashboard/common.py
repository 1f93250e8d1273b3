"""What every screen uses: the queue, links, and the way back after a change."""

from typing import Any
from urllib.parse import urlencode

from flask import g, redirect, request
from werkzeug import Response

from .. import Scheduler
from ..admin import Admin


def scheduler() -> Scheduler:
    chosen: Scheduler = g.scheduler
    return chosen


def admin() -> Admin:
    return Admin(scheduler())


def link(screen: str, /, **arguments: Any) -> str:
    """All screens lie side by side, so a relative URL is right behind any proxy or prefix."""
    given = {name: value for name, value in arguments.items() if value is not None}
    top = "../" * (request.path.count("/") - 1) or "./"  # An unknown address may lie deeper.
    return f"{top}{screen}?{urlencode(given, errors='surrogateescape')}".removesuffix("?")


def report(outcome: str, screen: str, /, **arguments: Any) -> Response:
    """Go to a screen, which says what came of a change. Its template has the sentences."""
    return redirect(link(screen, **arguments, outcome=outcome), 303)
