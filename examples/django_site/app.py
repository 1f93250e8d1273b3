"""Django in one file. Run it from this folder with `gunicorn --preload app:application`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import partial

from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.db import close_old_connections, connection, transaction
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.urls import path
from django.views.decorators.http import require_POST

import antelope_scheduler as scheduler

settings.configure(
    ROOT_URLCONF=__name__,
    ALLOWED_HOSTS=["127.0.0.1", "localhost"],
    DATABASES={
        "default": {
            "ENGINE": "django.db.backends.sqlite3",
            "NAME": os.environ.get("DATABASE", "users.sqlite3"),
        }
    },
)
application = get_wsgi_application()
connection.cursor().execute("CREATE TABLE IF NOT EXISTS users (name TEXT, welcomed INT)")
connection.close()  # it must not be shared by the forked workers


@contextmanager
def fresh_connections(task: scheduler.Task) -> Iterator[None]:
    """Do around each attempt what Django does around each request."""
    close_old_connections()
    try:
        yield
    finally:
        close_old_connections()


scheduler.add_middleware(fresh_connections)


@scheduler.handler("welcome")
def welcome(name: str) -> None:
    connection.cursor().execute("UPDATE users SET welcomed = 1 WHERE name = %s", [name])


@require_POST
@transaction.atomic
def sign_up(request: HttpRequest, name: str) -> HttpResponse:
    connection.cursor().execute("INSERT INTO users VALUES (%s, 0)", [name])
    # After the commit, so that the task finds the row, and a rollback leaves no task.
    transaction.on_commit(partial(scheduler.add_task, "welcome", timedelta(), name))
    return HttpResponse(status=201)


def users(request: HttpRequest) -> JsonResponse:
    return JsonResponse(dict(connection.cursor().execute("SELECT * FROM users").fetchall()))


urlpatterns = [path("users", users), path("users/<name>", sign_up)]
