"""What the schedules will fire."""

from datetime import UTC, datetime, timedelta
from itertools import islice

import pytest
from freezegun import freeze_time

from antelope_scheduler import InvalidValue, Schedule, Skip
from antelope_scheduler.admin.overview import Overview
from antelope_scheduler.schedules.cron import parse_times, ticks_between

NOW = datetime(2030, 1, 4, 12, 30, tzinfo=UTC)  # a Friday


def schedule(name, cron, handler="mail", **options):
    return Schedule(name, cron, handler, missed=Skip(), **options)


@freeze_time(NOW)
def test_the_ticks_of_all_schedules_come_in_order(fake):
    fake.declare_handler("mail"), fake.declare_handler("sms")
    fake.save_schedule(schedule("saved", "0 9 * * *", timezone="Asia/Tokyo"))
    fake.save_schedule(schedule("ends", "0 */5 * * *", end_at=NOW + timedelta(hours=18)))
    fake.save_schedule(schedule("weekdays", "0 9 * * mon-fri"))
    fake.save_schedule(schedule("paused", "@hourly"))
    fake.pause_schedule("paused")
    fake.add_schedule(schedule("in code", "0 3 * * sun", "sms", payload=lambda tick: 1 / 0))
    weekend = datetime(2030, 1, 5, tzinfo=UTC), datetime(2030, 1, 7, tzinfo=UTC)
    assert [(t.schedule_name, f"{t.scheduled_at:%a %H}") for t in fake.list_ticks(*weekend)] == [
        ("ends", "Sat 00"),
        ("saved", "Sat 00"),
        ("ends", "Sat 05"),
        ("saved", "Sun 00"),
        ("in code", "Sun 03"),
    ]
    assert [tick.handler_name for tick in fake.list_ticks(*weekend, "sms")] == ["sms"]
    assert next(fake.list_ticks(0, timedelta(days=1))).scheduled_at == NOW.replace(
        hour=15, minute=0
    )
    with pytest.raises(InvalidValue, match="swap"):
        fake.list_ticks(*weekend[::-1])


def test_another_process_sees_a_schedule_in_code_and_an_endless_list_streams(make):
    worker = make()
    worker.declare_handler("mail")
    worker.materialize_due(schedule("often", "* * * * * *"))
    assert len([*islice(make().list_ticks(timedelta(), timedelta(days=30_000)), 5)]) == 5


@pytest.mark.parametrize("zone", ["Europe/Paris", "Asia/Kathmandu"])
@pytest.mark.parametrize("cron", ["*/7 1-4 * * *", "30 2 * * *", "5,9 */20 * * * *", "@every 50m"])
@pytest.mark.parametrize("day", [(3, 30), (10, 26)])
def test_counting_ticks_agrees_with_visiting_them_across_a_clock_change(cron, zone, day):
    times, first = parse_times(cron, zone), int(datetime(2030, *day, 1, 10, tzinfo=UTC).timestamp())
    last, at, count = first + 2 * 86_400 + 1000, first - 1, 0
    while (at := times.at_or_after(at + 1)) <= last:
        count += 1
    assert ticks_between(times, first, last) == count


@freeze_time(NOW)
def test_the_overview_counts_coming_ticks(leased):
    leased.declare_handler("mail")
    leased.save_schedule(schedule("minutely", "* * * * *"))
    leased.save_schedule(schedule("ends", "@hourly", end_at=NOW + timedelta(hours=3)))
    overview = Overview(leased._store)
    assert [*overview.ticks_when.values()] == [0, 1, 59 + 1, 23 * 60 + 2, 6 * 1440, 0]


@pytest.mark.parametrize("name", ["réport", 'say "hi"', "a\\b/c"])
def test_a_handler_whose_name_json_escapes_is_found_but_not_in_a_payload(fake, name):
    fake.declare_handler(name)
    fake.declare_handler("other")
    fake.save_schedule(Schedule("own", "@hourly", name, missed="skip"))
    fake.save_schedule(Schedule("decoy", "@hourly", "other", missed="skip", payload=name))
    ticks = fake.list_ticks(timedelta(), timedelta(hours=2), name)
    assert {tick.schedule_name for tick in ticks} == {"own"}
    assert [record.name for record in fake.list_schedules(name)] == ["own"]
