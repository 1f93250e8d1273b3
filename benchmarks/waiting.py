"""How long aio calls wait for each other."""

import asyncio
import time
from statistics import median

import antelope_scheduler as s

from .bare import distant
from .harness import infos, main, scaled
from .ours import FUTURE, many_infos


async def _milliseconds(begin):
    began = time.perf_counter()
    result = await begin()
    return (time.perf_counter() - began) * 1000, result


def distant_calls():
    """50 calls that are made at once, 50 ms from Redis."""
    tasks = infos(50)
    s.add_tasks(("job", FUTURE, info) for info in tasks)

    async def at_once(call):
        await call(tasks[0])  # This connects, and loads the script.
        times = []
        for _ in range(3):
            took, answers = await _milliseconds(lambda: asyncio.gather(*map(call, tasks)))
            assert all(answers)
            times.append(took)
        return median(times)

    with distant(0.05) as url:
        s.configure(url)
        return {
            "get": asyncio.run(at_once(lambda info: s.aio.get_task("job", info))),
            "move": asyncio.run(at_once(lambda info: s.aio.move_task("job", FUTURE + 1, info))),
        }


def add_during_forget():
    """One request forgets a customer among 300,000 tasks, while another adds a task every 2 ms."""
    s.add_tasks(("job", FUTURE + n, info) for n, info in enumerate(many_infos(scaled(300_000))))

    async def forget():
        assert (await s.aio.forget(where={"userId": 7})).waiting == 1

    async def add_meanwhile():
        forgetting, times = asyncio.create_task(forget()), []
        await asyncio.sleep(0)
        while not forgetting.done():
            took, _ = await _milliseconds(lambda: s.aio.add_task("job", FUTURE, str(len(times))))
            times.append(took)
            await asyncio.sleep(0.002)
        await forgetting
        return {"p50": median(times), "worst": max(times)}

    return asyncio.run(add_meanwhile())


if __name__ == "__main__":
    main(globals())
