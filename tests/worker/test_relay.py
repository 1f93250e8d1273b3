"""A cancellation that waits in an outbox still keeps its task from starting."""

import threading
import time
from datetime import UTC, datetime, timedelta

import pytest
import redis

from antelope_scheduler import Coalesce, Schedule, current_task
from antelope_scheduler.model.clock import monotonic
from antelope_scheduler.schedules.control import ScheduleChange
from antelope_scheduler.store.scripts import digest_of
from antelope_scheduler.store.signatures import Claim
from antelope_scheduler.worker.claiming.upkeep import Upkeep
from antelope_scheduler.worker.services import background

from ..support import KEY, PAST, PATIENCE, Calls, until
from ..support.outbox import ListOutbox, adding, removing

RARELY = {"poll_interval": 60, "maintenance_interval": 60}


def with_outbox(scheduler, handler):
    scheduler.set_handler("job", handler)
    return ListOutbox(scheduler)


def add(scheduler, *infos):
    scheduler.add_tasks([("job", PAST + n, info) for n, info in enumerate(infos)])


@pytest.mark.parametrize("start", ["enable_listener", "run_tasks"])
def test_a_worker_delivers_before_its_first_claim(leased, calls, start):
    outbox = with_outbox(leased, calls)
    add(leased, "cancelled")
    outbox.commit(removing("job:cancelled"))
    outbox.commit(adding("job:new", PAST + 9))
    getattr(leased, start)()
    assert calls.wait(1) == ["new"]


def test_a_schedule_whose_removal_waits_queues_no_tick(leased, calls):
    outbox, start = with_outbox(leased, calls), datetime.now(UTC) - timedelta(minutes=5)
    leased.save_schedule(Schedule("gone", "* * * * *", "job", missed=Coalesce(), start_at=start))
    outbox.commit(ScheduleChange("gone", None))
    outbox.commit(adding("job:new", time.time() * 1000 + 300))
    leased.enable_listener()
    assert calls.wait(1) == ["new"]


def test_a_worker_delivers_at_each_poll(leased, calls):
    outbox = with_outbox(leased, calls)
    add(leased, "first")
    leased.enable_listener(poll_interval=0.05)
    calls.wait(1)
    outbox.commit(adding("job:second", PAST))
    calls.wait(2)


@pytest.mark.parametrize("fault", ["hangs", "is cut"])
def test_a_claim_that_meets_an_outage_starts_nothing_cancelled_in_it(proxy, make, db, calls, fault):
    worker, claim = make(proxy.url), digest_of(Claim).encode()
    outbox = with_outbox(worker, calls)
    add(worker, "first")
    worker.enable_listener(**RARELY)
    calls.wait(1)
    is_armed = threading.Lock()

    def strike(request):
        if claim in request and is_armed.acquire(blocking=False):
            db.zadd(KEY, {"job:cancelled": PAST, "job:kept": PAST + 1})
            outbox.commit(removing("job:cancelled"))
            if fault == "hangs":
                time.sleep(2)
            else:
                raise OSError

    proxy.before_request = strike
    worker.update_timer()
    assert calls.wait(2) == ["first", "kept"]


@pytest.mark.parametrize("stays", [True, False])
def test_a_cancellation_at_the_very_end_of_an_outage_holds(own, make, gate, caplog, stays):
    worker = make(own.url)
    outbox = with_outbox(worker, gate)
    add(worker, "first", "cancelled", "kept")
    if stays:
        worker.enable_listener(**RARELY)
    else:
        (run := threading.Thread(target=worker.run_tasks)).start()
    gate.entered.wait(1)
    own.kill()
    until(lambda: "Claiming and settling tasks failed" in caplog.text)
    time.sleep(0.1)  # A delivery that the failure itself had set off would be over by now.
    outbox.commit(removing("job:cancelled"))
    if stays:
        gate.open()
    own.start()
    if not stays:  # With nothing claimed, `run_tasks` would have ended at the failure.
        until(lambda: not outbox.rows)
        gate.open()
        run.join()
    assert gate.entered.wait(2) == ["first", "kept"]


def test_a_worker_whose_deliveries_are_behind_waits_for_them(leased, calls):
    outbox, is_late, may_read = with_outbox(leased, calls), threading.Event(), threading.Event()
    add(leased, "first")
    leased.enable_listener(poll_interval=0.05)
    calls.wait(1)
    outbox.before_reading = lambda: (is_late.set(), may_read.wait(PATIENCE))
    assert is_late.wait(PATIENCE)
    outbox.commit(removing("job:cancelled"))
    [worker] = leased._workers.running()
    until(lambda: time.monotonic() > worker._dispatcher.relay._fresh_until)
    add(leased, "cancelled", "kept")
    may_read.set()
    assert calls.wait(2) == ["first", "kept"]


@pytest.mark.parametrize("start", ["enable_listener", "run_tasks"])
def test_tasks_run_while_the_database_is_down(leased, calls, caplog, start):
    outbox = with_outbox(leased, calls)
    outbox.before_reading = lambda: 1 / 0
    add(leased, "a")
    getattr(leased, start)()
    calls.wait(1)
    until(lambda: "Delivering the outbox failed" in caplog.text)


