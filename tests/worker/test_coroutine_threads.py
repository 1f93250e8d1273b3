"""A coroutine that is cancelled lasts until the threads that it started have ended."""

import asyncio

import pytest

from antelope_scheduler import Limit

from ..support import until


async def directly(work, info):
    await asyncio.to_thread(work, info)


async def in_a_task_group(work, info):
    async with asyncio.TaskGroup() as group:
        group.create_task(asyncio.to_thread(work, info))


async def swallowing(work, info):
    try:
        await asyncio.get_running_loop().run_in_executor(None, work, info)
    except asyncio.CancelledError:
        return


@pytest.mark.slow
@pytest.mark.parametrize(
    ("start", "is_hidden"),
    [(directly, False), (directly, True), (in_a_task_group, False), (swallowing, False)],
)
def test_a_timed_out_coroutine_keeps_its_task_and_its_share(leased, gate, caplog, start, is_hidden):
    async def report(info):
        loop = asyncio.get_running_loop()
        loop.call_soon(loop.call_soon, gate.entered.wait, 1)  # The timeout waits for the thread.
        await start(gate, info)

    handler = (lambda info: report(info)) if is_hidden else report
    leased.set_handler("report", handler, timeout=0.2, wait=0, limit=Limit(concurrency=1))
    leased.add_tasks([("report", 0, "long"), ("report", 1, "next")])
    leased.enable_listener(concurrency=4)
    gate.entered.wait(1)
    until(lambda: "a thread of it is still running" in caplog.text or len(gate.entered) > 1)
    assert gate.entered == ["long"]
    until(lambda: leased.list_workers()[0].overdue == {"report"})
    assert leased.get_task("report", "long").state == "running"
    gate.open()
    until(lambda: "next" in gate.entered and gate.entered.count("long") > 1)


def test_a_coroutine_that_ends_by_itself_does_not_wait_for_a_thread_it_has_left(leased, gate):
    async def report(info):
        asyncio.get_running_loop().run_in_executor(None, gate, info)

    leased.set_handler("report", report, timeout=600)
    leased.add_task("report", 0, "x")
    leased.enable_listener()
    gate.entered.wait(1)
    until(lambda: leased.get_task("report", "x") is None, timeout=20)
    gate.open()
