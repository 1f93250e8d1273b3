import os
import signal
from contextlib import suppress
from datetime import UTC, datetime

from django.db import connection, transaction
from django.http import HttpResponse
from django.urls import path

import antelope_scheduler as scheduler
from antelope_scheduler.django.outbox import atomic

from .models import Customer
from .tasks import welcome


class RollBack(Exception):
    pass


def sign_up(number, due):
    Customer.objects.create(pk=number, renews_at=due)
    scheduler.add_task("renew", due, str(number))
    welcome.enqueue(number)
    options = {"missed": scheduler.Skip(), "start_at": datetime(2100, 1, 1, tzinfo=UTC)}
    scheduler.save_schedule(scheduler.Schedule(str(number), "@daily", "renew", **options))
    with suppress(RollBack), transaction.atomic():
        welcome.enqueue(-number)
        raise RollBack


def move(number, due):
    if Customer.objects.filter(pk=number, renews_at__isnull=False).update(renews_at=due):
        scheduler.move_task("renew", due, str(number))


def cancel(number, _due):
    if Customer.objects.filter(pk=number).update(renews_at=None):
        scheduler.remove_task("renew", str(number))
        scheduler.remove_schedule(str(number))


def die_before_deleting(execute, sql, *rest):
    if sql.startswith("DELETE"):
        os.kill(os.getpid(), signal.SIGKILL)
    return execute(sql, *rest)


def view(request, action, number, due, ending):
    """`ending` is "commit", "roll-back", or "die", which it does between Redis and the database."""
    connection.execute_wrappers = [die_before_deleting] if ending == "die" else []
    with suppress(RollBack), atomic():
        {"sign-up": sign_up, "move": move, "cancel": cancel}[action](number, due)
        if ending == "roll-back":
            raise RollBack
    return HttpResponse()


urlpatterns = [path("<action>/<int:number>/<int:due>/<ending>", view)]
