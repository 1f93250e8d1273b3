"""Event loops that are blocked or slow, and threads that are greenlets."""

import asyncio
import time

import pytest

from antelope_scheduler import Limit, Worker

from ..support import KEY, PAST, until
from ..support.proxy import Proxy


def test_coroutines_behind_a_blocked_loop_do_not_keep_a_sync_task_waiting(leased, gate, calls):
    @leased.handler("blocking")
    async def blocking(info):
        gate(info)

    leased.set_handler("sync", calls)
    leased.add_task("blocking", 0, "first")
    leased.enable_listener(concurrency=4, poll_interval=600)
    gate.entered.wait(1)
    leased.add_tasks([*(("blocking", PAST + n, str(n)) for n in range(3)), ("sync", PAST + 9, "x")])
    until(lambda: calls, timeout=10)
    assert (calls, gate.entered) == (["x"], ["first"])
    gate.open()
    assert gate.entered.wait(4) == ["first", "0", "1", "2"]


def test_one_pass_through_the_queue_waits_for_a_blocked_loop(leased, calls):
    @leased.handler("blocking")
    async def blocking(info):
        if info == "first":
            asyncio.get_running_loop().call_soon(calls.wait, 1)
        else:
            calls(info)

    leased.set_handler("sync", calls)
    leased.set_handler("pause", lambda info: time.sleep(0.1))
    leased.add_tasks([("blocking", 0, "first"), ("pause", 1, "a"), ("pause", 2, "b")])
    leased.add_tasks([*(("blocking", PAST + n, str(n)) for n in range(4)), ("sync", PAST + 9, "x")])
    assert Worker(leased, concurrency=2).run_once() == 8
    assert sorted(calls) == [*"0123x"]


def passes_needed(scheduler, count, seconds, each_pass=lambda: None, **options):
    """How many passes of the application's slow loop it takes to run that many tasks."""
    ran = []

    async def send(info):
        ran.append(info)

    async def main():
        await scheduler.aio.enable_listener()
        passes = 0
        while len(ran) < count and passes < 4 * count + 10:
            time.sleep(seconds)
            each_pass()
            await asyncio.sleep(0)
            passes += 1
        await scheduler.aio.shutdown()
        return passes

    scheduler.set_handler("mail", send, **options)
    return asyncio.run(main()), ran


@pytest.mark.slow
@pytest.mark.parametrize("limit", [None, Limit(rate=100)], ids=["no limit", "rate"])
def test_a_slow_loop_on_a_slow_link_starts_a_task_in_most_passes(make, leased, server, limit):
    leased.declare_handler("mail")
    leased.add_tasks(("mail", PAST + n, str(n)) for n in range(20))
    with Proxy(server, 0.15) as slow:
        passes, ran = passes_needed(make(slow.url), 20, 0.25, limit=limit)
    assert ran == [str(n) for n in range(20)]
    assert passes <= 40


def test_a_coroutine_that_is_removed_while_it_waits_for_the_loop_does_not_run(leased, db, gate):
    """The removal is another process's, so only Redis can tell the worker of it."""
    ran = []

    @leased.handler("mail")
    async def send(info):
        ran.append(info)
        if info == "first":
            gate(info)

    leased.add_task("mail", 0, "first")
    leased.enable_listener(concurrency=2)
    gate.entered.wait(1)
    leased.add_task("mail", 1, "removed")
    until(lambda: not db.zcard(KEY), timeout=5)
    leased._store.apply(leased._removing("mail", "removed"))
    time.sleep(0.1)  # A removal may miss a task that starts within 40 ms.
    gate.open()
    until(lambda: not list(leased.list_tasks()))
    assert ran == ["first"]


GEVENT = "from gevent import monkey; monkey.patch_all()\n"


@pytest.mark.slow
def test_under_gevent_sync_handlers_drain_and_async_ones_are_refused(processes, leased, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(GEVENT)
    processes.env["PYTHONPATH"] = f"{tmp_path}:{processes.env.get('PYTHONPATH', '')}"
    code, errors = processes.run("""
        import asyncio
        async def coroutine(info):
            note("ran a coroutine")
        @s.handler("job")
        def job(info):
            note("started")
            time.sleep(0.3)
            note("finished")
        s.set_handler("async", coroutine)
        s.set_handler("awaitable", lambda info: asyncio.sleep(0), retries=0)
        try:
            s.enable_listener()
        except s.SchedulerError as error:
            note(error)
        s.add_tasks([("async", 0, "x"), ("awaitable", 1, "x"), ("job", 2, "x")])
        s.enable_listener(handlers=["job", "awaitable"])
        await_note("started")
        asyncio.run(asyncio.sleep(0))
        note(s.shutdown())
    """)
    refusal, *rest = processes.notes()
    assert (code, rest) == (0, ["started", "finished", "True"]), errors
    assert "'async' is an `async def`" in refusal and "gevent" in refusal
    assert leased.get_task("async", "x").state == "waiting"
    assert "gevent" in leased.get_task("awaitable", "x").error
