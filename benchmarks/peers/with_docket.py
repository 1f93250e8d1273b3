"""docket: no results kept, 100 tasks at a time, polling every 10 ms."""

import asyncio
import json
import threading
import time
from datetime import UTC, datetime, timedelta
from functools import partial

from docket import ConcurrencyLimit, Docket, Worker
from docket.dependencies import RateLimit

from .. import harness
from ..harness import NEVER_REACHED, URL, Lateness, Tally, infos, main, scaled

POLL = timedelta(milliseconds=10)
SECOND = timedelta(seconds=1)


def connect(name):
    return Docket(name, URL, execution_ttl=timedelta(0))


def backlog(tally, name="jobs", limit=None, seconds=0, concurrency=100, when=lambda info: None):
    """Add the tally's tasks. Returns a function that starts a worker for them."""

    async def job(info, limit=limit):  # docket finds a limit among the defaults
        if seconds:
            await asyncio.sleep(seconds)
        tally.handler(info)

    async def fill():
        async with connect(name) as docket:
            await docket.add_many(docket.call(job, when(info))(info) for info in tally.expected)

    asyncio.run(fill())
    return worker_for(name, job, concurrency)


def worker_for(name, job, concurrency):
    async def work():
        polling = {"minimum_check_interval": POLL, "scheduling_resolution": POLL}
        async with connect(name) as docket:
            docket.register(job)
            async with Worker(docket, concurrency=concurrency, **polling) as worker:
                await worker.run_until_finished()

    return threading.Thread(target=asyncio.run, args=(work(),), daemon=True).start


def drain(name="jobs", limit=None):
    tally = Tally(infos(scaled(3000)))
    return tally.rate(backlog(tally, name, limit))


def add():
    async def job(info):
        pass

    async def run(tasks):
        later = datetime.now(UTC) + timedelta(hours=1)
        async with connect("jobs") as docket:
            began = time.perf_counter()
            for info in tasks:
                await docket.add(job, later)(info)
            return len(tasks) / (time.perf_counter() - began)

    return asyncio.run(run(infos(scaled(3000))))


def lateness():
    tally = Lateness()
    return tally.result(
        backlog(tally, when=lambda due: datetime.fromtimestamp(int(due) / 1e3, UTC))
    )


def rate_limited():
    tally = harness.RateLimited()
    result = tally.result(backlog(tally, limit=RateLimit(harness.RATE, per=SECOND)))
    return result | {"open": drain("open", RateLimit(NEVER_REACHED, per=SECOND))}


def concurrency_limited():
    tally = harness.ConcurrencyLimited()
    start = backlog(
        tally,
        limit=ConcurrencyLimit(max_concurrent=harness.AT_ONCE),
        seconds=harness.HANDLER_SECONDS,
        concurrency=harness.WORKER_CONCURRENCY,
    )
    result = tally.result(start)
    return result | {"open": drain("open", ConcurrencyLimit(max_concurrent=NEVER_REACHED))}


def tenants(shape, count=1000):
    """Its speed does not depend on the backlog, so it gets only the front of ours."""
    tally = Tally(harness.tenant_backlog(shape)[: scaled(count)])
    limit = ConcurrencyLimit("tenant", max_concurrent=2)

    async def job(info, tenant, limit=limit):
        tally.handler(info)

    async def fill():
        async with connect("jobs") as docket:
            await docket.add_many(
                docket.call(job)(info, tenant=json.loads(info)["tenant"]) for info in tally.expected
            )

    asyncio.run(fill())
    return tally.rate(worker_for("jobs", job, harness.TENANT_SLOTS))


if __name__ == "__main__":
    by_tenant = {f"drain_{shape}": partial(tenants, shape) for shape in harness.TENANT_SHAPES}
    main(globals() | by_tenant)
