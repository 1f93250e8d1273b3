"""Bad input gets a clear error and stores nothing; awkward input works."""

import math
import subprocess
import sys
from datetime import UTC, date, datetime, timedelta, timezone

import pendulum
import pytest
import pytz
import redis.asyncio
import tenacity
from freezegun import freeze_time
from redis.crc import key_slot

from antelope_scheduler import Schedule, Scheduler, SchedulerError, Skip, Worker, stringify
from antelope_scheduler.store.keys import Keys

from ..support import KEY


def refused(text):
    return pytest.raises(
        ValueError, match=text, check=lambda error: isinstance(error, SchedulerError)
    )


@pytest.fixture
def mail(leased, calls, db):
    leased.set_handler("mail", calls)
    yield leased


@pytest.mark.parametrize(
    ("due_time", "text"),
    [
        (datetime(2027, 1, 1), "no time zone; pass an aware datetime"),
        (True, "is a bool; pass Unix milliseconds"),
        (math.nan, "not a finite number"),
        (math.inf, "not a finite number"),
        (-math.inf, "negative"),
        (-1, "-1 is negative"),
        (10, "looks like a delay"),
        (3 * 86400, "pass timedelta"),
        (10**9 - 1, "looks like a delay"),
        (10**9, "looks like seconds"),
        (1798761600.5, "1798761600.5 looks like seconds; multiply by 1000"),
        (1798761600000000, "past the year 9999"),
        (10**400, "past the year 9999"),
        (timedelta.max, "past the year 9999"),
        ("1798761600000", "is a str"),
        (date(2027, 1, 1), "is a date"),
        (None, "is a NoneType"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_bad_due_time(mail, db, due_time, text):
    with refused(text):
        mail.add_task("mail", due_time, "x")
    with refused(text):
        mail.add_tasks([("mail", 0, str(n)) for n in range(1500)] + [("mail", due_time, "x")])
    assert db.keys() == []


@pytest.mark.parametrize(
    ("due_time", "score"),
    [
        (0, 0),
        (9, 9),
        (10**10, 10**10),
        (1798761600000.5, 1798761600000.5),
        (datetime(2027, 1, 1, 1, 0, 0, 123000, timezone(timedelta(hours=1))), 1798761600123),
        (datetime(1970, 1, 20, tzinfo=UTC), 19 * 86_400_000),
        (timedelta(seconds=-2), 1798761598000),
    ],
)
def test_good_due_time(mail, db, due_time, score):
    with freeze_time("2027-01-01"):
        mail.add_task("mail", due_time, "x")
    assert db.zscore(KEY, "mail:x") == score


@pytest.mark.parametrize(
    ("info", "text"),
    [
        ({"a": 1}, "not dict; pass stringify"),
        (b"x", "not bytes"),
        ("\ud800", "lone surrogate"),
        ("é" * (8 * 2**20 + 1), "over the limit of 16 MiB"),
    ],
    ids=["dict", "bytes", "surrogate", "huge"],
)
def test_bad_info(mail, db, info, text):
    with refused(text):
        mail.add_task("mail", 0, info)
    assert db.keys() == []


def test_the_largest_info_is_delivered(scheduler, calls):
    scheduler.set_handler("mail", calls)
    scheduler.add_task("mail", 0, info := "é" * 8 * 2**20)
    assert scheduler.run_tasks() == 1
    assert calls == [info]


def test_names(mail, db):
    for register in (lambda name: mail.set_handler(name, print), mail.declare_handler):
        with refused("^SchedulerUtil handler name may not contain `:`$"):
            register("a:b")
        with refused("'RETRY-12' would be read as a retry"):
            register("RETRY-12")
    with refused("^Unknown SchedulerUtil handler: other$"):
        mail.add_task("other", 0, "x")
    with refused("^Unknown SchedulerUtil handler: other$"):
        mail.remove_task("other", "x")
    assert db.keys() == []


def test_a_generator_that_goes_wrong_says_how_far_it_got(mail, db):
    tasks = (("mail", 0, str(n)) if n < 1200 else ("mail", 0) for n in range(2000))
    with refused("(?s)item 1200 is not a triple.*stored the first 1000 tasks"):
        mail.add_tasks(tasks)
    assert db.zcard(KEY) == 1000


def test_bad_handlers(mail):
    def generator(info):
        yield

    for handler, options, text in [
        ("print", {}, "pass a function"),
        (generator, {}, "would never run"),
        (lambda: None, {}, "must take one argument"),
        (print, {"wait": tenacity.wait_exponential}, "not a wait strategy"),
        (print, {"wait": tenacity.stop_after_attempt(3)}, "not a wait strategy"),
        (print, {"retries": -1}, "retries -1"),
        (print, {"retries": 1.5}, "retries 1.5"),
        (print, {"wait": [1, 3, 7]}, "wait_chain"),
        (print, {"wait": "5"}, "wait '5' is not a duration"),
        (print, {"timeout": 0}, "timeout 0 is out of range"),
    ]:
        with refused(text):
            mail.set_handler("new", handler, **options)
    with refused("needs the name"):
        mail.handler(print)
    with refused("Unknown"):
        mail.add_task("new", 0, "x")


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"concurrency": math.nan}, "concurrency nan"),
        ({"concurrency": "4"}, "concurrency '4'"),
        ({"poll_interval": 0}, "poll_interval 0"),
        ({"maintenance_interval": math.inf}, "maintenance_interval inf"),
        ({"drain_timeout": -1}, "drain_timeout -1"),
        ({"lease": timedelta()}, "lease 0"),
        ({"handlers": ["typo"]}, "Unknown SchedulerUtil handler: typo"),
        ({"handlers": ["elsewhere"]}, "only declared"),
        ({"handlers": "mail"}, "not a list"),
    ],
)
def test_worker_options_are_checked_before_connecting(options, text):
    unreachable = Scheduler()
    unreachable.declare_handler("elsewhere")
    worker = Worker(unreachable, **options)
    with refused(text):
        worker.run()


