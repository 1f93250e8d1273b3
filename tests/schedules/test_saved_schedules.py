"""Schedules that are saved, changed, paused, triggered and removed at run time."""

import asyncio
import json
import random
import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest
from freezegun import freeze_time

from antelope_scheduler import Backfill, Coalesce, InvalidValue, Schedule, Skip, Tick
from antelope_scheduler.schedules import backup, views

from ..support import KEY, fail, now_ms, until
from ..support.proxy import Proxy
from .test_schedules import EACH_SECOND, at, queued, schedule, times


@pytest.fixture
def clock():
    with freeze_time(at("09:30")) as clock:
        yield clock


@pytest.fixture
def web(make, atomic):
    """Runs no handler, so its `run_tasks` only queues ticks."""
    web = make(atomic_claim=atomic)
    web.declare_handler("job")
    return web


@pytest.fixture
def worker(make, atomic, calls):
    worker = make(atomic_claim=atomic)
    worker.set_handler("job", calls)
    return worker


@pytest.fixture
def run(clock, worker, calls):
    """Runs the worker at a time, and returns the ticks that ran."""

    def run(time=None):
        if time:
            clock.move_to(at(time))
        calls.clear()
        worker.run_tasks()
        return [f"{Tick.parse(info).scheduled_at:%H:%M}" for info in calls]

    return run


@pytest.fixture(params=["saved", "in code"])
def start(request, run, web, worker):
    def start(each):
        web.save_schedule(each) if request.param == "saved" else worker.add_schedule(each)
        run()

    return start


def dump(db):
    return {key: db.dump(key) for key in db.scan_iter()}


def test_a_saved_schedule_runs_on_a_worker_without_its_code_until_removed(web, run, calls, db):
    hourly = schedule(timezone="Asia/Tokyo", payload={"big": 1e20, "text": "\ud800"}, delay=0.0)
    web.save_schedule(hourly)
    assert run("11:00") == ["10:00", "11:00"]
    assert Tick.parse(calls[0]).payload == hourly.payload
    record = web.get_schedule("report")
    assert (record.schedule, record.saved, record.paused) == (hourly, True, False)
    assert (record.last_tick, record.next_tick) == (at("11:00"), at("12:00"))
    assert [web.remove_schedule("report") for _ in range(2)] == [True, False]
    assert (run("13:00"), web.get_schedule("report"), db.keys()) == ([], None, [])


def test_saving_it_unchanged_changes_nothing(web, run, clock, db):
    web.save_schedule(schedule())
    clock.move_to(at("10:30"))
    before = dump(db)
    db.config_resetstat()
    web.save_schedule(schedule())
    assert dump(db) == before
    assert "cmdstat_mset" not in db.info("commandstats")
    assert run() == ["10:00"]


def test_a_new_payload_keeps_a_due_tick_and_a_new_expression_starts_from_now(
    web, run, clock, calls
):
    web.save_schedule(schedule(payload=1))
    clock.move_to(at("10:30"))
    web.save_schedule(schedule(payload=True))
    assert run() == ["10:00"]
    assert Tick.parse(calls[0]).payload is True
    clock.move_to(at("11:20"))
    web.save_schedule(schedule("*/15 * * * *", start_at=at("00:00")))
    assert run("11:50") == ["11:30", "11:45"]


def test_paused_time_is_not_downtime(start, web, run):
    start(schedule())
    assert web.pause_schedule("report")
    assert run("12:30") == []
    [record] = web.list_schedules()
    assert (record.paused, record.next_tick) == (True, None)
    assert web.resume_schedule("report")
    assert run("14:00") == ["13:00", "14:00"]


def test_a_pause_outlasts_a_save_and_a_needless_resume_drops_nothing(web, run, clock):
    web.save_schedule(schedule())
    clock.move_to(at("10:30"))
    web.resume_schedule("report")
    assert run() == ["10:00"]
    web.pause_schedule("report")
    web.save_schedule(schedule("* * * * *"))
    assert run("12:00") == []


