"""The threads that middleware does not reach: those of coroutines, and that of `on_failure`."""

import json
import signal

import pytest

from ..support import PATIENCE, until
from ..support.postgres import Postgres

pytestmark = pytest.mark.slow

PROJECT = """
import asyncio, json, django
from asgiref.sync import sync_to_async
from django.conf import settings
from django.db import connection
database = json.loads(os.environ.get("DATABASE", "null"))
settings.configure(
    INSTALLED_APPS=["antelope_scheduler.django"],
    DATABASES={"default": database} if database else {},
)
django.setup()
"""

RESTARTS = """
def query(who):
    try:
        connection.cursor().execute("SELECT 1")
        note(who)
    except Exception as error:
        note(f"{who}: {error!r}")

@s.handler("job", retries=0)
async def job(info):
    await asyncio.to_thread(query, "to_thread")
    await sync_to_async(query)("sync_to_async")
    await sync_to_async(query, thread_sensitive=False)("insensitive")
    raise RuntimeError

s.on_failure(lambda record: query("on_failure"))

@s.on_failure
async def alert(record):
    await sync_to_async(query)("async on_failure")
    note("done")

s.Worker().run()
"""


@pytest.mark.parametrize("kept", [{}, {"CONN_MAX_AGE": None, "CONN_HEALTH_CHECKS": True}])
def test_every_thread_recovers_when_the_database_restarts(processes, leased, kept):
    leased.declare_handler("job")
    with Postgres() as postgres:
        processes.env["DATABASE"] = json.dumps(postgres.database | kept)
        worker = processes.start(PROJECT + RESTARTS)
        for turn in (1, 2):
            leased.add_task("job", 0, str(turn))
            processes.await_note("done", turn)
            postgres.restart()
        assert processes.stop(worker) == [0]
    each_turn = ["to_thread", "sync_to_async", "insensitive", "on_failure", "async on_failure"]
    assert processes.notes() == [*each_turn, "done"] * 2


SLOW_QUERY = """
def query(info):
    note("began")
    await_note("go on")
    note("ended")

async def job(info):
    await sync_to_async(query, thread_sensitive=not os.environ.get("ANY_THREAD"))(info)

handler = (lambda info: job(info)) if os.environ.get("IS_HIDDEN") else job
s.set_handler("job", handler, wait=0, retries=99, timeout=float(os.environ["TIMEOUT"]))

async def main():
    await s.aio.enable_listener(concurrency=3)
    await asyncio.to_thread(await_note, "end the loop")

if os.environ.get("ON_HOST"):
    asyncio.run(main())
else:
    s.Worker(concurrency=3, drain_timeout=0).run()
    note("drained")
"""


@pytest.mark.parametrize(
    "how", [{}, {"ON_HOST": "yes"}, {"IS_HIDDEN": "yes"}, {"ON_HOST": "yes", "ANY_THREAD": "yes"}]
)
def test_a_timed_out_coroutine_waits_for_its_query(processes, leased, how):
    processes.env |= {"TIMEOUT": "0.3", **how}
    leased.declare_handler("job")
    leased.add_task("job", 0, "x")
    processes.start(PROJECT + SLOW_QUERY)
    processes.await_note("began")
    until(lambda: leased.list_workers()[0].overdue or len(processes.notes()) > 1)
    processes.note("go on")
    processes.await_note("ended", 2)
    assert processes.notes()[:4] == ["began", "go on", "ended", "began"]


@pytest.mark.parametrize("is_hidden", ["", "yes"])
def test_a_coroutine_that_outlasts_a_drain_waits_for_its_query(processes, leased, is_hidden):
    processes.env |= {"TIMEOUT": "600", "IS_HIDDEN": is_hidden}
    leased.declare_handler("job")
    leased.add_task("job", 0, "x")
    worker = processes.start(PROJECT + SLOW_QUERY)
    processes.await_note("began")
    worker.send_signal(signal.SIGTERM)
    processes.await_note("drained")
    assert leased.get_task("job", "x").state == "running"
    processes.note("go on")
    assert worker.wait(PATIENCE) == 0


@pytest.mark.parametrize("any_thread", ["", "yes"])
def test_a_coroutine_whose_loop_ends_waits_for_its_query(processes, leased, any_thread):
    processes.env |= {"TIMEOUT": "600", "ON_HOST": "yes", "ANY_THREAD": any_thread}
    leased.declare_handler("job")
    leased.add_task("job", 0, "x")
    worker = processes.start(PROJECT + SLOW_QUERY)
    processes.await_note("began")
    processes.note("end the loop")
    until(lambda: leased.stats().waiting or leased.stats().longest_running_age > 1.5)
    assert leased.get_task("job", "x").state == "running"
    processes.note("go on")
    assert worker.wait(PATIENCE) == 0
    assert leased.get_task("job", "x").state == "waiting"
