import io
import json
from datetime import timedelta

import django
import pytest
from django.contrib.auth.models import Permission
from django.core import checks
from django.core.exceptions import ImproperlyConfigured
from django.core.management import CommandError, call_command
from django.test import override_settings
from shop import tasks

from antelope_scheduler import InvalidValue, Schedule


def command(*arguments):
    output = io.StringIO()
    call_command("scheduler", *arguments, stdout=output)
    return output.getvalue()


def infos(*options):
    return [
        json.loads(line)["task_info"] for line in command(*options, "list", "--json").splitlines()
    ]


def test_commands_use_the_projects_queue_unless_told_otherwise(scheduler):
    scheduler.add_task("note", timedelta(days=1), "here")
    command("add", "--key", "other", "--in", "1d", "note", "--", "--skip-checks")
    assert (infos(), infos("--key", "other")) == (["here"], ["--skip-checks"])


def test_a_workers_options_end_with_its_call(scheduler):
    tasks.record.enqueue()
    assert "Ran 0 tasks" in command("worker", "--once", "--key", "other")
    assert "Ran 1 task" in command("worker", "--once")


def test_a_failing_call_raises_with_its_exit_code():
    with pytest.raises(CommandError) as caught:
        command("get", "note", "absent")
    assert caught.value.returncode == 1


def test_a_worker_can_take_some_queues(scheduler, calls):
    scheduler.set_handler("plain@mail", calls.append)
    scheduler.add_task("plain@mail", 0, "plain")
    tasks.record.enqueue()
    tasks.mail.enqueue(7)
    assert "Mailed 7" in command("worker", "--once", "--queues", "mail")
    assert calls == []
    assert "Ran 2 tasks" in command("worker", "--once", "--queues", "mail, default")


def test_an_unknown_queue_is_refused(capsys):
    with pytest.raises(CommandError):
        command("worker", "--once", "--queues", "mial")
    assert "choose from default, mail" in capsys.readouterr().err


def test_the_setting_can_be_overridden(scheduler):
    scheduler.add_task("note", timedelta(days=1), "here")
    with override_settings(ANTELOPE_SCHEDULER={"KEY": "other"}):
        assert infos() == []
    assert infos() == ["here"]


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("redis://host", "is a str; make it a dict"),
        ({"location": ""}, "unknown key 'location'; use any of url"),
        ({"key": "a", "KEY": "b"}, "'key' twice"),
        ({"history": -1}, "in the setting ANTELOPE_SCHEDULER, history"),
        ({"TEST": {"url": "x"}}, r"in the setting ANTELOPE_SCHEDULER\['TEST'\], url"),
        ({"modules": "shop.tasks"}, "make it a list"),
    ],
)
def test_a_bad_setting_is_named(value, message):
    with (
        pytest.raises(ImproperlyConfigured, match=message),
        override_settings(ANTELOPE_SCHEDULER=value),
    ):
        pass


def test_loading_the_apps_again_keeps_what_the_program_has_configured(scheduler, settings):
    scheduler.configure(key="other")
    scheduler.add_task("note", timedelta(days=1), "there")
    settings.INSTALLED_APPS = [*settings.INSTALLED_APPS]
    assert infos() == ["there"]


@pytest.mark.django_db
def test_the_permissions_exist_and_their_model_troubles_no_command():
    ours = Permission.objects.filter(content_type__app_label="antelope_scheduler")
    assert sorted(each.codename for each in ours) == ["change_queue", "view_queue"]
    call_command("makemigrations", "antelope_scheduler", "--check", "--dry-run")
    call_command("dumpdata")
    call_command("dumpdata", "--all")


def problems():
    return [each.id.removeprefix("antelope_scheduler.") for each in checks.run_checks()]


@pytest.mark.parametrize(
    ("cron", "zone", "expected"),
    [
        ("0 9 * * *", {}, ["W002"]),
        (" @daily ", {}, ["W002"]),
        ("0 9 * * *", {"timezone": "UTC"}, []),
        ("0 9 * * * UTC", {}, []),
        ("CRON_TZ=UTC 0 9 * * *", {}, []),
        (timedelta(hours=1), {}, []),
    ],
)
def test_a_check_names_a_cron_schedule_with_no_zone(scheduler, settings, cron, zone, expected):
    scheduler.add_schedule(Schedule("report", cron, "note", missed="skip", **zone))
    assert problems() == expected
    settings.TIME_ZONE = "UTC"
    assert problems() == []


def test_a_check_names_receivers_on_the_backport_under_django_6():
    signals = pytest.importorskip("django_tasks.signals")

    def receiver(**_):
        pass

    assert problems() == []
    signals.task_finished.connect(receiver)
    try:
        assert problems() == (["W003"] if django.VERSION >= (6, 0) else [])
    finally:
        signals.task_finished.disconnect(receiver)


@pytest.mark.parametrize("name", ["shop.tasks.record", "shop.tasks.record_async@mail"])
def test_a_schedule_cannot_name_a_django_task(scheduler, name, capsys):
    schedule = Schedule("report", "@daily", name, missed="skip")
    for call in (scheduler.add_schedule, scheduler.save_schedule):
        with pytest.raises(InvalidValue, match=r"calls the task's enqueue\(\)"):
            call(schedule)
    with pytest.raises(CommandError):
        command("schedules", "save", "report", "@daily", name, "--missed", "skip")
    assert "Django task" in capsys.readouterr().err
    assert list(scheduler.list_schedules()) == []
