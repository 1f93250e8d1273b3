"""What every contender shares. It needs only the standard library, as the peers run apart."""

import asyncio
import json
import os
import random
import statistics
import sys
import threading
import time
from bisect import bisect_left

URL = os.environ.get("REDIS_URL", "")
SCALE = float(os.environ.get("BENCHMARK_SCALE", 1))
PATIENCE = 300
CALLERS = 100  # in the cases that add concurrently

# The cases with a limit. peers/harness.js has the same numbers.
RATE = 200  # starts a second
AT_ONCE = 4  # handlers, across all workers
WORKER_CONCURRENCY = 16
HANDLER_SECONDS = 0.01
NEVER_REACHED = 1_000_000  # as a rate or as a concurrency
TENANT_SLOTS = 32  # With 100, docket's limit runs out of connections.
TENANT_SHAPES = [f"{n}_{order}" for n in (10, 1000, 100_000) for order in ("rotation", "random")]


def scaled(count):
    return max(10, int(count * SCALE))


def now_ms():
    return time.time() * 1000


def infos(count, size=120):
    """Distinct JSON texts of `size` bytes, in no order, and the same in every run.

    From 120 bytes they are objects like those that Node users store. Below, only an id fits.
    """
    rng = random.Random(1)
    if size < 120:
        return [f'"{n:0{size - 2}x}"' for n in rng.sample(range(16**8), count)]
    heads = (
        f'{{"id":"{rng.getrandbits(128):032x}","userId":{n},"createdAt":{1_700_000_000_000 + n},'
        '"note":"'
        for n in range(count)
    )
    return [head.ljust(size - 2, "x") + '"}' for head in heads]


def of_tenants(tenants):
    """An info of 120 bytes for each of these tenants' numbers."""
    for n, tenant in enumerate(tenants):
        head = f'{{"id":"{n * 2654435761 % 2**32:08x}","tenant":"t{tenant}","note":"'
        yield head.ljust(118, "x") + '"}'


def tenant_backlog(shape, least=20_000):
    """Tasks for so many tenants in such an order, at least as many as there are tenants."""
    count, order = shape.split("_")
    tenants = [n % scaled(int(count)) for n in range(max(least, scaled(int(count))))]
    if order == "random":
        random.Random(1).shuffle(tenants)
    return [*of_tenants(tenants)]


def timed(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def rate_of(call, arguments):
    began = time.perf_counter()
    for argument in arguments:
        call(argument)
    return len(arguments) / (time.perf_counter() - began)


async def concurrent_rate_of(call, arguments):
    """Like `rate_of`, with CALLERS callers that each await one call at a time."""
    remaining = iter(arguments)

    async def caller():
        for argument in remaining:
            await call(argument)

    began = time.perf_counter()
    await asyncio.gather(*(caller() for _ in range(CALLERS)))
    return len(arguments) / (time.perf_counter() - began)


class Tally:
    """`handler` does nothing but let `wait` check that each task ran once."""

    def __init__(self, expected):
        self.expected = expected
        seen, done, count = [], threading.Event(), len(expected)

        def handler(info):
            seen.append(info)
            if len(seen) == count:
                self.ended = time.perf_counter()
                done.set()

        self.handler, self.seen, self.done = handler, seen, done

    def rate(self, start):
        """Tasks a second, from the call of `start` to the last task."""
        began = time.perf_counter()
        start()
        assert self.done.wait(PATIENCE), f"only {len(self.seen)} of {len(self.expected)} ran"
        assert sorted(self.seen) == sorted(self.expected), "some task ran twice"
        return len(self.expected) / (self.ended - began)


class Lateness(Tally):
    """300 tasks, 13 ms apart. Each one's info is its due time."""

    def __init__(self):
        first = int(now_ms()) + 1500
        self.dues = [first + 13 * n for n in range(scaled(300))]
        super().__init__([str(due) for due in self.dues])
        self.late, count = [], self.handler

        def handler(info):
            self.late.append(now_ms() - int(info))
            count(info)

        self.handler = handler

    def result(self, start=lambda: None):
        self.rate(start)
        cuts = statistics.quantiles(self.late, n=100, method="inclusive")
        return {"p50": cuts[49], "p99": cuts[98], "min": min(self.late)}


class Timed(Tally):
    """It also keeps the time of each call of `handler`."""

    def __init__(self, expected):
        super().__init__(expected)
        self.times, count = [], self.handler

        def handler(info):
            self.times.append(time.perf_counter())
            count(info)

        self.handler = handler


class RateLimited(Timed):
    """Five seconds of backlog, for no-op handlers under a limit of RATE."""

    def __init__(self):
        super().__init__(infos(RATE * max(2, round(5 * SCALE))))

    def result(self, start):
        """`used` is the share of the limit, in %. `worst` is the most starts in any second."""
        self.rate(start)
        times = sorted(self.times)
        # Starts that are RATE apart are ideally a second apart, whether in bursts or evenly spread.
        gaps = [later - earlier for earlier, later in zip(times, times[RATE:], strict=False)]
        worst = max(bisect_left(times, at + 1) - index for index, at in enumerate(times))
        return {"used": 100 / statistics.mean(gaps), "worst": worst}


class ConcurrencyLimited(Timed):
    """For handlers that sleep HANDLER_SECONDS and then call `handler`, AT_ONCE at a time."""

    def __init__(self):
        super().__init__(infos(scaled(1000)))

    def result(self, start):
        """`used` is the share of the ideal rate, in %, from the first handler to the last."""
        self.rate(start)
        seconds = max(self.times) - min(self.times) + HANDLER_SECONDS
        return {"used": 100 * len(self.times) * HANDLER_SECONDS / AT_ONCE / seconds}


def main(cases):
    """Run the case named on the command line, and print its figures."""
    result = cases[sys.argv[1]]()
    print(json.dumps(result if isinstance(result, dict) else {"": result}), flush=True)
    os._exit(0)  # stopping is not what is measured, and some peers take seconds over it
