"""Putting the page together: its screens, its guards, and what it says when something is wrong."""

import redis
from flask import Flask, g, render_template, request
from flask.typing import ResponseReturnValue
from jinja2 import StrictUndefined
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
    app.register_error_handler(InvalidValue, _bad_input)
    app.register_error_handler(OverflowError, _bad_input)  # a time at either end of the calendar
    app.register_error_handler(SchedulerError, _refused)
    app.register_error_handler(redis.RedisError, _redis_trouble)
    app.register_error_handler(redis.exceptions.RedisClusterException, _redis_trouble)
    for status in (400, 404, 405):
        app.register_error_handler(status, _no_such_screen)
    return app


def _no_such_screen(error: HTTPException) -> ResponseReturnValue:
    if "may_change" not in g:  # `authorize` has refused the request in this way.
        return error
    message = "The address may be mistyped or cut short, or what it showed has gone."
    return _problem("There is nothing at this address", message, error.code or 404)


def _bad_input(error: Exception) -> ResponseReturnValue:
    return _problem("That cannot be done", f"{error}.", 400)


def _refused(error: Exception) -> ResponseReturnValue:
    return _problem("The queue cannot be used", f"{error}.", 503)


def _redis_trouble(error: Exception) -> ResponseReturnValue:
    # The error's own text may name the server, so it goes only to the log.
    log.warning("The dashboard cannot use Redis: %s", error)
    if isinstance(error, redis.AuthenticationError):
        title, advice = "Redis refused the password", "Check the user and password in its URL."
    elif is_unreachable(error):
        title, advice = "Cannot reach Redis", "It may be restarting, or failing over."
    else:
        title, advice = "Redis refused a command", "The log of this page's server has its answer."
    if request.method == "POST":
        advice += " Your change may have been made in part, so look before you try again."
    return _problem(title, advice, 503)


def _problem(title: str, message: str, status: int) -> ResponseReturnValue:
    return render_template("problem.html", title=title, message=message, status=status), status
