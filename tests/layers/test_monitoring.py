"""Metrics and the health endpoint."""

import asyncio
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime, timedelta

import pytest
import redis
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from antelope_scheduler import Coalesce, InvalidType, InvalidValue, Limit, Postpone, Schedule
from antelope_scheduler.monitoring import Monitor

from ..support import fail, http, our_threads, until
from ..support.proxy import Proxy
from ..support.servers import Server, cluster, sentinel


def parse(text):
    """Each sample by its name and its labels' values. No metric or sample may come twice."""
    families = list(text_string_to_metric_families(text))
    samples = [sample for family in families for sample in family.samples]
    found = {
        (sample.name.removeprefix("antelope_scheduler_"), *sample.labels.values()): sample.value
        for sample in samples
    }
    assert (len(found), len({family.name for family in families})) == (len(samples), len(families))
    return found


def scrape(port, query=""):
    return parse(http(port, "/metrics" + query)[1])


def collect(registry):
    return parse(generate_latest(registry).decode())


def test_metrics(leased, calls, gate):
    awkward = 'a"b\\\n{}'
    leased.set_handler(awkward, calls)
    leased.set_handler("bad", fail, retries=1, wait=0)
    leased.set_handler("slow", gate)
    with Monitor(leased) as monitor:
        port = monitor.serve(0)
        leased.add_tasks([(awkward, 0, "x"), (awkward, 0, "y"), ("bad", 0, "x")])
        leased.run_tasks()
        leased.run_tasks()
        leased.add_tasks([("slow", 0, "x"), ("slow", timedelta(minutes=-1), "y")])
        leased.enable_listener()
        gate.entered.wait(1)
        found = scrape(port)
        assert http(port, "/")[0] == 404
    gate.open()
    assert found["attempts_total", awkward, "done"] == 2
    assert found["attempts_total", "bad", "retry"] == found["attempts_total", "bad", "failed"] == 1
    assert found["attempt_duration_seconds_count", "bad"] == 2
    assert [found["tasks", state] for state in ("waiting", "due", "running", "failed")] == [1] * 4
    assert found["oldest_due_age_seconds",] >= 60
    assert found["longest_running_age_seconds",] > 0
    assert leased._registry.snapshot().observers == ()


@pytest.mark.slow
@pytest.mark.parametrize("trouble", ["timeout", "event loop", "schedules"])
def test_health_fails_while_something_is_stuck(leased, gate, trouble):
    async def blocking(info):
        gate(info)
        await asyncio.sleep(0)

    leased.set_handler("timeout", gate, timeout=0.01)
    leased.set_handler("event loop", blocking)
    with Monitor(leased, stall_after=1.5) as monitor:
        port = monitor.serve(0)
        assert http(port, "/healthz") == (503, "no worker is running\n")
        leased.enable_listener(poll_interval=0.1)
        assert http(port, "/healthz") == (200, "ok\n")
        if trouble == "schedules":
            start = datetime.now(UTC) - timedelta(days=1)
            leased.declare_handler("x")
            leased.add_schedule(
                Schedule("s", "@daily", "x", missed=Coalesce(), payload=gate, start_at=start)
            )
        else:
            leased.add_task(trouble, 0, "x")
        until(lambda: trouble in http(port, "/healthz")[1])
        assert http(port, "/healthz")[0] == 503
        gate.open()
        until(lambda: http(port, "/healthz")[0] == 200)


@pytest.mark.slow
@pytest.mark.slow
def test_health_stays_green_while_redis_is_away(make, server, calls, caplog):
    with Proxy(server) as proxy:
        scheduler = make(proxy.url + "?socket_timeout=2.5")
        scheduler.set_handler("mail", calls)
        scheduler.add_task("mail", 0, "x")
        scheduler.enable_listener(poll_interval=0.05, maintenance_interval=0.05)
        # The pump must have its connection by now, as only existing ones are swallowed.
        calls.wait(1)
        until(lambda: scheduler.stats().running == 0)
        with Monitor(scheduler, stall_after=1.5) as monitor:
            port = monitor.serve(0)
            proxy.stop_accepting()
            proxy.swallow()
            statuses = set()
            until(lambda: statuses.add(http(port, "/healthz")[0]) or "Claiming" in caplog.text)
            proxy.close()
            assert scrape(port) == {("redis_up",): 0}
            assert statuses == {200}


