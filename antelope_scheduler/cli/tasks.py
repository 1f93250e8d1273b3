"""Commands that change tasks or erase them, and the pause."""

from datetime import datetime, timedelta
from itertools import islice
from typing import Any

import click

from .. import Scheduler
from ..admin import Admin
from ..admin.filter import Filter, Where
from ..admin.forgetting import Forgotten
from ..admin.places import Count
from ..model import wire
from ..model.clock import due_score, to_datetime
from ..model.data import Data
from . import text
from .common import Exit, Problem, connect, warn, warn_of_claimed, warn_of_no_worker, warn_of_prefix
from .listing import existing_task, print_records
from .options import dry_run_option, filters, match_option, where_option, yes_option

_EXAMPLES = 10  # tasks that a dry run shows
_REPLACE: dict[str, Any] = {
    "always": True,
    "never": False,
    "earlier": "earlier",
    "later": "later",
}
_in_option = click.option(
    "--in", "delay", type=text.duration, help="Make it due after this long, such as 10m."
)
_at_option = click.option(
    "--at",
    type=text.moment,
    metavar="TIME",
    help="Make it due at this time, such as 2030-03-01T09:00+01:00.",
)


def _json_object(given: str) -> Data:
    fix = """write it like '{"plan": "pro"}'"""
    data = text.json_value(given, fix)
    if not isinstance(data, dict):
        raise click.BadParameter(f"it is not a JSON object; {fix}")
    return data


def _due(delay: timedelta | None, at: datetime | None) -> datetime:
    if at and delay is not None:
        raise click.UsageError("Give either --in or --at.")
    return to_datetime(due_score(at or delay or timedelta()))


@click.command()
@click.argument("handler")
@click.argument("info")
@_in_option
@_at_option
@click.option(
    "--replace",
    type=click.Choice([*_REPLACE], case_sensitive=False),
    default="always",
    show_default=True,
    help="When to move a task that is already waiting: always, never, or only one way.",
)
@click.option(
    "--data", type=_json_object, metavar="JSON", help="A JSON object to store with the task."
)
def add(
    handler: str,
    info: str,
    delay: timedelta | None,
    at: datetime | None,
    replace: str,
    data: Data | None,
) -> None:
    """Add a task, or move it if it is already waiting. By default it is due now."""
    due, scheduler = _due(delay, at), connect()
    scheduler.declare_handler(handler)
    before = scheduler.get_task(handler, info)
    if scheduler.add_task(handler, due, info, replace=_REPLACE[replace], data=data):
        moved = before and before.state == "waiting"
        click.echo(f"{'Moved' if moved else 'Added'}, due {text.when(due)}.")
    else:
        click.echo("It is waiting already, and keeps its due time and its data.")
    warn_of_no_worker(scheduler, handler)


@click.command()
@click.argument("handler", required=False)
@click.argument("task_info", metavar="[INFO]", required=False)
@filters
@click.option("--all", "everything", is_flag=True, help="Remove all the tasks of HANDLER.")
@dry_run_option
@yes_option
def remove(
    wanted: Filter,
    handler: str | None,
    task_info: str | None,
    everything: bool,
    dry_run: bool,
    yes: bool,
) -> None:
    """Cancel tasks, whether they are waiting, running or failed.

    Give HANDLER and INFO for one task, HANDLER and --all for all of a handler's tasks, or options
    such as --match for the tasks that match. A running task is not interrupted, but it will not
    be retried.
    """
    wanted = _to_remove(wanted, handler, task_info, everything)
    scheduler = warn_of_prefix(connect())
    admin = Admin(scheduler)
    if dry_run:
        print_records(islice(admin.find(wanted), _EXAMPLES))
        click.echo(f"Would remove {_in_words(admin.preview('remove', wanted)[0])}.")
        warn_of_claimed(scheduler, "listed")
        return
    if not yes and task_info is None:
        count, _ = admin.preview("remove", wanted)
        if count.total > 1:
            click.confirm(f"Remove {_in_words(count)}?", abort=True)
    removed = admin.apply("remove", wanted)
    if removed.waiting:
        click.echo(f"Removed {text.tasks(removed.waiting)}.")
    if removed.running:
        click.echo(
            f"Cancelled {text.tasks(removed.running)} that a worker has claimed. A handler that "
            "has started is not interrupted, but the task will not be retried."
        )
    if removed.failed:
        click.echo(f"Deleted {text.tasks(removed.failed)} from the failed set.")
    warn_of_claimed(scheduler, "cancelled")
    if not removed.total:
        rule = "--where reads top-level fields" if wanted.fields else "case and spaces count"
        rule = rule if wanted.info is None else "the info must match exactly"
        raise Problem(f"Nothing was removed; {rule}. `list` shows what is there.", Exit.NEGATIVE)


def _to_remove(wanted: Filter, handler: str | None, info: str | None, everything: bool) -> Filter:
    """Add the arguments to the options, and refuse what might remove more than was meant."""
    if wanted.given.get("match") == "":
        raise click.UsageError("--match is empty, so selects every task; to mean that, use --all.")
    for name, argument in (("handler_name", handler), ("info", info)):
        if argument is not None and name in wanted.given:
            raise click.UsageError("Give HANDLER and INFO as arguments or as options, not both.")
        if argument is not None:
            wanted = wanted.narrowed(**{name: argument})
    ways = [wanted.info is not None, wanted.reads_data, everything]
    if ways.count(True) > 1 or not (everything or wanted.given.keys() - {"handler_name"}):
        raise click.UsageError("Give one of these: INFO, options such as --match, or --all.")
    if wanted.name is not None:
        wire.encode_name(wanted.given["handler_name"])
    wanted.check_for_removal()
    return wanted


