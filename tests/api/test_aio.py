"""The coroutine interface, and handlers on the application's loop."""

import asyncio
import atexit
import contextvars
import inspect
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

import antelope_scheduler
from antelope_scheduler import Abort, InvalidType, SchedulerError, aio
from antelope_scheduler.store.connection import link

from ..support import KEY, PAST, PATIENCE, our_threads, until
from ..support.proxy import Proxy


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
        assert await aio.add_tasks(("mail", PAST + n, str(n)) for n in range(4)) == 4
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


def test_shutdown_outlasts_the_thread_that_announces_it(leased):
    class LingeringLoop(asyncio.SelectorEventLoop):
        def call_soon_threadsafe(self, *args, **kwargs):
            handle = super().call_soon_threadsafe(*args, **kwargs)
            time.sleep(0.1)  # as when the woken loop takes the caller's processor
            return handle

    async def main():
        await leased.aio.shutdown()
        return our_threads()

    with asyncio.Runner(loop_factory=LingeringLoop) as runner:
        assert runner.run(main()) == []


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


def test_order_holds_when_redis_forgets_its_scripts_within_a_round_trip(
    leased, db, gate, monkeypatch
):
    write = link.write

    def write_around_a_flush(connection, commands):
        write(connection, commands[:1])
        if commands[1:]:
            assert connection.can_read(PATIENCE)
            db.script_flush()
            write(connection, commands[1:])

    def nothing_slowly():
        gate("so that the calls behind it share a round trip")
        yield from ()

    async def main(aio):
        blocking = aio.add_tasks(nothing_slowly())
        calls = []
        for info in "ab":
            calls += aio.add_task("mail", 1, info), aio.remove_task("mail", info)
        gate.open()
        await blocking
        return await asyncio.gather(*calls)

    leased.declare_handler("mail")
    monkeypatch.setattr(link, "write", write_around_a_flush)
    assert (asyncio.run(main(leased.aio)), db.keys()) == ([True] * 4, [])


def test_calls_take_effect_in_the_order_made_though_not_awaited(scheduler, db):
    scheduler.declare_handler("mail")

    async def main(aio):
        pending = []
        for n in range(300):
            db.script_flush() if n == 150 else None
            pending.append(asyncio.create_task(aio.add_task("mail", 1, f"removed {n}")))
            removal = aio.remove_task("mail", f"removed {n}")
            pending.append(asyncio.create_task(removal)) if n % 3 else await removal
            pending.append(asyncio.create_task(aio.add_task("mail", PAST + n, "moved")))
        assert (await aio.stats()).waiting == 1
        assert all(await asyncio.gather(*pending))

    asyncio.run(main(scheduler.aio))
    assert db.zrange(KEY, 0, -1, withscores=True) == [(b"mail:moved", PAST + 299)]


def test_a_script_that_the_server_forgot_keeps_its_turn(leased, db, gate):
    leased.declare_handler("mail")
    db.script_flush()
    leased.remove_task("mail", "x")  # so it knows the one script and not the other

    async def main(aio):
        # It adds nothing, and keeps the next two waiting so that they travel together.
        blocker = aio.add_tasks(x for x in [1] if gate("x"))
        calls = [blocker, aio.add_task("mail", 0, "x"), aio.remove_task("mail", "x")]
        gate.open()
        return await asyncio.gather(*calls)

    assert asyncio.run(main(leased.aio)) == [0, True, True]
    assert db.keys() == []


@pytest.mark.parametrize("start", ["enable_listener", "update_timer"])
@pytest.mark.parametrize("stop", ["disable_listener", "shutdown"])
def test_a_stop_follows_a_start_that_was_not_awaited(leased, start, stop):
    async def main(aio):
        starting = asyncio.create_task(getattr(aio, start)())
        await getattr(aio, stop)()
        await starting
        assert not leased._supervisor.is_listening()
        await aio.shutdown()

    leased.set_handler("mail", lambda info: time.sleep(0.05))
    leased.add_task("mail", 0, "x")
    asyncio.run(main(leased.aio))


def test_calls_made_together_share_round_trips_and_never_the_loops_executor(make, proxy, db):
    class Refusing(ThreadPoolExecutor):
        def submit(self, *_):
            raise AssertionError("the loop's executor was used")

    async def main(aio):
        asyncio.get_running_loop().set_default_executor(Refusing())
        await aio.add_task("mail", 0, "first")
        proxy.requests = 0
        answers = await asyncio.gather(*(aio.add_task("mail", 0, str(n // 2)) for n in range(400)))
        assert (answers, proxy.requests < 100) == ([True, False] * 200, True)
        await aio.enable_listener()
        assert len([task async for task in aio.list_tasks()]) == 201
        assert await aio.run_tasks() == 0
        await aio.shutdown()

    scheduler = make(proxy.url)
    scheduler.declare_handler("mail")
    asyncio.run(main(scheduler.aio))


def test_a_cancelled_or_failed_call_leaves_its_neighbours_alone(leased, db):
    async def main(aio):
        infos = ["a", "cancelled", {"not": "text"}, "b"]
        calls = [asyncio.create_task(aio.add_task("mail", 0, info)) for info in infos]
        await asyncio.sleep(0)
        calls[1].cancel()
        return await asyncio.gather(*calls, return_exceptions=True)

    leased.declare_handler("mail")
    first, _, failed, last = asyncio.run(main(leased.aio))
    assert (first, last, isinstance(failed, InvalidType)) == (True, True, True)
    assert db.zrange(KEY, 0, -1) == [b"mail:a", b"mail:b", b"mail:cancelled"]


def test_calls_that_a_program_never_waited_for_are_made_before_it_exits(processes, db):
    code, errors = processes.run("""
        import asyncio
        async def main():
            s.declare_handler("mail")
            tasks = [asyncio.create_task(s.aio.add_task("mail", 0, str(n))) for n in range(5000)]
        asyncio.run(main())
    """)
    assert (code, db.zcard(KEY)) == (0, 5000), errors


def test_frameworks_take_the_calls_for_coroutine_functions():
    calls = [name for name in vars(aio) if not name.startswith(("_", "default"))]
    streams = {name for name in calls if inspect.isasyncgenfunction(getattr(aio, name))}
    assert streams == {
        "list_tasks",
        "list_attempts",
        "list_schedules",
        "list_actions",
        "list_ticks",
    }
    assert all(asyncio.iscoroutinefunction(getattr(aio, name)) for name in set(calls) - streams)


def test_the_thread_starts_again_and_again_without_adding_exit_hooks(leased):
    counts = set()
    for _ in range(3):
        asyncio.run(leased.aio.pause())
        counts.add(atexit._ncallbacks())
        leased.shutdown()
    assert len(counts) == 1


def test_two_shutdowns_at_once_end_the_thread(leased, gate):
    def tasks():
        gate("")
        yield "mail", 0, "x"

    leased.declare_handler("mail")
    adding = leased.aio.add_tasks(tasks())
    gate.entered.wait(1)
    rung = leased._courier._bell.qsize()
    with ThreadPoolExecutor(2) as pool:
        for _ in range(2):
            pool.submit(leased.shutdown)
        until(lambda: leased._courier._bell.qsize() == rung + 2)
        gate.open()
    assert (asyncio.run(adding), our_threads()) == (1, [])
