"""What each call does inside the block."""

import asyncio
import threading
from contextvars import copy_context
from datetime import datetime, timedelta
from functools import partial
from unittest.mock import patch

import pytest
from asgiref.sync import async_to_sync
from django.core.exceptions import ImproperlyConfigured
from django.db import transaction
from freezegun import freeze_time
from helpers import (
    DIGEST,
    LATER,
    add,
    on_another_thread,
    renew,
    waiting,
)
from shop import tasks

import antelope_scheduler as s
from antelope_scheduler.admin import Admin
from antelope_scheduler.django.outbox import atomic
from antelope_scheduler.django.outbox.models import Row
from tests.support import PAST, PATIENCE


def test_each_call_needs_no_redis_and_takes_effect_later(outage):
    s.add_tasks([("note", LATER, info) for info in ("moved", "removed")])
    s.save_schedule(s.Schedule("old", "@daily", "note", missed=s.Skip()))
    with outage(), atomic():
        assert add("nul \0 😀", data={"n": 2**60}) is True
        assert add("moved", PAST, replace=False) is True
        assert s.add_tasks((("note", LATER, f"n{n}") for n in range(1200)), replace=False) == 1200
        assert s.move_task("note", LATER + timedelta(days=1), "moved") is True
        assert s.remove_task("note", "removed") is s.remove_task("note", "absent") is True
        s.save_schedule(DIGEST)
        assert s.remove_schedule("old") is True
        assert renew.add(LATER, 7, 50) is renew.move(PAST, customer=7) is True
        assert renew.add(PAST, 8) is renew.remove(customer=8) is True
        tasks.record.enqueue(1)
    assert s.run_tasks() == 2 and tasks.calls == [(7, 50), ((1,), {})]
    assert len(waiting()) == 1202 and s.get_task("note", "nul \0 😀").data == {"n": 2**60}
    assert s.get_task("note", "moved").due_at == LATER + timedelta(days=1)
    assert [each.name for each in s.list_schedules()] == ["digest"]
    assert Admin(s.default_scheduler).schedule("digest")[1].payload == {"to": "Zoë"}
    assert not Row.objects.exists()


def test_a_commit_delivers_at_once_and_reads_work_as_before(server):
    add("before")
    with atomic():
        add("inside")
        transaction.on_commit(lambda: add("afterwards"))
        assert waiting() == ["before"] and s.get_task("note", "before")
        assert async_to_sync(s.aio.get_task)("note", "before")
        assert async_to_sync(s.aio.stats)().waiting == 1
    assert waiting() == ["afterwards", "before", "inside"] and not Row.objects.exists()


def test_a_delay_counts_from_the_call(outage):
    with freeze_time(LATER), outage(), atomic():
        add("a", timedelta(hours=1))
    s.run_tasks()
    assert s.get_task("note", "a").due_at == LATER + timedelta(hours=1)


@pytest.mark.parametrize(
    "call",
    [
        lambda: s.add_task("unknown", LATER, "a"),
        lambda: add("a", 60),
        lambda: add("a", data={"a": object()}),
        lambda: s.add_tasks([("note", LATER, "a"), ("note", "soon", "b")]),
        lambda: s.move_task("note", datetime(2090, 1, 1), "a"),
        lambda: s.remove_task("note", 7),
        lambda: s.remove_task("renew", "7"),
        lambda: s.remove_schedule(7),
        lambda: s.save_schedule(s.Schedule("a", "@daily", "unknown", missed=s.Skip())),
        lambda: s.save_schedule(s.Schedule("a", "@daily", "note", missed=s.Skip(), payload=str)),
        lambda: renew.add(LATER, "seven"),
    ],
)
def test_arguments_are_checked_at_the_call(server, call):
    with atomic():
        with pytest.raises(s.InvalidValue):
            call()
        assert not Row.objects.exists()


@pytest.mark.parametrize(
    "call",
    [
        partial(s.remove_tasks, "note"),
        partial(s.forget, match="a"),
        s.retry_failed,
        s.purge_failed,
        s.pause,
        s.resume,
        partial(s.pause_schedule, "digest"),
        partial(s.resume_schedule, "digest"),
        partial(s.trigger_schedule, "digest"),
        partial(s.materialize_due, DIGEST),
        s.run_tasks,
        renew.adopt,
        lambda: async_to_sync(tasks.record.aenqueue)(),
        lambda: async_to_sync(renew.aio.add)(LATER, 7),
        lambda: on_another_thread(partial(copy_context().run, add, "b")),
    ],
)
def test_other_changes_are_refused_inside(server, call):
    add("a")
    with atomic(), pytest.raises(s.SchedulerError, match=r"atomic\(\)"):
        call()
    assert s.stats().waiting == 1 and not s.stats().paused


@pytest.mark.parametrize(
    "call",
    [
        partial(s.aio.add_task, "note", LATER, "b"),
        partial(s.aio.add_tasks, [("note", LATER, "b")]),
        partial(s.aio.move_task, "note", PAST, "a"),
        partial(s.aio.remove_task, "note", "a"),
        partial(s.aio.remove_tasks, "note"),
        partial(s.aio.save_schedule, DIGEST),
        s.aio.pause,
    ],
)
def test_an_aio_change_is_refused_though_it_is_awaited_after_the_block(server, call):
    add("a")
    courier_may_go_on = threading.Event()
    s.default_scheduler._courier.submit(partial(courier_may_go_on.wait, PATIENCE))
    with atomic():
        made = call()
    courier_may_go_on.set()
    with pytest.raises(s.SchedulerError, match=r"atomic\(\)"):
        asyncio.run(made)
    assert [task.due_at for task in s.list_tasks()] == [LATER]


def test_what_it_cannot_cover_is_refused(server, settings):
    other = s.Scheduler(server.url, key="other")
    other.declare_handler("note")
    with atomic(), pytest.raises(s.SchedulerError, match="project's own"):
        other.add_task("note", LATER, "a")
    with pytest.raises(s.SchedulerError, match="pass using='default'"), atomic(using="other"):
        pass
    settings.INSTALLED_APPS = settings.INSTALLED_APPS[:-1]
    with pytest.raises(ImproperlyConfigured, match="INSTALLED_APPS"), atomic():
        pass


@pytest.mark.parametrize("decorator", [atomic, atomic()])
def test_a_coroutine_function_is_refused(decorator):
    async def sign_up(): ...

    with pytest.raises(s.InvalidType, match="sync_to_async"):
        decorator(sign_up)


def test_plain_mode_refuses_it(server):
    plain = s.default_scheduler._settings.changed(atomic_claim=False)
    with (
        patch.object(s.default_scheduler, "_settings", plain),  # A task of the shop's has a limit.
        pytest.raises(s.SchedulerError, match="outbox"),
        atomic(),
    ):
        pass
