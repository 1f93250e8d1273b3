"""The `antelope-scheduler` command."""

import click

from .. import __version__
from . import backup, dashboard, failed, listing, schedules, status, takeover, tasks, worker
from .common import Main, add_connection_options


@click.group(
    cls=Main,
    commands=[
        worker.worker,
        status.status,
        dashboard.dashboard,
        schedules.schedules,
        tasks.add,
        tasks.remove,
        tasks.move,
        tasks.run_now,
        listing.get,
        listing.list_,
        listing.upcoming,
        listing.history,
        listing.workers,
        failed.failed,
        tasks.forget,
        tasks.pause,
        tasks.resume,
        takeover.takeover,
        backup.export,
        backup.import_,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="antelope-scheduler")
def main() -> None:
    """Run and inspect a queue of delayed tasks on Redis.

    \b
    Exit codes:
      0  success
      1  it could not do all that you asked: a task failed, nothing matched, or you said no
      2  bad arguments or input
      3  Redis is out of reach, or refused a command
      4  your module, the embedded server, a port or the web page could not be set up
    """


add_connection_options(main)
