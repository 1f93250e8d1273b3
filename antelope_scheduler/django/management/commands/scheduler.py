"""`manage.py scheduler`: the whole command line, on the project's settings and handlers."""

import argparse
import copy
import logging
import sys
from contextlib import redirect_stderr, redirect_stdout
from typing import Any

import click
from django.core.management.base import BaseCommand, CommandError, CommandParser

from ....api.scheduler import default_scheduler
from ....cli import main
from ....cli.worker import worker


class _Parser(CommandParser):
    """Takes the options that every Django command has, and leaves the rest to click."""

    def parse_args(self, args: Any = None, namespace: Any = None) -> argparse.Namespace:
        options, rest = self.parse_known_args(args, namespace)
        return argparse.Namespace(**vars(options), args=rest)


class Command(BaseCommand):
    help = "Run a worker, or inspect and change the queue of tasks."
    # Only the worker runs them, so that a broken project can still pause its queue.
    requires_system_checks = ()

    def create_parser(self, prog_name: str, subcommand: str, **kwargs: Any) -> _Parser:
        parser = _Parser(add_help=False, allow_abbrev=False)
        for option in ("--settings", "--pythonpath"):
            parser.add_argument(option)
        for flag in ("--traceback", "--no-color", "--force-color", "--skip-checks"):
            parser.add_argument(flag, action="store_true")
        parser.add_argument("--verbosity", type=int, default=1)
        return parser

    def print_help(self, prog_name: str, subcommand: str) -> None:
        self.run_from_argv([prog_name, subcommand, "--help"])

    def handle(self, *args: str, **options: Any) -> None:
        commands = copy.copy(main)
        commands.commands = {**main.commands, "worker": self._worker(options["skip_checks"])}
        default_scheduler._before_use()  # The commands copy its settings, and do not call it.
        settings, override = default_scheduler._settings, default_scheduler._override
        outbox = default_scheduler._outbox
        try:
            # `call_command` can be given streams of its own.
            with (
                redirect_stdout(options.get("stdout") or sys.stdout),
                redirect_stderr(options.get("stderr") or sys.stderr),
            ):
                commands.main(args, "manage.py scheduler", obj=default_scheduler)
        except SystemExit as ending:
            if self._called_from_command_line:
                raise
            if ending.code:
                message = f"scheduler exited with code {ending.code}"
                raise CommandError(message, returncode=ending.code) from ending.__context__
        finally:
            # Options such as --key must not outlast a `call_command`.
            default_scheduler._override, default_scheduler._outbox = override, outbox
            if default_scheduler._settings != settings:
                default_scheduler._use(settings)

    def _worker(self, skip_checks: bool) -> click.Command:
        """The usual `worker`, which here needs no module and can choose Django's queues."""

        def run(queues: tuple[str, ...], handlers: tuple[str, ...], **options: Any) -> None:
            if not skip_checks:
                self.check()
            if not options["verbose"]:
                _quieten_tasks()
            if queues:
                from ...backend import handlers_of_queues

                names = [name.strip() for each in queues for name in each.split(",")]
                handlers += tuple(handlers_of_queues(names))
            assert worker.callback is not None
            worker.callback(handlers=handlers, **options)

        module = click.Argument(["target"], required=False, metavar="[MODULE]")
        queues = click.Option(
            ["--queues", "--queue"],
            multiple=True,
            metavar="NAMES",
            help="Run only these of Django's queues, with commas between them.",
        )
        usual = [each for each in worker.params if each.name != "target"]
        return click.Command(
            "worker",
            callback=run,
            params=[module, queues, *usual],
            help="Run the handlers, tasks and schedules of each app's tasks.py, and of MODULE.",
        )


def _quieten_tasks() -> None:
    """Django logs two lines for each task. A project that has set logging up decides for itself."""
    for name in ("django.tasks", "django_tasks"):
        logger = logging.getLogger(name)
        if not (logger.level or logger.handlers or logging.root.handlers):
            logger.setLevel(logging.WARNING)