def test_calls_on_an_unknown_name_store_nothing(web, db):
    for call in (web.pause_schedule, web.resume_schedule, web.trigger_schedule, web.get_schedule):
        assert not call("nothing")
    assert db.keys() == []


def test_each_change_that_can_make_a_tick_due_wakes_the_workers(web, worker, run, db):
    worker.add_schedule(schedule(name="in code", payload=lambda tick: None))
    run()
    web.save_schedule(schedule(overlap="wait" if web._settings.atomic_claim else "allow"))
    [exported] = backup.export_schedules(web._store, pytest.fail)
    web.pause_schedule("report")
    with db.pubsub() as listener:
        listener.subscribe("SchedulerUtil")
        assert listener.get_message(timeout=5)["type"] == "subscribe"
        for change in (
            lambda: web.resume_schedule("report"),
            lambda: web.trigger_schedule("report"),
            lambda: web.trigger_schedule("report"),  # This one is held back.
            lambda: web.trigger_schedule("in code"),
            lambda: web.save_schedule(schedule(name="new")),
            lambda: backup.restore_schedule(web._store, exported),
        ):
            change()
            assert listener.get_message(timeout=5)["data"] == b"update"


def test_each_trigger_is_a_tick_of_its_own_and_leaves_the_beat(start, web, run, clock, calls):
    start(schedule(payload="p"))
    clock.move_to(at("10:00"))
    assert web.trigger_schedule("report")
    assert web.trigger_schedule("report")
    assert run("10:01") == ["10:00"] * 3
    assert {Tick.parse(info).payload for info in calls} == {"p"}
    web.pause_schedule("report")
    web.trigger_schedule("report")
    assert run("11:30") == ["10:01"]


def test_a_trigger_reaches_a_payload_function_in_another_process(web, worker, calls, db):
    worker.add_schedule(schedule("@yearly", payload=lambda tick: "made here"))
    worker.enable_listener()
    assert until(lambda: web.get_schedule("report")).schedule is None
    assert web.trigger_schedule("report")
    assert Tick.parse(calls.wait(1)[0]).payload == "made here"


def test_a_saved_schedule_wins_over_code_until_it_is_removed(web, worker, run, caplog):
    worker.add_schedule(schedule())
    run()
    web.save_schedule(schedule("30 * * * *"))
    assert run("11:00") + run("12:10") == ["10:30", "11:30"]
    assert caplog.text.count("wins over the code") == 1
    web.remove_schedule("report")
    assert web.get_schedule("report") is None
    assert run("13:00") == ["13:00"]


def test_removal_stops_another_process_until_it_adds_the_schedule_again(web, worker, run, db):
    worker.add_schedule(hourly := schedule())
    run()
    assert [web.remove_schedule("report") for _ in range(2)] == [True, False]
    assert (run("11:00"), list(web.list_schedules())) == ([], [])
    db.flushall()
    assert run("12:00") == []
    worker.add_schedule(hourly)
    assert run("12:30") + run("13:00") == ["13:00"]


def test_a_removal_survives_eviction_and_is_gone_after_a_day(web, worker, run, db, clock):
    worker.add_schedule(schedule())
    run()
    web.remove_schedule("report")
    assert {db.ttl(key) for key in db.scan_iter()} == {-1}
    clock.tick(timedelta(hours=23))
    web.run_tasks()
    assert run() == []
    assert db.keys()
    clock.tick(timedelta(hours=2))
    assert run() + run() == []
    assert db.keys() == []


def test_a_schedule_that_is_added_again_outlasts_the_notice_of_its_removal(web, worker, run, clock):
    worker.add_schedule(daily := schedule("@daily"))
    run()
    web.remove_schedule("report")
    worker.add_schedule(daily)
    run()
    clock.tick(timedelta(days=2))
    web.run_tasks()
    assert run() == ["00:00"] * 2


@pytest.mark.parametrize("change", ["pause_schedule", "remove_schedule", "save_schedule"])
def test_a_change_undoes_an_observation_that_is_under_way(web, worker, run, change):
    argument = schedule("@yearly") if change == "save_schedule" else "report"
    worker.add_schedule(schedule(payload=lambda tick: getattr(web, change)(argument)))
    assert run() + run("10:00") == []


