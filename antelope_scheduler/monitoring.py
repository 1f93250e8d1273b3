"""Prometheus metrics and a health check. Needs the `metrics` extra."""

import os
import socket
import threading
import time
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack
from functools import cache, partial
from http.server import ThreadingHTTPServer
from itertools import accumulate
from typing import Any, Self

from redis import RedisError

from .api.scheduler import Scheduler, default_scheduler
from .model import clock, forks, wire
from .model.clock import Duration, monotonic
from .model.errors import InvalidValue, SchedulerError, needs_extra
from .model.outcomes import Outcome
from .worker.task import Task

with needs_extra("metrics", "prometheus-client"):
    from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, MetricsHandler
    from prometheus_client.multiprocess import MultiProcessCollector

_PREFIX = "antelope_scheduler_"
_BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.5, 1.0, 5.0, 30.0, 120.0, 600.0, 3600.0)
_SCRAPE_SECONDS = 1.6
_CALL_SECONDS = 0.7  # a call on a dead connection can be sent again within the scrape

_OF_PROCESS = {
    "attempts": ("counter", "Attempts that ended"),
    "attempt_duration_seconds": ("histogram", "How long attempts took"),
    "attempt_lateness_seconds": ("histogram", "How long after their due time attempts began"),
}
_OF_QUEUE = {
    "redis_up": ("gauge", "Whether Redis answered"),
    "tasks": ("gauge", "Tasks by state"),
    "oldest_due_age_seconds": ("gauge", "How late the oldest due task is"),
    "longest_running_age_seconds": ("gauge", "The oldest lease's age"),
    "paused": ("gauge", "Whether the queue is paused"),
    "limit_used": ("gauge", "Attempts that count towards a limit"),
    "limit_allowed": ("gauge", "The number that a limit allows"),
    "skipped_ticks": ("gauge", "Ticks that overlap has dropped, of the schedules that exist"),
    "trimmed_failures": ("counter", "Failed tasks that max_failed has deleted"),
}

# A metric's name, the suffix of this sample, its labels and its value.
Sample = tuple[str, str, dict[str, str], float]

_LOCK = threading.Lock()  # guards `_OPEN`, each monitor's `_reading`, and `_in_file`
_OPEN: list["Monitor"] = []


