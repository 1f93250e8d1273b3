"""Rows reach Redis once and in order, whatever fails."""

import json
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from unittest.mock import patch

import pytest
import redis
from django.db import connection, transaction
from helpers import (
    DIGEST,
    LATER,
    add,
    command,
    database_down,
    on_another_thread,
    only_postgres,
    waiting,
)
from shop import tasks
from shop.models import Note

import antelope_scheduler as s
from antelope_scheduler.django.outbox import atomic, delivery
from antelope_scheduler.django.outbox.delivery import OUTBOX
from antelope_scheduler.django.outbox.models import Row
from tests.support import PAST, PATIENCE, our_threads, until
from tests.support.proxy import Proxy


def test_a_row_that_was_sent_but_not_deleted_is_not_made_again(server):
    with database_down("DELETE"), atomic():
        tasks.record.enqueue()
    with database_down("DELETE"):
        assert s.run_tasks() == 1
    server.db.zincrby("{shop}:tokens", -7_200_000, server.db.zrange("{shop}:tokens", 0, 0)[0])
    OUTBOX._dropped_tokens_at = 0
    assert Row.objects.exists() and s.run_tasks() == 0 and not Row.objects.exists()


def test_old_tokens_are_dropped_once_no_row_can_need_them(server):
    server.db.zadd("{shop}:tokens", {"old": PAST})
    OUTBOX._dropped_tokens_at = 0
    with transaction.atomic():  # Here a delivery deletes no rows.
        s.run_tasks()
    assert server.db.keys() != []
    s.run_tasks()
    assert server.db.keys() == []


def test_a_request_that_arrives_late_does_no_harm(server):
    with Proxy(server) as proxy:
        s.configure(proxy.url)
        with atomic():
            add("loads the script")
        may_pass = threading.Event()
        proxy.before_request = lambda data: b"late" in data and may_pass.wait(PATIENCE)
        with patch.object(delivery, "_PATIENCE", 0.2), atomic():
            add("late")
        proxy.before_request = lambda data: None
        assert s.remove_task("note", "late")
        sent = server.calls()["evalsha"]
        may_pass.set()
        until(lambda: server.calls()["evalsha"] > sent)
        assert waiting() == ["loads the script"]


def test_with_redis_frozen_only_the_first_commit_waits_for_it(server, monkeypatch):
    monkeypatch.setattr(delivery, "_PATIENCE", 0.4)
    sent, store = [], s.default_scheduler._store.with_time_limit(0.4)
    apply = store.steps.take_once
    monkeypatch.setattr(store.steps, "take_once", lambda *given: sent.append(1) or apply(*given))
    server.process.send_signal(signal.SIGSTOP)
    try:
        for info in "abc":
            with atomic():
                add(info)
    finally:
        server.process.send_signal(signal.SIGCONT)
    assert len(sent) == 1
    until(lambda: "antelope-probe" not in our_threads())
    with atomic():
        add("d")
    assert len(sent) > 1
    OUTBOX.deliver()
    assert waiting() == [*"abcd"]


@only_postgres
def test_a_row_that_commits_after_a_later_one_is_still_delivered(server):
    def commit_another():
        with atomic():
            add("second id")

    with atomic():
        add("first id")
        on_another_thread(commit_another)
        assert waiting() == ["second id"]
    assert waiting() == ["first id", "second id"]


@only_postgres
def test_many_deliverers_keep_the_order_of_the_commits(server):
    note = Note.objects.create(text="0")

    def count_up():
        for _ in range(40):
            with atomic():
                locked = Note.objects.select_for_update().get(pk=note.pk)
                locked.text = str(int(locked.text) + 1)
                locked.save()
                s.remove_task("note", str(int(locked.text) - 1))
                add(locked.text)

    with ThreadPoolExecutor(4) as pool:
        assert [*pool.map(on_another_thread, [count_up] * 4)] == [None] * 4
    OUTBOX.deliver()
    assert waiting() == ["160"]


@only_postgres
def test_a_connection_that_was_cut_is_no_outage(outage):
    with outage(), atomic():
        add("a")
    pid = connection.connection.info.backend_pid
    on_another_thread(lambda: connection.cursor().execute("SELECT pg_terminate_backend(%s)", [pid]))
    assert s.remove_task("note", "a")


@pytest.mark.parametrize(
    "damage",
    [
        lambda body: body[:20],
        lambda body: body.replace('"add"', '"launch"'),
        lambda body: body.replace('"always"', '"sometimes"'),
        lambda body: json.dumps(json.loads(body) | {"tasks": []}),
        lambda body: json.dumps(json.loads(body) | {"tasks": [["NaN", "note:kim"]]}),
        lambda body: json.dumps(json.loads(body) | {"tasks": [[1, 2]]}),
    ],
)
def test_a_row_that_cannot_be_decoded_is_set_aside(outage, caplog, damage):
    with outage(), atomic():
        for info in ("a", "kim", "b"):
            add(info)
    row = Row.objects.order_by("id")[1]
    Row.objects.filter(pk=row.pk).update(body=damage(row.body))
    s.run_tasks()
    s.run_tasks()
    assert waiting() == ["a", "b"] and Row.objects.get().is_set_aside
    assert caplog.text.count(f"row {row.pk} ") == 1 and "kim" not in caplog.text
    assert "set aside" in command("status")


def test_any_other_error_ends_the_pass(server):
    server.db.set("shop", "not a sorted set")
    with atomic():
        add("a")
        s.save_schedule(DIGEST)
    with pytest.raises(redis.ResponseError):
        OUTBOX.deliver()
    assert Row.objects.filter(is_set_aside=False).count() == 2


def test_a_row_has_its_writers_actor_and_needs_no_handler(outage):
    s.add_tasks([("note", LATER, info) for info in "ab"])
    registry = s.default_scheduler._registry
    before = registry.snapshot()
    s.declare_handler("elsewhere")
    with outage(), s.acting_as("writer"), atomic():
        s.move_task("note", LATER + timedelta(days=1), "a")
        s.remove_task("note", "b")
        s.add_task("elsewhere", LATER, "c")
        s.save_schedule(s.Schedule("d", "@daily", "elsewhere", missed=s.Skip()))
        s.remove_schedule("d")
    registry.restore(before)
    with s.acting_as("deliverer"):
        s.run_tasks()
    assert s.get_task("elsewhere", "c")
    assert sorted((each.action, each.by) for each in s.list_actions()) == [
        (action, "writer") for action in ("moved", "removed", "removed", "saved")
    ]


def test_a_worker_delivers_what_the_commit_could_not(outage):
    with outage(), atomic():
        add("a", PAST)
    s.enable_listener()
    until(Note.objects.exists)
