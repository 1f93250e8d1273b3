import json
import logging
from datetime import UTC, datetime, timedelta
from importlib import import_module

import pytest
from asgiref.sync import async_to_sync
from django.conf import settings as project
from django.core import checks
from django.core.exceptions import ImproperlyConfigured
from django.utils import timezone
from shop import tasks
from shop.models import Note
from shop.tasks import framework

from antelope_scheduler import InvalidValue, Limit, UnknownHandler, run_tasks
from antelope_scheduler.django import TaskBackend

from . import until

signals = import_module(f"{project.FRAMEWORK}.signals")
TaskException = import_module(f"{project.FRAMEWORK}.exceptions").TaskException
either_kind = pytest.mark.parametrize(
    "task", [tasks.record, tasks.record_async], ids=["sync", "async"]
)
either_failure = pytest.mark.parametrize(
    "task", [tasks.fail, tasks.fail_async], ids=["sync", "async"]
)


@pytest.fixture
def connect():
    connected = []

    def connect(signal, receiver):
        signal.connect(receiver)
        connected.append((signal, receiver))

    yield connect
    for signal, receiver in connected:
        signal.disconnect(receiver)


@pytest.fixture
def heard(connect):
    """Each signal's name, the status that it was sent with, and its result."""
    heard = []

    def listen(name):
        def receiver(sender, task_result, **_):
            assert sender is TaskBackend
            heard.append((name, task_result.status, task_result))

        connect(getattr(signals, f"task_{name}"), receiver)

    for name in ("enqueued", "started", "finished"):
        listen(name)
    return heard


def with_default_backend(settings, **more):
    settings.TASKS = {"default": {"BACKEND": settings.BACKEND, **more}}


@either_kind
@pytest.mark.parametrize("awaited", [False, True])
def test_a_task_runs_with_its_arguments_and_sends_the_signals(task, awaited, calls, heard):
    enqueue = async_to_sync(task.aenqueue) if awaited else task.enqueue
    result = enqueue(1, ("é", 2**70), two={"a": None})
    assert (result.status, result.is_finished, result.attempts) == ("READY", False, 0)
    assert (result.task, result.backend, result.started_at) == (task, "default", None)
    assert (calls, run_tasks(raise_errors=True)) == ([((1, ["é", 2**70]), {"two": {"a": None}})], 1)

    assert [each[:2] for each in heard] == [
        ("enqueued", "READY"),
        ("started", "RUNNING"),
        ("finished", "SUCCESSFUL"),
    ]
    done = heard[-1][2]
    assert (done.id, done.task, done.args, done.kwargs) == (
        result.id,
        task,
        result.args,
        result.kwargs,
    )
    assert (done.return_value, done.attempts, done.errors) == (42, 1, [])
    assert abs(done.enqueued_at - result.enqueued_at) < timedelta(milliseconds=1)
    assert done.enqueued_at <= done.started_at <= done.finished_at


