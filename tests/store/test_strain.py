"""Ordinary trouble loses nothing and stalls nothing: floods of failures, wrong clocks, big data."""

import logging
import socket
import subprocess
import time
from contextlib import suppress
from datetime import timedelta

import pytest
import redis

import antelope_scheduler
from antelope_scheduler import ScriptsRefused, current_task
from antelope_scheduler.store import tracebacks

from ..support import KEY, PAST, fail, now_ms, until
from ..support.proxy import Proxy
from ..support.servers import Server, cluster, sentinel


@pytest.fixture
def _quiet(monkeypatch):
    monkeypatch.setattr(logging.getLogger("antelope_scheduler"), "disabled", True)


@pytest.mark.slow
@pytest.mark.usefixtures("_quiet")
def test_no_failure_is_deleted_unless_a_limit_is_set(leased):
    leased.set_handler("mail", fail, retries=0)
    leased.add_tasks(("mail", PAST + n, str(n)) for n in range(25_000))
    leased.run_tasks()
    assert (leased.stats().failed, leased.stats().trimmed) == (25_000, 0)


def deep(info, depth=24):  # over 2 KB of traceback, however short the paths
    if depth % 2:
        return deep(info, depth - 1)
    if depth:
        return deep(info, depth - 1)
    raise ConnectionError(f"the mail server refused {info[:12]}")


@pytest.mark.usefixtures("_quiet")
def test_failures_cost_about_what_the_tasks_did_and_a_full_redis_can_retry_them(make, own):
    def used():
        return sum(own.db.memory_usage(key, samples=0) for key in own.db.scan_iter())

    scheduler = make(own.url)
    scheduler.set_handler("mail", deep, retries=0)
    scheduler.add_tasks(("mail", PAST + n, f"{n:<200}") for n in range(600))
    waiting = used()
    own.db.config_set("maxmemory", 1)
    scheduler.run_tasks()
    assert used() < 1.6 * waiting
    error = scheduler.get_task("mail", f"{7:<200}").error
    assert len(error) > 2000
    assert error.endswith(f"ConnectionError: the mail server refused {7:<12}\n")
    scheduler.pause()
    scheduler.pause("mail")
    assert scheduler.retry_failed() == 600
    scheduler.resume()
    scheduler.resume("mail")
    assert own.db.keys() == [KEY.encode()]


@pytest.mark.parametrize("error", ["", "E\n", "a\n  b\n\nc: " + "x" * 500, "\0 \\1\n\udc80 é\r\n"])
def test_any_error_is_kept(error):
    detail, shared = tracebacks.pack(3, error)
    expected = error.replace("\0", r"\x00").replace("\udc80", r"\udc80")
    assert tracebacks.unpack(b" " + detail, tracebacks.split_shared(shared)) == (3, expected)


def test_a_task_that_fails_for_good_again_has_one_record(make, atomic, db):
    schedulers = [make(atomic_claim=atomic) for _ in range(2)]
    for n, each in enumerate(schedulers * 2):
        each.set_handler("mail", lambda info, n=n: [][n] if n else fail(info), retries=0)
        each.add_task("mail", 0, "x")
        each.run_tasks()
    [failed] = each.list_tasks()
    assert "IndexError" in failed.error
    assert (each.purge_failed(), db.keys()) == (1, [])


def test_the_error_of_a_retry_that_node_took_is_forgotten(leased, db):
    leased.set_handler("mail", fail, retries=9, wait=600)
    db.zadd(KEY, {"RETRY-5:mail:x": 0, "RETRY-5:mail:kept": 1})
    true_time = time.time
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(time, "time", lambda: true_time() - 86_400)
        leased.run_tasks()
    leased.pause()
    db.zrem(KEY, "RETRY-6:mail:x")
    leased.run_tasks()
    assert leased.get_task("mail", "kept").error
    assert leased.remove_task("mail", "kept")
    leased.resume()
    assert db.keys() == []


@pytest.mark.parametrize("start", ["Worker(poll_interval=0.02).run()", "Worker().run_once()"])
def test_a_worker_whose_clock_is_a_day_ahead_runs_nothing_early(processes, leased, db, start):
    leased.declare_handler("job")
    leased.add_tasks([("job", timedelta(hours=1), "early"), ("job", timedelta(), "due")])
    worker = processes.start(
        f"""
        true_time = time.time
        time.time = lambda: true_time() + 86_400
        s.set_handler("job", lambda info: (note(info), 1 / 0), wait=600)
        s.add_schedule(s.Schedule("beat", "@yearly", "job", missed=s.Skip()))
        s.add_schedule(s.Schedule("hour", "@every 12h", "job", missed=s.Skip()))
        s.{start}
        """,
        stderr=subprocess.PIPE,
    )
    retry = until(lambda: db.zscore(KEY, "RETRY-1:job:due"))
    next_tick = until(lambda: leased.get_schedule("hour")).next_tick
    worker.terminate()
    assert "86400 s ahead of Redis's" in worker.communicate()[1]
    assert processes.notes() == ["due"]
    assert retry < now_ms() + 601_000
    assert next_tick.timestamp() <= time.time() + 12 * 3600