class Monitor:
    """Measures a scheduler from when it is made until it is closed.

    Its series have the label `queue` if it has a `name`, or if it shares its registry.
    """

    def __init__(
        self,
        scheduler: Scheduler | None = None,
        *,
        registry: CollectorRegistry | None = None,
        stall_after: Duration = 30,
        name: str | None = None,
    ) -> None:
        self._scheduler = scheduler or default_scheduler
        self._stall_after = clock.seconds("stall_after", stall_after, allow_zero=False)
        self.registry = CollectorRegistry() if registry is None else registry
        self._name, self._is_named = name or self._scheduler._settings.key, bool(name)
        wire.encode("name", self._name)
        self._tallies: defaultdict[str, _Tally] = defaultdict(_Tally)  # by handler
        self._tallying = threading.Lock()
        self._reading: Future[list[Sample]] | None = None
        self._multiprocess = "PROMETHEUS_MULTIPROC_DIR" in map(str.upper, os.environ)
        self._servers = ExitStack()
        with _LOCK:
            others = _sharing(self.registry)
            if any(other._name == self._name for other in others):
                raise InvalidValue(
                    f"this registry has a Monitor of queue {self._name!r} already; "
                    "close that one, or tell them apart with name="
                )
            self._collector: _Collector = (
                others[0]._collector if others else _Collector(self.registry)
            )
            _OPEN.append(self)
        self._scheduler._registry.add_observer(self._observe)

    def problems(self) -> list[str]:
        """Why this process should be restarted. Empty when it is healthy, even if Redis is away."""
        engines = self._scheduler._supervisor.running()
        if not engines:
            return ["no worker is running"]
        return sorted({each for engine in engines for each in engine.problems(self._stall_after)})

    def serve(self, port: int, host: str = "127.0.0.1") -> int:
        """Serve /metrics and /healthz in the background. Returns the port, which 0 leaves open."""
        monitor = self

        class Handler(MetricsHandler):
            registry = monitor.registry
            timeout = 10

            def do_GET(self) -> None:
                path = self.path.partition("?")[0]
                if path == "/metrics":
                    super().do_GET()
                elif path == "/healthz":
                    problems = monitor.problems()
                    self.send_response(503 if problems else 200)
                    self.send_header("Content-Type", "text/plain")
                    self.end_headers()
                    self.wfile.write("\n".join([*(problems or ["ok"]), ""]).encode())
                else:
                    self.send_error(404, "Try /metrics or /healthz")

        class Server(ThreadingHTTPServer):
            address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
            request_queue_size = 128  # a connection that finds it full waits a second

        server = self._servers.enter_context(Server((host, port), Handler))
        thread = threading.Thread(
            target=server.serve_forever, args=(0.2,), name="antelope-monitor", daemon=True
        )
        thread.start()
        self._servers.callback(thread.join)
        self._servers.callback(server.shutdown)
        return server.server_port

    def close(self) -> None:
        self._scheduler._registry.remove_observer(self._observe)
        with _LOCK:
            if self in _OPEN:
                _OPEN.remove(self)
                if not _sharing(self.registry):
                    self.registry.unregister(self._collector)
        self._servers.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _labels(self) -> dict[str, str]:
        return {"queue": self._name} if self._is_named or len(_sharing(self.registry)) > 1 else {}

    def _observe(self, task: Task, outcome: Outcome, seconds: float) -> None:
        """Runs for every attempt. prometheus_client's own metrics would halve a worker's speed."""
        began = time.time() - seconds
        try:
            due = task._batch.score(task._index)
        except RedisError:
            due = None
        late = max(0, began - due / 1000) if due and due > 0 else None  # 0 means "at once".
        with self._tallying:
            tally = self._tallies[task._handler.name]
            tally.outcomes[outcome.label] += 1
            tally.durations[bisect_left(_BUCKETS, seconds)] += 1
            tally.duration_sum += seconds
            if late is not None:
                tally.latenesses[bisect_left(_BUCKETS, late)] += 1
                tally.lateness_sum += late
        if self._multiprocess:
            self._write(task.handler_name, outcome, seconds, late)

    def _write(self, handler: str, outcome: Outcome, seconds: float, late: float | None) -> None:
        """The whole process has one set of files, so only a scheduler's first monitor writes."""
        with _LOCK:
            if self is next((each for each in _OPEN if each._scheduler is self._scheduler), None):
                labels = {"handler": handler, **self._labels()}
                _in_file("attempts", outcome=outcome.label, **labels).inc()
                _in_file("attempt_duration_seconds", **labels).observe(seconds)
                if late is not None:
                    _in_file("attempt_lateness_seconds", **labels).observe(late)

    def _counted(self) -> list[Sample]:
        with self._tallying:
            return [each for name, tally in self._tallies.items() for each in tally.samples(name)]

    def _begin_reading(self) -> Future[list[Sample]]:
        """In a thread, as no timeout covers DNS, Sentinel or the search for a cluster's nodes.

        Overlapping scrapes share one reading, so a frozen server holds only one thread.
        """

        def read(reading: Future[list[Sample]]) -> None:
            try:
                reading.set_result([*_read_queue(self._scheduler)])
            except Exception as error:
                reading.set_exception(error)

        with _LOCK:
            if self._reading is None or self._reading.done():
                new: Future[list[Sample]] = Future()
                threading.Thread(
                    target=read, args=[new], name="antelope-scrape", daemon=True
                ).start()
                self._reading = new
            return self._reading


def _after_fork() -> None:
    """A reading that was under way in the parent would never end here."""
    global _LOCK
    _LOCK = threading.Lock()
    for monitor in _OPEN:
        monitor._reading, monitor._tallying = None, threading.Lock()


forks.in_child(_after_fork)


def _sharing(registry: CollectorRegistry) -> list[Monitor]:
    return [monitor for monitor in _OPEN if monitor.registry is registry]


