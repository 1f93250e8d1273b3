"""What every contender shares. It needs only the standard library, as the peers run apart."""

import json
import os
import statistics
import sys
import threading
import time

URL = os.environ.get("REDIS_URL", "")
SCALE = float(os.environ.get("BENCHMARK_SCALE", 1))
PATIENCE = 300


def scaled(count):
    return max(10, int(count * SCALE))


def now_ms():
    return time.time() * 1000


def infos(count):
    return [f"task-{n}" for n in range(count)]


def timed(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def rate_of(call, arguments):
    began = time.perf_counter()
    for argument in arguments:
        call(argument)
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


def main(cases):
    """Run the case named on the command line, and print its figures."""
    result = cases[sys.argv[1]]()
    print(json.dumps(result if isinstance(result, dict) else {"": result}), flush=True)
    os._exit(0)  # stopping is not what is measured, and some peers take seconds over it
