"""Python 3.14 evaluates an annotation only when asked, so its names need not exist."""

import sys

import pytest

pytestmark = pytest.mark.skipif(sys.version_info < (3, 14), reason="needs Python 3.14")

PRELUDE = """
from contextlib import nullcontext
from decimal import Decimal
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from shop import Info, Receipt
"""
HANDLERS = """
@s.handler("plain")
def plain(info: Info) -> Receipt:
    note(info)

@s.on_failure
def alert(record: Info) -> Receipt: ...

@s.add_middleware
def around(task: Info) -> Receipt:
    return nullcontext()

def declare():
    Amount = Decimal

    @s.typed_handler("typed", key="id")
    async def typed(id: int, amount: Amount) -> list[Receipt] | None:
        note(repr(amount))

    return typed

s.add_task("plain", 1, "x")
declare().add(2, 7, "9.90")
s.run_tasks(raise_errors=True)

def hidden(id: int, info: list[Info] | None): ...

try:
    s.typed_handler("hidden", key="id")(hidden)
except s.InvalidType as error:
    note("TYPE_CHECKING" in str(error))
"""
DJANGO_TASK = """
import django
from django.conf import settings

OPTIONS = {"limit": s.Limit(concurrency=1, by="order_id")}
settings.configure(
    INSTALLED_APPS=["antelope_scheduler.django"],
    TASKS={"default": {"BACKEND": "antelope_scheduler.django.TaskBackend", "OPTIONS": OPTIONS}},
)
django.setup()
from django.tasks import task

@task(takes_context=True)
def send(context: Info, order_id: Info) -> Receipt:
    note(order_id)

send.enqueue(7)
s.run_tasks(raise_errors=True)
"""


@pytest.mark.parametrize(
    ("program", "notes"),
    [(HANDLERS, ["x", "Decimal('9.90')", "True"]), (DJANGO_TASK, ["7"])],
    ids=["handlers", "Django"],
)
def test_a_type_may_be_imported_for_type_checkers_alone(processes, program, notes):
    status, errors = processes.run(PRELUDE + program)
    assert (status, processes.notes()) == (0, notes), errors
