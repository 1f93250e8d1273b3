"""Limits by tenant: how late a quiet tenant is behind noisy ones, and what that costs."""

import json
import multiprocessing
import random
import statistics
import threading
import time
from collections import Counter
from datetime import timedelta
from functools import partial

import antelope_scheduler as s
from tests.support import until

from .harness import (
    PATIENCE,
    TENANT_SHAPES,
    TENANT_SLOTS,
    main,
    now_ms,
    of_tenants,
    scaled,
    tenant_backlog,
)
from .meters import db, peak_megabytes, slowest_call
from .ours import PAST

FORK = multiprocessing.get_context("fork")
SLOTS, LIMIT = 8, s.Limit(concurrency=2, by="tenant")


def fill(infos):
    s.add_tasks(("hook", PAST + n, info) for n, info in enumerate(infos))


def behind(tenants, probes=0):
    """The lateness of a quiet tenant's task and of another handler's, whichever is worse."""
    served, late, started = Counter(), [], threading.Semaphore(0)

    def probed(info):
        late.append(now_ms() - json.loads(info)["due"])
        started.release()

    @s.handler("hook", limit=LIMIT)
    def hook(info):
        tenant = json.loads(info)["tenant"]
        served[tenant] += 1
        if tenant == "quiet":
            probed(info)
        else:
            time.sleep(0.02)

    def lateness(start=lambda: None):
        info = json.dumps({"tenant": "quiet", "due": now_ms()})
        s.add_tasks((name, timedelta(), info) for name in ("hook", "other"))
        start()
        assert started.acquire(timeout=PATIENCE) and started.acquire(timeout=PATIENCE)
        return max(late[-2:])

    def measure():
        figures["first"] = lateness(lambda: s.enable_listener(concurrency=SLOTS))
        figures["memory"] = peak_megabytes() - memory
        if later := [time.sleep(0.013) or lateness() for _ in range(probes)]:
            figures["p50"] = statistics.median(later)
            figures["p99"] = statistics.quantiles(later, n=100, method="inclusive")[98]
        del served["quiet"]
        figures["fairness"] = 100 * min(served.values()) / max(served.values(), default=1)

    s.set_handler("other", probed)
    fill(of_tenants(tenants))
    figures, memory = {}, peak_megabytes()
    figures["slowest"] = slowest_call(measure)
    return figures


def noisy(count, probes=0):
    return behind((0 for _ in range(scaled(count))), probes)


def twenty(order):
    each = scaled(5000)
    return behind((n // each if order == "blocks" else n % 20 for n in range(20 * each)), 70)


def mixed():
    rng = random.Random(2)
    return behind(rng.randrange(1000) for _ in range(scaled(1_000_000)))


def drain(shape):
    """No-op tasks a second, on one worker and on two."""
    return {str(workers): _drain(shape, workers) for workers in (1, 2)}


def _drain(shape, workers, seconds=0.7):
    def work():
        seen = []
        s.set_handler("hook", seen.append, limit=LIMIT)
        ready.wait()
        began = time.perf_counter()
        s.enable_listener(concurrency=TENANT_SLOTS)
        time.sleep(seconds)
        ran.put((time.perf_counter() - began, seen.copy()))
        s.shutdown()

    db.flushall()
    s.declare_handler("hook")
    fill(infos := tenant_backlog(shape))
    ran, ready = FORK.SimpleQueue(), FORK.Barrier(workers)
    processes = [FORK.Process(target=work) for _ in range(workers)]
    for process in processes:
        process.start()
    spans, seen = zip(*(ran.get() for _ in processes), strict=True)
    for process in processes:
        process.join()
    done = [info for each in seen for info in each]
    assert len({*done}) == len(done) < len(infos), "some task ran twice, or the backlog ran out"
    return len(done) / max(spans)


def rates():
    """2,000 tenants, each with a rate of one a second and a backlog: the share used, in %."""
    count, starts = scaled(2000), []
    limit = s.Limit(rate=1, by="tenant")
    s.set_handler("hook", lambda _: starts.append(time.perf_counter()), limit=limit)
    fill(of_tenants(n % count for n in range(10 * count)))
    s.enable_listener(concurrency=SLOTS)
    until(lambda: len(starts) >= 4 * count, PATIENCE)
    gaps = (later - earlier for earlier, later in zip(starts, starts[count:], strict=False))
    return 100 / statistics.mean(gaps)


if __name__ == "__main__":
    cases = {f"drain_{shape}": partial(drain, shape) for shape in TENANT_SHAPES}
    cases |= {order: partial(twenty, order) for order in ("blocks", "interleaved")}
    cases |= {"noisy_5000": partial(noisy, 5000, 20), "noisy_100000": partial(noisy, 100_000, 50)}
    main(cases | {"noisy_1000000": partial(noisy, 1_000_000), "mixed": mixed, "rates": rates})
