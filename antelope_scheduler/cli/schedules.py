"""`schedules`: those that a worker has stored a cursor for."""

import click

from ..clock import now_ms, to_datetime
from ..schedules.cron import Cron
from ..schedules.plan import Cursor
from . import text
from .common import connect, connection_options, json_option

_TICKS = 3


@click.command()
@json_option
@connection_options
def schedules(as_json: bool) -> None:
    """Show each schedule, in words, with its next ticks."""
    stored = list(connect().store.cursors)
    if not stored and not as_json:
        click.echo("No schedules. One appears once a worker that has it has started.", err=True)
    for name, encoded in stored:
        cursor, now = Cursor.decode(encoded), int(now_ms() // 1000)
        cron = Cron(cursor.cron, cursor.timezone)
        instants = [cron.at_or_after(max(cursor.next, now))]
        while len(instants) < _TICKS:
            instants.append(cron.at_or_after(instants[-1] + 1))
        ticks = [to_datetime(instant * 1000) for instant in instants]
        behind_since = to_datetime(cursor.next * 1000) if cursor.next < now - 1 else None
        if as_json:
            text.print_json(
                {
                    "name": name.decode(),
                    "cron": cursor.cron,
                    "timezone": cursor.timezone,
                    "handler_name": cursor.handler,
                    "in_words": cron.in_words(),
                    "next_ticks": ticks,
                    "behind_since": behind_since,
                }
            )
            continue
        click.secho(text.plain(f"{name.decode()} (handler {cursor.handler})"), bold=True)
        click.echo(f"  {cursor.cron}: {cron.in_words()}, {cursor.timezone}")
        click.echo("  next: " + ", ".join(str(tick.astimezone(cron.zone)) for tick in ticks))
        if behind_since:
            click.secho(
                f"  No worker has queued its tick of {text.when(behind_since)}.", fg="yellow"
            )