def test_a_change_just_before_the_commit_undoes_it(web, worker, run, monkeypatch):
    """The second schedule is changed after the transaction's own check has read it."""
    for name in "ab":
        web.save_schedule(schedule(name=name))
    read, reads = worker._store.schedules.read, []

    def read_then_pause(names):
        reads.append(read(names))
        if len(reads) == 2:
            web.pause_schedule("b")
        return reads[-1]

    monkeypatch.setattr(worker._store.schedules, "read", read_then_pause)
    assert run("10:00") == ["10:00"]


def test_a_schedule_that_keeps_changing_holds_up_no_other(web, worker, run, monkeypatch):
    for name in "ab":
        web.save_schedule(schedule(name=name))
    read, edits = worker._store.schedules.read, iter(range(20))
    still_changing = []

    def read_then_edit(names):
        stored = read(names)
        if b"b" in names and (n := next(edits, None)) is not None:
            web.save_schedule(schedule(name="b", payload=n))
            still_changing.extend(times(web))
        return stored

    monkeypatch.setattr(worker._store.schedules, "read", read_then_edit)
    assert run("10:00") == ["10:00"] * 2
    assert still_changing


@pytest.mark.parametrize("start_at", [None, at("09:00")], ids=["new", "has run"])
def test_a_tick_that_was_queued_from_code_is_not_doubled_once_saved(web, run, db, start_at):
    cursors = web._store.keys.cursors
    cursor = {"cron": "0 * * * *", "timezone": "UTC", "handler": "job", "backfill_to": -1}
    cursor |= {"next": 1798801200, "last": 1798797600, "displaced": {}}
    web.save_schedule(schedule(start_at=start_at))
    run()
    db.hset(cursors, "report", json.dumps(cursor))
    assert run("11:00") == ["11:00"]


def test_an_interval_keeps_its_beat_through_downtime_and_a_clock_change(web):
    first = datetime(2027, 3, 27, 22, 7, tzinfo=UTC)
    beat = schedule("@every 90m", Backfill(2), timezone="Europe/Paris", start_at=first)
    for hours in (-1, 0, 1.6, 12.2):
        web.materialize_due(beat, first + timedelta(hours=hours))
    assert times(web) == [first + n * timedelta(minutes=90) for n in (0, 1, 7, 8)]


@pytest.mark.parametrize("space", [" ", "\n"])
def test_a_stored_interval_with_a_capital_m_still_counts_minutes(web, run, db, space):
    web.save_schedule(schedule(f"@every{space}1m"))
    key = web._store.keys.schedule(b"report")
    db.set(key, db.get(key).replace(b"1m", b"1M"))
    assert run("09:32") == ["09:31", "09:32"]


def test_end_at_ends_it_and_a_later_end_makes_up_for_nothing(start, web, run, db):
    start(schedule(missed=Coalesce(), end_at=at("11:00")))
    assert run("13:30") + run("15:30") == ["11:00"]
    assert web.get_schedule("report").next_tick is None
    assert not db.exists(web._store.keys.schedules_due)
    web.save_schedule(schedule(end_at=at("20:00")))
    assert run("16:00") == ["16:00"]


def test_jitter_is_the_same_in_every_process_and_short_of_the_next_tick(web, processes, db):
    code = """
        from datetime import datetime
        s.declare_handler("job")
        start, end = (datetime.fromisoformat(f"2027-01-01T{at}Z") for at in ("00:00", "01:00"))
        options = {"missed": s.Backfill(99), "start_at": start, "jitter": 600}
        each = s.Schedule("r", "* * * * *", "job", **options)
        s.materialize_due(each, end)
    """
    assert processes.run(code)[0] == 0
    theirs = db.zrange(KEY, 0, -1, withscores=True)
    db.flushall()
    web.materialize_due(
        schedule("* * * * *", name="r", start_at=at("00:00"), jitter=600), at("01:00")
    )
    assert db.zrange(KEY, 0, -1, withscores=True) == theirs
    delays = [task.due_at - Tick.parse(task.task_info).scheduled_at for task in web.list_tasks()]
    assert len(set(delays)) > 50
    assert timedelta() <= min(delays) < timedelta(seconds=45) < max(delays) < timedelta(minutes=1)


