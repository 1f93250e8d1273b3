"""`status`: is the queue keeping up, and if not, why not."""

import math
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice

import click
import redis

from .. import Scheduler, SchedulerError
from ..admin import Admin
from ..admin.inspection import HoldRecord
from ..admin.overview import LimitUse, Overview
from ..model.outbox import Backlog
from . import text
from .common import connect, prefix_hint, without_passwords
from .options import json_option

_WATCH_SECONDS = 2
_MOST_ROWS = 15
_BAR = 30
_IN_JSON = ("by_handler", "sampled", "due_when", "ticks_when", "ticks_sampled", "limits", "holds")
# What Redis answers while it restarts or fails over. Loading is a kind of ConnectionError.
_AWAY = (
    redis.ConnectionError,
    redis.TimeoutError,
    redis.exceptions.ClusterDownError,
    redis.exceptions.MasterDownError,
    redis.exceptions.ReadOnlyError,
    redis.exceptions.RedisClusterException,
    redis.exceptions.TryAgainError,
)

Row = tuple[str | int, ...]  # a label, any numbers, and a remark
_names = partial(text.names, most=_MOST_ROWS)


@click.command()
@click.option("--watch", is_flag=True, help=f"Repeat every {_WATCH_SECONDS} seconds, until Ctrl-C.")
@json_option
def status(watch: bool, as_json: bool) -> None:
    """Show whether the queue is keeping up.

    It gives the counts, what is due when, what is held back, and anything that looks wrong.
    """
    scheduler = connect()
    if not watch:
        _report(scheduler, as_json, clear=False)
        return
    with suppress(KeyboardInterrupt):
        while True:
            try:
                _report(scheduler, as_json, clear=not as_json)
            except _AWAY as error:
                reason = text.plain(without_passwords(str(error)))
                click.secho(f"Cannot reach Redis; waiting for it. ({reason})", fg="red", err=True)
            click.echo(nl=False)  # This flushes.
            time.sleep(_WATCH_SECONDS)


def _report(scheduler: Scheduler, as_json: bool, *, clear: bool) -> None:
    admin = Admin(scheduler)
    key, overview = admin.key, admin.overview()
    hints = _held_back(overview) | _hints(scheduler, overview)
    try:
        outbox = admin.outbox()
    except SchedulerError as error:  # The rest is still worth showing.
        outbox, hints["outbox"] = None, f"The outbox is not shown: {error}"
    if outbox and outbox.set_aside:
        hints["outbox"] = f"Rows of the outbox set aside as unreadable: {outbox.set_aside:,}."
    if clear:
        click.clear()
    if not as_json:
        _show(key, overview, outbox, hints)
        return
    fields = {"key": key, **vars(overview.stats)}
    fields |= {name: getattr(overview, name) for name in _IN_JSON}
    if outbox:
        fields["outbox"] = outbox
    text.print_json(fields | {"hints": hints})


def _limit_in_words(use: LimitUse) -> str:
    limit, parts = use.limit, []
    if limit.by:
        parts.append(f"{use.running:,} running, {use.allowance}")
    if limit.concurrency and not limit.by:
        parts.append(f"{use.running:,} of {limit.concurrency:,} running")
    if limit.rate and not limit.by:
        parts.append(f"{use.started:,} of {limit.rate:,} starts in {limit.per:g} s")
    name = f"Limit {limit.name} (on {text.names(use.handlers)})"
    if use.reached:
        name += f" is reached for some {limit.by}" if limit.by else " is reached"
    wait = (
        f", which will take about {text.span(use.backlog_seconds)}" if use.backlog_seconds else ""
    )
    return f"{name}: {', '.join(parts)}. {text.tasks(use.due)} due{wait}."


def _hold_in_words(hold: HoldRecord) -> str:
    whose = f" for {hold.value[:100]}" if hold.value else ""
    return f"limit {hold.limit_name}{whose} until {text.when(hold.ends_at)}"


