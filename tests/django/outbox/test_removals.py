"""A removal outside the block must not be undone by a row."""

import asyncio
import json
from functools import partial

import pytest
from django.core.management import CommandError
from helpers import (
    DIGEST,
    LATER,
    add,
    command,
    database_down,
    in_a_coroutine,
    waiting,
)

import antelope_scheduler as s
from antelope_scheduler.admin import Admin
from antelope_scheduler.admin.filter import Filter
from antelope_scheduler.django.outbox import atomic
from antelope_scheduler.django.outbox.delivery import OUTBOX
from antelope_scheduler.django.outbox.models import Row
from tests.support import PAST


@pytest.mark.parametrize(
    "remove",
    [
        lambda: s.remove_task("note", "kim"),
        lambda: s.remove_tasks("note"),
        lambda: s.forget(match="kim"),
        lambda: Admin(s.default_scheduler).apply("remove", Filter("note")),
        lambda: command("remove", "note", "kim"),
        lambda: command("forget", "--match", "kim", "--yes"),
        lambda: asyncio.run(s.aio.remove_task("note", "kim")),
        lambda: asyncio.run(in_a_coroutine(partial(s.remove_task, "note", "kim"))),
    ],
)
def test_a_removal_outside_first_delivers_what_has_committed(outage, remove):
    with outage(), atomic():
        add("kim", PAST)
    remove()
    assert s.run_tasks() == 0


def test_the_removal_of_a_schedule_delivers_first_too(outage):
    with outage(), atomic():
        s.save_schedule(DIGEST)
    assert s.remove_schedule("digest") and not Row.objects.exists()
    with outage(), atomic():
        s.save_schedule(DIGEST)
    command("schedules", "remove", "digest")
    assert not Row.objects.exists() and not s.get_schedule("digest")


def test_a_removal_raises_if_the_rows_cannot_be_delivered(server):
    add("a")
    with database_down():
        with pytest.raises(s.SchedulerError, match="outbox"):
            s.remove_task("note", "a")
        with pytest.raises(CommandError):
            command("remove", "note", "a")
        assert add("b") and waiting() == ["a", "b"]


def test_an_aio_add_does_not_fail_with_a_removal_beside_it(server, monkeypatch):
    def refuse():
        raise s.SchedulerError("the database is down")

    monkeypatch.setattr(OUTBOX, "deliver", refuse)

    async def together():
        calls = [s.aio.add_task("note", LATER, str(n)) for n in range(20)]
        calls.insert(10, s.aio.remove_task("note", "0"))
        return await asyncio.gather(*calls, return_exceptions=True)

    results = asyncio.run(together())
    assert isinstance(results.pop(10), s.SchedulerError) and results == [True] * 20


@pytest.mark.parametrize(
    "forget",
    [
        partial(s.forget, match="Zoë"),
        partial(s.forget, where={"id": 7}),
        lambda: command("forget", "--match", "Zoë", "--yes"),
        lambda: asyncio.run(s.aio.forget(match="Zoë")),
        lambda: asyncio.run(in_a_coroutine(partial(s.forget, match="Zoë"))),
    ],
)
def test_forget_erases_their_rows_among_those_set_aside(outage, forget):
    with outage(), atomic():
        add(json.dumps({"who": "Zoë", "id": 7}))
        add(json.dumps({"who": "Kim", "id": 70}))
    for row in Row.objects.all():
        Row.objects.filter(pk=row.pk).update(body=row.body[:-5])
    assert Admin(s.default_scheduler).forget(Filter(match="Kim"), dry_run=True).total == 1
    forget()
    assert "Kim" in Row.objects.get().body
