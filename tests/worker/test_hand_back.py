"""Tasks that go back to the queue, and what a worker must notice without being told."""

import itertools
import sys
import threading
import time

import pytest

from antelope_scheduler import current_task
from antelope_scheduler.worker import batch
from antelope_scheduler.worker.claiming.pace import MOST_TASKS, Pace

from ..support import KEY, PAST, PATIENCE, our_threads, until

NO_POLLING = {"poll_interval": 600, "maintenance_interval": 600}
TOMORROW = 5 * 10**12


def test_a_task_moved_just_before_any_step_of_a_claim_does_not_run(make, proxy, calls, db, atomic):
    scheduler = make(proxy.url, atomic_claim=atomic)
    scheduler.set_handler("mail", calls)
    for step in itertools.count():
        db.zadd(KEY, {"other:x": 0, "mail:x": 1})
        requests, moved = itertools.count(), []

        def move(_, step=step, requests=requests, moved=moved):
            if next(requests) == step and not calls:
                moved.append(db.zadd(KEY, {"mail:x": TOMORROW}, xx=True, ch=True))

        proxy.before_request = move
        scheduler.run_tasks()
        if moved != [1]:
            break
        assert (calls, db.zscore(KEY, "mail:x")) == ([], TOMORROW)
    assert (step > 1, calls) == (True, ["x"])


def test_the_crash_count_of_a_task_that_node_removed_is_forgotten(processes, leased, db):
    db.zadd(KEY, {"job:x": 0})
    processes.run('s.set_handler("job", lambda _: os._exit(9)); s.Worker(lease=0.05).run_once()')
    until(lambda: leased.run_tasks() == 0 and db.zrem(KEY, "job:x"))
    leased.run_tasks()
    assert [key for key in db.scan_iter() if db.ttl(key) < 0] == []


@pytest.mark.parametrize("foreign", [0, 3000])
def test_batches_that_turn_slow_go_back_and_run_in_order(leased, calls, db, foreign):
    @leased.handler("mail")
    def send(info):
        if int(info) % 1000 == 500:
            until(lambda: leased.stats().running == 1)
        calls(int(info))

    db.zadd(KEY, {f"mail:{n}": n for n in range(3000)})
    db.zadd(KEY, {f"other:{n}": n + 0.5 for n in range(-1, foreign)})
    leased.enable_listener(**NO_POLLING)
    assert calls.wait(3000) == list(range(3000))


def test_a_batch_that_was_claimed_ahead_does_not_overtake_one_that_goes_back(make, proxy, calls):
    """Replies are held up, so the batches' deadlines are far enough apart for a slot to get in."""
    scheduler = make(proxy.url)

    @scheduler.handler("mail")
    def send(info):
        calls(n := int(info))
        handing_back.clear()
        handing_back.wait(0.2 if n % 60 == 59 else 0.001)

    handing_back = threading.Event()
    proxy.before_request = lambda request: b"unstarted" in request and handing_back.set()
    proxy.before_reply = lambda _: time.sleep(0.012)
    scheduler.add_tasks(("mail", PAST + n, str(n)) for n in range(300))
    scheduler.enable_listener(**NO_POLLING)
    assert calls.wait(300) == list(range(300))
    scheduler.shutdown()


def test_a_high_retry_that_was_handed_back_can_be_removed(leased, gate, db):
    leased.set_handler("mail", lambda info: (gate(info), current_task().cancelled), retries=9)
    db.zadd(KEY, {"RETRY-7:mail:x": 0})
    leased.enable_listener()
    gate.entered.wait(1)
    leased.shutdown(0)
    gate.open()
    until(lambda: not our_threads())
    assert leased.remove_task("mail", "x")
    assert db.zcard(KEY) == 0


def test_a_worker_looks_for_tasks_when_it_has_subscribed_again(make, proxy, calls, db):
    scheduler, subscribing = make(proxy.url), threading.Event()
    scheduler.set_handler("mail", calls)
    scheduler.add_task("mail", 0, "first")
    scheduler.enable_listener(**NO_POLLING)
    calls.wait(1)
    until(lambda: scheduler.stats().running == 0)

    def add_unheard(request):
        if b"SUBSCRIBE" in request and not subscribing.is_set():
            subscribing.set()
            db.zadd(KEY, {"mail:unheard": 0})

    proxy.before_request = add_unheard
    db.client_kill_filter(_type="pubsub")
    assert calls.wait(2) == ["first", "unheard"]


def test_a_killed_workers_entry_lapses(processes, leased, db):
    worker = processes.start("s.Worker().run()")
    until(lambda: leased.stats().workers)
    worker.kill()
    worker.wait()
    roster = "{SchedulerUtil.Tasks}:workers"
    db.zincrby(roster, -31_000, db.zrange(roster, 0, 0)[0])  # as if that long had passed
    assert leased.stats().workers == 0
    leased.enable_listener()
    until(lambda: leased.stats().workers)
    leased.shutdown()
    assert not db.exists(roster)


def test_finished_tasks_are_settled_without_waiting_for_a_slow_one(
    leased, calls, gate, monkeypatch
):
    monkeypatch.setattr(batch, "START_WITHIN", 600)  # so that closing the batch does not do it
    monkeypatch.setattr(Pace, "wanted", lambda *_, **__: 100)
    leased.set_handler("mail", lambda info: gate(info) if info == "0" else calls(info))
    leased.add_tasks(("mail", PAST + n, str(n)) for n in range(100))
    leased.enable_listener(concurrency=2)
    calls.wait(99)
    until(lambda: leased.stats().running == 1)


def test_batches_stay_small_while_a_slow_task_is_recent_and_then_grow_again():
    pace, sizes = Pace(slots=1), []
    pace.claim_took(0.001)
    pace.batch_took(100, 0.02)
    for _ in range(100):
        sizes.append(pace.wanted(1, backlog=True))
        pace.batch_took(sizes[-1], sizes[-1] * 1e-6)
    assert (max(sizes[:5]) < 100, sizes[-1]) == (True, MOST_TASKS)


@pytest.mark.slow
def test_batches_grow_though_the_monotonic_clock_is_coarse(processes):
    program = """
import time
fine = time.monotonic
time.monotonic = lambda: fine() // 0.0156 * 0.0156
import antelope_scheduler as s
sizes = set()
s.set_handler("mail", lambda _: sizes.add(len(s.current_task()._batch)))
s.add_tasks(("mail", 10**12 + n, str(n)) for n in range(5000))
s.run_tasks()
assert max(sizes) > 100, sizes
"""
    assert processes.spawn([sys.executable, "-c", program]).wait(PATIENCE) == 0
