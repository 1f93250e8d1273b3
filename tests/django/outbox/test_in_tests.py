"""The outbox in a project's own tests, which are on fakeredis by default."""

from contextlib import suppress

import pytest
from asgiref.sync import async_to_sync
from django.db import transaction
from helpers import DIGEST, LATER, add, database_down, waiting

import antelope_scheduler as s
from antelope_scheduler.django.outbox import atomic, delivery
from antelope_scheduler.django.outbox.delivery import OUTBOX
from antelope_scheduler.django.outbox.models import Row
from tests.support import PAST


def test_in_a_test_case_aio_calls_leave_the_database_alone(db, monkeypatch):
    """Their thread cannot see the test's transaction, and SQLite would have it wait for that."""
    OUTBOX.may_have_rows = False
    with atomic():
        add("a")
    monkeypatch.setattr(delivery.table, "read", None)
    assert async_to_sync(s.aio.remove_task)("note", "a")


def test_a_row_whose_commit_delivered_nothing_is_found_in_a_test(transactional_db, monkeypatch):
    OUTBOX.may_have_rows = False
    monkeypatch.setattr(OUTBOX, "after_commit", lambda: None)
    with atomic():
        add("a", PAST)
    assert s.run_tasks() == 1


def test_in_a_test_case_the_outermost_block_delivers(db):
    with transaction.atomic(), atomic():
        with atomic():
            s.add_tasks([("note", LATER, "x" * 600_000 + str(n)) for n in range(5)])
        s.save_schedule(DIGEST)
        assert waiting() == []
    assert len(waiting()) == 5 and s.get_schedule("digest") and not Row.objects.exists()
    with suppress(KeyError), atomic():
        add("rolled back")
        raise KeyError
    assert s.run_tasks() == 0 and len(waiting()) == 5
    assert s.remove_task("note", waiting()[0]) and len(waiting()) == 4


@pytest.mark.parametrize("after_an_outage", [False, True])
def test_a_test_with_no_database_can_still_remove_and_run(caplog, after_an_outage):
    OUTBOX.may_have_rows = after_an_outage
    add("a")
    assert s.remove_task("note", "a") and s.run_tasks() == 0 and not caplog.records


@pytest.mark.parametrize("is_real", [False, True])
def test_a_tests_redis_does_not_swallow_the_rows_of_other_processes(db, shared_server, is_real):
    if is_real:
        s.configure(shared_server.url)
    with database_down("SELECT"), atomic():
        add("a")
    OUTBOX.may_have_rows = False
    s.run_tasks()
    assert Row.objects.exists()