@pytest.mark.parametrize(("delay", "latest"), [(0, "10:01"), (45, "10:01"), (120, "10:02")])
def test_jitter_never_passes_end_at(web, delay, latest):
    options = {"start_at": at("10:00"), "end_at": at("10:01"), "jitter": 1800, "delay": delay}
    for n in range(20):
        web.materialize_due(schedule(name=str(n), **options), at("10:00"))
    dues = {task.due_at for task in web.list_tasks()}
    assert at("10:00") + timedelta(seconds=delay) <= min(dues) <= max(dues) <= at(latest)
    assert len(dues) > 10 or delay > 60


@pytest.mark.parametrize(
    ("text", "policy"),
    [
        ("skip", Skip()),
        (" Coalesce\n", Coalesce()),
        ("skip: 5m", Skip(timedelta(minutes=5))),
        ("backfill:3", Backfill(3)),
    ],
)
def test_a_policy_may_be_given_as_on_the_command_line(text, policy):
    assert schedule(missed=text) == schedule(missed=policy)
    with pytest.raises(InvalidValue, match="backfill:3"):
        schedule(missed="backfill")


@pytest.mark.parametrize(("retries", "attempts"), [(0, 1), (5, 6), (None, 3)])
def test_retries_override_the_handlers(web, worker, run, retries, attempts):
    worker.set_handler("job", fail, retries=2, wait=0)
    web.save_schedule(schedule(retries=retries, payload={"a": 1, "retries": 9}))
    web.trigger_schedule("report")
    web.add_task("job", 0, '{"id":"no tick","retries":0}')
    for _ in range(7):
        run()
    failed = {"report" in task.task_info: task.attempt for task in web.list_tasks(state="failed")}
    assert failed == {True: attempts, False: 3}


@pytest.mark.parametrize(
    ("old", "new", "text"),
    [
        (b"UTC", b"Mars/Olympus", "is unknown"),
        (b'"cron"', b'"priority":1,"cron"', "priority"),
        (b'"saved":{', b'"saved":7,"code":{', "no JSON object"),
        (b"{", b"\xff", "cannot be read"),
    ],
)
def test_an_unreadable_schedule_is_reported_and_stops_no_other(
    web, run, db, caplog, old, new, text
):
    for name in "ab":
        web.save_schedule(schedule(name=name))
    key = web._store.keys.schedule(b"a")
    db.set(key, db.get(key).replace(old, new))
    assert run("10:00") == ["10:00"]
    assert text in caplog.text
    assert [text in (record.error or "") for record in web.list_schedules()] == [True, False]
    web.save_schedule(schedule(name="a"))
    assert run("11:00") == ["11:00"] * 2
    db.set(key, db.get(key).replace(old, new))
    assert all(map(web.remove_schedule, "ab"))
    assert db.keys() == []


@pytest.mark.slow
def test_a_schedule_that_no_worker_can_read_is_put_off(leased, db, caplog):
    leased.declare_handler("job")
    leased.save_schedule(schedule(EACH_SECOND))
    key = leased._store.keys.schedule(b"report")
    db.set(key, db.get(key).replace(b"UTC", b"Mars"))
    leased.enable_listener()
    until(lambda: db.zscore(leased._store.keys.schedules_due, "report") > now_ms() + 30_000)
    assert caplog.text.count("cannot run here") == 1


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"name": "é" * 129}, "258 bytes, over the limit of 256"),
        ({"payload": "x" * 65_535}, "65,537 bytes, over the limit of 64 KiB"),
        ({"payload": lambda tick: 1}, "cannot be saved"),
        ({"overlap": "queue"}, "overlap 'queue' is unknown"),
        ({"retries": -1}, "retries -1"),
        ({"jitter": "5m"}, "jitter '5m'"),
        ({"end_at": datetime(2030, 1, 1)}, "end_at .* has no time zone"),
        ({"start_at": at("10:00"), "end_at": at("09:00")}, "before the start"),
        ({"start_at": datetime.max.replace(tzinfo=UTC)}, "too far off"),
    ],
)
def test_bad_input_is_refused(web, db, options, text):
    with pytest.raises(InvalidValue, match=text):
        web.save_schedule(schedule(**options))
    assert db.keys() == []


