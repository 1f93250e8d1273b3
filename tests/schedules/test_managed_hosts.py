"""Schedules under the rules of managed services, which a mock applies to a real server."""

import re
import subprocess
from datetime import timedelta
from itertools import pairwise

import pytest
import redis

from antelope_scheduler import Backfill, Tick
from antelope_scheduler.store.connection import link

from ..support import KEY, until
from .test_saved_schedules import clock, run, start, web, worker
from .test_schedules import EACH_SECOND, at, schedule

__all__ = ["clock", "run", "start", "web", "worker"]

PREFIX = b"{%b}:" % KEY.encode()


def tag(key):
    """What Redis Enterprise hashes under its standard policy."""
    found = re.match(rb".*\{(.*)\}", key)
    return found[1] if found else key


@pytest.fixture
def enterprise(monkeypatch):
    """Once it is called, a transaction on keys with different tags is refused."""
    exchange = link.exchange

    def refusing(connection, commands, *more):
        if commands[0][0] in ("WATCH", "MULTI"):
            words = (word for command in commands for word in command if isinstance(word, bytes))
            if len({tag(word) for word in words if word.startswith(PREFIX)}) > 1:
                raise redis.ResponseError("CROSSSLOT Keys in request don't hash to the same slot")
        return exchange(connection, commands, *more)

    return lambda: monkeypatch.setattr(link, "exchange", refusing)


def store_as_release_0_2(db, name):
    """Turn the schedule `report` into what 0.2.0 stored for this name."""
    db.rename(PREFIX + b"schedule:report", PREFIX + b"schedule:" + name.encode())
    for index in (b"schedules", b"schedules-due"):
        db.zadd(PREFIX + index, {name: db.zscore(PREFIX + index, "report")})
        db.zrem(PREFIX + index, "report")


@pytest.mark.parametrize("name", ["report/{acme}", "a}b", "{", "}\n{x}", "{}"])
def test_a_name_with_braces_stays_in_the_queues_slot(enterprise, start, web, run, db, calls, name):
    enterprise()
    start(schedule(name=name))
    assert run("10:00") == ["10:00"]
    assert Tick.parse(calls[0]).schedule_name == name
    assert {tag(key) for key in db.scan_iter()} == {KEY.encode()}
    assert web.pause_schedule(name)
    assert run("11:00") == []
    assert [(each.name, each.paused) for each in web.list_schedules()] == [(name, True)]
    assert web.remove_schedule(name)
    assert list(web.list_schedules()) == []


@pytest.mark.parametrize("first", ["a tick", "an edit"])
@pytest.mark.parametrize("sharded", [False, True])
def test_a_name_with_braces_that_0_2_stored_goes_on(enterprise, web, run, db, first, sharded):
    web.save_schedule(schedule())
    web.save_schedule(schedule(name="neighbour"))
    store_as_release_0_2(db, name := "report/{acme}")
    if sharded:
        enterprise()
    assert web.get_schedule(name).next_tick == at("10:00")
    if first == "an edit":
        web.save_schedule(schedule(name=name, payload=1))
    assert run("10:00") + run("11:00") == ["10:00", "10:00", "11:00", "11:00"]
    # It moves only where it has to.
    assert db.exists(PREFIX + b"schedule:" + name.encode()) == (not sharded)
    assert web.remove_schedule(name) and web.remove_schedule("neighbour")
    assert db.keys() == []


def test_a_name_with_braces_has_an_index_of_its_own(web, db):
    web.save_schedule(schedule(name="report/{acme}"))
    assert not db.exists(PREFIX + b"schedules-due")


@pytest.mark.slow
@pytest.mark.parametrize(("often", "seldom"), [("{a}", []), ("{a}", ["b"]), ("a", ["{b}"])])
def test_a_worker_wakes_for_the_first_tick_with_or_without_braces(scheduler, calls, often, seldom):
    scheduler.set_handler("job", calls)
    for name in seldom:
        scheduler.save_schedule(schedule("@yearly", name=name))
    scheduler.save_schedule(schedule(EACH_SECOND, name=often))
    scheduler.enable_listener()
    assert [Tick.parse(info).schedule_name for info in calls.wait(2)[:2]] == [often, often]


def test_coming_ticks_are_in_order_with_and_without_braces(web, clock):
    names = [f"{{{number}}}" if number % 2 else str(number) for number in range(500)]
    for number, name in enumerate(names):
        web.save_schedule(schedule(f"{number % 60} {number // 60} 11 * * *", name=name))
    assert [tick.schedule_name for tick in web.list_ticks(at("11:00"), at("12:00"))] == names


@pytest.mark.slow
def test_workers_of_0_3_beside_ours_neither_double_nor_drop_a_tick(processes, old, leased):
    code = """
        s.set_handler("job", note)
        options = {"missed": s.Backfill(99)}
        s.add_schedule(s.Schedule("{in code}", "* * * * * *", "job", **options))
        if os.getcwd().endswith("old"):
            s.save_schedule(s.Schedule("{theirs}", "* * * * * *", "job", **options))
        s.Worker().run()
    """

    def ticks(name):
        every = map(Tick.parse, processes.notes())
        return sorted(tick.scheduled_at for tick in every if tick.schedule_name == name)

    leased.declare_handler("job")
    leased.save_schedule(schedule(EACH_SECOND, name="{ours}"))
    processes.start(code, cwd=old, stderr=subprocess.DEVNULL)
    until(lambda: ticks("{theirs}") and ticks("{ours}"))
    processes.start(code)
    names = ["{in code}", "{ours}", "{theirs}"]
    until(lambda: len(ticks("{ours}")) >= 7)
    processes.stop(*processes._started)
    leased.set_handler("job", processes.note)
    leased.run_tasks()
    assert [each.name for each in leased.list_schedules()] == names
    assert {Tick.parse(note).schedule_name for note in processes.notes()} == set(names)
    for name in names:
        assert {b - a for a, b in pairwise(ticks(name))} == {timedelta(seconds=1)}


def test_no_request_has_over_3000_arguments(web, clock, monkeypatch, db):
    sizes, write = [], link.write

    def measuring(connection, commands):
        sizes.extend(map(len, commands))
        write(connection, commands)

    monkeypatch.setattr(link, "write", measuring)
    for name in "ab":
        web.save_schedule(schedule(EACH_SECOND, Backfill(999), name=name))
    clock.move_to(at("10:00"))
    web.run_tasks()
    assert db.zcard(KEY) == 1998
    assert max(sizes) <= 3000