def test_health_names_a_handler_that_hangs_past_its_timeout(leased, gate, calls):
    leased.set_handler("export", gate, timeout=0.01)
    leased.set_handler("mail", calls, timeout=60)
    with Monitor(leased) as monitor:
        port = monitor.serve(0)
        leased.add_tasks([("mail", 0, "x"), ("export", 1, "x")])
        leased.enable_listener()
        until(lambda: http(port, "/healthz") == (503, "handler 'export' is past its timeout\n"))
        gate.open()
        until(lambda: http(port, "/healthz") == (200, "ok\n"))


def test_lateness_runs_from_the_due_time_to_the_start(scheduler):
    scheduler.set_handler("mail", lambda info: None)
    scheduler.set_handler("slow", lambda info: time.sleep(0.2))
    with Monitor(scheduler) as monitor:
        scheduler.add_tasks([("mail", timedelta(seconds=-s), str(s)) for s in (60, 1000, 9000)])
        scheduler.add_task("mail", 0, "at once")
        before = time.time()
        scheduler.add_task("slow", before * 1000, "x")
        scheduler.run_tasks()
        elapsed = time.time() - before
        found = collect(monitor.registry)
    bounds = ("30.0", "120.0", "600.0", "3600.0", "+Inf")
    assert [found["attempt_lateness_seconds_bucket", "mail", le] for le in bounds] == [
        0,
        1,
        1,
        2,
        3,
    ]
    assert found["attempt_lateness_seconds_sum", "mail"] == pytest.approx(10_060, abs=30)
    assert found["attempt_duration_seconds_count", "mail"] == 4
    assert found["attempt_duration_seconds_sum", "slow"] >= 0.2
    assert found["attempt_duration_seconds_bucket", "slow", "0.1"] == 0
    assert found["attempt_lateness_seconds_sum", "slow"] <= elapsed - 0.2


def test_a_clock_that_steps_back_gives_no_negative_lateness(leased, monkeypatch):
    now = time.time
    leased.set_handler("mail", lambda info: monkeypatch.setattr(time, "time", lambda: now() - 60))
    with Monitor(leased) as monitor:
        leased.add_task("mail", timedelta(), "x")
        leased.run_tasks()
        assert collect(monitor.registry)["attempt_lateness_seconds_sum", "mail"] == 0


def test_counts_are_exact_under_threads_and_scrapes(leased, calls):
    leased.set_handler("mail", calls)
    leased.add_tasks(("mail", timedelta(), str(n)) for n in range(10_000))
    with Monitor(leased) as monitor:
        leased.enable_listener(concurrency=8)
        until(lambda: collect(monitor.registry) and len(calls) == 10_000)
        leased.shutdown()
        found = collect(monitor.registry)
    assert found["attempts_total", "mail", "done"] == 10_000
    assert found["attempt_duration_seconds_bucket", "mail", "+Inf"] == 10_000
    assert found["attempt_lateness_seconds_count", "mail"] == 10_000


def test_attempts_are_counted_when_redis_cannot_give_their_due_time(leased, monkeypatch):
    def away(*_):
        raise redis.ConnectionError

    monkeypatch.setattr("antelope_scheduler.worker.batch.Batch.score", away)
    leased.set_handler("mail", lambda info: None)
    with Monitor(leased) as monitor:
        leased.add_task("mail", timedelta(), "x")
        leased.run_tasks()
        found = collect(monitor.registry)
    assert found["attempts_total", "mail", "done"] == 1
    assert found["attempt_lateness_seconds_count", "mail"] == 0


def test_a_postponed_attempt_has_its_own_outcome(leased):
    @leased.handler("mail")
    def later(info):
        raise Postpone(timedelta(hours=1))

    with Monitor(leased) as monitor:
        leased.add_task("mail", 0, "x")
        leased.run_tasks()
        assert collect(monitor.registry)["attempts_total", "mail", "postponed"] == 1


