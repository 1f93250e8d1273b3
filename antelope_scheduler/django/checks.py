"""System checks, for mistakes that would otherwise show only when a task is due."""

import sys
from collections.abc import Iterator
from typing import Any

import django
from django.conf import settings
from django.core import checks

from ..api.scheduler import default_scheduler
from ..schedules.cron import Cron

_NAMES_OF_UTC = ("UTC", "Etc/UTC", "GMT", "Etc/GMT")


def check_project(**_: Any) -> list[Any]:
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
