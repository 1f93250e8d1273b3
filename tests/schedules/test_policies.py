"""Whom a schedule's retries bind, and intervals that were given a zone."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from antelope_scheduler import InvalidValue, Schedule, stringify
from antelope_scheduler.schedules.control import ScheduleChange

from ..support import fail

NOON = datetime(2030, 1, 2, 11, 5, tzinfo=UTC)  # It is a Wednesday, and 12:05 in Berlin.


def attempts(scheduler):
    for _ in range(7):
        scheduler.run_tasks()
    return {task.handler_name: task.attempt for task in scheduler.list_tasks(state="failed")}


@pytest.fixture
def tick(scheduler):
    """The info of a tick of a schedule with five retries, whose handler has one."""
    scheduler.set_handler("job", fail, retries=1, wait=0)
    scheduler.set_handler("charge", fail, retries=0, wait=0)
    scheduler.save_schedule(Schedule("report", "@yearly", "job", missed="skip", retries=5))
    scheduler.trigger_schedule("report")
    [task] = scheduler.list_tasks()
    return task.task_info


def test_they_do_not_bind_a_handler_that_the_tick_is_passed_to(scheduler, tick):
    scheduler.add_task("charge", 0, tick)
    scheduler.remove_schedule("report")
    assert attempts(scheduler) == {"job": 6, "charge": 1}


def test_a_tick_that_is_extended_or_added_again_binds_only_its_own_handler(scheduler, tick):
    scheduler.remove_task("job", tick)
    scheduler.add_task("job", 0, tick)
    scheduler.add_task("charge", 0, stringify(json.loads(tick) | {"customer": 7}))
    assert attempts(scheduler) == {"job": 6, "charge": 1}


def test_the_same_holds_for_a_tick_in_format_3(scheduler, tick):
    scheduler.remove_task("job", tick)
    old = tick.replace('"handlerName":"job",', "")
    assert "job" not in json.loads(old).values()
    scheduler.add_tasks([("job", 0, old), ("charge", 0, old)])
    assert attempts(scheduler) == {"job": 6, "charge": 1}


@pytest.mark.parametrize(
    ("interval", "start_at", "cron"),
    [
        (timedelta(days=1), NOON, "'5 12 * * *',"),
        ("@every 1d", None, "'0 0 * * *',"),
        ("@every 7d", NOON, "'5 12 * * 3',"),
        ("@every 8h", NOON, "'5 4,12,20 * * *',"),
        ("@every 3d", NOON, "'5 12 * * *' with a handler that skips days"),
    ],
)
def test_days_with_a_zone_are_not_saved_and_get_a_warning_in_code(
    leased, caplog, interval, start_at, cron
):
    leased.declare_handler("job")
    schedule = Schedule(
        "noon", interval, "job", missed="skip", timezone="Europe/Berlin", start_at=start_at
    )
    with pytest.raises(InvalidValue) as raised:
        leased.save_schedule(schedule)
    assert leased.get_schedule("noon") is None
    leased.add_schedule(schedule)
    assert cron in str(raised.value) and cron in caplog.text


@pytest.mark.parametrize(
    ("interval", "zone"), [("1d", "UTC"), ("1h", "Asia/Tokyo"), ("5h", "Asia/Tokyo")]
)
def test_an_interval_that_names_no_time_of_day_in_a_zone_is_saved(leased, interval, zone):
    leased.declare_handler("job")
    leased.save_schedule(Schedule("a", f"@every {interval}", "job", missed="skip", timezone=zone))
    assert leased.get_schedule("a").saved


def test_one_that_is_stored_with_a_zone_still_runs(leased, calls):
    leased.set_handler("job", calls)
    start = datetime.now(UTC) - timedelta(hours=1)
    old = Schedule(
        "a", "@every 1d", "job", missed="coalesce", timezone="Asia/Tokyo", start_at=start
    )
    leased._schedules.apply(leased._store, ScheduleChange("a", old))
    assert leased.run_tasks() == 1