def _in_words(count: Count) -> str:
    states = {"running": count.running, "failed": count.failed}
    among = ", ".join(f"{number:,} {state}" for state, number in states.items() if number)
    return text.tasks(count.total) + (f" ({among})" if among else "")


@click.command()
@click.argument("handler")
@click.argument("info")
@_in_option
@_at_option
def move(handler: str, info: str, delay: timedelta | None, at: datetime | None) -> None:
    """Give a waiting task another due time. Unlike `add`, this never creates one."""
    if delay is None and at is None:
        raise click.UsageError("Give --in or --at. To run it now, use `run-now`.")
    due, scheduler = _due(delay, at), connect()
    if Admin(scheduler).move(handler, info, due) != "moved":
        raise _not_waiting(scheduler, handler, info)
    click.echo(f"Moved, due {text.when(due)}.")


@click.command("run-now")
@click.argument("handler")
@click.argument("info")
def run_now(handler: str, info: str) -> None:
    """Make a waiting or failed task due now. A retry keeps its count of attempts."""
    scheduler = connect()
    said = {
        "moved": "It is due now.",
        "due": "It was due already; `status` shows any hold.",
        "retried": "It had failed, and is due now as a first attempt.",
    }.get(Admin(scheduler).run_now(handler, info))
    if not said:
        raise _not_waiting(scheduler, handler, info)
    click.echo(said)


def _not_waiting(scheduler: Scheduler, handler: str, info: str) -> Problem:
    task = existing_task(scheduler, handler, info)
    reasons = {
        "running": f"It is running already, on {task.worker}.",
        "failed": "It has failed, so has no due time; `run-now` queues it again.",
        "waiting": "It changed at that very moment; `get` shows how it is now.",
    }
    return Problem(reasons[task.state], Exit.NEGATIVE)


@click.command()
@match_option
@where_option
@dry_run_option
@yes_option
def forget(match: str | None, where: Where | None, dry_run: bool, yes: bool) -> None:
    """Erase all that the queue has about somebody.

    That is their tasks, data, errors, history and saved schedules, under every handler.
    """
    if match is None and where is None:
        raise click.UsageError("Give --match or --where, such as --where userId=7.")
    scheduler = warn_of_prefix(connect())
    admin, wanted = Admin(scheduler), Filter(match=match, where=where)
    if dry_run or not yes:
        result = admin.forget(wanted, dry_run=True)
        if dry_run:
            click.echo(f"Would erase {_erased_in_words(result)}.")
            _explain_schedules(result)
            return
        if result.total:
            click.confirm(f"Erase {_erased_in_words(result)}?", abort=True)
    result = admin.forget(wanted)
    warn_of_claimed(scheduler, "cancelled")
    _explain_schedules(result)
    if not result.total:
        raise Problem("Nothing was erased, as nothing matches. Case counts.", Exit.NEGATIVE)
    click.echo(f"Erased {_erased_in_words(result)}.")
    if result.running:
        click.echo(
            f"Still running: {text.tasks(result.running)}. A handler that has started is not "
            "interrupted. Redis has its info until it ends, and then keeps nothing of it."
        )


def _erased_in_words(result: Forgotten) -> str:
    parts = (
        (result.waiting, "waiting task", "waiting tasks"),
        (result.running, "running task", "running tasks"),
        (result.failed, "failed task", "failed tasks"),
        (result.schedules, "schedule", "schedules"),
        (result.history, "entry of the history", "entries of the history"),
        (result.errors, "mention in an error", "mentions in errors"),
    )
    said = (f"{count:,} {one if count == 1 else many}" for count, one, many in parts if count)
    return ", ".join(said) or "nothing"


def _explain_schedules(result: Forgotten) -> None:
    if names := text.names(result.schedules_left):
        warn(f"These schedules match, but are in code or cannot be read, and stay: {names}.")


@click.command()
@click.argument("handler", required=False)
def pause(handler: str | None) -> None:
    """Pause the queue, or only HANDLER. Python workers then claim none of those tasks."""
    scheduler = warn_of_prefix(connect())
    scheduler.pause(handler)
    click.echo("Paused. Running tasks finish, and tasks can still be added.")
    if handler is not None and handler not in scheduler.stats().handlers:
        click.echo(f"Note: no running Python worker has the handler {handler!r}.", err=True)


@click.command()
@click.argument("handler", required=False)
def resume(handler: str | None) -> None:
    """End the pause of the queue or of HANDLER, or else the holds on HANDLER's limit."""
    scheduler = warn_of_prefix(connect())
    before, holds = scheduler.stats(), {*Admin(scheduler).holds()}
    scheduler.resume(handler)
    stats = scheduler.stats()
    was_paused = before.paused if handler is None else handler in before.paused_handlers
    if ended := not was_paused and holds - {*Admin(scheduler).holds()}:
        click.echo(f"Holds that have ended: {len(ended):,}.")
    else:
        click.echo("Resumed." if was_paused else "That was not paused.")
    if stats.paused:
        click.echo("The whole queue is still paused; run `resume` with no handler.", err=True)
    if names := text.names(stats.paused_handlers):
        click.echo(text.plain(f"Still paused, until `resume HANDLER`: {names}."), err=True)