class _Tally:
    """One handler's attempts. The lists have a count for each bucket, and one for the rest."""

    def __init__(self) -> None:
        self.outcomes: defaultdict[str, int] = defaultdict(int)
        self.durations, self.latenesses = ([0] * (len(_BUCKETS) + 1) for _ in range(2))
        self.duration_sum = self.lateness_sum = 0.0

    def samples(self, handler: str) -> Iterator[Sample]:
        labels = {"handler": handler}
        for outcome, count in self.outcomes.items():
            yield "attempts", "_total", labels | {"outcome": outcome}, count
        for name, counts, total in (
            ("attempt_duration_seconds", self.durations, self.duration_sum),
            ("attempt_lateness_seconds", self.latenesses, self.lateness_sum),
        ):
            for bound, count in zip([*_BUCKETS, "+Inf"], accumulate(counts), strict=True):
                yield name, "_bucket", labels | {"le": str(bound)}, count
            yield name, "_count", labels, sum(counts)
            yield name, "_sum", labels, total


@cache
def _in_file(name: str, **labels: str) -> Any:
    """A series for `MultiProcessCollector`. Two objects for one would overwrite each other."""
    kind, meaning = _OF_PROCESS[name]
    make: Any = Counter if kind == "counter" else partial(Histogram, buckets=_BUCKETS)
    return make(_PREFIX + name, meaning, labels, registry=None).labels(**labels)


def _read_queue(scheduler: Scheduler) -> Iterator[Sample]:
    store = scheduler._store.with_time_limit(_CALL_SECONDS)
    counts = store.views.counts(clock.now_ms())
    yield "redis_up", "", {}, 1
    for state in ("waiting", "due", "running", "failed"):
        yield "tasks", "", {"state": state}, getattr(counts, state)
    yield "oldest_due_age_seconds", "", {}, counts.oldest_due_age or 0
    yield "longest_running_age_seconds", "", {}, counts.longest_running_age or 0
    yield "paused", "", {}, int(counts.paused)
    yield "trimmed_failures", "_total", {}, counts.trimmed
    yield "skipped_ticks", "", {}, store.schedules.skipped()
    handlers = scheduler._registry.snapshot().handlers.values()
    limits = {str(each.limit.name): each.limit for each in handlers if each.limit}
    for name in [name for name, limit in limits.items() if limit.by]:
        del limits[name]  # Its numbers are for each value, so the total cannot be compared to them.
        running = sum(store.views.running_by_value(name))
        yield "limit_used", "", {"limit": name, "kind": "concurrency"}, running
    for name, use in store.views.limits_use(limits).items():
        for kind, used in zip(("concurrency", "rate"), use, strict=True):
            if allowed := getattr(limits[name], kind):
                yield "limit_used", "", {"limit": name, "kind": kind}, used
                yield "limit_allowed", "", {"limit": name, "kind": kind}, allowed


class _Collector:
    """For all the monitors of a registry, which allows each name only once."""

    def __init__(self, registry: CollectorRegistry) -> None:
        self._registry = registry
        registry.register(self)

    def _metrics(self) -> dict[str, Metric]:
        """Empty ones. A `MultiProcessCollector` reports this process's attempts with the rest."""
        collectors = [*self._registry._collector_to_names]
        from_files = any(isinstance(each, MultiProcessCollector) for each in collectors)
        table = _OF_QUEUE if from_files else _OF_PROCESS | _OF_QUEUE
        return {name: Metric(_PREFIX + name, text, kind) for name, (kind, text) in table.items()}

    def describe(self) -> list[Metric]:
        return [*self._metrics().values()]

    def collect(self) -> list[Metric]:
        forks.notice()
        metrics, deadline = self._metrics(), monotonic() + _SCRAPE_SECONDS
        readings = [(m, m._labels(), m._begin_reading()) for m in _sharing(self._registry)]
        for monitor, queue, reading in readings:
            try:
                samples = reading.result(deadline - monotonic())
            except (RedisError, SchedulerError, TimeoutError):
                samples = [("redis_up", "", {}, 0)]
            for name, suffix, labels, value in samples + monitor._counted():
                if name in metrics:
                    metrics[name].add_sample(_PREFIX + name + suffix, labels | queue, value)
        return [metric for metric in metrics.values() if metric.samples]
