"""What earlier releases stored opens whole, and workers of 0.3.0 can run beside ours."""

import json
import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from itertools import pairwise

import pytest

from antelope_scheduler import Backfill, Schedule, Tick

from ..support import KEY, PAST, PATIENCE, ROOT, until

PREFIX = "{SchedulerUtil.Tasks}:"


@pytest.fixture
def stored(db):
    for key, typed in json.loads((ROOT / "tests/data/version-1.json").read_text())["keys"].items():
        [(kind, value)] = typed.items()
        if kind == "zset":
            db.zadd(key, {member.encode("latin-1"): score for member, score in value.items()})
        elif kind == "hash":
            db.hset(key, mapping={name: text.encode("latin-1") for name, text in value.items()})
        else:
            db.set(key, value)


@pytest.mark.usefixtures("stored")
def test_leases_and_the_pause(leased, calls, db):
    stats = leased.stats()
    assert (stats.waiting, stats.running, stats.failed, stats.paused) == (144, 0, 2, True)
    waiting = Counter(task.handler_name for task in leased.list_tasks(state="waiting"))
    assert (waiting["job"], waiting["long"]) == (131, 11)
    for name in ("job", "long"):
        leased.set_handler(name, calls)
    assert leased.run_tasks() == 0
    leased.resume()
    assert leased.run_tasks() == 142
    assert [int(info) for info in calls] == [*range(19, 150), *range(1, 12)]
    assert not db.exists(*(PREFIX + key for key in ("leases", "fences", "batches", "crashes")))


@pytest.mark.usefixtures("stored")
def test_failures_and_high_retries(scheduler, db):
    scheduler.declare_handler("flaky")
    assert scheduler.get_task("flaky", "x").attempt == 7
    assert scheduler.remove_task("flaky", "x")
    assert scheduler.get_task("bad", "a\nb").error.endswith("ZeroDivisionError: division by zero\n")
    failed = [(task.task_info, task.attempt) for task in scheduler.list_tasks(state="failed")]
    assert failed == [("a\nb", 1), ('{"userId":7}', 1)]
    assert scheduler.retry_failed(where={"userId": 7}) == 1
    assert (scheduler.stats().failed, db.exists(PREFIX + "failed")) == (1, 0)


@pytest.mark.usefixtures("stored")
def test_crash_counts(leased, processes):
    leased.resume()
    processes.run('s.set_handler("killer", lambda _: os._exit(9)); s.Worker(lease=0.05).run_once()')
    until(lambda: leased.run_tasks() or leased.get_task("killer", "x").state == "failed")


@pytest.mark.usefixtures("stored")
def test_processes_that_migrate_at_once_double_nothing_and_leave_no_old_key(make, db):
    with ThreadPoolExecutor(6) as pool:
        counts = {stats.waiting for stats in pool.map(lambda _: make().stats(), range(6))}
    old = ("leases", "fences", "batches", "crashes", "failed", "retries")
    assert (counts, db.exists(*(PREFIX + key for key in old))) == ({144}, 0)


def test_the_migration_costs_one_command_when_there_is_nothing_to_move(make, proxy):
    requests = []
    proxy.before_request = requests.append
    scheduler = make(proxy.url)
    scheduler.declare_handler("mail")
    for info in "abc":
        scheduler.add_task("mail", 0, info)
    assert sum(b":fences" in request for request in requests) == 1


@pytest.mark.usefixtures("stored")
def test_cursors(leased):
    leased.declare_handler("report")
    hourly = Schedule("hourly", "@hourly", "report", missed=Backfill(5))
    leased.materialize_due(hourly, datetime(2027, 1, 1, 11, tzinfo=UTC))
    ticks = [Tick.parse(task.task_info) for task in leased.list_tasks("report")]
    assert [tick.scheduled_at.hour for tick in ticks] == [10, 11]


@pytest.mark.usefixtures("stored")
def test_a_schedule_that_is_only_a_cursor_is_listed_for_its_handler(leased):
    assert [record.name for record in leased.list_schedules("report")] == ["hourly"]


def test_a_schedules_record_and_cursor_may_gain_fields(leased, db):
    leased.declare_handler("job")
    leased.save_schedule(Schedule("z", "@hourly", "job", missed="skip"))
    record = json.loads(db.get(PREFIX + "schedule:z"))
    cursor = {"cron": "@hourly", "timezone": "UTC", "handler": "job", "next": 4102444800, "new": 1}
    record |= {"cursor": cursor, "new": 1}
    db.set(PREFIX + "schedule:z", json.dumps(record))
    assert leased.get_schedule("z").error is None


def test_the_last_release_can_read_a_schedule_whose_cron_ends_in_a_zone(processes, old, leased):
    leased.declare_handler("job")
    leased.save_schedule(saved := Schedule("z", "0 9 * * * asia/tokyo\n", "job", missed="skip"))
    assert leased.get_schedule("z").schedule == saved
    code = "record = s.get_schedule('z'); note((record.error, record.next_tick.hour))"
    assert processes.start(code, cwd=old).wait(PATIENCE) == 0
    assert processes.notes() == ["(None, 0)"]


@pytest.mark.slow
def test_an_old_and_a_new_worker_share_a_queue_through_kills(processes, old, leased, db):
    code = """
        @s.handler("job", retries=5, wait=0)
        def job(info):
            time.sleep(0.0003)
            if int(info) % 500 == 0 and s.current_task().attempt < 6:
                raise RuntimeError
            note(f"{info} {os.getcwd().endswith('old')}")
        s.declare_handler("beat")
        s.add_schedule(s.Schedule("beat", "* * * * * *", "beat", missed=s.Backfill(100)))
        s.Worker(lease=1, maintenance_interval=0.1).run()
    """

    def start(release):
        folder = old if release else processes.folder
        return processes.start(code, cwd=folder, stderr=subprocess.DEVNULL)

    def take_ticks():
        for task in leased.list_tasks("beat"):  # taken away, so that a second add would show
            if leased.remove_task("beat", task.task_info):
                ticks.append(Tick.parse(task.task_info).scheduled_at.timestamp())
        return True

    leased.declare_handler("job")
    leased.declare_handler("beat")
    leased.add_tasks(("job", PAST + n, str(n)) for n in range(30_000))
    workers, ticks = [start(0), start(1)], []
    for kill in range(8):
        until(lambda kill=kill: take_ticks() and len(processes.notes()) > 3000 * (kill + 1))
        workers[kill % 2].kill()
        workers[kill % 2] = start(kill % 2)
    workers[1].kill()  # so the new worker must recover what the old one held
    until(lambda: take_ticks() and (stats := leased.stats()).waiting == stats.running == 0, 60)
    infos, versions = zip(*map(str.split, processes.notes()), strict=True)
    assert (set(map(int, infos)), len(set(versions))) == (set(range(30_000)), 2)
    assert {later - earlier for earlier, later in pairwise(sorted(ticks))} == {1}
    assert db.zcard(KEY) < 5
