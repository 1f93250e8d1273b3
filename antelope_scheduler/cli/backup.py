"""`export` and `import`: waiting tasks, failed tasks and saved schedules, as JSON Lines."""

import json
import os
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TextIO, TypeVar

import click

from ..admin import Admin, Saved
from ..admin import backup_lines as lines
from ..admin.backup import Restoration
from . import text
from .common import Exit, Problem, connect, warn, warn_of_claimed, warn_of_prefix
from .options import dry_run_option

Item = TypeVar("Item")

_READ_ONLY = (
    "Redis takes no writes from this connection, so a task that a worker moved during the export "
    "may be missing or repeated. If workers are running, export from the primary, as a user who "
    "may write."
)


def _progress(steps: Iterable[Item], label: str, total: int | None) -> Iterator[Item]:
    if not sys.stderr.isatty():  # rich 13 writes a line end even for a disabled bar
        yield from steps
        return
    from rich.progress import Progress

    console = text.console(stderr=True)
    with Progress(console=console, transient=True, redirect_stdout=False) as progress:
        yield from progress.track(steps, total, description=label)


def _open_privately(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


@contextmanager
def _replacing(name: str) -> Iterator[TextIO]:
    """A file that takes the name only when complete, so a failed export spares the last one."""
    if name == "-":
        yield sys.stdout
        return
    path = Path(name).resolve()
    in_place = Path(name).exists() and not path.is_file()  # a device or a pipe
    partial = Path(name) if in_place else path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with open(partial, "w", encoding="ascii", opener=_open_privately) as file:
            if path.is_file():  # The file that it replaces has the mode that its owner chose.
                shutil.copymode(path, partial)
            yield file
        if not in_place:
            partial.replace(path)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise Problem(f"Cannot write {name}: {error.strerror}.", Exit.USAGE) from None
    finally:
        if not in_place:
            partial.unlink(missing_ok=True)


@dataclass
class _Contents:
    """The lines of a backup, by their kind."""

    waiting: int = 0
    failed: int = 0
    schedules: int = 0
    has_data: bool = False

    def add(self, item: lines.Item) -> None:
        if isinstance(item, dict):
            self.schedules += 1
            return
        self.waiting += len(item.members)
        if item.failure:
            self.failed += 1
        if item.data:
            self.has_data = True

    @property
    def lines(self) -> int:
        return self.waiting + self.failed + self.schedules

    def __str__(self) -> str:
        others = f"failed: {self.failed:,}, schedules: {self.schedules:,}"
        return f"{text.tasks(self.waiting)} ({others})"


@click.command()
@click.argument("file", default="-", type=click.Path(dir_okay=False, allow_dash=True))
@click.option("--force", is_flag=True, help="Replace FILE even if the queue is empty.")
def export(file: str, force: bool) -> None:
    """Back up the tasks and saved schedules. Without FILE, they go to standard output."""
    scheduler = warn_of_prefix(connect())
    admin, stats, tally = Admin(scheduler), scheduler.stats(), _Contents()
    key = text.plain(admin.key)
    damaged: list[str] = []
    items = admin.export(lambda: warn(_READ_ONLY), damaged.append)
    with _replacing(file) as output:
        for item in _progress(items, "Exporting", stats.waiting + stats.running + stats.failed):
            output.writelines(lines.write(item))
            tally.add(item)
            if isinstance(item, Saved) and lines.is_too_large(item.task):
                click.echo(f"Line {tally.lines}: `import` refuses an info over 16 MiB.", err=True)
        if not (tally.lines or force) and _has_content(file):
            raise Problem(
                f"There is nothing in {key}, and exporting that would empty {file}; "
                "check --key and --url, or add --force.",
                Exit.USAGE,
            )
    click.echo(f"Exported {tally} from {key}.", err=True)
    warn_of_claimed(scheduler, "exported")
    if damaged:
        raise Problem("\n".join(["The backup is incomplete.", *damaged]), Exit.NEGATIVE)


def _has_content(name: str) -> bool:
    return name != "-" and os.path.isfile(name) and os.path.getsize(name) > 0


def _checked_tasks(file: TextIO, tally: _Contents, schedules: IO[str]) -> Iterator[Saved]:
    """The lines that are tasks. Those that are schedules are written to `schedules`."""
    for number, line in enumerate(iter(lambda: file.readline(lines.LONGEST + 1), ""), 1):
        try:
            item = lines.read(line)
        except ValueError as error:
            raise Problem(f"Line {number}: {error}. Nothing was imported.", Exit.USAGE) from None
        if item is None:
            continue
        tally.add(item)
        if isinstance(item, dict):
            schedules.writelines(lines.write(item))
        else:
            yield item


@click.command("import")
# As Latin-1, a line's length is its size in bytes. It is decoded once that has been checked.
@click.argument("file", default="-", type=click.File(encoding="latin-1"))
@click.option(
    "--keep-existing",
    is_flag=True,
    help="Do not replace waiting tasks, running tasks or saved schedules.",
)
@dry_run_option
def import_(file: TextIO, keep_existing: bool, dry_run: bool) -> None:
    """Restore a backup from FILE, or from standard input. All of it is checked first."""
    admin, tally = Admin(connect()), _Contents()
    with closing(Restoration()) as tasks, tempfile.TemporaryFile("w+") as schedules:
        tasks.read(_progress(_checked_tasks(file, tally, schedules), "Checking", None))
        if tally.has_data:
            admin.check_import_of_data()
        if dry_run:
            click.echo(f"Would import {tally}.")
            return
        try:
            chunks = _progress(tasks.chunks(), "Importing", None)
            schedules.seek(0)
            new = admin.restore(chunks, map(json.loads, schedules), replace=not keep_existing)
        except BaseException:
            click.echo("The import may be partial; run it again to complete it.", err=True)
            raise
    click.echo(f"Imported {tally}. New tasks: {new:,}.", err=True)
