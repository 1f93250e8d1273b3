"""`status`: is the queue keeping up, and if not, why not."""

import math
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from itertools import islice
from typing import TYPE_CHECKING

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

if TYPE_CHECKING:
    from rich.table import Table

_WATCH_SECONDS = 2
_MOST_ROWS = 15
_BAR = 30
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
    hints = dict(_held_back(overview)) | dict(_hints(scheduler, overview))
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
    names = ("by_handler", "sampled", "due_when", "ticks_when", "ticks_sampled")
    details = {name: getattr(overview, name) for name in names}
    details |= {"limits": [*map(asdict, overview.limits)], "holds": [*map(asdict, overview.holds)]}
    if outbox:
        details["outbox"] = asdict(outbox)
    text.print_json({"key": key, **asdict(overview.stats), **details, "hints": hints})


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


def _held_back(overview: Overview) -> Iterator[tuple[str, str]]:
    stats, due = overview.stats, overview.due_by_handler

    def with_counts(handlers: frozenset[str]) -> str:
        return text.names((f"{name} ({due.get(name, 0):,} due)" for name in handlers), _MOST_ROWS)

    if stats.paused:
        fix = "takeover" if stats.other_subscribers and not stats.node_parked else "resume"
        yield "paused", f"The queue is paused, so no task starts in Python; run `{fix}`."
    if names := with_counts(stats.paused_handlers):
        yield "paused_handlers", f"Handlers that are paused until `resume HANDLER`: {names}."
    if holds := [*map(_hold_in_words, overview.holds)]:
        yield "holds", f"Held, unless `resume HANDLER` ends it: {text.names(holds, _MOST_ROWS)}."
    if names := text.names(overview.unhandled_due, _MOST_ROWS):
        yield "unhandled", f"Tasks are due that no running Python worker handles: {names}."
    later = (f"{name} ({count:,})" for name, count in overview.unhandled_later.items())
    if names := text.names(later, _MOST_ROWS):
        yield (
            "unhandled_later",
            f"Tasks are waiting that no running Python worker handles: {names}.",
        )
    filling = (f"{name} ({count:,})" for name, count in overview.filling_workers.items())
    if names := text.names(filling, _MOST_ROWS):
        yield "workers_full", f"Due tasks wait for a slot, as the workers are full with: {names}."
    if count := overview.suspects:
        yield "suspects", f"Waiting to run alone, after three crashes: {text.tasks(count)}."


def _hints(scheduler: Scheduler, overview: Overview) -> Iterator[tuple[str, str]]:
    stats, workers = overview.stats, overview.workers
    overdue = (f"{name} on {worker.id}" for worker in workers for name in worker.overdue)
    if names := text.names(overdue, _MOST_ROWS):
        yield "overdue", f"Handlers that are past their timeout and still running: {names}."
    if names := text.names(overview.cursors_ahead, _MOST_ROWS):
        yield (
            "cursors_ahead",
            f"Schedules whose cursor is in the future, so that they miss ticks: {names}. "
            "Check the workers' clocks.",
        )
    if stats.trimmed:
        yield "trimmed", f"max_failed has trimmed {text.tasks(stats.trimmed)} from the failed set."
    if stats.node_parked:
        yield "node_parked", "Node is parked: its listeners take no task until `takeover --undo`."
    elif stats.other_subscribers:
        yield (
            "node_listener",
            f"Subscribers that are no Python worker: {stats.other_subscribers}. A Node listener on "
            "this key and database deletes due tasks that it has no handler for; "
            "`takeover` parks it.",
        )
    if hint := prefix_hint(scheduler):
        yield "prefixed_key", hint


def _show(key: str, report: Overview, outbox: Backlog | None, hints: dict[str, str]) -> None:
    stats, out = report.stats, text.console()
    out.print(text.plain(key), style="bold")
    counts = text.table("", "", "", numbers=(1,))
    for label, count, adjective, age in (
        ("waiting", stats.waiting, "", None),
        ("due", stats.due, "oldest", report.behind),
        ("running", stats.running, "longest", stats.longest_running_age),
        ("failed", stats.failed, "", None),
        ("workers", stats.workers, "", None),
        *([("outbox", outbox.rows, "oldest", outbox.oldest_age)] if outbox else []),
    ):
        counts.add_row(label, f"{count:,}", "" if age is None else f"{adjective} {text.span(age)}")
    out.print(counts)

    if report.by_handler:
        heading = "Waiting (estimated from a sample)" if report.sampled else "Waiting"
        handlers = text.table("Handler", heading, numbers=(1,))
        for name, count in islice(report.by_handler.items(), _MOST_ROWS):
            handlers.add_row(text.plain(name[:100]), f"{count:,}")
        if len(report.by_handler) > _MOST_ROWS:
            handlers.add_row("(others)", f"{sum([*report.by_handler.values()][_MOST_ROWS:]):,}")
        out.print("", handlers)
    if report.by_handler or any(report.ticks_when.values()):
        out.print("", _chart(report, "#" if out.options.ascii_only else "█"))

    for use in report.limits:
        out.print("\n" + text.plain(_limit_in_words(use)), style="yellow" if use.reached else None)
    for hint in hints.values():
        out.print("\n" + text.plain(hint), style="yellow")


def _chart(overview: Overview, block: str) -> "Table":
    ticks = overview.ticks_when
    heading = "Ticks (estimated)" if overview.ticks_sampled else "Ticks"
    chart = text.table("Due", "Tasks", heading if any(ticks.values()) else "", "", numbers=(1, 2))
    totals = {label: count + ticks[label] for label, count in overview.due_when.items()}
    for label, count in overview.due_when.items():
        bar = block * math.ceil(_BAR * totals[label] / (max(totals.values()) or 1))
        chart.add_row(label, f"{count:,}", f"{ticks[label]:,}" if ticks[label] else "", bar)
    return chart