@pytest.mark.parametrize("listen", [True, False])
def test_a_thread_that_hangs_past_its_timeout_is_logged_once_with_its_stack(leased, caplog, listen):
    @leased.handler("export", timeout=0.01)
    def hang(info):
        until(lambda: caplog.records)
        until(lambda: not listen or leased.list_workers()[0].overdue == {"export"})
        assert current_task().cancelled

    leased.add_task("export", 0, "x")
    leased.enable_listener() if listen else leased.run_tasks()
    until(lambda: leased.stats().waiting == leased.stats().running == 0)
    [record] = caplog.records
    assert (record.levelname, record.handler) == ("ERROR", "export")
    assert "past its 0.01 s timeout" in record.message and "in hang" in record.message


@pytest.mark.slow
def test_a_large_task_crosses_a_slow_link_and_fails_without_crossing_it_again(make, proxy, db):
    scheduler = make(proxy.url + "?socket_timeout=2")
    scheduler.set_handler("mail", fail, wait=600)
    scheduler.add_task("mail", 0, "small")
    scheduler.run_tasks()  # This has sent the scripts, which must not count below.
    # Sending takes longer than the timeout. The end goes at full speed, as it leaves the system's
    # buffers only when the client is already waiting for the reply.
    proxy.before_request = lambda data: time.sleep(len(data) / 2e6 if proxy.sent < 6e6 else 0)
    scheduler.add_task("mail", 0, "x" * 15 * 2**20)
    assert proxy.sent < 16 * 2**20  # It did not time out and begin again.
    proxy.sent = 0
    assert scheduler.run_tasks() == 1
    assert (proxy.sent < 100_000, make().get_task("mail", "x" * 15 * 2**20).attempt) == (True, 2)


