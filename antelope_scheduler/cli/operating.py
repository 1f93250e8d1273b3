"""What the commands that change tasks share."""

import sys

import click

from ..admin.actions import acting_as, this_process
from ..api.scheduler import Scheduler
from .common import connect

yes_option = click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
dry_run_option = click.option("--dry-run", is_flag=True, help="Only say what would be changed.")


def connect_to_change() -> Scheduler:
    """`connect`, and record what the command does if the queue has a history."""
    click.get_current_context().with_resource(acting_as(this_process()))
    return connect()


def someone_can_answer() -> bool:
    return sys.stdin is not None and sys.stdin.isatty()