def test_listing_gives_both_kinds_once_and_names_stay_text(web, worker, run):
    names = sorted(["*", "(a", "{b}", "[c]:\n\x00", "-", "+", *(f"n{n}" for n in range(130))])
    for name in names[1:]:
        web.save_schedule(schedule(name=name))
    worker.add_schedule(schedule(name=names[0]))
    worker.declare_handler("other")
    worker.add_schedule(Schedule("z", "@daily", "other", missed=Skip()))
    assert [record.name for record in worker.list_schedules("job")] == names
    assert len(run() + run("10:00")) == len(names)
    assert [(r.name, r.saved) for r in web.list_schedules("other")] == [("z", False)]
    assert web.remove_schedule("*")
    assert len([*web.list_schedules()]) == len(names)


def test_saving_takes_two_round_trips_and_survives_a_stale_connection(make, server, atomic):
    with Proxy(server) as proxy:
        web = make(proxy.url, atomic_claim=atomic)
        web.declare_handler("job")
        web.save_schedule(schedule())
        before = proxy.requests
        web.save_schedule(schedule("@daily"))
        assert proxy.requests - before == 2
        server.db.client_kill_filter(_type="normal")
        web.save_schedule(schedule("@weekly"))
        assert web.get_schedule("report").cron == "@weekly"


@pytest.mark.slow
def test_a_worker_learns_of_a_save_and_reads_only_what_is_due(web, worker, calls, server):
    for n in range(50):
        web.save_schedule(schedule("@yearly", name=str(n)))
    server.db.config_resetstat()
    worker.enable_listener(poll_interval=600, maintenance_interval=600)
    until(lambda: server.calls().get("zrange", 0) >= 2)  # It has looked for schedules and tasks.
    assert "mget" not in server.calls()
    web.save_schedule(schedule(EACH_SECOND))
    assert Tick.parse(calls.wait(1)[0]).schedule_name == "report"


@pytest.mark.slow
def test_a_stuck_payload_function_delays_no_other_schedule(web, worker, calls, gate):
    worker.add_schedule(schedule(EACH_SECOND, name="stuck", payload=gate))
    worker.add_schedule(schedule(EACH_SECOND, name="quick", payload=lambda tick: 1))
    web.save_schedule(schedule(EACH_SECOND, name="saved"))
    worker.enable_listener()
    gate.entered.wait(1)

    def names():
        return [Tick.parse(info).schedule_name for info in calls]

    until(lambda: min(names().count("quick"), names().count("saved")) >= 2, timeout=10)
    assert len(gate.entered) == 1
    gate.open()
    until(lambda: "stuck" in names())


@pytest.mark.slow
def test_waiting_behind_other_due_schedules_does_not_use_up_the_grace(web, worker, monkeypatch):
    monkeypatch.setattr("antelope_scheduler.schedules.timetable.GROUP", 1)
    read = worker._store.schedules.read
    monkeypatch.setattr(
        worker._store.schedules, "read", lambda names: time.sleep(0.1) or read(names)
    )
    tick = datetime.now(UTC).replace(microsecond=0) + timedelta(seconds=2)
    for n in range(8):
        web.save_schedule(schedule("@every 1d", Skip(0.8), name=str(n), start_at=tick))
    worker.enable_listener(handlers=[])
    until(lambda: all(record.next_tick > tick for record in web.list_schedules()))
    assert times(web) == [tick] * 8