def test_limits_show_the_use_of_all_workers_against_their_numbers(make, gate, calls):
    worker, watcher = make(), make()
    for scheduler in (worker, watcher):
        for name in ("mail", "sms"):
            scheduler.set_handler(name, gate, limit=Limit("api", concurrency=2, rate=9, per=600))
        scheduler.set_handler("report", calls, limit=Limit(rate=5, per=600))
    worker.add_tasks([("report", 0, "x"), ("mail", 1, "x"), ("sms", 2, "x"), ("sms", 3, "y")])
    worker.enable_listener(concurrency=4)
    gate.entered.wait(2)
    with Monitor(watcher) as monitor:
        found = collect(monitor.registry)
    gate.open()
    assert {key: value for key, value in found.items() if key[0].startswith("limit")} == {
        ("limit_used", "concurrency", "api"): 2,
        ("limit_allowed", "concurrency", "api"): 2,
        ("limit_used", "rate", "api"): 2,
        ("limit_allowed", "rate", "api"): 9,
        ("limit_used", "rate", "report"): 1,
        ("limit_allowed", "rate", "report"): 5,
    }


def test_a_limit_by_value_shows_only_its_total(leased, gate):
    leased.set_handler("hook", gate, limit=Limit(concurrency=1, rate=9, by="tenant"))
    leased.add_tasks(("hook", 0, f'{{"tenant":{n}}}') for n in range(3))
    leased.enable_listener(concurrency=4)
    gate.entered.wait(3)
    with Monitor(leased) as monitor:
        found = collect(monitor.registry)
    gate.open()
    limits = {key: value for key, value in found.items() if key[0].startswith("limit")}
    assert limits == {("limit_used", "concurrency", "hook"): 3}


def test_trimmed_failures_and_skipped_ticks_are_counted(make):
    scheduler = make(max_failed=1)
    scheduler.set_handler("bad", fail, retries=0)
    scheduler.add_tasks(("bad", 0, str(n)) for n in range(4))
    scheduler.run_tasks()
    scheduler.declare_handler("report")
    schedule = Schedule("s", "@daily", "report", missed=Coalesce(), overlap="skip")
    for day in range(4):
        scheduler.materialize_due(schedule, datetime.now(UTC) + timedelta(days=day))
    with Monitor(scheduler) as monitor:
        found = collect(monitor.registry)
    assert (found["trimmed_failures_total",], found["tasks", "failed"]) == (3, 1)
    assert found["skipped_ticks",] == 2


def test_name_filters_return_gauges_and_counts(leased, calls):
    leased.set_handler("mail", calls)
    with Monitor(leased) as monitor:
        port = monitor.serve(0)
        leased.add_task("mail", timedelta(), "x")
        leased.run_tasks()
        everything = scrape(port)
        for name in {key[0] for key in everything}:
            found = scrape(port, f"?name[]=antelope_scheduler_{name}")
            assert found == {key: value for key, value in everything.items() if key[0] == name}
    assert ("redis_up",) in everything


def test_two_queues_share_a_registry(make, calls):
    registry, one, two = CollectorRegistry(), make(key="one"), make(key="two")
    with Monitor(two, registry=registry):
        with Monitor(one, registry=registry) as first:
            for count, scheduler in enumerate((one, two), 1):
                scheduler.set_handler("mail", calls)
                scheduler.add_tasks(("mail", 0, str(n)) for n in range(count))
                scheduler.run_tasks()
            two.pause()
            found = collect(registry)
            assert [found["attempts_total", "mail", "done", q] for q in ("one", "two")] == [1, 2]
            assert (found["paused", "one"], found["paused", "two"]) == (0, 1)
        first.close()
        assert collect(registry)["attempts_total", "mail", "done"] == 2
    with Monitor(one, registry=registry):
        assert collect(registry)["paused",] == 0


def test_queues_of_one_key_need_names(make, own):
    with Monitor(make(), name="eu") as first:
        assert collect(first.registry)["redis_up", "eu"] == 1
        with pytest.raises(InvalidValue, match=r"'eu' already.*name="):
            Monitor(make(own.url), registry=first.registry, name="eu")
        with pytest.raises(InvalidType, match="name"):
            Monitor(make(), name=7)
        with Monitor(make(own.url), registry=first.registry, name="us"):
            own.kill()
            found = collect(first.registry)
    assert (found["redis_up", "eu"], found["redis_up", "us"]) == (1, 0)