def test_an_unknown_worker_option(mail):
    with refused("'threads' is not a worker option"):
        mail.enable_listener(threads=4)


@pytest.mark.parametrize(
    ("settings", "text"),
    [
        ({"url": "localhost:1"}, "not a Redis URL"),
        ({"url": "redis://user:hunter2/x@127.0.0.1:1"}, "percent-encode"),
        ({"url": "redis://:12#hunter2@127.0.0.1:1"}, "percent-encode"),
        ({"url": "redis://127.0.0.1:1/one"}, "not a Redis URL"),
        ({"url": "redis://:hunter2@127.0.0.1:1?family=0"}, "no option 'family'"),
        ({"url": "redis://127.0.0.1:1", "client": redis.Redis(port=1)}, "pass one of them"),
        ({"url": "redis://127.0.0.1:1?socket_timeout=soon"}, "value of option 'socket_timeout'"),
        ({"url": "rediss://127.0.0.1:1?ssl_cert_reqs=maybe"}, "value of option 'ssl_cert_reqs'"),
        ({"url": "redis://127.0.0.1:1?ssl_cert_reqs=none"}, "is for TLS; write rediss://"),
        ({"url": "redis://:12?hunter2@127.0.0.1:1"}, "percent-encode"),
        ({"url": "redis://:12?hunter2=x@127.0.0.1:1"}, "percent-encode"),
        ({"client": redis.asyncio.Redis(port=1)}, "pass a sync redis-py client"),
        ({"key": ""}, "is empty"),
        ({"key": "a{}b"}, "ends no hash tag"),
        ({"atomic_claim": "no"}, "not a bool"),
        ({"max_failed": -1}, "max_failed -1"),
    ],
)
def test_bad_settings(settings, text):
    with refused(text) as caught:
        Scheduler(**settings)
    assert "hunter2" not in str(caught.value)
    assert caught.value.__cause__ is None


def test_the_url_comes_from_the_environment_at_first_use(server, monkeypatch):
    scheduler = Scheduler()
    scheduler.declare_handler("mail")
    monkeypatch.setenv("REDIS_URL", f" {server.url.replace('unix', 'UNIX')}\r\n")
    scheduler.add_task("mail", 0, "x")
    scheduler.shutdown()
    assert server.db.zcard(KEY) == 1


def test_the_default_url_is_logged(monkeypatch, caplog):
    monkeypatch.delenv("REDIS_URL")
    assert Scheduler()._settings.chosen_url() == "redis://localhost:6379/0"
    assert "redis://localhost:6379/0" in caplog.text


