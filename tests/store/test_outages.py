"""Redis misbehaving."""

import logging
import signal
import time
from datetime import timedelta

import pytest
import redis

from antelope_scheduler import Schedule, ScriptsRefused, Skip, Worker
from antelope_scheduler.store.scripts import digest_of
from antelope_scheduler.store.signatures import Claim, Settle
from antelope_scheduler.worker.batch import Batch

from ..support import KEY, PAST, fail, now_ms, our_threads, until
from ..support.proxy import Proxy
from ..support.servers import Server, replicated, sentinel


def subscribers(db):
    return db.pubsub_numsub("SchedulerUtil")[0][1]


@pytest.mark.slow
def test_a_swallowed_subscription_is_covered_by_polling_and_rebuilt(make, proxy, calls, db):
    scheduler = make(proxy.url)
    scheduler.set_handler("mail", calls)
    scheduler.enable_listener(poll_interval=0.05)
    proxy.swallow(lambda link: link.subscribed)
    [before] = db.client_list("pubsub")
    scheduler.add_task("mail", 0, "x")
    calls.wait(1)
    until(lambda: {client["id"] for client in db.client_list("pubsub")} - {before["id"]})


@pytest.mark.slow
def test_idle_for_longer_than_the_timeouts(make, own, calls, caplog):
    own.db.config_set("timeout", 1)
    scheduler = make(own.url + "?socket_timeout=1")
    scheduler.set_handler("mail", calls)
    scheduler.enable_listener(poll_interval=600, maintenance_interval=600)
    until(lambda: scheduler.stats().workers)
    # The server has closed the dispatcher's connection.
    until(lambda: len(own.db.client_list("normal")) <= 2)
    scheduler.add_task("mail", 0, "x")
    assert (calls.wait(1), caplog.records) == (["x"], [])


def test_three_restarts_and_a_script_flush(make, own, calls):
    scheduler = make(own.url)
    scheduler.set_handler("mail", lambda info: (time.sleep(0.001), calls(info)))
    scheduler.enable_listener(concurrency=2, poll_interval=600)
    for step, fault in enumerate([own.restart] * 3 + [own.db.script_flush]):
        scheduler.add_tasks(("mail", 0, f"{step}.{n}") for n in range(200))
        calls.wait(step * 200 + 20)
        fault()
    calls.wait(800)
    assert scheduler.shutdown()
    assert len(set(calls)) == len(calls) == 800
    assert own.db.keys() == []


def test_an_outage_logs_a_few_lines_and_does_not_hold_up_shutdown(make, own, caplog):
    scheduler = make(own.url)
    scheduler.set_handler("mail", print)
    scheduler.enable_listener(poll_interval=0.01, maintenance_interval=0.01, drain_timeout=600)
    own.kill()
    with pytest.raises(redis.ConnectionError):
        scheduler.add_task("mail", 0, "x")
    with pytest.raises(redis.ConnectionError):
        scheduler.run_tasks()
    until(lambda: len(caplog.records) >= 2)
    [worker] = scheduler._supervisor.running()
    until(lambda: worker._services[0]._outage._failures > 4)
    assert scheduler.shutdown()
    assert (len(caplog.messages), our_threads()) == (len(set(caplog.messages)), [])


def test_a_result_waits_out_an_outage(make, own, gate, atomic, caplog):
    scheduler = make(own.url, atomic_claim=atomic)
    scheduler.set_handler("mail", lambda info: (gate(info), fail(info)), wait=600)
    scheduler.add_task("mail", 0, "x")
    scheduler.enable_listener()
    gate.entered.wait(1)
    own.kill()
    gate.open()
    until(lambda: "Claiming and settling tasks failed" in caplog.text)
    own.start()
    assert scheduler.shutdown()
    assert own.db.zrange(KEY, 0, -1) == [b"RETRY-1:mail:x"]


