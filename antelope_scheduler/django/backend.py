"""A back end for Django's tasks framework. Each task function becomes a handler."""

import inspect
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from types import ModuleType
from typing import Any

from django.apps import apps
from django.conf import settings as project
from django.core import checks
from django.core.exceptions import ImproperlyConfigured
from django.utils import timezone

from ..api.adding import NewTask
from ..api.scheduler import default_scheduler
from ..model.errors import InvalidValue
from ..model.handlers import signature_of
from ..model.limits import Limit
from . import stored
from .framework import BaseTaskBackend, base, signals, task_backends
from .options import known_keys
from .running import Runner, send_from_loop

_HANDLER_OPTIONS = ["retries", "wait", "timeout", "limit"]


class TaskBackend(BaseTaskBackend):
    """Its OPTIONS are those of `set_handler`, and "tasks", which has them for single tasks."""

    supports_defer = True
    supports_async_task = True
    supports_get_result = False
    supports_priority = False

    def validate_task(self, task: Any) -> None:
        """Django calls this for each `@task`, which is how a worker learns what it may run."""
        super().validate_task(task)
        if inspect.isgeneratorfunction(task.func) or inspect.isasyncgenfunction(task.func):
            raise InvalidValue(
                f"{task.module_path} is a generator, so would never run; drop `yield`"
            )
        self.declare(task)

    def enqueue(self, task: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        result, new_task = self._prepare(task, args, kwargs)
        default_scheduler.add_task(*new_task)
        signals.task_enqueued.send(type(self), task_result=result)
        return result

    async def aenqueue(self, task: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        result, new_task = self._prepare(task, args, kwargs)
        await default_scheduler.aio.add_task(*new_task)
        await send_from_loop(signals.task_enqueued, type(self), result)
        return result

    def _prepare(
        self, task: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> tuple[Any, NewTask]:
        super().validate_task(task)
        runner = self.declare(task)
        now = timezone.now()
        result = stored.result_of(task, stored.new_id(), now, args, kwargs)
        stored.fill_in(result, backend=self.alias)
        due = task.run_after or now
        if timezone.is_naive(due) and project.TIME_ZONE:  # USE_TZ is off.
            due = timezone.make_aware(due, timezone.get_default_timezone())
        elif timezone.is_naive(due):  # With no TIME_ZONE, Django means the machine's zone.
            due = due.astimezone()
        # Workers cannot know of a queue that QUEUES does not list, so it shares the default one.
        queue_name = task.queue_name if self.queues else stored.DEFAULT
        name = stored.handler_name(self.alias, task.module_path, queue_name)
        return result, (name, due, stored.write(result, runner.positional_names))

    def declare(self, task: Any) -> Runner:
        """Give the task a handler for each queue, unless it has them. Returns their runner."""
        path, queue_names = task.module_path, self.queues or {stored.DEFAULT}
        runner = _runner_of(stored.handler_name(self.alias, path, min(queue_names)))
        # Tests change the settings, and then the handlers have to be set again.
        settings = (self.queues, self.options)
        if runner and runner.task.func is task.func and runner.settings == settings:
            return runner
        options = self._options_for(path)
        _check_limit(task, options.get("limit"), self.alias)
        own = stored.changed(task, backend=self.alias, run_after=None)
        runner = Runner(own, type(self), settings)
        for queue_name in sorted(queue_names):
            name = stored.handler_name(self.alias, path, queue_name)
            try:
                default_scheduler.set_handler(name, runner.handler, **options)
            except InvalidValue as error:
                raise ImproperlyConfigured(f"in TASKS[{self.alias!r}], {error}") from None
        return runner

    def _options_for(self, path: str) -> dict[str, Any]:
        shared, by_task = self._read_options()
        options = shared | by_task.get(path, {})
        limit = options.get("limit")
        if isinstance(limit, Limit) and limit.name is None:
            options["limit"] = replace(limit, name=path)  # one limit, whatever the queue
        return options

    def _read_options(self) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
        """The options for all tasks, and those for single tasks by their paths."""
        setting = f"TASKS[{self.alias!r}]['OPTIONS']"
        shared = known_keys(setting, self.options, [*_HANDLER_OPTIONS, "tasks"])
        by_task = shared.pop("tasks", {})
        if not isinstance(by_task, Mapping):
            raise ImproperlyConfigured(
                f"{setting}['tasks'] is a {type(by_task).__name__}; "
                "make it a dict such as {'shop.tasks.send_receipt': {'retries': 8}}"
            )
        return shared, {
            path: known_keys(f"{setting}['tasks'][{path!r}]", options, _HANDLER_OPTIONS)
            for path, options in by_task.items()
        }

    def check(self, **kwargs: Any) -> list[Any]:
        if not apps.is_installed("antelope_scheduler.django"):
            message = "The scheduler's task back end needs its app, which connects it to Redis."
            hint = 'Add "antelope_scheduler.django" to INSTALLED_APPS.'
            return [checks.Error(message, hint=hint, id="antelope_scheduler.E001")]
        runners = map(_runner_of, default_scheduler._registry.snapshot().names)
        declared = {runner.task.module_path for runner in runners if runner}
        return [
            checks.Warning(
                f"TASKS[{self.alias!r}] has options for {path!r}, which is not a declared task.",
                hint="Correct the path, or import the task in an app's tasks.py.",
                id="antelope_scheduler.W001",
            )
            for path in self._read_options()[1]
            if path not in declared
        ]


def declare_tasks_of(modules: Iterable[ModuleType]) -> None:
    """A task of another back end can be sent to ours by `using`, so workers must know them all."""
    tasks = [each for module in modules for each in vars(module).values() if _is_task(each)]
    if not tasks:
        return
    for backend in task_backends.all():
        if isinstance(backend, TaskBackend):
            for task in tasks:
                backend.declare(task)


def handlers_of_queues(queue_names: Sequence[str]) -> list[str]:
    """The names of their handlers. A handler that is no Django task is in the default queue."""
    by_queue: dict[str, list[str]] = {}
    for handler in default_scheduler._registry.snapshot().handlers.values():
        queue_name = stored.queue_of(handler.name) if _runner_of(handler.name) else stored.DEFAULT
        by_queue.setdefault(queue_name, []).append(handler.name)
    for queue_name in queue_names:
        if queue_name not in by_queue:
            raise InvalidValue(
                f"no task can be in the queue {queue_name!r}; list it in QUEUES of the setting "
                f"TASKS, or choose from {', '.join(sorted(by_queue))}"
            )
    return [name for queue_name in queue_names for name in by_queue[queue_name]]


def _refuse_a_task(handler_name: str) -> None:
    if _runner_of(handler_name):
        raise InvalidValue(
            f"a schedule needs a plain handler, and {handler_name!r} is a Django task; "
            "give it a handler that takes the tick and calls the task's enqueue()"
        )


default_scheduler._registry.tick_check = _refuse_a_task


def _check_limit(task: Any, limit: object, alias: str) -> None:
    if not (isinstance(limit, Limit) and limit.by):
        return
    parameters = [*signature_of(task.func).parameters.values()][task.takes_context :]
    names = {each.name for each in parameters if each.kind is not each.VAR_POSITIONAL}
    if limit.by not in names and all(each.kind is not each.VAR_KEYWORD for each in parameters):
        raise ImproperlyConfigured(
            f"in TASKS[{alias!r}], the limit of {task.module_path} goes by {limit.by!r}, which is "
            "none of its arguments; add that parameter, or give this task another limit"
        )


def _runner_of(handler_name: str) -> Runner | None:
    handler = default_scheduler._registry.snapshot().handlers.get(handler_name.encode())
    owner = getattr(handler.function, "__self__", None) if handler else None
    return owner if isinstance(owner, Runner) else None


def _is_task(value: object) -> bool:
    """`isinstance` would evaluate any lazy object that the module has."""
    return issubclass(type(value), base.Task)
