"""The promises hold on a Redis that evicts keys, or refuses long requests."""

import asyncio
import re
from contextlib import suppress
from datetime import timedelta

import pytest
import redis
from click.testing import CliRunner

from antelope_scheduler import Limit, Postpone, current_task
from antelope_scheduler.cli import main

from ..support import KEY, PAST, fail, until
from ..support.leases import claim_and_die
from ..support.servers import Server

LATER = 5 * 10**12


@pytest.fixture
def evicting():
    with Server("maxmemory-policy volatile-lru") as server:
        yield server


def test_a_queue_that_has_filled_an_evicting_redis_drains(make, evicting, calls):
    scheduler, count = make(evicting.url), 0
    scheduler.set_handler("job", calls)
    evicting.db.config_set("maxmemory", evicting.db.info("memory")["used_memory"] + 700_000)
    with suppress(redis.OutOfMemoryError):
        while scheduler.add_task("job", PAST + count, f"{count:0200}"):
            count += 1
    evicting.db.config_set("maxmemory", 1)  # It stays full, however much is drained.
    scheduler.enable_listener()
    assert count > 1000
    assert [*map(int, calls.wait(count))] == list(range(count))
    assert (scheduler.stats().workers, evicting.db.info("stats")["evicted_keys"] > 0) == (1, True)


def test_a_rate_holds_though_every_key_with_an_expiry_is_evicted(make, evicting, calls):
    scheduler = make(evicting.url)
    scheduler.set_handler("mail", calls, limit=Limit(rate=5, per=3600))
    scheduler.add_tasks(("mail", PAST + n, str(n)) for n in range(40))
    evicting.db.config_set("maxmemory", 1)
    assert [scheduler.run_tasks() for _ in range(3)] == [5, 0, 0]


def test_a_handler_set_since_the_snapshot_still_runs_after_a_restart(make, calls):
    with Server() as server:
        scheduler = make(server.url)
        scheduler.set_handler("old", calls)
        scheduler.enable_listener()
        scheduler.add_task("old", 0, "before")
        until(lambda: calls and scheduler.stats().running == 0)
        server.db.save()
        scheduler.set_handler("new", calls)
        scheduler.add_task("new", 0, "forgotten")
        until(lambda: len(calls) == 2 and scheduler.stats().running == 0)
        server.restart()
        scheduler.add_task("new", 0, "after")
        assert calls.wait(3)[2] == "after"
        scheduler.shutdown()


@pytest.fixture
def lengths(proxy):
    """The number of arguments of each request that passes the proxy."""
    found = []
    proxy.before_request = lambda data: found.extend(
        map(int, re.findall(rb"(?:^|\r\n)\*(\d+)\r\n\$", data))
    )
    return found


def test_no_settlement_has_over_3000_arguments(make, proxy, lengths, db):
    scheduler, entered = make(proxy.url, history=5000), []
    everyone = asyncio.Event()

    @scheduler.handler("job")
    async def job(info):
        entered.append(info)
        if len(entered) == 1500:
            everyone.set()
        await everyone.wait()
        raise Postpone(LATER + int(info))

    scheduler.add_tasks(("job", PAST + n, str(n), {"n": n}) for n in range(1500))
    scheduler.enable_listener(concurrency=1500)
    until(lambda: db.zcount(KEY, LATER, "+inf") == 1500)
    assert scheduler.shutdown()
    assert 2000 < max(lengths) <= 3000


def test_no_other_request_has_over_3000_arguments(make, proxy, lengths, atomic, tmp_path):
    scheduler = make(proxy.url, atomic_claim=atomic)
    for n in range(1600):
        scheduler.set_handler(f"idle {n}", print)
    scheduler.set_handler("job", fail, retries=0)
    data = {"a": 1} if atomic else None
    scheduler.add_tasks(("job", PAST + n, str(n), data) for n in range(1600))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("antelope_scheduler.model.logs.log.disabled", True)
        scheduler.run_tasks()
    for command in ("export", "import"):
        arguments = [command, str(tmp_path / "backup"), "--url", proxy.url]
        assert CliRunner().invoke(main, arguments).exit_code == 0
    assert scheduler.retry_failed(over=timedelta(hours=1)) == scheduler.remove_tasks("job") == 1600
    assert max(lengths) <= 3000


def test_a_claim_is_never_larger_than_its_tickets_allow(leased, calls):
    leased.set_handler("job", lambda info: calls(current_task().task_info))
    leased.add_tasks(("job", PAST + n, str(n)) for n in range(12_000))
    assert len(claim_and_die(leased, "job", 12_000)) == 2000
    until(lambda: leased.run_tasks() and len(calls) == 12_000)
    assert len(set(calls)) == 12_000
