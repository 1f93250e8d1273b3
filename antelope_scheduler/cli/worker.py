"""`worker`: import the application and run its tasks."""

import importlib
import logging
import os
import re
import sys
import traceback
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import click

from ..api import inheritance
from ..api.foreground import Worker
from ..api.scheduler import Scheduler, default_scheduler
from ..model.logs import log
from ..model.outcomes import Outcome
from ..store.connection.private_server import PrivateServer
from ..store.connection.settings import Folder, checked_folder
from ..worker.options import Options
from ..worker.supervisor import IMPORTING
from ..worker.task import Task
from . import text
from .common import (
    Exit,
    Problem,
    given,
    loaded_application,
    outbox_of,
    override,
    without_passwords,
)

# A string may be unterminated in a syntax error, or go on in the next line.
_STRING = re.compile(r"""(["'])(?:\\.|.)*?(?:\1|$)""")


def _duration_options(command: Callable[..., None]) -> Callable[..., None]:
    for name, meaning in (
        ("lease", "How long a dead worker's tasks stay claimed."),
        ("drain_timeout", "How long a stop waits for running tasks."),
        ("maintenance_interval", "How often to look for the tasks of dead workers."),
        ("poll_interval", "How often to look for tasks when nothing wakes the worker."),
    ):
        flag, default = "--" + name.replace("_", "-"), f"{getattr(Options, name)}s"
        command = click.option(
            flag, type=text.duration, default=default, show_default=True, help=meaning
        )(command)
    return command


@click.command()
@click.argument("target", metavar="MODULE[:SCHEDULER]")
@click.option(
    "--concurrency",
    "-c",
    type=int,
    default=1,
    metavar="N",
    help="How many tasks to run at a time.  [default: 1]",
)
@click.option(
    "--handlers",
    "--handler",
    multiple=True,
    metavar="NAMES",
    help="Run only these handlers. Put commas between them, or give '' for none.",
)
@_duration_options
@click.option(
    "--once",
    is_flag=True,
    help="Run what is due, and exit. The exit code is 1 if an attempt failed.",
)
@click.option(
    "--metrics-port",
    type=click.IntRange(0, 65535),
    help="Serve /metrics and /healthz on this port.",
)
@click.option(
    "--metrics-host", default="127.0.0.1", show_default=True, help="The address for --metrics-port."
)
@click.option("--verbose", "-v", is_flag=True, help="Log successful attempts too.")
def worker(
    target: str | None,
    handlers: tuple[str, ...],
    once: bool,
    metrics_port: int | None,
    metrics_host: str,
    verbose: bool,
    **options: Any,
) -> None:
    """Import MODULE, and run its handlers and schedules.

    MODULE is a module's name or a file's path. To run a Scheduler other than the default one, add
    a colon and the name of its variable.
    """
    overrides = given()
    if application := loaded_application():
        application._outbox = outbox_of(application)
    with ExitStack() as stack:
        if "embedded" in overrides:
            overrides["url"] = _start_embedded(overrides.pop("embedded"), stack)
        scheduler = application if target is None else _load(target, overrides)
        assert scheduler is not None  # With no application, click has asked for the module.
        _check_has_work(scheduler, target)
        if overrides:
            inheritance.pass_on([default_scheduler, scheduler], overrides)
        override(scheduler, overrides)
        if folder := scheduler._settings.embedded:  # The application has chosen it.
            _start_embedded(folder, stack)
        stack.callback(scheduler.shutdown)
        _set_up_logging()
        if metrics_port is not None:
            _serve_metrics(scheduler, metrics_host, metrics_port, stack)
        if verbose:
            scheduler._registry.add_observer(_log_success)
        only = _chosen(handlers, scheduler)
        _introduce(scheduler, only)
        runner = Worker(scheduler, handlers=only, **options)
        if once:
            _run_once(scheduler, runner)
        else:
            runner.run()


def _check_has_work(scheduler: Scheduler, target: str | None) -> None:
    if scheduler._registry.snapshot().handlers or scheduler._timetable.schedules:
        return
    problem = "There are no handlers or schedules. Set them in the tasks.py of an installed app."
    if target is not None:
        fix = f"If it makes its own Scheduler, name that: {target.partition(':')[0]}:scheduler."
        problem = f"{target!r} sets no handlers or schedules. {fix}"
    raise Problem(problem, Exit.SET_UP)


def _load(target: str, overrides: dict[str, Any]) -> Scheduler:
    """The command line wins over the module's `configure`, and holds during the import too."""
    path, _, attribute = target.strip().partition(":")
    if not path:
        raise click.UsageError("Name the module that sets the handlers, such as `tasks`.")
    name = _importable(path)
    if "url" in overrides:
        os.environ["REDIS_URL"] = overrides["url"]
    override(default_scheduler, overrides)
    IMPORTING.set(True)
    try:
        module = importlib.import_module(name)
    except (Exception, SystemExit) as error:
        message = f"Cannot import {name!r}: {type(error).__name__}: {error}"
        message += _traceback(error)
        raise Problem(without_passwords(message), Exit.SET_UP) from error
    finally:
        IMPORTING.set(False)
    scheduler = getattr(module, attribute, None) if attribute else default_scheduler
    scheduler = getattr(scheduler, "default_scheduler", scheduler)  # `import ... as scheduler`
    if not isinstance(scheduler, Scheduler):
        raise Problem(f"{name!r} has no Scheduler named {attribute!r}.", Exit.SET_UP)
    return scheduler


