"""Which aio calls wait for which, and what they do when Redis hangs."""

import asyncio

import pytest
import redis

from antelope_scheduler.api import courier

from ..support import KEY, PAST, PATIENCE, our_threads


def run(main):
    return asyncio.run(asyncio.wait_for(main, PATIENCE))


async def listing(aio):
    return [task.task_info async for task in aio.list_tasks()]


LONG_CHANGES = {
    "remove_tasks": lambda aio, _: aio.remove_tasks("mail", match="old"),
    "retry_failed": lambda aio, _: aio.retry_failed("mail"),
    "purge_failed": lambda aio, _: aio.purge_failed("mail"),
    "forget": lambda aio, _: aio.forget(match="old"),
    "adopt": lambda _, typed: typed.aio.adopt("mail"),
}
LONG_READS = {
    "list_tasks": lambda aio, _: listing(aio),
    "group_failures": lambda aio, _: aio.group_failures(),
}


@pytest.fixture
def stalled(make, proxy, gate):
    """A scheduler whose next request to Redis waits at the gate."""
    scheduler = make(proxy.url + f"?socket_timeout={PATIENCE}")
    scheduler.declare_handler("mail")
    scheduler.add_task("mail", PAST, "old")

    def stall_once(_):
        proxy.before_request = lambda _: None
        gate("stalled")

    proxy.before_request = stall_once
    return scheduler


@pytest.mark.parametrize("name", LONG_CHANGES | LONG_READS)
def test_a_long_call_holds_up_no_other_task(stalled, gate, name):
    @stalled.declare_typed_handler("typed", key="id")
    def typed(id: int): ...

    async def request(aio):
        await (LONG_CHANGES | LONG_READS)[name](aio, typed)

    async def main(aio):
        long = asyncio.create_task(request(aio))
        await asyncio.to_thread(gate.entered.wait, 1)
        assert await aio.add_task("mail", PAST + 1, "new")
        assert await listing(aio) == ["old", "new"]
        assert not long.done()
        gate.open()
        await long

    run(main(stalled.aio))


def test_a_burst_of_long_calls_shares_a_few_connections(make, proxy, gate, monkeypatch):
    monkeypatch.setattr(courier, "_MOST_READERS", 3)
    scheduler = make(proxy.url + f"?socket_timeout={PATIENCE}")
    scheduler.stats()

    async def main(aio):
        proxy.before_request = gate
        burst = asyncio.gather(*(aio.group_failures() for _ in range(20)))
        await asyncio.to_thread(gate.entered.wait, 3)
        await asyncio.sleep(0.03)
        readers = our_threads().count("antelope-aio")
        gate.open()
        assert (readers, await burst) == (3, [[]] * 20)

    run(main(scheduler.aio))


@pytest.mark.slow
def test_when_redis_hangs_a_burst_of_long_calls_fails_together(make, proxy, gate, monkeypatch):
    monkeypatch.setattr(courier, "_MOST_READERS", 3)
    scheduler = make(proxy.url + "?socket_timeout=1")
    scheduler.stats()

    async def main(aio):
        proxy.before_request = gate
        burst = (aio.group_failures() for _ in range(20))
        errors = await asyncio.gather(*burst, return_exceptions=True)
        assert {type(error) for error in errors} == {redis.TimeoutError}
        assert all("not sent" in str(error) for error in errors[4:])

    run(main(scheduler.aio))


def test_a_long_read_does_not_hold_up_its_own_task(stalled, gate):
    async def main(aio):
        groups = aio.group_failures()
        await asyncio.to_thread(gate.entered.wait, 1)
        assert await aio.add_task("mail", PAST, "new")
        gate.open()
        assert await groups == []

    run(main(stalled.aio))


@pytest.mark.parametrize("name", LONG_CHANGES)
def test_all_calls_wait_for_a_long_change_once_its_own_task_has_made_another(stalled, gate, name):
    @stalled.declare_typed_handler("typed", key="id")
    def typed(id: int): ...

    async def other_request(aio):
        return await aio.add_task("mail", PAST + 2, "old, from another task")

    async def main(aio):
        change = asyncio.create_task(LONG_CHANGES[name](aio, typed))
        await asyncio.to_thread(gate.entered.wait, 1)
        own = asyncio.create_task(aio.add_task("mail", PAST + 1, "old, made again"))
        other = asyncio.create_task(other_request(aio))
        done, _ = await asyncio.wait([own, other], timeout=0.03)
        gate.open()
        await asyncio.gather(change, own, other)
        assert not done
        assert (await listing(aio))[-2:] == ["old, made again", "old, from another task"]

    run(main(stalled.aio))


def test_a_shutdown_waits_for_the_long_change_of_another_task(stalled, gate, db):
    async def request(aio):
        return await aio.forget(match="old")

    async def main(aio):
        change = asyncio.create_task(request(aio))
        await asyncio.to_thread(gate.entered.wait, 1)
        asyncio.get_running_loop().call_later(0.03, gate.open)
        await aio.shutdown()
        assert (db.zcard(KEY), our_threads()) == (0, [])
        await change

    run(main(stalled.aio))


@pytest.mark.slow
def test_a_long_change_that_nobody_awaits_is_made_before_the_program_exits(processes, db):
    code, errors = processes.run("""
        import asyncio
        async def main():
            s.declare_handler("mail")
            adding = asyncio.create_task(s.aio.add_tasks(("mail", 0, str(n)) for n in range(20000)))
            removing = asyncio.create_task(s.aio.remove_tasks("mail"))
        asyncio.run(main())
    """)
    assert (code, db.zcard(KEY)) == (0, 0), errors


@pytest.mark.slow
@pytest.mark.parametrize("first", ["add_task", "stats", "forget"])
def test_when_redis_hangs_the_waiting_calls_fail_together_and_are_never_sent(
    make, proxy, db, gate, first
):
    scheduler = make(proxy.url + "?socket_timeout=1")
    scheduler.declare_handler("mail")
    scheduler.stats()
    begin = {
        "add_task": lambda aio: aio.add_task("mail", 0, "sent"),
        "stats": lambda aio: aio.stats(),
        "forget": lambda aio: aio.forget(match="sent"),
    }[first]

    async def main(aio):
        proxy.before_request = gate
        calls = [begin(aio)]
        await asyncio.to_thread(gate.entered.wait, 1)
        for n in range(10):
            calls += aio.add_task("mail", 0, f"unsent {n}"), aio.pause(), aio.get_task("mail", "x")
        calls += aio.remove_tasks("mail"), aio.group_failures(), aio.run_tasks()
        stop = aio.disable_listener()
        hung, *waiting = await asyncio.gather(*calls, return_exceptions=True)
        assert {type(error) for error in (hung, *waiting)} == {redis.TimeoutError}
        assert all("not sent" in str(error) for error in waiting)
        assert await stop is None
        gate.open()
        assert await aio.add_task("mail", 0, "afterwards")
        await aio.shutdown()

    run(main(scheduler.aio))
    assert not any(b"unsent" in request for request in gate.entered)
    assert set(db.zrange(KEY, 0, -1)) - {b"mail:sent"} == {b"mail:afterwards"}


def test_a_call_that_is_made_after_a_failure_is_not_failed_with_it(make):
    async def main(aio):
        for _ in range(20):
            with pytest.raises(redis.ConnectionError) as raised:
                await aio.stats()
            assert "not sent" not in str(raised.value)

    run(main(make("unix:///nonexistent/redis.sock").aio))