def test_a_delivery_that_cannot_reach_redis_does_not_count(leased, calls):
    outbox, failures = with_outbox(leased, calls), [redis.TimeoutError()] * 3

    def fail_at_first():
        if failures:
            raise failures.pop()

    outbox.before_reading = fail_at_first
    add(leased, "cancelled", "kept")
    outbox.commit(removing("job:cancelled"))
    leased.enable_listener()
    assert calls.wait(1) == ["kept"]


def test_tasks_run_while_the_database_hangs(leased, calls, caplog, gate, monkeypatch):
    monkeypatch.setattr(background, "_PATIENCE", 0.1)
    with_outbox(leased, calls).before_reading = lambda: gate("")
    add(leased, "a")
    leased.enable_listener()
    calls.wait(1)
    gate.open()
    assert "database does not answer" in caplog.text


@pytest.mark.parametrize("trouble", ["Redis is away", "the database hangs"])
def test_an_outcome_waits_behind_missed_rows_only_for_redis(leased, db, gate, monkeypatch, trouble):
    monkeypatch.setattr(background, "_PATIENCE", 0.1)
    asked = []

    def renew(_):
        asked.append(monotonic())
        if trouble == "Redis is away":
            raise redis.ConnectionError

    def job(info):
        outbox.before_reading, outbox.missed_at = lambda: gate(""), monotonic()
        monkeypatch.setattr(Upkeep, "renew_without_reports", renew)
        current_task().repeat(timedelta(days=1))

    outbox = with_outbox(leased, job)
    add(leased, "a")
    leased.enable_listener(**RARELY)
    if trouble == "Redis is away":
        until(lambda: asked and asked[-1] > outbox.missed_at + 0.2)
        assert db.zcard(KEY) == 0
        gate.open()
        monkeypatch.undo()
    until(lambda: asked and db.zcard(KEY))
    gate.open()


@pytest.fixture
def held_outcome(leased, monkeypatch):
    """A worker runs one task, and keeps another's outcome back for a database that hangs."""
    monkeypatch.setattr(background, "_PATIENCE", 600)
    attempts, hung, may_end = Calls(), Calls(), threading.Event()

    def hang(who="the database"):
        hung(who)
        may_end.wait(2 * PATIENCE)

    def job(info):
        attempts(current_task())
        if info == "runs":
            hang(info)
        else:
            outbox.before_reading, outbox.missed_at = hang, monotonic()
            current_task().repeat(timedelta(days=1))

    outbox = with_outbox(leased, job)
    leased.enable_listener(concurrency=2, **RARELY)
    for count, info in enumerate(["runs", "repeats"], 1):
        add(leased, info)
        attempts.wait(count)
    hung.wait(2)
    yield attempts[0]
    may_end.set()


def test_leases_are_renewed_while_an_outcome_waits(leased, db, held_outcome):
    def deadlines():
        return [at for _, at in db.zrange(leased._store.keys.deadlines, 0, -1, withscores=True)]

    _, latest = deadlines()
    until(lambda: min(deadlines()) > latest)
    assert db.zcard(KEY) == 0


def test_a_removal_is_heard_while_an_outcome_waits(leased, db, held_outcome):
    leased._store.apply(removing("job:runs"))  # This does not tell the workers of this process.
    until(lambda: held_outcome.cancelled)
    assert db.zcard(KEY) == 0


def test_a_drain_ends_the_wait_of_an_outcome(leased, db, held_outcome):
    [worker] = leased._workers.running()
    worker.drain(0)
    until(lambda: held_outcome.cancelled and db.zcard(KEY))


def test_a_full_redis_is_still_drained(own, make, calls, caplog):
    worker = make(own.url)
    outbox = with_outbox(worker, calls)
    add(worker, "a")
    outbox.commit(adding("job:b", PAST))
    own.db.config_set("maxmemory", 1)
    worker.enable_listener()
    assert calls.wait(1) == ["a"]
    until(lambda: "maxmemory" in caplog.text)
    own.db.config_set("maxmemory", 0)
    assert calls.wait(2) == ["a", "b"]


@pytest.mark.slow
def test_a_redis_that_is_always_slow_still_has_its_tasks_run(proxy, make, calls):
    worker = make(proxy.url)
    with_outbox(worker, calls)
    worker.enable_listener(**RARELY)
    proxy.before_request = lambda request: time.sleep(0.6)
    add(worker, "a")
    calls.wait(1)
    proxy.before_request = lambda request: None


@pytest.mark.slow
def test_a_large_task_runs_though_each_claim_of_it_is_slow(proxy, make, calls):
    worker = make(proxy.url)
    with_outbox(worker, calls)
    add(worker, "x" * 50_000)
    proxy.before_reply = lambda reply: b"xxxx" in reply and time.sleep(0.6)
    worker.enable_listener(**RARELY)
    calls.wait(1)
