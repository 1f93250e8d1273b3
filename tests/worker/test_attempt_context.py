"""What a handler sees around it belongs to its own attempt."""

import asyncio
import contextvars
import math
import threading
from contextvars import copy_context
from datetime import timedelta

import pytest

from antelope_scheduler import current_task

from ..support import KEY, PAST


@pytest.mark.parametrize("timeout", [None, 60])
def test_a_sync_handlers_context_variables_end_with_it(scheduler, timeout):
    variable, seen = contextvars.ContextVar("variable"), set()
    variable.set("the caller's")
    scheduler.set_handler(
        "mail", lambda x: (seen.add(variable.get()), variable.set(x)), timeout=timeout
    )
    scheduler.add_tasks(("mail", PAST + n, str(n)) for n in range(100))
    scheduler.run_tasks()
    assert seen == {variable.get()} == {"the caller's"}


def test_each_coroutine_has_an_asyncio_task_of_its_own(leased):
    tasks = []

    @leased.handler("mail")
    async def send(info):
        tasks.append((int(info), asyncio.current_task()))
        if int(info) % 300 == 0:
            await asyncio.sleep(0)

    leased.add_tasks(("mail", PAST + n, str(n)) for n in range(2000))
    leased.run_tasks()
    assert [n for n, _ in tasks] == list(range(2000))
    assert len({task for _, task in tasks}) == 2000


def test_a_helper_thread_sees_its_own_attempts_timeout_and_no_other(leased, calls):
    next_is_running = threading.Event()

    def helper():
        assert next_is_running.wait(30)
        calls(("helper", current_task().cancelled))

    @leased.handler("slow", timeout=0.02, retries=0)
    async def slow(info):
        # The attempt would wait for a thread of `to_thread`.
        threading.Thread(target=copy_context().run, args=[helper]).start()
        await asyncio.Event().wait()

    @leased.handler("next")
    async def following(info):
        next_is_running.set()
        await asyncio.to_thread(calls.wait, 1)
        calls(("next", current_task().cancelled))

    leased.add_tasks([("slow", 0, "x"), ("next", 1, "x")])
    leased.run_tasks()
    assert calls == [("helper", True), ("next", False)]


def test_update_timer_of_another_scheduler_works_inside_a_handler(make, calls):
    a, b = make(key="a"), make(key="b")
    b.set_handler("mail", calls)
    b.add_task("mail", 0, "due")
    a.set_handler("start", lambda info: b.update_timer())
    a.add_task("start", 0, "x")
    a.run_tasks()
    assert calls == ["due"]
    b.add_task("mail", 0, "later")
    calls.wait(2)


def test_a_due_time_that_is_no_date(leased, db, calls):
    leased.set_handler("mail", lambda info: calls(current_task().due_at))
    db.zadd(KEY, {"mail:x": -math.inf})
    leased.add_task("mail", timedelta(days=1), "later")
    leased.run_tasks()
    assert calls == [None]
