"""Lost and late replies, busy loops and signals, each at the worst moment."""

import asyncio
import threading
import time
from datetime import timedelta

import pytest

from antelope_scheduler import Limit, current_task
from antelope_scheduler.store.scripts import digest_of
from antelope_scheduler.store.signatures import Add

from ..support import KEY, PAST, now_ms, until
from ..support.proxy import Proxy

LATER = 5 * 10**12


def test_a_limit_that_keeps_opening_starves_no_other_handler(make, server, calls):
    with Proxy(server, 0.003) as slow:
        scheduler = make(slow.url)
        for name in "ab":
            scheduler.set_handler(name, lambda x: None, limit=Limit(concurrency=1))
        scheduler.set_handler("free", lambda x: calls(server.db.zcard(KEY)))
        scheduler.add_tasks(("ab"[n // 2000], PAST + n, str(n)) for n in range(4000))
        scheduler.enable_listener(concurrency=8)
        until(lambda: scheduler.get_task("b", "2005") is None)
        scheduler.add_task("free", timedelta(), "x")
        assert calls.wait(1)[0] > 3000
        scheduler.shutdown()


def test_a_blocked_loop_takes_no_slot_from_sync_tasks(leased, gate, calls, server):
    @leased.handler("blocking")
    async def blocking(info):
        gate(info)

    leased.set_handler("sync", calls)
    leased.add_task("blocking", 0, "first")
    leased.enable_listener(concurrency=3)
    gate.entered.wait(1)
    server.db.config_resetstat()
    leased.add_task("blocking", 1, "second")
    until(lambda: server.calls()["evalsha"] > 12)  # it has been claimed and handed back a few times
    leased.add_task("sync", 2, "x")
    assert (calls.wait(1), gate.entered) == (["x"], ["first"])
    gate.open()
    gate.entered.wait(2)


@pytest.mark.slow
def test_coroutines_start_on_a_loop_whose_passes_outlast_a_batch(make, server):
    async def main(scheduler):
        ran = asyncio.Queue()
        scheduler.set_handler("mail", ran.put)
        scheduler.add_task("mail", 0, "x")
        await scheduler.aio.enable_listener()
        for n in range(100):
            if not ran.empty():
                break
            time.sleep(0.045 + n % 3 / 100)
            await asyncio.sleep(0)
        await scheduler.aio.shutdown()
        return ran.qsize()

    with Proxy(server, 0.06) as slow:
        assert asyncio.run(main(make(slow.url))) == 1


def test_a_handler_that_cancels_every_other_asyncio_task_loses_no_slot(leased, calls):
    @leased.handler("mail")
    async def send(info):
        for task in asyncio.all_tasks() - {asyncio.current_task()}:
            task.cancel()
        calls(info)

    leased.add_tasks(("mail", PAST + n, str(n)) for n in range(500))
    assert leased.run_tasks() == len(calls) == 500


def test_a_worker_that_is_cut_off_tells_its_handler_and_does_not_call_it_done(make, own, calls):
    scheduler = make(own.url)

    @scheduler.handler("mail")
    def send(info):
        calls("started")
        if len(calls) == 1:
            until(lambda: current_task().cancelled)
            calls("gave up")

    scheduler.add_task("mail", 0, "x")
    scheduler.enable_listener(lease=0.3)
    calls.wait(1)
    own.kill()
    calls.wait(2)
    own.start()
    assert calls.wait(3) == ["started", "gave up", "started"]
    scheduler.shutdown()


@pytest.mark.slow
def test_after_a_stall_a_worker_lets_its_peers_renew_before_it_recovers(make, server, gate, calls):
    def hold_until(event):
        return lambda _: stalled.is_set() and event.wait(30)

    stalled, first_back, second_back = (threading.Event() for _ in range(3))
    with Proxy(server) as one, Proxy(server) as two:
        one.before_request, two.before_request = hold_until(first_back), hold_until(second_back)
        first, second = make(one.url), make(two.url)
        first.set_handler("mail", calls)
        second.set_handler("mail", gate)
        second.add_task("mail", 0, "x")
        second.enable_listener(lease=2)
        gate.entered.wait(1)
        first.enable_listener(maintenance_interval=0.05)
        stalled.set()
        time.sleep(2.5)  # the lease
        first_back.set()
        first.stats()
        time.sleep(0.3)
        second_back.set()
        gate.open()
        until(lambda: first.stats().running == 0)
        first.shutdown(), second.shutdown()
    assert calls == []


def test_a_claim_whose_reply_is_late_does_not_double_a_rate(make, proxy, calls):
    def delay_once(reply):
        if b"mail:0" in reply:
            proxy.before_reply = lambda _: None
            time.sleep(0.25)

    scheduler = make(proxy.url)
    scheduler.set_handler("mail", lambda _: calls(now_ms()), limit=Limit(rate=3, per=0.3))
    scheduler.add_tasks(("mail", PAST + n, str(n)) for n in range(6))
    proxy.before_reply = delay_once
    scheduler.enable_listener(concurrency=3)
    times = sorted(calls.wait(6))
    assert times[3] - times[0] >= 300


def test_batches_do_not_show_through_the_gentler_calls(leased, db):
    ran, answers = [], set()

    @leased.handler("mail")
    def send(info):
        ran.append(n := int(info))
        if n % 100 == 50:
            answers.add(("add", leased.add_task("mail", LATER, str(n + 1), replace=False)))
            answers.add(("remove", leased.remove_task("mail", str(n + 2), include_retries=False)))

    leased.add_tasks(("mail", PAST + n, str(n)) for n in range(1000))
    leased.run_tasks()
    assert ran == [n for n in range(1000) if n % 100 != 52]
    assert (answers, db.keys()) == ({("add", False), ("remove", True)}, [])


def test_tasks_whose_hand_back_got_no_reply_still_run_in_order(make, proxy, calls, db):
    scheduler = make(proxy.url)

    @scheduler.handler("mail")
    def send(info):
        calls(int(info))
        if info == "500":
            proxy.drop_reply_to(b"unstarted")
            assert proxy.dropped.wait(30)

    db.zadd(KEY, {f"other:{n}": -1 for n in range(100)} | {f"mail:{n}": n for n in range(3000)})
    scheduler.run_tasks()
    assert calls == list(range(3000))


def test_a_task_whose_move_got_no_reply_does_not_start(make, proxy, calls, db):
    scheduler = make(proxy.url)

    @scheduler.handler("mail")
    def send(info):
        calls(info)
        if info == "500":
            proxy.drop_reply_to(digest_of(Add).encode())
            scheduler.add_task("mail", LATER, "501")

    scheduler.add_tasks(("mail", PAST + n, str(n)) for n in range(1000))
    scheduler.run_tasks()
    assert (proxy.dropped.is_set(), "501" in calls, db.zcard(KEY)) == (True, False, 1)


def test_ctrl_c_as_run_tasks_starts_leaves_no_worker_behind(leased, monkeypatch, db):
    def interrupted(thread):
        start(thread)
        if thread.name == "antelope-dispatcher":
            raise KeyboardInterrupt

    start = threading.Thread.start
    monkeypatch.setattr(threading.Thread, "start", interrupted)
    leased.set_handler("mail", print)
    leased.add_task("mail", 0, "x")
    with pytest.raises(KeyboardInterrupt):
        leased.run_tasks()
    assert (leased._supervisor.running(), db.keys()) == ([], [KEY.encode()])


def test_an_exit_in_a_signal_handler_is_no_failure_of_the_running_task(processes, db):
    db.zadd(KEY, {"job:a": 0, "job:b": 1})
    code, _ = processes.run("""
        import signal
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))
        s.set_handler("job", lambda _: signal.raise_signal(signal.SIGTERM), retries=0)
        s.run_tasks()
    """)
    assert (code, db.zrange(KEY, 0, -1), db.keys()) == (7, [b"job:a", b"job:b"], [KEY.encode()])