@pytest.mark.parametrize("key", [KEY, "app:" + KEY, "{app}.tasks", "a{b", "x{y}z{w}"])
def test_all_keys_share_the_queues_slot(key):
    keys = Keys(key)
    ours = [v for k, v in vars(keys).items() if isinstance(v, bytes) and "channel" not in k]
    ours += [*keys.bulk, keys.handlers("worker"), keys.schedule(b"{name}")]
    assert len(set(ours)) == len(ours) > 30
    assert {key_slot(each) for each in ours} == {key_slot(key.encode())}
    assert (keys.channel == b"SchedulerUtil") == key.endswith(KEY)


def test_stringify():
    at = datetime(2027, 1, 1, 1, 2, 3, 999_999, timezone(timedelta(hours=1)))
    value = {"b": [1.0, 1e21, 1e-7, 1e16, -0.0, math.nan], 10: "é\u2028", "2": at}
    assert stringify(value) == (
        '{"2":"2027-01-01T00:02:03.999Z","10":"é\u2028","b":[1,1e+21,1e-7,10000000000000000,0,null]}'
    )
    circle = []
    circle.append(circle)
    for bad, text in [
        (2**53 + 1, "beyond 2"),
        ({1, 2}, "a set is not a JSON value"),
        (datetime(2027, 1, 1), "no time zone"),
        ({1: 1, "1": 2}, "two keys"),
        (circle, "contains itself"),
    ]:
        with refused(text):
            stringify(bad)


def test_importing_starts_nothing_and_loads_no_extra():
    code = """
import sys, threading
sys.addaudithook(lambda event, args: event == "socket.connect" and sys.exit("connected"))
import antelope_scheduler
assert threading.active_count() == 1
assert not {"click", "prometheus_client", "fakeredis"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    "due_time",
    [
        pendulum.datetime(2030, 7, 1, 9, tz="Europe/Berlin"),
        pendulum.datetime(2030, 7, 1, 7),
        pytz.timezone("Europe/Berlin").localize(datetime(2030, 7, 1, 9)),
        datetime(2030, 7, 1, 7, tzinfo=pytz.utc),
        datetime(2030, 7, 1, 9, tzinfo=pytz.FixedOffset(120)),
    ],
)
def test_datetimes_of_other_libraries(mail, db, due_time):
    mail.add_task("mail", due_time, stringify(due_time))
    expected = datetime(2030, 7, 1, 7, tzinfo=UTC).timestamp() * 1000
    assert db.zscore(KEY, 'mail:"2030-07-01T07:00:00.000Z"') == expected


def test_a_pendulum_duration_and_the_second_pass_of_a_repeated_hour(mail, db):
    with freeze_time("2027-01-01"):
        mail.add_task("mail", pendulum.duration(hours=1), "a")
    assert db.zscore(KEY, "mail:a") == 1798761600000 + 3_600_000
    for fold in (0, 1):
        at = pendulum.datetime(2030, 10, 27, 2, 30, tz="Europe/Berlin", fold=fold)
        mail.add_task("mail", at, "b")
        assert db.zscore(KEY, "mail:b") == at.timestamp() * 1000


@pytest.mark.parametrize(
    "due_time",
    [
        datetime(2030, 7, 1, 9, tzinfo=pytz.timezone("Europe/Berlin")),
        datetime(2030, 1, 1, 9).replace(tzinfo=pytz.timezone("America/New_York")),
    ],
)
def test_a_pytz_zone_that_was_not_localized_is_refused(mail, due_time):
    with refused("use zone.localize"):
        mail.add_task("mail", due_time, "x")


@pytest.mark.parametrize("zone", [pytz.timezone("Asia/Tokyo"), pendulum.timezone("Asia/Tokyo")])
def test_time_zones_of_other_libraries(zone):
    assert (
        Schedule("s", "@daily", "mail", missed=Skip(), timezone=zone).times.at_or_after(0) == 54000
    )


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("valkey://host/1", "redis://host/1"),
        ("VALKEYS://host", "rediss://host"),
        ("rediss://host?ssl_cert_reqs=CERT_REQUIRED", "rediss://host?ssl_cert_reqs=required"),
        ("rediss://host?ssl_cert_reqs=ssl.CERT_NONE", "rediss://host?ssl_cert_reqs=none"),
        ("unix:///s?password=a@b%26c", "unix:///s?password=a%40b%26c"),
    ],
)
def test_urls_as_other_programs_take_them(url, expected):
    assert Scheduler(url)._settings.chosen_url() == expected
