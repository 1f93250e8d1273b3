"""arq: no results kept, 100 jobs at a time, polling every 10 ms."""

import asyncio
import threading
import time
from datetime import UTC, datetime

from arq import create_pool
from arq.connections import RedisSettings
from arq.worker import Worker, func

from ..harness import URL, Lateness, Tally, infos, main, scaled

SETTINGS = RedisSettings.from_dsn(URL)


def starter(handler):
    async def job(_context, info):
        handler(info)

    async def work():
        options = {"keep_result": 0, "max_jobs": 100, "poll_delay": 0.01, "log_results": False}
        functions = [func(job, name="job")]
        await Worker(functions, redis_settings=SETTINGS, handle_signals=False, **options).main()

    return threading.Thread(target=asyncio.run, args=(work(),), daemon=True).start


def enqueue(tasks, options=lambda info: {}):
    async def run():
        pool = await create_pool(SETTINGS)
        began = time.perf_counter()
        for info in tasks:
            await pool.enqueue_job("job", info, **options(info))
        return len(tasks) / (time.perf_counter() - began)

    return asyncio.run(run())


def drain():
    tally = Tally(infos(scaled(3000)))
    enqueue(tally.expected)
    return tally.rate(starter(tally.handler))


def add():
    return enqueue(infos(scaled(3000)), lambda info: {"_defer_by": 3600})


def lateness():
    tally = Lateness()
    enqueue(
        tally.expected, lambda due: {"_defer_until": datetime.fromtimestamp(int(due) / 1e3, UTC)}
    )
    return tally.result(starter(tally.handler))


if __name__ == "__main__":
    main(globals())
