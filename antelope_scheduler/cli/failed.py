"""`failed`: the tasks that failed for good."""

import sys
from collections.abc import Iterator
from datetime import timedelta

import click

from ..admin import Admin
from ..admin.filter import Filter
from ..admin.groups import FailureGroup
from . import text
from .common import connect, warn_of_prefix
from .listing import print_records
from .options import dry_run_option, filters, json_option, yes_option

_NONE = "No failed tasks match."
_MOST_GROUPS = 50
_WIDEST = 200


@click.group()
def failed() -> None:
    """Summarize, show, retry or purge the tasks that failed for good."""


@failed.command()
@filters
@json_option
def summary(wanted: Filter, as_json: bool) -> None:
    """Group failed tasks, and those between retries, by handler and exception.

    The groups that are still failing come first, and then the largest.
    """
    groups, _ = Admin(warn_of_prefix(connect())).failing(wanted)
    if as_json:
        for group in groups:
            text.print_json(group)
    elif groups:
        click.echo("\n".join(_in_words(groups)))
    else:
        click.echo(_NONE, err=True)


def _in_words(groups: list[FailureGroup]) -> Iterator[str]:
    for group in groups[:_MOST_GROUPS]:
        kind = group.error_type or "no exception"
        title = f"{text.tasks(group.count)} of {group.handler_name}: {kind}"
        yield click.style(text.cut(title, _WIDEST), bold=True) + f"  (--group {group.id})"
        if group.raised_at:
            yield f"    raised at {text.plain(group.raised_at)}"
        first, last = map(text.when, (group.first_failed_at, group.last_failed_at))
        yield f"    first {first}, last {last}"
        if group.retrying:
            following = f"the next is due {text.when(group.next_retry_at)}"
            yield f"    still failing: {text.tasks(group.retrying)} between retries, {following}"
        yield f"    such as {text.cut(group.example.task_info, _WIDEST)}"
        for message in group.messages:
            counts = f"{message.count:,} failed"
            counts += f", {message.retrying:,} between retries" if message.retrying else ""
            alone = f"  (--group {message.id})" if len(group.messages) > 1 else ""
            yield f"    {counts}: {text.cut(message.text, _WIDEST)}{alone}"
        if group.with_other_messages:
            yield f"    and {text.tasks(group.with_other_messages)} with other messages"
    if rest := groups[_MOST_GROUPS:]:
        count = text.tasks(sum(group.count + group.retrying for group in rest))
        yield f"And {count} in smaller groups, which --json lists too."


@failed.command()
@filters
@json_option
def show(wanted: Filter, as_json: bool) -> None:
    """Show failed tasks with their tracebacks, oldest first."""
    admin = Admin(connect())
    records = admin.find(wanted.narrowed(state="failed")) if wanted.admits("failed") else ()
    print_records(records, as_json, whole=True)


@failed.command()
@filters
@click.option(
    "--over",
    type=text.duration_with_unit,
    help="Spread their due times over this long, such as 30m.",
)
@dry_run_option
@yes_option
def retry(wanted: Filter, over: timedelta | None, dry_run: bool, yes: bool) -> None:
    """Queue failed tasks again, as first attempts. On a terminal it asks first."""
    admin, seconds = Admin(connect()), over.total_seconds() if over else 0
    pace = f", spread over {text.span(seconds)}" if seconds else ""
    if dry_run or (sys.stdin and sys.stdin.isatty() and not yes):
        found, wanted = admin.preview("retry", wanted)
        if dry_run:
            _show_groups(admin, wanted)
            click.echo(f"Would queue {text.tasks(found.total)} again{pace}.")
            return
        if found.total > 1:
            click.confirm(
                f"Queue {text.tasks(found.total)} again{pace or ', all at once'}?", abort=True
            )
    queued = admin.apply("retry", wanted, over=seconds)
    click.echo(f"Queued {text.tasks(queued.total)} again{pace}.")


@failed.command()
@filters
@click.option(
    "--older-than",
    type=text.duration_with_unit,
    help="Only tasks that failed at least this long ago, such as 30d.",
)
@dry_run_option
@yes_option
def purge(wanted: Filter, older_than: timedelta | None, dry_run: bool, yes: bool) -> None:
    """Delete failed tasks."""
    admin, which = Admin(connect()), "from the failed set"
    if older_than is not None:
        wanted = wanted.older_than(older_than.total_seconds())
        cut_off = text.when(wanted.given["failed_before"])
        which = f"that failed before {cut_off} ({text.span(older_than.total_seconds())} ago)"
    if dry_run or not yes:
        found, wanted = admin.preview("purge", wanted)
        if dry_run:
            _show_groups(admin, wanted)
            click.echo(f"Would delete {text.tasks(found.total)} {which}.")
            return
        if not found.total:
            click.echo(_NONE)
            return
        click.confirm(f"Delete {text.tasks(found.total)} {which}?", abort=True)
    click.echo(f"Deleted {text.tasks(admin.apply('purge', wanted).total)}.")


def _show_groups(admin: Admin, wanted: Filter) -> None:
    for line in _in_words(admin.groups(wanted)):
        click.echo(line)
