"""Putting the page together: its screens, its guards, and what it says when something is wrong."""

from flask import Flask, g, render_template
from flask.typing import ResponseReturnValue
from jinja2 import StrictUndefined
from redis.exceptions import AuthenticationError, RedisClusterException, RedisError
from werkzeug.exceptions import HTTPException

from ..api.scheduler import Scheduler, default_scheduler
from ..model.errors import InvalidType, InvalidValue, SchedulerError
from ..model.logs import is_unreachable, log
from . import bulk, display, failures, overview, query, schedules, search, task, times
from .access import Authorize, ReadOnly, guard


def create_app(
    scheduler: Scheduler | None = None, *, authorize: Authorize, read_only: ReadOnly = True
) -> Flask:
    """The page for one queue, by default that of the module's functions.

    `authorize(request)` admits a request by returning the user's name. `read_only` is a bool, or
    a function of the request that returns one.
    """
    if scheduler is not None and not isinstance(scheduler, Scheduler):
        raise InvalidType(f"scheduler is a {type(scheduler).__name__}; pass a Scheduler, or None")
    app = Flask(__package__)
    app.config["MAX_CONTENT_LENGTH"] = 100_000  # Our forms have a few short fields.
    app.jinja_options = {"undefined": StrictUndefined, "finalize": display.encodable}

    @app.before_request
    def choose_scheduler() -> None:
        g.scheduler = scheduler or default_scheduler

    guard(app, authorize, read_only)
    for part in (display, times, query, overview, search, task, failures, bulk, schedules):
        app.register_blueprint(part.blueprint)
    for kind in (400, 404, 405, SchedulerError, OverflowError, RedisError, RedisClusterException):
        app.register_error_handler(kind, _explain)
    return app


def _explain(error: Exception) -> ResponseReturnValue:
    if isinstance(error, HTTPException):
        if "may_change" not in g:  # `authorize` has refused the request in this way.
            return error
        title, status = "There is nothing at this address", error.code or 404
        message = "The address may be mistyped or cut short, or what it showed has gone."
    elif isinstance(error, InvalidValue | OverflowError):  # A time can be beyond the calendar.
        title, message, status = "That cannot be done", f"{error}.", 400
    elif isinstance(error, SchedulerError):
        title, message, status = "The queue cannot be used", f"{error}.", 503
    else:
        (title, message), status = _redis_trouble(error), 503
    return render_template("problem.html", title=title, message=message, status=status), status


def _redis_trouble(error: Exception) -> tuple[str, str]:
    # The error's own text may name the server, so it goes only to the log.
    log.warning("The dashboard cannot use Redis: %s", error)
    if isinstance(error, AuthenticationError):
        return "Redis refused the password", "Check the user and password in its URL."
    if is_unreachable(error):
        return "Cannot reach Redis", "It may be restarting, or failing over."
    return "Redis refused a command", "The log of this page's server has its answer."
