"""A link that is quick at first, and then stalls or stays slow."""

import asyncio
import threading
import time

import pytest

from antelope_scheduler import Limit
from antelope_scheduler.store.scripts import digest_of
from antelope_scheduler.store.signatures import Heartbeat
from antelope_scheduler.worker.running import slots

from ..support import PAST, until


@pytest.mark.slow
def test_a_rate_is_still_used_when_the_link_has_become_slow(make, proxy, leased, calls):
    scheduler = make(proxy.url)
    scheduler.set_handler("mail", calls, limit=Limit(rate=100))
    scheduler.add_tasks(("mail", PAST + n, f"quick {n}") for n in range(5))
    scheduler.enable_listener(concurrency=4)
    calls.wait(5)
    proxy.before_request = lambda _: time.sleep(0.15)
    leased.declare_handler("mail")
    leased.add_tasks(("mail", PAST + n, f"slow {n}") for n in range(8))
    until(lambda: len(calls) == 13, timeout=10)
    assert scheduler.shutdown()


@pytest.mark.slow
def test_a_late_reply_starts_no_coroutine_that_was_removed_meanwhile(
    make, proxy, leased, monkeypatch
):
    """The coroutine waits for a slow loop, so the worker asks whether it may still start."""
    monkeypatch.setattr(slots, "_BLOCKED_AFTER", 600)
    scheduler, ran = make(proxy.url), []
    has_asked, is_held_up, may_go_on = (threading.Event() for _ in range(3))

    async def send(info):
        ran.append(info)

    def note_heartbeat(request):
        time.sleep(0.05)
        if digest_of(Heartbeat).encode() in request:
            has_asked.set()

    def hold_up_its_reply(_reply):
        if has_asked.is_set():
            is_held_up.set()
            may_go_on.wait(10)

    async def main():
        proxy.before_request = lambda _: time.sleep(0.05)
        await scheduler.aio.enable_listener(maintenance_interval=600)
        leased.add_task("mail", 0, "first")  # From this the worker learns the round trip.
        await asyncio.to_thread(until, lambda: ran and not leased.stats().running)
        proxy.before_request, proxy.before_reply = note_heartbeat, hold_up_its_reply
        leased.add_task("mail", 0, "removed")
        assert is_held_up.wait(10)
        leased._store.apply(leased._removing("mail", "removed"))  # As if from another process.
        time.sleep(0.3)
        may_go_on.set()
        time.sleep(0.02)  # The worker gets the reply before the loop goes on.
        await asyncio.sleep(0.1)
        await scheduler.aio.shutdown()

    scheduler.set_handler("mail", send)
    leased.declare_handler("mail")
    asyncio.run(main())
    assert ran == ["first"]