def test_a_schedule_can_be_removed_from_a_full_redis(web, db):
    web.save_schedule(schedule())
    db.config_set("maxmemory", 1)
    try:
        assert web.remove_schedule("report")
    finally:
        db.config_set("maxmemory", 0)
    assert db.keys() == []


def test_a_cursor_that_a_fast_clock_has_moved_is_named(start, web, run):
    start(schedule())
    web.save_schedule(schedule("@yearly", name="sound"))
    run("10:00")
    assert views.cursors_ahead(web._store, now_ms()) == []
    run("20:00"), run("10:30")
    assert views.cursors_ahead(web._store, now_ms()) == ["report"]


def test_a_backup_restores_state_and_repeats_no_tick(web, run, db):
    web.save_schedule(schedule(payload=[1]))
    web.save_schedule(schedule(name="paused", end_at=at("23:00")))
    web.pause_schedule("paused")
    run("10:00")
    records, lines = (
        [*web.list_schedules()],
        [*map(json.dumps, backup.export_schedules(web._store, pytest.fail))],
    )
    db.flushall()
    for expected in (["11:00", "12:00"], []):
        assert all(backup.restore_schedule(web._store, json.loads(line)) for line in lines)
        assert not expected or [*web.list_schedules()] == records
        assert run("12:00") == expected
    fields = json.loads(lines[1])
    assert not backup.restore_schedule(web._store, fields, replace=False)
    cursor = fields["cursor"] | {"next": "soon"}
    for damage in (
        {"more": 1},
        {"paused": 1},
        {"definition": {}},
        {"cursor": cursor},
        {"held": [1]},
    ):
        with pytest.raises(InvalidValue):
            backup.check_schedule(fields | damage)


def test_every_call_works_in_aio_on_fakeredis(fake):
    async def use():
        await fake.aio.save_schedule(schedule("@yearly"))
        for call in (fake.aio.pause_schedule, fake.aio.trigger_schedule, fake.aio.resume_schedule):
            assert await call("report")
        assert [r async for r in fake.aio.list_schedules()] == [
            await fake.aio.get_schedule("report")
        ]
        assert await fake.aio.remove_schedule("report")

    fake.declare_handler("job")
    asyncio.run(use())
    assert [tick.schedule_name for tick in queued(fake)] == ["report"]


@pytest.mark.slow
def test_five_workers_killed_at_random_while_schedules_are_edited(processes, web, atomic, db):
    """Tasks are taken away as they come, so that a second add, or a late one, would show."""
    code = f"s.configure(atomic_claim={atomic}); s.Worker().run()"
    rng, ticks = random.Random(4), {name: [] for name in ["steady", *"abcdef"]}
    workers = [processes.start(code) for _ in range(5)]
    web.save_schedule(steady := schedule(EACH_SECOND, name="steady", payload=0))
    versions, paused, edits = {"steady": 0}, set(), 0

    def take(changing=None):
        for member, _ in db.zpopmin(KEY, 10_000):
            tick = Tick.parse(member.decode()[4:])
            ticks[name := tick.schedule_name].append(tick.scheduled_at)
            assert name == changing or (tick.payload == versions[name] and name not in paused)

    while len(ticks["steady"]) < 15:
        name, action = (
            rng.choice("abcdef"),
            rng.choice(["save", "save", "pause", "resume", "remove"]),
        )
        if action == "save":
            versions[name] = edits = edits + 1
            web.save_schedule(replace(steady, name=name, payload=edits))
        elif getattr(web, f"{action}_schedule")(name):
            paused.add(name) if action == "pause" else paused.discard(name)
            versions[name] = None if action == "remove" else versions[name]
        take(changing=name)
        if rng.random() < 0.01:
            workers[index := rng.randrange(5)].kill()
            workers[index] = processes.start(code)
        time.sleep(rng.random() / 50)
        take()
    assert {b - a for a, b in pairwise(sorted(ticks["steady"]))} == {timedelta(seconds=1)}
    assert all(len(each) == len(set(each)) for each in ticks.values())
    assert sum(len(ticks[name]) for name in "abcdef") > 5
