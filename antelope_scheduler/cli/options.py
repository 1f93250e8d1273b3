"""The options that several commands share, most of which choose tasks."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from ..admin.filter import STATES, Conditions, Filter
from ..admin.where import Where, parse_where
from . import text

Command = Callable[..., None]

_KEYWORDS = {"handler_name", "state", *Conditions.__annotations__} - {"failed_before"}


def _where(_: click.Context, __: click.Parameter, conditions: tuple[str, ...]) -> Where | None:
    return parse_where(conditions) if conditions else None


json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, one object a line.")
yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
dry_run_option = click.option("--dry-run", is_flag=True, help="Only say what would be changed.")
handler_option = click.option("--handler", "handler_name", help="Only the tasks of this handler.")
match_option = click.option("--match", help="Only tasks whose info or data contains this text.")
where_option = click.option(
    "--where",
    multiple=True,
    callback=_where,
    metavar="FIELD=VALUE",
    help='Only tasks whose JSON has this field. userId=7 finds 7 and "7". You can repeat it.',
)


def filters(command: Command, states: tuple[str, ...] = STATES) -> Command:
    """Gives the command `wanted`."""
    time: dict[str, Any] = {"type": text.moment_or_delay, "metavar": "TIME"}

    @handler_option
    @click.option(
        "--state", type=click.Choice(states, case_sensitive=False), help="Only tasks in this state."
    )
    @match_option
    @where_option
    @click.option("--info", help="Only tasks with exactly this info.")
    @click.option(
        "--error", help="Only tasks whose exception has this text in its type or message."
    )
    @click.option("--group", metavar="ID", help="Only this group, as `failed summary` shows it.")
    @click.option(
        "--due-after",
        help="Only waiting tasks due at or after TIME: an ISO time, or a delay such as 2h.",
        **time,
    )
    @click.option("--due-before", help="Only waiting tasks due before TIME.", **time)
    @wraps(command)
    def run(**options: Any) -> None:
        conditions = {name: options.pop(name) for name in _KEYWORDS}
        command(Filter(**conditions), **options)

    return run
