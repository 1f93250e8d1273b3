"""What the cases share."""

import io
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime

import pytest
from django.core.management import call_command
from django.db import OperationalError, connection, connections
from shop import tasks

import antelope_scheduler as s

LATER = datetime(2090, 1, 1, tzinfo=UTC)
DIGEST = s.Schedule("digest", "0 9 * * *", "note", missed=s.Skip(), payload={"to": "Zoë"})
NOWHERE = "unix:///nonexistent/redis.sock"
only_postgres = pytest.mark.skipif(connection.vendor != "postgresql", reason="needs two writers")


@s.typed_handler("renew", key="customer")
def renew(customer: int, seats: int = 1):
    tasks.calls.append((customer, seats))


def add(info, due=LATER, **options):
    return s.add_task("note", due, info, **options)


def waiting():
    return sorted(task.task_info for task in s.list_tasks("note"))


def on_another_thread(work):
    def run():
        try:
            return work()
        finally:
            connections.close_all()

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(run).result()


async def in_a_coroutine(call):
    return call()


def command(*arguments):
    output = io.StringIO()
    call_command("scheduler", *arguments, stdout=output, stderr=output)
    return output.getvalue()


@contextmanager
def database_down(statement=""):
    def refuse(execute, sql, *rest):
        if sql.startswith(statement):
            raise OperationalError("the database is down\nLINE 1: SELECT")
        return execute(sql, *rest)

    with connection.execute_wrapper(refuse):
        yield
