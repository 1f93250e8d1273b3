"""`takeover`: move a queue from Node's listeners to Python's workers, or back, with no restart.

Python is paused for as long as Node may take tasks, so wherever either direction is cut short, no
task runs in both languages.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

import click

from .. import Scheduler
from ..admin import Admin, NodeListeners
from ..model.clock import monotonic
from . import text
from .common import Exit, Problem, connect, warn_of_prefix

# Seconds ahead that each try draws Node's timers to. The longer allow for lag and for clock skew.
_LEADS = (1, 2, 4)
_QUIET = 1  # second in which Node takes nothing
_QUIET_TRIES = 4
_CLAIM_IN_FLIGHT = 0.5  # seconds; a worker in plain mode checks the pause before it takes a task
_POLL = 0.1

_OLD_TIMER = (
    "A listener may still have a timer set, which would take the due tasks once, within 24 hours. "
    "To be rid of it, restart Node once its batch is done: it stays parked."
)


@click.command()
@click.option(
    "--undo",
    is_flag=True,
    help="Go back to Node: pause Python's workers, wait for their tasks, and wake Node.",
)
@click.option(
    "--timeout",
    type=text.duration,
    default="1m",
    show_default=True,
    help="How long --undo waits for Python's running tasks.",
)
def takeover(undo: bool, timeout: timedelta) -> None:
    """Move the queue from Node to Python. Node's listeners are parked, and take no more tasks."""
    scheduler = warn_of_prefix(connect())
    node = Admin(scheduler).node_listeners()
    if not undo and node.parked() and not scheduler.stats().paused:
        click.echo("Node is parked already, and Python is not paused. Nothing was changed.")
        return
    listeners = scheduler.stats().other_subscribers
    with _paused(scheduler, node):
        if undo:
            doubts = [*_give_back(scheduler, node, listeners, timeout.total_seconds())]
        else:
            doubts = [*_take_over(scheduler, node, listeners)]
    if not listeners:
        channel = text.plain(Admin(scheduler).channel)
        click.echo(f"No Node listener was seen on {channel}. If one runs, check --url and --key.")
    if doubts:
        raise Problem("\n".join(["Done, but with doubts.", *doubts]), Exit.NEGATIVE)


@contextmanager
def _paused(scheduler: Scheduler, node: NodeListeners) -> Iterator[None]:
    scheduler.pause()
    try:
        yield
    except BaseException:
        click.echo(
            "Cut short. Python is paused and Node may be parked, so perhaps no task runs. "
            "Run `takeover` or `takeover --undo` to finish.",
            err=True,
        )
        raise
    finally:
        node.remove_decoy()


def _take_over(scheduler: Scheduler, node: NodeListeners, listeners: int) -> Iterator[str]:
    """Yields its doubts."""
    if node.parked():
        # Unparking, to try the timers again, would have Node delete tasks that only Python handles.
        click.echo("Node is parked already, so its timers cannot be checked again.")
        time.sleep(_LEADS[-1])
    elif (doubt := _park(node, _LEADS if listeners else _LEADS[:1])) and listeners:
        yield f"{doubt} {_OLD_TIMER}"
    if not _goes_quiet(node):
        yield (
            "Something still takes due tasks, and can run one that Python runs too. "
            "Parking does not stop a program's own runTasks() calls: remove them."
        )
    if not node.parked():
        raise Problem("Something unparked Node meanwhile, perhaps --undo.", Exit.NEGATIVE)
    node.remove_decoy()
    scheduler.resume()

    click.echo(f"Node is parked. Python workers running: {scheduler.stats().workers}.")
    click.echo("Redis cannot show a batch that Node has in hand. Let it end before you stop Node.")
    if listeners > 1:
        click.echo(
            f"Nor can it tell the {listeners} listeners apart. One that was frozen or cut off "
            "just now keeps its timer until it is restarted."
        )


def _park(node: NodeListeners, leads: tuple[int, ...]) -> str | None:
    """Park Node and wait for its timers to fire. Returns why they may not have, if so."""
    doubt = None
    for lead in leads:
        fired_by = monotonic() + lead
        drawn = node.draw_timers(lead)
        if not drawn and lead != leads[-1]:
            continue
        in_time = node.park()
        time.sleep(max(0, fired_by - monotonic()))
        if not drawn:
            doubt = "Tasks were overdue the whole time, which keeps Node from moving its timer."
        elif in_time and node.decoy_taken(within=lead / 2):
            return None
        else:
            doubt = "No timer of Node's was seen to fire; check that --url and --key are Node's."
    return doubt


def _goes_quiet(node: NodeListeners) -> bool:
    for _ in range(_QUIET_TRIES):
        node.offer_decoy()
        if not node.decoy_taken(within=_QUIET):
            return True
    return False


def _give_back(
    scheduler: Scheduler, node: NodeListeners, listeners: int, timeout: float
) -> Iterator[str]:
    """Yields its doubts."""
    deadline = monotonic() + timeout
    time.sleep(_CLAIM_IN_FLIGHT)
    if running := scheduler.stats().running:
        click.echo(f"Waiting for Python to finish {text.tasks(running)}.")
    while running:
        # No worker may be left to hand back a killed one's tasks.
        Admin(scheduler).recover()
        running = scheduler.stats().running
        if running and monotonic() >= deadline:
            yield (
                f"Python still holds {text.tasks(running)}. Before you remove its workers, run "
                "`takeover --undo` again until it holds none."
            )
            break
        time.sleep(_POLL)

    if count := Admin(scheduler).waiting_with_data():
        click.echo(f"Waiting with data, which Node's handlers do not get: {text.tasks(count)}.")
    node.offer_decoy()
    node.wake()
    click.echo("Python is paused, and Node is unparked. Do not run `resume` while Node listens.")
    if listeners and not node.decoy_taken(within=_LEADS[-1]):
        yield "Node was not seen to wake; check that it runs, and that --url and --key are Node's."