def test_large_foreign_tasks_are_not_read_by_a_worker(make, proxy, calls, db):
    db.zadd(KEY, {f"other:{n}{'x' * 2**20}": n // 10 for n in range(30)})
    scheduler = make(proxy.url)
    scheduler.set_handler("mail", calls)
    scheduler.enable_listener(poll_interval=0.01)
    for n in range(1, 4):
        scheduler.add_task("mail", timedelta(), str(n))
        calls.wait(n)
    assert proxy.received < 200_000


@pytest.mark.parametrize("age", [0, 20, 1000], ids=lambda ms: f"{ms} ms old")
def test_a_task_that_arrives_behind_newer_foreign_ones_is_found(scheduler, calls, db, age):
    scheduler.set_handler("mail", calls)
    db.zadd(KEY, {f"other:{n}": n for n in range(20_000)})
    scheduler.enable_listener(poll_interval=600)
    for n in range(1, 8, 2):
        db.zadd(KEY, {f"other:new {n}": (due := now_ms())})
        scheduler.add_task("mail", timedelta(), f"ahead {n}")
        calls.wait(n)
        db.zremrangebyrank(KEY, 0, 5)  # so the count of those behind does not give it away
        scheduler.add_task("mail", due - age, f"behind {n}")
        until(lambda n=n: len(calls) == n + 1, timeout=3.5)  # a full sweep would rest for 4 s


def test_pages_are_bounded_by_bytes(make, proxy, db, atomic):
    db.zadd(KEY, {f"a:{n}": n for n in range(700)})
    db.zadd(KEY, {f"a:{n:0{2**19}}": 1000 + n for n in range(80)})
    largest = before = 0
    for _ in make(proxy.url, atomic_claim=atomic).list_tasks():
        largest, before = max(largest, proxy.received - before), proxy.received
    assert largest < (3 if atomic else 26) * 2**19 + 50_000


def test_listing_while_removing_reads_each_task_about_once(make, proxy, db):
    db.zadd(KEY, {f"mail:{n:0100}": 5 for n in range(20_000)})
    listed = []
    for task in make(proxy.url).list_tasks():
        listed.append(f"mail:{task.task_info}")
        if int(task.task_info) % 1000 == 999:
            db.zrem(KEY, *listed[-900:])  # some stay, so the front is no place to go on from
    assert len(listed) == 20_000
    assert proxy.received < 1.5 * 20_000 * 120


def test_the_number_of_handlers_adds_nothing_to_a_claim(make, proxy, calls):
    scheduler = make(proxy.url)
    for n in range(3000):
        scheduler.set_handler(f"handler-{n}", calls)
    scheduler.enable_listener()
    for n in range(1, 12):
        proxy.sent *= n > 2
        scheduler.add_task(f"handler-{n}", 0, "x")
        calls.wait(n)
    assert proxy.sent < 10 * 10_000  # the names alone are 36 kB


def test_it_works_where_scripts_may_not_ask_for_the_time(make, own, calls):
    rules = "+@read +@write +@scripting +@pubsub +@transaction +@connection"
    own.db.execute_command("ACL", "SETUSER", "app", "on", ">pw", "~*", "&*", *rules.split())
    scheduler = make(own.url.replace("//", "//app:pw@"))
    scheduler.set_handler("mail", lambda info: calls(scheduler.stats().longest_running_age))
    scheduler.enable_listener()
    scheduler.add_task("mail", 0, "x")
    assert 0 <= calls.wait(1)[0] < 30


@pytest.mark.parametrize("text", [b"unsupported command 'EVALSHA'", b"command not supported"])
def test_a_proxy_that_knows_no_scripts_gets_the_way_out(make, proxy, text):
    proxy.rewrite_reply = lambda data: b"-ERR %b\r\n" % text if b"NOSCRIPT" in data else data
    scheduler = make(proxy.url)
    scheduler.declare_handler("mail")
    redis.Redis.from_url(proxy.url).script_flush()
    for call in (scheduler.enable_listener, lambda: scheduler.add_task("mail", 0, "x")):
        with pytest.raises(ScriptsRefused, match="atomic_claim=False"):
            call()


def test_configure_stays_on_the_fake(fake_scheduler, server):
    antelope_scheduler.configure(server.url, key="app")
    antelope_scheduler.declare_handler("mail")
    antelope_scheduler.add_task("mail", 0, "x")
    assert (antelope_scheduler.stats().waiting, server.db.keys()) == (1, [])


def test_the_parking_member_is_no_task(scheduler, calls, db, caplog):
    scheduler.set_handler("mail", calls)
    db.zadd(KEY, {"": -1, "mail:x": 5})
    stats = scheduler.stats()
    assert (stats.waiting, stats.due, stats.node_parked) == (1, 1, True)
    assert [task.task_info for task in scheduler.list_tasks()] == ["x"]
    with db.pubsub() as node:
        node.subscribe("SchedulerUtil")
        node.get_message(timeout=30)
        scheduler.enable_listener()
    calls.wait(1)
    assert (scheduler.stats().oldest_due_age, caplog.records) == (None, [])


def test_a_replica_that_has_lost_its_primary_is_left(make, server):
    with (
        Server(tcp=True) as primary,
        Server(f"replicaof 127.0.0.1 {primary.port}") as stale,
        Proxy(stale) as address,
    ):
        scheduler = make(address.url)
        scheduler.declare_handler("mail")
        scheduler.get_task("mail", "x")
        primary.kill()
        until(lambda: stale.db.info("replication")["master_link_status"] == "down")
        stale.db.config_set("replica-serve-stale-data", "no")
        with pytest.raises(redis.RedisError, match="MASTER"):
            scheduler.get_task("mail", "x")
        address.target = server.socket
        assert scheduler.get_task("mail", "x") is None


def test_a_connect_that_hangs_is_given_up_within_the_limit(make):
    with socket.create_server(("127.0.0.1", 0), backlog=0) as deaf:
        address = deaf.getsockname()
        fillers = [socket.socket() for _ in range(3)]
        for each in fillers:
            each.setblocking(False)
            each.connect_ex(address)
        client = redis.Redis(*address, socket_connect_timeout=600, socket_timeout=600)
        with pytest.raises(redis.TimeoutError):
            make(client=client)._store.with_time_limit(0.05).link.call("PING")
        for each in fillers:
            each.close()


def fail_over(watcher):
    with suppress(redis.ResponseError):  # it has not heard from the replica yet
        return watcher.execute_command("SENTINEL", "FAILOVER", "main")


@pytest.mark.slow
@pytest.mark.parametrize("finder", ["the user's client", "our own"])
def test_after_a_planned_failover_no_add_goes_to_the_old_primary(make, finder):
    with sentinel() as (client, primary, replica):
        scheduler = make(client=client)
        scheduler.declare_handler("mail")
        scheduler.add_task("mail", 0, "before")
        watcher = client.connection_pool.sentinel_manager
        until(lambda: replica.db.zcard(KEY))
        until(lambda: fail_over(watcher.sentinels[0]))
        until(lambda: watcher.discover_master("main")[1] == replica.port)
        client.ping() if finder != "our own" else scheduler._store.link.connect().disconnect()
        assert primary.db.info("replication")["role"] == "master"  # it would still take the add
        scheduler.add_task("mail", 1, "after")
        assert replica.db.zrange(KEY, 0, -1) == [b"mail:before", b"mail:after"]


@pytest.mark.slow
def test_a_busy_node_elsewhere_in_the_cluster_stops_no_add(make):
    with cluster() as nodes:
        client = redis.RedisCluster("127.0.0.1", nodes[0].port)
        others = [node for node in nodes if node.port != client.get_node_from_key(KEY).port]
        for node in others:
            node.db.config_set("lua-time-limit", 1)
            spinning = node.db.connection_pool.get_connection()
            spinning.send_command("EVAL", "while true do end", 0)
        for _ in range(5):  # each starts from no knowledge of the slots
            scheduler = make(client=client)
            scheduler.declare_handler("mail")
            scheduler.add_task("mail", timedelta(), "x")
