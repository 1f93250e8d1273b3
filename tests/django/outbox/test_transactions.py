"""Commits, rollbacks, and transactions that outlast the block."""

import asyncio
from contextlib import suppress
from contextvars import copy_context
from functools import partial

import pytest
from asgiref.sync import async_to_sync
from django.db import connection, transaction
from helpers import (
    DIGEST,
    LATER,
    add,
    on_another_thread,
    renew,
    waiting,
)

import antelope_scheduler as s
from antelope_scheduler.django.outbox import atomic
from antelope_scheduler.django.outbox.delivery import OUTBOX
from antelope_scheduler.django.outbox.models import Row
from antelope_scheduler.model.outbox import TRANSACTION
from tests.support import PAST


def test_what_rolls_back_is_never_delivered(server):
    @atomic
    def failing(info):
        add(info)
        raise KeyError

    @atomic(durable=True)
    def succeeding():
        add("kept")
        with suppress(KeyError):
            failing("savepoint")
        with suppress(KeyError), transaction.atomic():
            add("Django's savepoint")
            raise KeyError
        add("kept too")

    with pytest.raises(KeyError):
        failing("whole")
    with transaction.atomic():
        with atomic():
            add("outer")
        transaction.set_rollback(True)
    succeeding()
    s.run_tasks()
    assert waiting() == ["kept", "kept too"]


def test_a_transaction_around_it_sends_only_what_others_have_committed(outage):
    """This is how a view runs under ATOMIC_REQUESTS."""
    with outage(), atomic():
        s.add_tasks([("note", LATER, "x" * 600_000 + str(n)) for n in range(5)])
        add("committed")
        add("cancelled")
    with transaction.atomic():
        with atomic():
            add("uncommitted")
        assert s.remove_task("note", "cancelled")
        s.run_tasks()
        assert [info for info in waiting() if len(info) < 100] == ["committed"]
        if connection.vendor == "postgresql":  # It holds no lock on those rows.
            on_another_thread(OUTBOX.deliver)
    s.run_tasks()
    assert len(waiting()) == 7 and "uncommitted" in waiting() and not Row.objects.exists()


def test_a_call_after_the_block_does_not_overtake_the_uncommitted_rows_of_its_task(server):
    add("restored")
    with transaction.atomic():
        with atomic():
            add("cancelled")
            add("moved")
            s.remove_task("note", "restored")
        assert s.remove_task("note", "cancelled") and s.move_task("note", PAST, "moved")
        add("restored")
        add("unrelated")
        assert waiting() == ["restored", "unrelated"]
    assert s.run_tasks() == 1 and waiting() == ["restored", "unrelated"]


def add_in_a_block(info):
    with atomic():
        add(info)


def test_a_call_does_not_overtake_a_block_that_ran_in_a_copy_of_its_context(server):
    with transaction.atomic():
        for info in ("cancelled", "kept"):
            copy_context().run(add_in_a_block, info)
        s.remove_task("note", "cancelled")
    assert waiting() == ["kept"]


def test_a_call_does_not_overtake_a_block_in_a_manual_transaction(server):
    transaction.set_autocommit(False)
    try:
        add_in_a_block("cancelled")
        add_in_a_block("kept")
        s.remove_task("note", "cancelled")
        transaction.commit()
    finally:
        transaction.set_autocommit(True)
    assert waiting() == ["kept"]


def test_a_thread_keeps_nothing_of_the_rows_that_it_has_committed(server):
    with transaction.atomic():
        add_in_a_block("kim")
    assert not TRANSACTION.get()._tasks


def test_a_context_that_outlives_the_block_goes_straight_to_redis(server):
    with atomic():
        context = copy_context()
    context.run(add, "a")
    assert waiting() == ["a"]


@pytest.mark.parametrize(
    "call",
    [
        partial(s.forget, match="kim"),
        partial(s.forget, where={"to": "Zoë"}),
        partial(s.remove_tasks, "note"),
        partial(s.remove_tasks, where={"plan": "pro"}),
        partial(s.pause_schedule, "digest"),
        renew.adopt,
        lambda: async_to_sync(s.aio.remove_task)("note", "kim"),
        lambda: asyncio.run(s.aio.remove_schedule("digest")),
    ],
)
def test_a_call_that_would_overtake_uncommitted_rows_is_refused_until_the_commit(server, call):
    with transaction.atomic():
        with atomic():
            add("kim", data={"plan": "pro"})
            s.save_schedule(DIGEST)
        with suppress(KeyError), atomic():
            add("rolled back")
            raise KeyError
        with pytest.raises(s.SchedulerError, match="on_commit"):
            call()
        transaction.on_commit(call)
    assert not Row.objects.exists()


def test_a_call_about_other_tasks_goes_ahead_of_uncommitted_rows(server):
    for info in ("ann", "bob", "eve"):
        add(info)
    with transaction.atomic():
        with atomic():
            add("kim", data={"plan": "pro"})
        assert (s.remove_tasks(match="ann"), s.forget(match="bob").waiting) == (1, 1)
        assert async_to_sync(s.aio.remove_task)("note", "eve")
        s.pause("note")
        assert (s.retry_failed(), s.stats().paused_handlers, waiting()) == (0, {"note"}, [])
    assert waiting() == ["kim"]


def test_a_schedule_call_after_the_block_follows_its_rows(server):
    s.save_schedule(old := s.Schedule("old", "@daily", "note", missed=s.Skip()))
    with transaction.atomic():
        with atomic():
            s.save_schedule(DIGEST)
            s.remove_schedule("old")
        s.remove_schedule("digest")
        s.save_schedule(old)
    assert [each.name for each in s.list_schedules()] == ["old"]


def test_a_block_with_no_rows_left_holds_nothing_up(server):
    with transaction.atomic():
        with atomic():
            pass
        assert s.remove_tasks("note") == 0
        with suppress(KeyError), transaction.atomic():
            with atomic():
                add("rolled back")
            raise KeyError
        assert s.remove_tasks("note") == 0
