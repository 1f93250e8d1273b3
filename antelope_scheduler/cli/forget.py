"""`forget`: erase everything that the queue has about somebody."""

import click

from ..admin import Admin
from ..admin.filter import Filter, Where
from ..admin.forgetting import Forgotten
from . import text
from .common import (
    Exit,
    Problem,
    connect_to_change,
    connection_options,
    dry_run_option,
    warn_of_claimed,
    warn_of_prefix,
    yes_option,
)
from .filters import match_option, where_option


@click.command()
@match_option
@where_option
@dry_run_option
@yes_option
@connection_options
def forget(match: str | None, where: Where | None, dry_run: bool, yes: bool) -> None:
    """Erase all that the queue has about somebody.

    That is their tasks, data, errors, history and saved schedules, under every handler.
    """
    if match is None and where is None:
        raise click.UsageError("Give --match or --where, such as --where userId=7.")
    scheduler = warn_of_prefix(connect_to_change())
    admin, wanted = Admin(scheduler), Filter(match=match, where=where)
    if dry_run or not yes:
        result = admin.forget(wanted, dry_run=True)
        if dry_run:
            click.echo(f"Would erase {_in_words(result)}.")
            _explain_schedules(result)
            return
        if result.total:
            click.confirm(f"Erase {_in_words(result)}?", abort=True)
    result = admin.forget(wanted)
    warn_of_claimed(scheduler, "cancelled")
    _explain_schedules(result)
    if not result.total:
        raise Problem("Nothing was erased, as nothing matches. Case counts.", Exit.NEGATIVE)
    click.echo(f"Erased {_in_words(result)}.")
    if result.running:
        click.echo(
            f"Still running: {text.tasks(result.running)}. A handler that has started is not "
            "interrupted. Redis has its info until it ends, and then keeps nothing of it."
        )


def _in_words(result: Forgotten) -> str:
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
        message = f"These schedules match, but are in code or cannot be read, and stay: {names}."
        click.secho(text.plain(message), fg="yellow", err=True)