MULTIPROCESS = """
from datetime import timedelta
from prometheus_client import CollectorRegistry, generate_latest, multiprocess
from antelope_scheduler.monitoring import Monitor

registry = CollectorRegistry(auto_describe=True, support_collectors_without_names=True)
multiprocess.MultiProcessCollector(registry)
queues = [s.Scheduler(key=key) for key in {keys}]
monitors = [Monitor(queue, registry=registry) for queue in queues]
alone = Monitor(queues[0])
for queue in queues:
    queue.set_handler("mail", lambda info: None)
    queue.add_tasks(("mail", timedelta(), str(n)) for n in range(200))
    queue.enable_listener(concurrency=4)
    while (stats := queue.stats()).waiting or stats.running:
        time.sleep(0.01)
    queue.shutdown()
open("all", "wb").write(generate_latest(registry))
open("alone", "wb").write(generate_latest(alone.registry))
"""


@pytest.mark.parametrize("keys", [["one"], ["one", "two"]], ids=len)
def test_a_multiprocess_registry_counts_each_attempt_once(processes, keys):
    processes.env["PROMETHEUS_MULTIPROC_DIR"] = str(processes.folder)
    for _ in range(2):
        assert processes.run(MULTIPROCESS.format(keys=keys)) == (0, "")
    found, alone = (parse((processes.folder / name).read_text()) for name in ("all", "alone"))
    for queue in [[key] for key in keys] if len(keys) > 1 else [[]]:
        assert found["attempts_total", "mail", "done", *queue] == 400
        assert found["attempt_duration_seconds_count", "mail", *queue] == 400
        assert found["attempt_lateness_seconds_count", "mail", *queue] == 400
        assert found["redis_up", *queue] == 1
    assert alone["attempts_total", "mail", "done"] == 200


@contextmanager
def frozen(pids):
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        for pid in pids:
            os.kill(pid, signal.SIGCONT)


@contextmanager
def one_server():
    with Server(tcp=True) as server:
        yield redis.Redis("127.0.0.1", server.port, socket_timeout=60), [server.process.pid]


@contextmanager
def with_its_sentinel():
    with sentinel() as (client, primary, _):
        [watcher] = client.connection_pool.sentinel_manager.sentinels
        yield client, [primary.process.pid, watcher.info("server")["process_id"]]


@contextmanager
def whole_cluster():
    with cluster() as nodes:
        yield redis.RedisCluster("127.0.0.1", nodes[0].port), [node.process.pid for node in nodes]


@pytest.mark.slow
@pytest.mark.parametrize("deployment", [one_server, with_its_sentinel, whole_cluster])
def test_frozen_redis_is_reported_down_within_two_seconds(make, deployment):
    registry, keys = CollectorRegistry(), ("one", "two", "three")
    with deployment() as (client, pids), ExitStack() as stack, ThreadPoolExecutor(50) as pool:
        for key in keys:
            monitor = stack.enter_context(Monitor(make(client=client, key=key), registry=registry))
        port = monitor.serve(0)
        assert scrape(port)["redis_up", "one"] == 1
        with frozen(pids):
            for _ in range(2):  # on an open connection, and then on a new one
                began = time.monotonic()
                scrapes = pool.map(scrape, [port] * 50)
                assert list(scrapes) == [{("redis_up", key): 0 for key in keys}] * 50
                assert time.monotonic() - began < 2
                assert our_threads().count("antelope-scrape") <= len(keys)
        until(lambda: all(scrape(port)["redis_up", key] for key in keys))


@pytest.mark.slow
def test_a_dead_idle_connection_is_not_taken_for_redis_being_down(make, proxy):
    with Monitor(make(proxy.url)) as monitor:
        assert collect(monitor.registry)["redis_up",] == 1
        proxy.swallow()
        assert collect(monitor.registry)["redis_up",] == 1
