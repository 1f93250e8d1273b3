"""What every command shares: the connection options, and errors as exit codes."""

import io
import os
import re
import sys
from contextlib import closing
from enum import IntEnum
from functools import partial
from typing import Any

import click
import redis
from redis import exceptions

from .. import Scheduler
from ..admin import Admin
from ..admin.actions import acting_as, this_process
from ..model.errors import InvalidValue, SchedulerError, ScriptsRefused
from ..model.outbox import Outbox
from ..model.wire import to_text
from ..store.connection.private_server import PrivateServer
from ..store.connection.settings import Folder, Settings
from .text import plain, tasks

_PASSWORDS = re.compile(r"(?<=://)\S*(?=@)|(?<=password=)[^&\s]+")


class Exit(IntEnum):
    OK = 0
    NEGATIVE = 1  # an attempt failed, there was no such task, the answer was no, or doubts
    USAGE = 2
    REDIS = 3
    SET_UP = 4  # the module, the embedded server or the metrics port


class Problem(click.ClickException):
    def __init__(self, message: str, code: Exit) -> None:
        super().__init__(plain(message, lines=True))
        self.exit_code = code  # type: ignore[misc]


class Main(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            result = super().invoke(ctx)
            sys.stdout.flush()
            return result
        except BrokenPipeError:  # as in `| head`
            _discard_output()
            ctx.exit(Exit.OK)
        except InvalidValue as error:
            raise Problem(str(error), Exit.USAGE) from error
        except SchedulerError as error:
            raise Problem(str(error), Exit.SET_UP) from error
        except (redis.RedisError, exceptions.RedisClusterException) as error:
            raise Problem(without_passwords(_explain(error)), Exit.REDIS) from error
        except OSError as error:
            _discard_output()
            raise Problem(f"Cannot read or write: {error}", Exit.USAGE) from error


def _discard_output() -> None:
    """Or Python would fail on it again when it exits."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def warn(message: str) -> None:
    click.secho(plain(message), fg="yellow", err=True)


def without_passwords(message: str) -> str:
    return _PASSWORDS.sub("***", message)


def _explain(error: Exception) -> str:
    if isinstance(error, redis.AuthenticationError):
        return f"Redis refused the user name or password; check the URL. ({error})"
    if isinstance(error, redis.ConnectionError | redis.TimeoutError):
        return f"Cannot reach Redis; check that it runs, and --url or REDIS_URL. ({error})"
    # redis-py 5 gives MOVED a class of its own only on a cluster client.
    if isinstance(error, exceptions.AskError) or str(error).startswith("MOVED "):
        return "This server is part of a Redis Cluster; add --cluster."
    if "WRONGTYPE" in str(error):
        return "The key holds another type than a sorted set (WRONGTYPE); check --key."
    return f"Redis refused a command: {error}"


def add_connection_options(command: click.Command) -> None:
    """To it and to all below it. They may stand anywhere, so they are kept on the context."""

    def keep(ctx: click.Context, option: click.Parameter, value: object) -> None:
        if value not in (None, False):
            ctx.meta.setdefault(__name__, {})[option.name] = value

    option = partial(click.Option, expose_value=False, callback=keep)
    command.params += (
        option(["--url"], help="Where Redis is.  [default: REDIS_URL, else localhost]"),
        option(["--key"], help=f"The queue's key.  [default: {Settings.key}]"),
        option(["--channel"], help="The channel that wakes workers, if you have changed it."),
        option(["--cluster"], is_flag=True, help="Connect to the URL as a Redis Cluster."),
        option(["--embedded"], metavar="DIR", help="Use a private server with its data in DIR."),
    )
    for each in getattr(command, "commands", {}).values():
        add_connection_options(each)


def given() -> dict[str, Any]:
    """The connection options on this command line."""
    options = dict(click.get_current_context().meta.get(__name__, {}))
    if "embedded" in options and ("url" in options or "cluster" in options):
        raise click.UsageError("--embedded brings its own server; leave out --url and --cluster.")
    return options


def loaded_application() -> Scheduler | None:
    """The scheduler of a program that has made our commands its own, as manage.py does."""
    return click.get_current_context().find_object(Scheduler)


def override(scheduler: Scheduler, options: dict[str, Any]) -> Scheduler:
    """Have connection options win over a scheduler's settings, and over any later `configure`."""
    scheduler._override = lambda settings: settings.changed(**options)
    scheduler._use(scheduler._settings)
    return scheduler


def outbox_of(application: Scheduler) -> Outbox | None:
    """Its rows must not go to another queue that the command line has named."""
    own = {"url": application._settings.url, "key": application._settings.key, "embedded": None}
    options = given()
    if application._outbox and any(options.get(name, own[name]) != own[name] for name in own):
        warn("Note: the project's outbox is not delivered there.")
        return None
    return application._outbox


def connect() -> Scheduler:
    """A scheduler with no handlers, for the commands that need none of the application's code.

    Nothing tells them the application's mode, so they use plain mode where Lua is forbidden.
    """
    scheduler = Scheduler()
    if application := loaded_application():
        scheduler._use(application._settings)
        scheduler._outbox = outbox_of(application)
    override(scheduler, given())
    if folder := scheduler._settings.embedded:
        override(scheduler, {"url": _join(folder)})
    context = click.get_current_context()
    context.call_on_close(scheduler.shutdown)
    context.with_resource(acting_as(this_process()))  # Then any history records what it does.
    try:
        Admin(scheduler).try_scripts()
    except ScriptsRefused:
        override(scheduler, {"atomic_claim": False})
    return scheduler


def _join(folder: Folder) -> str:
    """Use the folder's server until the command ends, without owning it. Returns its URL."""
    if not os.path.exists(folder):  # Its name may be mistyped.
        warn(f"Note: {folder} is a new folder, with no tasks.")
    server = PrivateServer(folder, is_guest=True)
    return click.get_current_context().with_resource(closing(server)).url


def warn_of_claimed(scheduler: Scheduler, verb: str) -> None:
    """Say what a command in plain mode has had to leave out."""
    if not scheduler._settings.atomic_claim and (claimed := scheduler.stats().running):
        warn(
            f"Workers hold {tasks(claimed)}, which cannot be {verb} without Lua; "
            "connect as a user who may run scripts."
        )


def warn_of_no_worker(scheduler: Scheduler, handler: str) -> None:
    """The name may be mistyped."""
    if (stats := scheduler.stats()).workers and handler not in stats.handlers:
        click.echo(f"Note: no running Python worker has the handler {handler!r}.", err=True)


def prefix_hint(scheduler: Scheduler) -> str | None:
    """What to say if the tasks seem to be under another key."""
    keys = Admin(scheduler).similar_keys()
    if not keys:
        return None
    names = " or ".join(f"--key {to_text(key)}" for key in keys[:5])
    return plain(f"No task waits in {scheduler._settings.key}. Did you mean {names}?")


def warn_of_prefix(scheduler: Scheduler) -> Scheduler:
    if hint := prefix_hint(scheduler):
        warn(hint)
    return scheduler