def test_a_primary_demoted_under_open_sockets(make, calls, atomic):
    with replicated() as (old, new), Proxy(old) as address:
        scheduler = make(address.url, atomic_claim=atomic)
        scheduler.set_handler("mail", calls)
        scheduler.enable_listener(poll_interval=0.05)
        scheduler.add_task("mail", 0, "before")
        calls.wait(1)
        until(lambda: scheduler.stats().running == 0)
        old.db.set("marker", 1)
        until(lambda: new.db.get("marker"))
        new.db.replicaof("NO", "ONE")
        old.db.replicaof("127.0.0.1", new.port)
        address.target = new.socket
        new.db.zadd(KEY, {"mail:from elsewhere": 0})
        calls.wait(2)
        scheduler.add_task("mail", 0, "after")
        assert calls.wait(3) == ["before", "from elsewhere", "after"]
        scheduler.shutdown()


@pytest.mark.slow
def test_a_sentinel_failover(make, calls, gate):
    with sentinel() as (client, primary, replica):
        scheduler = make(client=client)
        scheduler.set_handler("mail", calls)
        scheduler.set_handler("slow", gate)
        scheduler.add_tasks([("slow", 0, "running"), ("mail", 1, "waiting")])
        scheduler.enable_listener()
        gate.entered.wait(1)
        primary.db.set("marker", 1)
        until(lambda: replica.db.get("marker"))
        primary.kill()
        gate.open()
        calls.wait(1)
        until(lambda: subscribers(replica.db))
        scheduler.add_task("mail", 0, "after")
        assert calls.wait(2) == ["waiting", "after"]
        assert scheduler.shutdown()
        assert (gate.entered, replica.db.keys()) == (["running"], [b"marker"])


def test_a_full_redis_refuses_adds_but_drains_and_keeps_retries(make, own, calls):
    scheduler = make(own.url)
    scheduler.set_handler("mail", lambda info: (calls(info), info == "7" and fail(info)), wait=600)
    scheduler.set_handler("slow", lambda info: time.sleep(0.8))
    scheduler.add_tasks(
        [*(("mail", PAST + n, str(n)) for n in range(3000)), ("slow", PAST + 1500, "x")]
    )
    own.db.zadd(KEY, {"other:x": PAST + 2000})
    own.db.config_set("maxmemory", 1)
    with pytest.raises(redis.exceptions.OutOfMemoryError):
        scheduler.add_task("mail", 0, "x")
    scheduler.enable_listener(lease=2)
    calls.wait(3000)
    assert scheduler.shutdown()
    assert calls == [str(n) for n in range(3000)]
    assert own.db.zrange(KEY, 0, -1) == [b"other:x", b"RETRY-1:mail:7"]
    assert scheduler.remove_task("mail", "7")
    assert own.db.keys() == [KEY.encode()]


def test_a_full_redis_drains_in_plain_mode_too(make, own, calls, caplog):
    scheduler = make(own.url, atomic_claim=False)
    scheduler.set_handler("mail", lambda info: (calls(info), fail(info)))
    scheduler.add_tasks([("mail", 0, "a"), ("mail", 1, "b")])
    scheduler.add_schedule(Schedule("s", "@daily", "mail", missed=Skip()))
    own.db.config_set("maxmemory", 1)
    assert scheduler.run_tasks() == 2
    assert "Redis is full" in caplog.text


@pytest.mark.parametrize("count", [1, 3000], ids=["records", "bulk"])
@pytest.mark.parametrize("script", [Claim, Settle])
def test_a_reply_is_dropped(make, proxy, calls, db, script, count):
    scheduler, last = make(proxy.url), str(count - 1)
    digest = digest_of(script).encode()

    @scheduler.handler("mail", wait=600)
    def send(info):
        calls(info)
        if info == "10":
            proxy.drop_reply_to(digest)
        if info == last:
            fail(info)

    for _ in range(2):  # the first round has the server learn the scripts
        calls.clear()
        db.flushall()
        db.zadd(KEY, {f"mail:{n}": n for n in range(count)})
        proxy.drop_reply_to(digest)
        scheduler.enable_listener(lease=600, poll_interval=600)
        calls.wait(count)
        assert scheduler.shutdown()
    assert proxy.dropped.is_set()
    assert calls == [str(n) for n in range(count)]
    assert db.zrange(KEY, 0, -1) == [f"RETRY-1:mail:{last}".encode()]
    assert scheduler.stats().running == 0