def test_equal_calls_are_tasks_of_their_own_and_run_in_order(calls):
    ids = {tasks.record.enqueue(number // 2).id for number in range(40)}
    assert (len(ids), run_tasks()) == (40, 40)
    assert [args[0] for args, _ in calls] == [number // 2 for number in range(40)]


def test_a_function_whose_body_a_call_does_not_run_is_not_taken_for_done(calls):
    tasks.hidden_coroutine.enqueue()
    run_tasks(raise_errors=True)
    assert calls == [(("awaited",), {})]
    with pytest.raises(InvalidValue, match="generator"):
        framework.task(tasks.generator)


def test_no_id_has_a_digit_for_a_search_to_match():
    assert tasks.record.enqueue().id.isalpha()


def test_run_after_is_the_due_time(scheduler, heard):
    soon, past = timezone.now() + timedelta(hours=1), datetime(2020, 1, 1, tzinfo=UTC)
    tasks.record.using(run_after=soon).enqueue()
    tasks.record.using(run_after=past).enqueue()
    assert run_tasks() == 1
    assert heard[-1][2].task.run_after == past
    assert [task.due_at for task in scheduler.list_tasks()] == [soon]


def test_without_use_tz_a_naive_time_is_in_the_projects_zone(scheduler, settings):
    settings.USE_TZ = False
    tasks.record.using(run_after=datetime(2100, 1, 1, 9)).enqueue()
    tasks.record.enqueue()
    assert run_tasks(raise_errors=True) == 1
    assert [task.due_at for task in scheduler.list_tasks()] == [datetime(2100, 1, 1, tzinfo=UTC)]


@pytest.mark.parametrize("use_tz", [True, False])
def test_with_no_time_zone_a_task_is_due_at_once(settings, use_tz):
    settings.USE_TZ, settings.TIME_ZONE = use_tz, None
    tasks.record.enqueue()
    assert run_tasks(raise_errors=True) == 1


def test_what_it_lacks_is_refused(scheduler):
    backend = framework.default_task_backend
    assert (backend.supports_get_result, backend.supports_priority) == (False, False)
    with pytest.raises(TaskException, match="priority"):
        tasks.record.using(priority=1)
    with pytest.raises(TaskException, match="aware"):
        tasks.record.using(run_after=datetime(2100, 1, 1))
    with pytest.raises(TypeError, match="Unsupported type"):
        tasks.record.enqueue(Note())
    with pytest.raises(InvalidValue, match="'@id'"):
        tasks.record.enqueue(**{"@id": "mine"})
    assert list(scheduler.list_tasks()) == []
    with pytest.raises(NotImplementedError):
        tasks.record.enqueue().refresh()


def test_a_task_is_checked_again_when_it_is_enqueued(settings):
    with_default_backend(settings, QUEUES=["other"])
    with pytest.raises(TaskException, match="'default' is not valid"):
        tasks.record.enqueue()


def test_the_context_counts_attempts(calls):
    result = tasks.fail_once.enqueue(7)
    assert (run_tasks(), run_tasks()) == (1, 1)
    assert [(attempt, seen.id) for attempt, seen in calls] == [(1, result.id), (2, result.id)]


@either_failure
def test_only_the_last_failure_is_failed(task, scheduler, heard, caplog):
    task.enqueue()
    assert (run_tasks(), run_tasks()) == (1, 1)
    first, last = [result for name, _, result in heard if name == "finished"]
    assert (first.status, first.finished_at, last.status) == ("READY", None, "FAILED")
    assert first.errors[0].exception_class is ValueError
    assert last.errors[0].traceback.endswith("ValueError: boom\n")
    assert [task.state for task in scheduler.list_tasks()] == ["failed"]
    [logged] = [
        r for r in caplog.records if r.name == project.FRAMEWORK and r.levelno > logging.INFO
    ]
    assert logged.exc_info[0] is ValueError


@either_failure
@pytest.mark.parametrize(
    ("kind", "status", "errors", "state"),
    [("abort", "FAILED", 1, "failed"), ("postpone", "READY", 0, "waiting")],
)
def test_abort_and_postpone(task, kind, status, errors, state, scheduler, heard):
    task.enqueue(kind)
    run_tasks()
    assert (heard[-1][1], len(heard[-1][2].errors)) == (status, errors)
    assert [task.state for task in scheduler.list_tasks()] == [state]


@either_kind
def test_a_broken_receiver_does_not_repeat_a_finished_task(task, scheduler, connect):
    connect(signals.task_finished, lambda **_: 1 / 0)
    task.enqueue()
    assert (run_tasks(), list(scheduler.list_tasks())) == (1, [])


@pytest.mark.django_db(transaction=True)
def test_the_receivers_of_a_coroutine_can_use_the_database(connect):
    for signal in (signals.task_enqueued, signals.task_started, signals.task_finished):
        connect(signal, lambda **_: Note.objects.create())
    async_to_sync(tasks.record_async.aenqueue)()
    run_tasks(raise_errors=True)
    assert Note.objects.count() == 3


def test_an_interrupted_last_attempt_has_not_failed(scheduler, settings, heard, calls):
    with_default_backend(settings, OPTIONS={"retries": 0})
    tasks.wait_for_ever.enqueue()
    scheduler.enable_listener()
    until(lambda: calls)
    scheduler.shutdown(0)
    until(lambda: heard[-1][0] == "finished")
    assert heard[-1][1] == "READY"

    scheduler.remove_tasks("shop.tasks.wait_for_ever")
    tasks.fail.enqueue("ctrl-c")
    with pytest.raises(KeyboardInterrupt):
        run_tasks()
    assert heard[-1][:2] == ("finished", "READY")


@either_failure
def test_a_keyboard_interrupt_on_a_workers_thread_is_a_failure(task, scheduler, settings, heard):
    with_default_backend(settings, OPTIONS={"retries": 0})
    task.enqueue("ctrl-c")
    scheduler.enable_listener()
    until(lambda: list(scheduler.list_tasks(state="failed")))
    assert heard[-1][:2] == ("finished", "FAILED")


def test_options_for_single_tasks(scheduler, calls, heard):
    tasks.hang.enqueue()
    tasks.rationed.enqueue()
    tasks.rationed.using(queue_name="mail").enqueue()
    run_tasks()
    assert calls == ["rationed"]
    assert [result.task for _, status, result in heard if status == "FAILED"] == [tasks.hang]
    assert "0.05 s timeout" in next(scheduler.list_tasks(state="failed")).error


def test_a_limit_can_go_by_an_argument(scheduler, settings):
    limit = Limit(rate=1, per=3600, by="user_id")
    with_default_backend(settings, OPTIONS={"tasks": {"shop.tasks.mail": {"limit": limit}}})
    mail = tasks.mail.using(queue_name="default")
    mail.enqueue(1), mail.enqueue(user_id=1), mail.enqueue(2)
    assert scheduler.run_tasks() == 2


def test_changed_options_take_effect(scheduler, settings):
    with_default_backend(settings, OPTIONS={"RETRIES": 0})
    tasks.fail.enqueue()
    run_tasks()
    assert [task.state for task in scheduler.list_tasks()] == ["failed"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"retry": 1}, "unknown key 'retry'; use any of retries"),
        ({"retries": -1}, r"in TASKS\['default'\], retries"),
        ({"tasks": ["shop.tasks.fail"]}, "is a list"),
        ({"tasks": {"shop.tasks.fail": 8}}, "'shop.tasks.fail'] is a int"),
        ({"limit": Limit(rate=1, by="tenant")}, "'tenant', which is none of its arguments"),
    ],
)
def test_bad_options_are_named(settings, options, message):
    with_default_backend(settings, OPTIONS=options)
    with pytest.raises(ImproperlyConfigured, match=message):
        tasks.fail.enqueue()


