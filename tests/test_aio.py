"""The coroutine interface, and handlers on the application's loop."""

import asyncio
import contextvars
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

import antelope_scheduler
from antelope_scheduler import Abort, SchedulerError, aio

from .support import KEY, PATIENCE, our_threads, until
from .support.proxy import Proxy


def test_adds_from_two_successive_loops(fake_scheduler):
    antelope_scheduler.declare_handler("mail")
    asyncio.run(aio.add_task("mail", 0, "a"))
    asyncio.run(aio.add_task("mail", 1, "b"))
    assert [task.task_info for task in antelope_scheduler.list_tasks()] == ["a", "b"]


def test_each_call(scheduler):
    loops = []

    @scheduler.handler("mail")
    async def send(info):
        loops.append(asyncio.get_running_loop())
        raise Abort

    async def main(aio):
        assert await aio.add_tasks(("mail", n, str(n)) for n in range(4)) == 4
        assert await aio.remove_task("mail", "3")
        await aio.pause()
        assert await aio.run_tasks() == 0
        await aio.resume()
        assert await aio.run_tasks() == 3
        assert loops == [asyncio.get_running_loop()] * 3
        assert await aio.retry_failed(match="1") == 1
        assert await aio.purge_failed(match="2") == 1
        listed = [(task.task_info, task.state) async for task in aio.list_tasks()]
        assert listed == [("1", "waiting"), ("0", "failed")]
        await aio.update_timer()
        assert (await aio.stats()).failed == 2
        await aio.disable_listener()
        assert await aio.shutdown()
        assert len(asyncio.all_tasks()) == 1

    asyncio.run(main(scheduler.aio))


def test_calls_do_not_block_the_loop(make, server):
    async def main(scheduler, proxy):
        await scheduler.aio.pause()
        proxy.swallow()
        adding = asyncio.create_task(scheduler.aio.add_task("mail", 0, "x"))
        requests = proxy.requests
        while proxy.requests == requests:
            await asyncio.sleep(0.001)
        assert not adding.done()
        await adding

    with Proxy(server) as proxy:
        scheduler = make(proxy.url + "?socket_timeout=1")
        scheduler.declare_handler("mail")
        asyncio.run(main(scheduler, proxy))
    assert server.db.zcard(KEY) == 1


def test_handlers_use_the_callers_loop_and_share_no_context(scheduler):
    variable = contextvars.ContextVar("variable", default="clean")

    async def main():
        seen = asyncio.Queue()

        @scheduler.handler("mail")
        async def send(info):
            await seen.put((variable.get(), asyncio.get_running_loop()))
            variable.set(info)

        await scheduler.aio.enable_listener()
        await scheduler.aio.add_tasks(("mail", timedelta(), str(n)) for n in range(50))
        async with asyncio.timeout(PATIENCE):
            assert {await seen.get() for _ in range(50)} == {("clean", asyncio.get_running_loop())}
        with pytest.raises(SchedulerError, match=r"aio\.shutdown"):
            scheduler.shutdown()
        assert await scheduler.aio.shutdown()

    asyncio.run(main())
    assert our_threads() == []


def close_without_cancelling(main):
    loop = asyncio.new_event_loop()
    loop.set_exception_handler(lambda *_: None)
    loop.run_until_complete(main)
    loop.close()


@pytest.mark.parametrize("run", [asyncio.run, close_without_cancelling])
def test_when_the_loop_ends_the_worker_hands_back_and_stops(scheduler, db, run):
    async def main():
        started = asyncio.Event()

        @scheduler.handler("mail")
        async def send(info):
            started.set()
            await asyncio.Event().wait()

        await scheduler.aio.add_tasks([("mail", 1, "running"), ("mail", 2, "next")])
        await scheduler.aio.enable_listener(drain_timeout=600)
        await started.wait()

    run(main())
    until(lambda: not our_threads())
    assert db.zrange(KEY, 0, -1, withscores=True) == [(b"mail:running", 1), (b"mail:next", 2)]
    assert db.keys() == [KEY.encode()]


def test_shutdown_does_not_queue_behind_the_handlers_threads(leased, gate):
    async def main():
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
        leased.set_handler("mail", lambda info: asyncio.to_thread(gate, info))
        leased.add_task("mail", 0, "x")
        await leased.aio.enable_listener()
        while not gate.entered:
            await asyncio.sleep(0.001)
        assert await leased.aio.shutdown(0) is False
        gate.open()

    asyncio.run(main())


def test_cancelling_run_tasks_stops_it(leased, db):
    async def main():
        @leased.handler("mail")
        async def send(info):
            running.cancel()
            await asyncio.wait([running])

        leased.add_tasks([("mail", 0, "a"), ("mail", 1, "b")])
        running = asyncio.create_task(leased.aio.run_tasks())
        await asyncio.to_thread(until, lambda: running.done() and not our_threads())

    asyncio.run(main())
    assert db.zrange(KEY, 0, -1) == [b"mail:b"]
