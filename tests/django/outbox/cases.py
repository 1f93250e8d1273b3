import asyncio
import io
import json
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import copy_context
from datetime import UTC, datetime, timedelta
from functools import partial
from unittest.mock import patch

import pytest
import redis
from asgiref.sync import async_to_sync
from django.core.exceptions import ImproperlyConfigured
from django.core.management import CommandError, call_command
from django.db import OperationalError, connection, connections, transaction
from freezegun import freeze_time
from shop import tasks
from shop.models import Note

import antelope_scheduler as s
from antelope_scheduler.admin import Admin
from antelope_scheduler.admin.filter import Filter
from antelope_scheduler.django.outbox import atomic, delivery
from antelope_scheduler.django.outbox.delivery import OUTBOX
from antelope_scheduler.django.outbox.models import Row
from tests.support import PAST, PATIENCE, Calls, our_threads, until
from tests.support.proxy import Proxy
from tests.support.servers import Server

LATER = datetime(2090, 1, 1, tzinfo=UTC)
DIGEST = s.Schedule("digest", "0 9 * * *", "note", missed=s.Skip(), payload={"to": "Zoë"})
NOWHERE = "unix:///nonexistent/redis.sock"
only_postgres = pytest.mark.skipif(connection.vendor != "postgresql", reason="needs two writers")


@s.typed_handler("renew", key="customer")
def renew(customer: int, seats: int = 1):
    tasks.calls.append((customer, seats))


@pytest.fixture(scope="session")
def shared_server():
    with Server() as server:
        yield server


@pytest.fixture
def server(shared_server, transactional_db, monkeypatch):
    """A real Redis, and transactions that really commit."""
    monkeypatch.setattr(delivery, "_PATIENCE", PATIENCE)  # A busy machine is to be no outage.
    shared_server.db.flushall()
    s.configure(shared_server.url)
    tasks.calls.clear()
    OUTBOX.may_have_rows = True  # as outside tests
    yield shared_server
    s.shutdown()
    until(lambda: not our_threads())


@pytest.fixture
def outage(server):
    @contextmanager
    def outage():
        s.configure(NOWHERE)
        yield
        s.configure(server.url)

    return outage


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


def test_a_context_that_outlives_the_block_goes_straight_to_redis(server):
    with atomic():
        context = copy_context()
    context.run(add, "a")
    assert waiting() == ["a"]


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


async def in_a_coroutine(call):
    return call()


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


def test_a_row_has_its_writers_attempt(server, monkeypatch):
    """A handler's removal of its own task spares its attempt. Another's removal does not."""
    monkeypatch.setattr(OUTBOX, "after_commit", lambda: None)

    def cancel(info):
        with atomic():
            s.remove_task("self", info)

    @s.handler("self")
    def handler(info):
        if info == "by itself":
            cancel(info)
            on_another_thread(OUTBOX.deliver)
        else:
            on_another_thread(partial(cancel, info))
            OUTBOX.deliver()
        s.current_task().repeat(LATER)

    s.add_tasks([("self", PAST, "by itself"), ("self", PAST, "by another")])
    s.run_tasks(raise_errors=True)
    assert [task.task_info for task in s.list_tasks()] == ["by itself"]


@pytest.mark.parametrize("replace", [False, True])
@pytest.mark.parametrize("is_late", [False, True])
def test_a_tasks_add_of_itself_is_kept_beside_its_retry(server, monkeypatch, replace, is_late):
    if is_late:  # The retry gets to Redis first, as it can after an outage.
        monkeypatch.setattr(OUTBOX, "after_commit", lambda: None)

    @s.handler("self", wait=3600)
    def handler(info):
        with atomic():
            s.add_task("self", LATER, info, replace=replace)
        raise KeyError

    s.add_task("self", PAST, "a")
    s.run_tasks()
    OUTBOX.deliver()
    assert s.stats().waiting == 2


def test_a_handler_can_move_and_cancel_its_claimed_neighbours(server):
    ran = Calls()

    @s.handler("chain")
    def handler(info):
        ran(info)
        if info == "100":
            with atomic():
                s.move_task("chain", LATER, "101")
                s.remove_task("chain", "102")

    s.add_tasks([("chain", PAST + n, str(n)) for n in range(200)])
    s.run_tasks(raise_errors=True)
    assert len(ran) == 198 and [task.task_info for task in s.list_tasks()] == ["101"]


def test_a_worker_delivers_what_the_commit_could_not(outage):
    with outage(), atomic():
        add("a", PAST)
    s.enable_listener()
    until(Note.objects.exists)


def test_status_shows_the_rows_that_wait(outage):
    assert "outbox" in command("status")
    with freeze_time(datetime.now(UTC) - timedelta(hours=3)), outage(), atomic():
        add("a")
        add("b")
    shown = json.loads(command("status", "--json"))["outbox"]
    assert (shown["rows"], round(shown["oldest_age"] / 3600)) == (2, 3)
    assert "3 h" in next(line for line in command("status").splitlines() if "outbox" in line)
    with database_down():
        assert command("status").rstrip().endswith("the database is down")


def test_a_command_on_another_queue_leaves_the_rows_alone(outage, server):
    with outage(), atomic():
        add("a")
    command("worker", "--once", "--key", "other")
    with suppress(CommandError):
        command("remove", "--key", "other", "note", "a")
    assert Row.objects.exists()
    command("worker", "--once", "--url", server.url)
    assert waiting() == ["a"]


def test_the_migration_matches_the_model(db):
    call_command("makemigrations", "antelope_scheduler_outbox", "--check", "--dry-run")


# These are on fakeredis, as a project's tests are by default.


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