def test_the_checks_find_a_mistyped_path_and_a_missing_app(settings):
    assert checks.run_checks() == []
    with_default_backend(settings, OPTIONS={"tasks": {"shop.task.fail": {}}})
    assert [each.id for each in framework.default_task_backend.check()] == [
        "antelope_scheduler.W001"
    ]
    settings.INSTALLED_APPS = []
    assert [each.id for each in framework.default_task_backend.check()] == [
        "antelope_scheduler.E001"
    ]


def test_queues_and_back_ends_are_in_the_handlers_name(scheduler, heard):
    tasks.mail.enqueue(1)
    tasks.mail.using(queue_name="default").enqueue(2)
    tasks.mail.using(backend="anywhere", queue_name="made: up").enqueue(3)
    assert [task.handler_name for task in scheduler.list_tasks()] == [
        "shop.tasks.mail@mail",
        "shop.tasks.mail",
        "anywhere/shop.tasks.mail",
    ]
    run_tasks(raise_errors=True)
    assert [(r.backend, r.task.queue_name) for name, _, r in heard if name == "finished"] == [
        ("default", "mail"),
        ("default", "default"),
        ("anywhere", "made: up"),
    ]


def test_arguments_are_found_by_name_however_they_were_passed(scheduler):
    tasks.greet.enqueue(7)
    tasks.mail.enqueue(user_id=7)
    tasks.fail_once.enqueue(7)
    other = tasks.greet.enqueue(8)
    assert len(list(scheduler.list_tasks(where={"user_id": 7}))) == 3
    assert scheduler.remove_tasks("shop.tasks.greet", where={"@id": other.id}) == 1
    assert run_tasks() == 3
    assert len(list(scheduler.list_attempts(where={"user_id": 7}))) == 3
    scheduler.forget(where={"user_id": 7})
    assert (list(scheduler.list_tasks()), list(scheduler.list_attempts())) == ([], [])


def test_arguments_without_a_name_of_their_own_arrive(calls):
    tasks.greet.enqueue(7, "Hi", "a", "b", user_id=8)
    run_tasks(raise_errors=True)
    assert calls == [(7, "Hi", ("a", "b"), {"user_id": 8})]


def test_only_declared_tasks_run(scheduler, calls):
    tasks.record.enqueue()
    [task] = scheduler.list_tasks()
    with pytest.raises(UnknownHandler):
        scheduler.add_task("shop.tasks.not_a_task", 0, task.task_info)
    scheduler.declare_handler("shop.tasks.not_a_task")
    scheduler.add_task("shop.tasks.not_a_task", 0, task.task_info)
    assert (run_tasks(), calls) == (1, [((), {})])
    assert [task.state for task in scheduler.list_tasks()] == ["waiting"]


@pytest.mark.parametrize(
    "info", ["7", "[]", "text", "{}", json.dumps({"@id": "a", "@enqueued": 1})]
)
def test_an_info_that_enqueue_did_not_write_fails_at_once(scheduler, info):
    scheduler.add_task("shop.tasks.record", 0, info)
    run_tasks()
    assert "not written by enqueue()" in next(scheduler.list_tasks(state="failed")).error


def test_a_task_that_an_earlier_release_stored_still_runs(scheduler, calls):
    info = '{"@id":"a","user_id":7,"greeting":"Hi","@args":["user_id"],"@queue":"mail",'
    info += (
        '"@run_after":"2020-01-01T00:00:00.000+00:00","@enqueued":"2020-01-01T00:00:00.000+00:00"}'
    )
    scheduler.add_task("shop.tasks.greet@mail", 0, info)
    run_tasks(raise_errors=True)
    assert calls == [(7, "Hi", (), {})]
