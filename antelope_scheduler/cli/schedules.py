"""`schedules`: list them, and change those that are saved."""

from dataclasses import fields
from datetime import datetime
from typing import Any

import click

from .. import Schedule, ScheduleRecord
from ..admin import OVERLAPS, Admin, parse_missed
from ..admin.filter import Filter
from ..model.clock import now_ms, to_datetime
from . import text
from .common import Exit, Problem, connect, loaded_application, warn_of_no_worker
from .options import json_option

_TICKS = 3
_handler_option = click.option("--handler", help="Only this handler's schedules.")


@click.group(invoke_without_command=True)
@_handler_option
@json_option
@click.pass_context
def schedules(ctx: click.Context, handler: str | None, as_json: bool) -> None:
    """List, save, pause, resume, trigger or remove schedules. By default, list them."""
    if ctx.invoked_subcommand is None:
        ctx.invoke(list_, handler=handler, as_json=as_json)
    elif handler is not None or as_json:
        raise click.UsageError("Put --handler and --json after `list`.")


@schedules.command("list")
@_handler_option
@json_option
def list_(handler: str | None, as_json: bool) -> None:
    """Show each schedule, in words, with its next ticks."""
    now, found = now_ms(), False
    for record, schedule in Admin(connect()).find(Filter(handler), "schedules"):
        (_print_json if as_json else _print)(record, schedule, int(now // 1000))
        found = True
    if not found and not as_json:
        click.echo("No schedules. One in code appears once a worker that has it starts.", err=True)


def _next_ticks(record: ScheduleRecord, schedule: Schedule | None, now: int) -> list[datetime]:
    if not (schedule and record.next_tick):
        return []
    instants = [schedule.times.at_or_after(max(int(record.next_tick.timestamp()), now))]
    while len(instants) < _TICKS:
        instants.append(schedule.times.at_or_after(instants[-1] + 1))
    return [to_datetime(instant * 1000) for instant in instants if instant <= schedule.latest]


def _behind_since(record: ScheduleRecord, now: int) -> datetime | None:
    return record.next_tick if record.next_tick and record.next_tick.timestamp() < now - 1 else None


def _print_json(record: ScheduleRecord, schedule: Schedule | None, now: int) -> None:
    text.print_json(
        {name: value for name, value in vars(record).items() if name != "schedule"}
        | {
            "in_words": schedule and schedule.times.in_words(),
            "next_ticks": _next_ticks(record, schedule, now),
            "behind_since": _behind_since(record, now),
            "payload": record.schedule and record.schedule.payload,
        }
    )


def _print(record: ScheduleRecord, schedule: Schedule | None, now: int) -> None:
    kind = "saved" if record.saved else "in code"
    if record.paused:
        kind += ", paused"
    about = f" (handler {record.handler_name}), {kind}" if record.handler_name is not None else ""
    click.secho(text.plain(record.name + about), bold=True)
    if schedule is None:
        click.secho(text.plain(f"  Cannot be read here: {record.error}"), fg="red")
        return
    click.echo(text.plain(f"  {record.cron}: {schedule.times.in_words()}, {record.timezone}"))
    zone = schedule.times.zone
    ticks = (str(tick.astimezone(zone)) for tick in _next_ticks(record, schedule, now))
    click.echo(f"  next: {', '.join(ticks) or 'none'}")
    if record.last_tick:
        click.echo(f"  last: {record.last_tick.astimezone(zone)}")
    if record.skipped:
        click.echo(f"  skipped for overlap: {record.skipped:,}")
    if since := _behind_since(record, now):
        click.secho(f"  No worker has queued its tick of {text.when(since)}.", fg="yellow")


@schedules.command()
@click.argument("name")
@click.argument("cron")
@click.argument("handler")
@click.option(
    "--missed",
    type=text.option_type("policy", parse_missed),
    required=True,
    help="What to do about ticks missed in downtime: skip, skip:GRACE, coalesce or backfill:N.",
)
@click.option(
    "--timezone", default="UTC", show_default=True, help="A time zone, such as Europe/Paris."
)
@click.option(
    "--payload", type=text.json_value, metavar="JSON", help="A JSON value that each tick carries."
)
@click.option(
    "--start-at", type=text.moment, metavar="TIME", help="Fire no tick before this ISO time."
)
@click.option(
    "--end-at", type=text.moment, metavar="TIME", help="Fire no tick after this ISO time."
)
@click.option("--delay", type=text.duration, help="How long after its tick a task is due.")
@click.option(
    "--jitter", type=text.duration, help="Spread tasks with a further delay of up to this long."
)
@click.option(
    "--overlap",
    type=click.Choice(OVERLAPS, case_sensitive=False),
    help="What a tick does while an earlier one is unfinished.  [default: allow]",
)
@click.option(
    "--retries", type=int, help="How many retries a task gets, in place of the handler's setting."
)
def save(name: str, cron: str, handler: str, **options: Any) -> None:
    """Store a schedule for every worker to run. It replaces any of the same name."""
    given = {key: value for key, value in options.items() if value is not None}
    schedule, scheduler = Schedule(name, cron, handler, **given), connect()
    if application := loaded_application():
        Admin(application).check_takes_ticks(handler)
    scheduler.declare_handler(handler)
    before = scheduler.get_schedule(name)
    scheduler.save_schedule(schedule)
    if old := before and before.schedule:
        names = (field.name for field in fields(old) if field.compare)
        changed = ", ".join(each for each in names if getattr(old, each) != getattr(schedule, each))
        click.echo(f"Replaced it whole, changing: {changed or 'nothing'}.")
    warn_of_no_worker(scheduler, handler)
    if record := scheduler.get_schedule(name):
        _print(record, record.schedule, int(now_ms() // 1000))


def _report(existed: bool, name: str, done: str) -> None:
    if not existed:
        raise Problem(f"No schedule is named {name!r}; `schedules` lists them.", Exit.NEGATIVE)
    click.echo(done)


@schedules.command()
@click.argument("name")
def pause(name: str) -> None:
    """Stop a schedule's ticks until it is resumed."""
    _report(connect().pause_schedule(name), name, "Paused. Ticks that are queued still run.")


@schedules.command()
@click.argument("name")
def resume(name: str) -> None:
    """Start a paused schedule again. The ticks that it missed are not made up."""
    _report(connect().resume_schedule(name), name, "Resumed.")


@schedules.command()
@click.argument("name")
def trigger(name: str) -> None:
    """Fire one extra tick now. The schedule's overlap policy applies."""
    scheduler = connect()
    before, existed = scheduler.get_schedule(name), scheduler.trigger_schedule(name)
    after = scheduler.get_schedule(name)
    skipped = before and after and after.skipped > before.skipped
    _report(
        existed, name, "Skipped, as an earlier tick is unfinished." if skipped else "Triggered."
    )


@schedules.command()
@click.argument("name")
def remove(name: str) -> None:
    """Delete a schedule. If it is defined in code, it comes back when a worker next starts."""
    _report(connect().remove_schedule(name), name, "Removed. Ticks that are queued still run.")