def _importable(given: str) -> str:
    """The name to import a module or a file by. Puts the folders that it needs on the path."""
    sys.path.insert(0, os.getcwd())
    bare = os.path.normpath(given).removesuffix(".py")
    if os.path.basename(given) == given and not (given.endswith(".py") and os.path.isfile(given)):
        return bare
    module = Path(os.path.abspath(os.path.expanduser(bare)))
    if not (module.is_dir() or os.path.isfile(f"{module}.py")):
        raise Problem(f"There is no file {module}.py; check the path.", Exit.SET_UP)
    module = module.parent if module.name == "__init__" else module
    root = next((up for up in module.parents if not (up / "__init__.py").exists()), module.parent)
    parts, typed = module.relative_to(root).parts, Path(bare).parts
    below_here = len(typed) > 1 and all(map(str.isidentifier, typed))
    if len(parts) == 1 and below_here:  # its folder is a package without an __init__.py
        parts = typed
        if not (root / f"{typed[0]}.py").exists():  # which that file would hide
            sys.path.append(str(root))
    else:
        sys.path.insert(0, str(root))
    if parts[0] in sys.modules or "." in "".join(parts):
        raise Problem(
            f"Cannot import {given} as {'.'.join(parts)!r}: a name in it has a dot, or is that of "
            "a module which is in use. Rename it.",
            Exit.SET_UP,
        )
    return ".".join(parts)


def _traceback(error: BaseException) -> str:
    """From the application's first frame on. Empty if the import never reached its code."""
    frame = error.__traceback__
    importers = (__file__, importlib.__file__, "<frozen importlib")
    while frame and frame.tb_frame.f_code.co_filename.startswith(importers):
        frame = frame.tb_next
    if frame is None and not isinstance(error, SyntaxError):
        return ""
    parts = traceback.format_exception(type(error), error, frame)
    return "\n\n" + "".join(map(_without_literals, parts)).rstrip()


def _without_literals(part: str) -> str:
    """Any string in a line of source may be a password, so none is shown."""
    if not part.startswith("    ") and not part.lstrip(" |").startswith("File "):
        return part
    lines = []
    for line in part.splitlines(keepends=True):
        if line.lstrip(" |").startswith("File "):
            lines.append(line)
        elif line.strip(" |~^\n"):  # The carets under a line would no longer fit it.
            lines.append(_STRING.sub('"..."', line))
    return "".join(lines)


def _start_embedded(folder: Folder, stack: ExitStack) -> str:
    url = stack.enter_context(closing(PrivateServer(checked_folder(folder)))).url
    click.echo(f"Producers connect with REDIS_URL={url}")
    return url


def _chosen(handlers: tuple[str, ...], scheduler: Scheduler) -> list[str] | None:
    if not handlers:
        return None
    lists = (
        [each] if each in scheduler._registry.snapshot().names else each.split(",")
        for each in handlers
    )
    return [name.strip() for names in lists for name in names if name.strip()]


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return text.plain(super().format(record), lines=True)


class _NeverDisabled(logging.Logger):
    """`dictConfig` and `fileConfig` disable the loggers that exist, whenever they are called."""

    disabled = property(lambda _: False, lambda *_: None)


def _set_up_logging() -> None:
    """Keeps the handlers and levels, if the application has set logging up."""
    log.__class__ = _NeverDisabled
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter("%(asctime)s %(levelname)-7s %(message)s", "%Y-%m-%d %H:%M:%S"))
    logging.basicConfig(level=logging.INFO, handlers=[handler])


def _log_success(task: Task, outcome: Outcome, seconds: float) -> None:
    if outcome.label == "done":
        log.info("Handler %r finished in %.3f s", task.handler_name, seconds)


def _serve_metrics(scheduler: Scheduler, host: str, port: int, stack: ExitStack) -> None:
    try:
        from ..monitoring import Monitor

        port = stack.enter_context(Monitor(scheduler)).serve(port, host)
    except ImportError:
        raise Problem(
            "--metrics-port needs the `metrics` extra; pip install prometheus-client.", Exit.SET_UP
        ) from None
    except OSError as error:
        raise Problem(f"Cannot serve on {host}:{port}: {error.strerror}.", Exit.SET_UP) from None
    click.echo(f"Serving /metrics and /healthz at http://{host}:{port}")


def _introduce(scheduler: Scheduler, only: list[str] | None) -> None:
    click.echo(text.plain(f"Queue {scheduler._settings.key}"))
    for handler in scheduler._registry.snapshot().handlers.values():
        if only is None or handler.name in only:
            timeout = f", timeout {handler.timeout:g} s" if handler.timeout else ""
            retries = "1 retry" if handler.retries == 1 else f"{handler.retries} retries"
            click.echo(text.plain(f"Handler {handler.name}: {retries}{timeout}"))
    for each in scheduler._timetable.schedules.values():
        times = f"{each.times.in_words()}, {each.times.zone.key}"
        click.echo(text.plain(f"Schedule {each.name}: {times}, for {each.handler_name}"))
    if scheduler.stats().paused:
        click.echo("The queue is paused, so no task starts until `resume`.")


def _run_once(scheduler: Scheduler, runner: Worker) -> None:
    failures: list[None] = []  # appended to from several threads

    def count(_task: Task, outcome: Outcome, _seconds: float) -> None:
        if outcome.attempts:
            failures.append(None)

    scheduler._registry.add_observer(count)
    attempts = runner.run_once()
    click.echo(f"Ran {text.tasks(attempts)}; {len(failures):,} failed.")
    if failures:
        raise click.exceptions.Exit(Exit.NEGATIVE)
