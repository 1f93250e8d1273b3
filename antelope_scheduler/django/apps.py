"""What happens when Django starts: the setting is read, and each app's tasks.py is imported."""

import sys
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

import django
from django.apps import AppConfig, apps
from django.conf import settings
from django.core import checks
from django.core.signals import setting_changed
from django.utils.module_loading import module_has_submodule

from ..api.scheduler import default_scheduler
from ..model.logs import log
from ..schedules.cron import Cron
from ..store.connection.settings import Settings
from .connections import follow_insensitive_calls, fresh_connections, share_redis_caches
from .isolation import isolate_tests
from .options import SETTING, read_setting

_NAMES_OF_UTC = ("UTC", "Etc/UTC", "GMT", "Etc/GMT")


class SchedulerConfig(AppConfig):
    name = "antelope_scheduler.django"
    label = "antelope_scheduler"
    verbose_name = "Scheduler"

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        isolate_tests()  # Another app may use the scheduler before this one is ready.

    def ready(self) -> None:
        _set_up_once()
        names = read_setting().modules
        modules = _find_tasks() if names is None else [import_module(name) for name in names]
        if django.VERSION >= (6, 0) or find_spec("django_tasks"):
            from .backend import declare_tasks_of

            declare_tasks_of(modules)


@cache
def _set_up_once() -> None:
    """Django calls `ready` again whenever a test changes INSTALLED_APPS."""
    default_scheduler.configure(**read_setting().arguments)
    default_scheduler.add_middleware(fresh_connections)
    follow_insensitive_calls()
    share_redis_caches()
    setting_changed.connect(_follow_setting)
    checks.register(_check_project)


def _follow_setting(setting: str, **_: Any) -> None:
    """For `override_settings`. An argument that the new value leaves out gets its default."""
    if setting == SETTING:
        arguments, in_tests, _modules = read_setting()
        wanted = Settings(**arguments)
        # With no server named, a test gets what TEST has.
        default_scheduler._use(wanted.changed(url=None) if in_tests else wanted)


def _find_tasks() -> list[ModuleType]:
    found = [app for app in apps.get_app_configs() if module_has_submodule(app.module, "tasks")]
    return [module for app in found if (module := _import_tasks(app.name, app.path))]


@cache
def _import_tasks(app_name: str, folder: str) -> ModuleType | None:
    """Many packages have a tasks.py for Celery, which they do not require."""
    try:
        return import_module(f"{app_name}.tasks")
    except ModuleNotFoundError as error:
        is_installed = {"site-packages", "dist-packages"}.intersection(Path(folder).parts)
        missing = (error.name or app_name).partition(".")[0]
        if not is_installed or missing == app_name.partition(".")[0]:
            raise
        hint = f"to import only your own modules, list them in {SETTING}['modules']"
        log.warning("Skipped %s.tasks, as there is no module %r; %s", app_name, error.name, hint)
        return None


def _check_project(**_: Any) -> list[Any]:
    """System checks, for mistakes that would otherwise show only when a task is due."""
    return [*_check_schedules(), *_check_receivers()]


def _check_schedules() -> Iterator[Any]:
    zone = settings.TIME_ZONE
    for schedule in default_scheduler._timetable.schedules.values():
        lacks_a_zone = isinstance(schedule.times, Cron) and not schedule._has_zone
        if lacks_a_zone and zone not in _NAMES_OF_UTC:
            yield checks.Warning(
                f"The schedule {schedule.name!r} has no time zone, so it goes by UTC and not by "
                f"TIME_ZONE, which is {zone!r}.",
                hint="Give it the zone that you mean as timezone=, even if that is 'UTC'.",
                id="antelope_scheduler.W002",
            )


def _check_receivers() -> Iterator[Any]:
    backport = sys.modules.get("django_tasks.signals")
    if django.VERSION < (6, 0) or backport is None:
        return
    its_own = {id(value) for value in vars(backport).values()}
    for name in ("task_enqueued", "task_started", "task_finished"):
        receivers = getattr(backport, name).receivers
        if any(receiver_id not in its_own for (receiver_id, _), *_ in receivers):
            yield checks.Warning(
                f"django_tasks.signals.{name} has a receiver, but on Django 6 the scheduler "
                "sends Django's own signals.",
                hint=f"Connect it to django.tasks.signals.{name}.",
                id="antelope_scheduler.W003",
            )
