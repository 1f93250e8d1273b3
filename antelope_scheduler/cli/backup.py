"""`export` and `import`: waiting tasks, failed tasks and saved schedules, as JSON Lines."""

import os
import shutil
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import TextIO, TypeVar

import click

from ..admin import Admin
from ..admin import backup_lines as lines
from ..admin.found import Found
from . import text
from .common import Exit, Problem, connect, warn, warn_of_claimed, warn_of_prefix
from .options import dry_run_option

Step = TypeVar("Step")

_READ_ONLY = (
    "Redis takes no writes from this connection, so a task that a worker moved during the export "
    "may be missing or repeated. If workers are running, export from the primary, as a user who "
    "may write."
)


def _progress(label: str, steps: Iterable[Step], total: int | None = None) -> Iterator[Step]:
    is_hidden = not sys.stderr.isatty()
    with click.progressbar(
        steps, total, label, hidden=is_hidden, file=sys.stderr, update_min_steps=5000
    ) as bar:
        yield from bar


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


def _in_words(counts: Counter[str]) -> str:
    others = f"failed: {counts['failed']:,}, schedules: {counts['schedule']:,}"
    return f"{text.tasks(counts['waiting'])} ({others})"


@click.command()
@click.argument("file", default="-", type=click.Path(dir_okay=False, allow_dash=True))
@click.option("--force", is_flag=True, help="Replace FILE even if the queue is empty.")
def export(file: str, force: bool) -> None:
    """Back up the tasks and saved schedules. Without FILE, they go to standard output."""
    scheduler = warn_of_prefix(connect())
    admin, stats, counts = Admin(scheduler), scheduler.stats(), Counter[str]()
    key = text.plain(admin.key)
    damaged: list[str] = []
    found = admin.export(lambda: warn(_READ_ONLY), damaged.append)
    with _replacing(file) as output:
        for line in _progress("Exporting", found, stats.waiting + stats.running + stats.failed):
            output.write(lines.write(line))
            counts[line.state] += 1
            if lines.is_too_large(line.member):
                warn(f"Line {counts.total()}: `import` refuses an info over 16 MiB.")
        if not (counts or force) and _has_content(file):
            raise Problem(
                f"There is nothing in {key}, and exporting that would empty {file}; "
                "check --key and --url, or add --force.",
                Exit.USAGE,
            )
    click.echo(f"Exported {_in_words(counts)} from {key}.", err=True)
    warn_of_claimed(scheduler, "exported")
    if damaged:
        raise Problem("\n".join(["The backup is incomplete.", *damaged]), Exit.NEGATIVE)


def _has_content(name: str) -> bool:
    return name != "-" and os.path.isfile(name) and os.path.getsize(name) > 0


def _checked_lines(file: TextIO) -> Iterator[Found]:
    for number, line in enumerate(iter(lambda: file.readline(lines.LONGEST + 1), ""), 1):
        try:
            if found := lines.read(line):
                yield found
        except ValueError as error:
            raise Problem(f"Line {number}: {error}. Nothing was imported.", Exit.USAGE) from None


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
    with TemporaryFile() as spool:
        backup = Admin(connect()).restoration(_progress("Checking", _checked_lines(file)), spool)
        if dry_run:
            click.echo(f"Would import {_in_words(backup.counts)}.")
            return
        try:
            new = backup.run(lambda tasks: _progress("Importing", tasks), replace=not keep_existing)
        except BaseException:
            click.echo("The import may be partial; run it again to complete it.", err=True)
            raise
    click.echo(f"Imported {_in_words(backup.counts)}. New tasks: {new:,}.", err=True)
