"""`get`, `list`, `history` and `workers`."""

import heapq
from dataclasses import asdict
from datetime import datetime
from functools import partial
from itertools import islice

import click

from ..admin import Admin
from ..admin.audit import ActionRecord
from ..admin.filter import ATTEMPT_STATES, Filter
from ..model.clock import EPOCH
from . import text
from .common import (
    Exit,
    Problem,
    connect,
    connection_options,
    json_option,
    warn_of_claimed,
    warn_of_prefix,
)
from .filters import filters
from .records import Record, print_records

_FOLLOWED = 10  # Following a retry reads all the attempts since then.
NO_SUCH_TASK = "No such task; the info must match exactly. `list --match` finds it by a part."


@click.command()
@click.argument("handler")
@click.argument("info")
@json_option
@connection_options
def get(handler: str, info: str, as_json: bool) -> None:
    """Show one task, with its data and its last error."""
    scheduler = connect()
    if not (record := scheduler.get_task(handler, info)):
        warn_of_claimed(warn_of_prefix(scheduler), "seen")
        raise Problem(NO_SUCH_TASK, Exit.NEGATIVE)
    print_records([record], as_json, whole=True)


@click.command("list")
@filters
@json_option
@connection_options
def list_(wanted: Filter, as_json: bool) -> None:
    """List tasks. The waiting ones come first, in due order, then the running and failed ones."""
    scheduler = warn_of_prefix(connect())
    print_records(Admin(scheduler).find(wanted), as_json)
    if wanted.admits("running"):
        warn_of_claimed(scheduler, "listed")
    if wanted.state == "done":
        _explain_no_history(Admin(scheduler))


@click.command()
@partial(filters, states=ATTEMPT_STATES[2:])
@click.option("--actions", "only_actions", is_flag=True, help="Show only who changed tasks.")
@json_option
@connection_options
def history(wanted: Filter, only_actions: bool, as_json: bool) -> None:
    """List the latest attempts, and who changed tasks. The oldest come first.

    Only workers that have configure(history=N) record attempts. With --json this prints only
    attempts, or only actions if you add --actions. The latest bulk retries say how they have fared.
    """
    admin = Admin(warn_of_prefix(connect()))
    attempts = () if only_actions else admin.find(wanted, "attempts")
    actions = () if as_json and not only_actions else admin.find(wanted, "actions")
    followed = {action.id for action in islice(admin.latest_retries(), _FOLLOWED)}
    records = (
        admin.follow(each) if isinstance(each, ActionRecord) and each.id in followed else each
        for each in heapq.merge(attempts, actions, key=_time_of)
    )
    print_records(records, as_json)
    _explain_no_history(admin)


def _time_of(record: Record) -> datetime:
    return record.at if isinstance(record, ActionRecord) else record.started_at or EPOCH


def _explain_no_history(admin: Admin) -> None:
    if not admin.page(Filter(), "attempts", limit=1).items:
        click.echo(
            "The history has no attempts; only workers with configure(history=N) keep it. "
            "It shows past attempts, who changed a task, and how a retry has fared.",
            err=True,
        )


@click.command()
@json_option
@connection_options
def workers(as_json: bool) -> None:
    """List the Python workers that are running."""
    found = warn_of_prefix(connect()).list_workers()
    for worker in found:
        if as_json:
            text.print_json(asdict(worker))
            continue
        click.secho(text.plain(worker.id), bold=True)
        lines = [f"handlers: {text.names(worker.handlers) or 'none'}"]
        if worker.started_at:
            lines += (
                f"host {worker.host}, pid {worker.pid}, version {worker.version}",
                f"started {text.when(worker.started_at)}",
                f"holds {text.tasks(worker.running)}, concurrency {worker.concurrency}",
            )
        if worker.overdue:
            lines.append(f"past their timeout: {text.names(worker.overdue)}")
        for line in lines:
            click.echo(f"  {text.plain(line)}")
    if not found and not as_json:
        click.echo("No Python worker is running.", err=True)