def as_user(server, rules):
    server.db.execute_command("ACL", "SETUSER", "app", "on", ">secret", "~*", *rules.split())
    return server.url.replace("//", "//app:secret@")


def test_without_channels_it_polls_and_warns_once(make, own, calls, caplog, atomic):
    scheduler = make(as_user(own, "+@all resetchannels"), atomic_claim=atomic)
    scheduler.set_handler("mail", calls)
    scheduler.enable_listener(poll_interval=0.02)
    for n in range(1, 4):
        scheduler.add_task("mail", timedelta(), str(n))
        calls.wait(n)
    [warning] = caplog.messages
    assert "refuses the channel" in warning


def test_without_dangerous_commands(make, own, calls, caplog):
    scheduler = make(as_user(own, "+@all -@dangerous allchannels"))
    scheduler.set_handler("mail", calls)
    scheduler.enable_listener(poll_interval=600)
    scheduler.add_task("mail", 0, "x")
    assert (calls.wait(1), caplog.messages) == (["x"], [])


def test_refused_scripts_name_both_ways_out(make, own):
    with Server('rename-command EVAL ""', 'rename-command EVALSHA ""') as renamed:
        for url in (as_user(own, "+@all -@scripting allchannels"), renamed.url):
            scheduler = make(url)
            for start in (scheduler.run_tasks, scheduler.enable_listener, Worker(scheduler).run):
                with pytest.raises(ScriptsRefused, match=r"Allow EVAL.*atomic_claim=False"):
                    start()


def test_an_eviction_policy_gets_one_warning(make, own, caplog):
    own.db.config_set("maxmemory-policy", "allkeys-lru")
    scheduler = make(own.url)
    for _ in range(2):
        scheduler.enable_listener()
        scheduler.shutdown()
    [(_, level, message)] = caplog.record_tuples
    assert (level, "allkeys-lru" in message) == (logging.WARNING, True)


def test_a_decoding_client_survives_a_member_that_is_not_utf8(make, server, calls, atomic):
    client = redis.Redis.from_url(server.url, decode_responses=True)
    scheduler = make(client=client, atomic_claim=atomic)
    scheduler.set_handler("mail", calls)
    server.db.zadd(KEY, {"mail:a": 1, b"mail:\xfe": 2, "mail:é": now_ms()})
    scheduler.run_tasks()
    assert calls == ["a", "é"]


@pytest.mark.slow
def test_a_silently_dead_connection_does_not_cost_a_lease(make, proxy, calls, caplog):
    scheduler, rival = make(proxy.url + "?socket_timeout=60"), make()
    scheduler.set_handler("mail", lambda info: (calls(info), time.sleep(7)))
    scheduler.add_task("mail", 0, "x")
    scheduler.enable_listener(lease=6, maintenance_interval=600)
    calls.wait(1)
    until(lambda: rival.stats().workers)
    proxy.swallow(lambda link: not link.subscribed)
    rival.enable_listener(maintenance_interval=0.05)
    until(lambda: rival.stats().running == 0)
    assert "Recovered" not in caplog.text
    proxy.close()


@pytest.mark.slow
def test_a_silent_redis_does_not_hold_up_a_stop(processes, server):
    worker = processes.start(f"""
        import redis
        s.configure(client=redis.Redis(unix_socket_path={server.socket!r}, socket_timeout=600))
        s.set_handler("job", note)
        s.Worker(drain_timeout=0.1, poll_interval=0.01).run()
    """)
    until(lambda: subscribers(server.db) and server.db.keys())
    server.process.send_signal(signal.SIGSTOP)
    try:
        assert processes.stop(worker) == [0]
    finally:
        server.process.send_signal(signal.SIGCONT)


def test_run_tasks_does_not_end_before_a_task_that_went_back_unstarted(
    scheduler, calls, monkeypatch
):
    def fill_once_too_late(batch, *arguments):
        monkeypatch.setattr(Batch, "fill", fill)
        batch.fill(*arguments)
        batch.forbid_starts_after(0)

    fill = Batch.fill
    monkeypatch.setattr(Batch, "fill", fill_once_too_late)
    scheduler.set_handler("mail", calls)
    scheduler.add_task("mail", 0, "x")
    assert (scheduler.run_tasks(), calls) == (1, ["x"])
