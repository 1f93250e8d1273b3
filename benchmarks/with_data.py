"""Tasks with 120 bytes of data: for plain handlers, for typed ones, and adopting Node's."""

import asyncio
import json
import time

import antelope_scheduler as s
from tests.support import KEY

from .harness import Tally, concurrent_rate_of, infos, main, rate_of, scaled, timed
from .meters import db, peak_megabytes, slowest_call
from .ours import FUTURE, PAST, many_infos


def payloads(count):
    """Each is 120 bytes as JSON, and has a `userId` of its own."""
    return [json.loads(info) for info in infos(scaled(count))]


def declared(count=print, is_async=False):
    def job(number: int, id: str, userId: int, createdAt: int, note: str):
        count(userId)

    async def coroutine(number: int, id: str, userId: int, createdAt: int, note: str):
        count(userId)

    return s.typed_handler("job", key="number")(coroutine if is_async else job)


def drain():
    tasks = payloads(100_000)
    tally = Tally([data["userId"] for data in tasks])
    s.set_handler("job", lambda info: tally.handler(s.current_task().data["userId"]))
    s.add_tasks(("job", PAST + n, str(n), data) for n, data in enumerate(tasks))
    return tally.rate(s.enable_listener)


def typed_drain(is_async=False):
    tasks = payloads(50_000)
    tally = Tally([data["userId"] for data in tasks])
    job = declared(tally.handler, is_async)
    s.add_tasks(job.as_task(PAST + n, n, **data) for n, data in enumerate(tasks))
    return tally.rate(s.enable_listener)


def typed_drain_async():
    return typed_drain(is_async=True)


def all_stored(rate, tasks):
    assert db.zcard(KEY) == len(tasks)
    return rate


def add():
    tasks = payloads(10_000)
    rate = rate_of(lambda data: s.add_task("job", FUTURE, data["id"], data=data), tasks)
    return all_stored(rate, tasks)


def typed_add():
    job, tasks = declared(), payloads(10_000)
    return all_stored(rate_of(lambda data: job.add(FUTURE, data["userId"], **data), tasks), tasks)


def typed_aio_add():
    job, tasks = declared(), payloads(5000)

    async def one_at_a_time():
        began = time.perf_counter()
        for data in tasks:
            await job.aio.add(FUTURE, data["userId"], **data)
        return len(tasks) / (time.perf_counter() - began)

    return all_stored(asyncio.run(one_at_a_time()), tasks)


def typed_aio_add_concurrent():
    job, tasks = declared(), payloads(30_000)
    adding = concurrent_rate_of(lambda data: job.aio.add(FUTURE, data["userId"], **data), tasks)
    return all_stored(asyncio.run(adding), tasks)


def adopt():
    def measure():
        before = peak_megabytes()
        figures[""] = count / timed(job.adopt)
        figures["memory"] = peak_megabytes() - before

    count, figures = scaled(100_000), {}
    s.declare_handler("job")
    s.add_tasks(("job", due, info) for due, info in enumerate(many_infos(count), FUTURE))

    @s.typed_handler("job", key="userId")
    def job(id: str, userId: int, n: str): ...

    figures["slowest"] = slowest_call(measure)
    assert db.hlen(s.default_scheduler._store.keys.data) == db.zcard(KEY) == count
    return figures


if __name__ == "__main__":
    main(globals())