def _held_back(overview: Overview) -> dict[str, str]:
    stats, due, hints = overview.stats, overview.due_by_handler, {}
    if stats.paused:
        fix = "takeover" if stats.other_subscribers and not stats.node_parked else "resume"
        hints["paused"] = f"The queue is paused, so no task starts in Python; run `{fix}`."
    if names := _names(f"{name} ({due.get(name, 0):,} due)" for name in stats.paused_handlers):
        hints["paused_handlers"] = f"Handlers that are paused until `resume HANDLER`: {names}."
    if names := _names(map(_hold_in_words, overview.holds)):
        hints["holds"] = f"Held, unless `resume HANDLER` ends it: {names}."
    unhandled = "that no running Python worker handles"
    if names := _names(overview.unhandled_due):
        hints["unhandled"] = f"Tasks are due {unhandled}: {names}."
    if names := _names(f"{name} ({n:,})" for name, n in overview.unhandled_later.items()):
        hints["unhandled_later"] = f"Tasks are waiting {unhandled}: {names}."
    if names := _names(f"{name} ({n:,})" for name, n in overview.filling_workers.items()):
        hints["workers_full"] = f"Due tasks wait for a slot, as the workers are full with: {names}."
    if count := overview.suspects:
        hints["suspects"] = f"Waiting to run alone, after three crashes: {text.tasks(count)}."
    return hints


def _hints(scheduler: Scheduler, overview: Overview) -> dict[str, str]:
    stats, workers, hints = overview.stats, overview.workers, {}
    if names := _names(f"{name} on {worker.id}" for worker in workers for name in worker.overdue):
        hints["overdue"] = f"Handlers that are past their timeout and still running: {names}."
    if names := _names(overview.cursors_ahead):
        hints["cursors_ahead"] = (
            f"Schedules whose cursor is in the future, so that they miss ticks: {names}. "
            "Check the workers' clocks."
        )
    if count := stats.trimmed:
        hints["trimmed"] = f"max_failed has trimmed {text.tasks(count)} from the failed set."
    if stats.node_parked:
        hints["node_parked"] = "Node is parked: its listeners take no task until `takeover --undo`."
    elif stats.other_subscribers:
        hints["node_listener"] = (
            f"Subscribers that are no Python worker: {stats.other_subscribers}. A Node listener on "
            "this key and database deletes due tasks that it has no handler for; "
            "`takeover` parks it."
        )
    if hint := prefix_hint(scheduler):
        hints["prefixed_key"] = hint
    return hints


def _show(key: str, report: Overview, outbox: Backlog | None, hints: dict[str, str]) -> None:
    click.secho(text.plain(key), bold=True)
    _print_table(_counts(report, outbox))
    if report.by_handler:
        click.echo()
        _print_table(_handlers(report))
    if report.by_handler or any(report.ticks_when.values()):
        click.echo()
        _print_table(_chart(report))
    for use in report.limits:
        click.secho("\n" + text.plain(_limit_in_words(use)), fg="yellow" if use.reached else None)
    for hint in hints.values():
        click.secho("\n" + text.plain(hint), fg="yellow")


def _print_table(table: Iterable[Row]) -> None:
    rows = [[f"{cell:,}" if isinstance(cell, int) else cell for cell in row] for row in table]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for label, *numbers, remark in rows:
        cells = label.ljust(widths[0]), *map(str.rjust, numbers, widths[1:]), remark
        click.echo("  ".join(cells).rstrip())


def _counts(report: Overview, outbox: Backlog | None) -> Iterator[Row]:
    def age(adjective: str, seconds: float | None) -> str:
        return "" if seconds is None else f"{adjective} {text.span(seconds)}"

    stats = report.stats
    yield "waiting", stats.waiting, ""
    yield "due", stats.due, age("oldest", report.behind)
    yield "running", stats.running, age("longest", stats.longest_running_age)
    yield "failed", stats.failed, ""
    yield "workers", stats.workers, ""
    if outbox:
        yield "outbox", outbox.rows, age("oldest", outbox.oldest_age)


def _handlers(report: Overview) -> Iterator[Row]:
    yield "Handler", "Waiting", "(estimated from a sample)" if report.sampled else ""
    for name, count in islice(report.by_handler.items(), _MOST_ROWS):
        yield text.plain(name[:100]), count, ""
    if others := [*report.by_handler.values()][_MOST_ROWS:]:
        yield "(others)", sum(others), ""


def _chart(report: Overview) -> Iterator[Row]:
    ticks, block = report.ticks_when, "█" if sys.stdout.encoding == "utf-8" else "#"
    heading = "Ticks (estimated)" if report.ticks_sampled else "Ticks"
    yield "Due", "Tasks", heading if any(ticks.values()) else "", ""
    most = max(count + ticks[label] for label, count in report.due_when.items()) or 1
    for label, count in report.due_when.items():
        bar = block * math.ceil(_BAR * (count + ticks[label]) / most)
        yield label, count, ticks[label] or "", bar
