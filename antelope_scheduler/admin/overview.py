"""Is the queue keeping up, and if not, why not? `status` and the web page show this."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import islice

from ..model import wire
from ..model.clock import LEAST_DATE_MS, monotonic, now_ms, score_datetime
from ..model.limits import Limit
from ..model.wire import PARKING
from ..schedules.views import cursors_ahead
from ..store import Store, history
from ..store.paging import PAGE_ENTRIES
from ..store.views import Views
from . import inspection, ticks
from .inspection import WorkerRecord, holds_in_force

# Each label stands for what is due within so many seconds, and later than the one before.
HORIZONS = {
    "now": 0,
    "in a minute": 60,
    "in an hour": 3600,
    "in a day": 86_400,
    "in a week": 604_800,
    "later": math.inf,
}
NO_HANDLER = "(no handler)"
_EXACT_UP_TO = 20_000
_SAMPLE = 10_000
_LATELY_MS = 60_000
_ERROR_PAGES = 30
_LONGEST_NAME = 1000  # bytes
_READ_SECONDS = 0.5  # for each of the two reads, which large infos would draw out


@dataclass(frozen=True)
class LimitUse:
    limit: Limit
    handlers: list[str]
    running: int
    started: int | None  # within the window. It is not added up over the values of a `by`.
    due: int
    reached: bool  # with `by`, for some value
    backlog_seconds: float | None  # at its rate, if more are due than may start now

    @property
    def allowance(self) -> str:
        """What a limit with `by` allows, in words."""
        limit = self.limit
        at_once = f"{limit.concurrency:,} at once" if limit.concurrency else ""
        in_window = f"{limit.rate:,} starts in {limit.per:g} s" if limit.rate else ""
        return f"at most {' and '.join(filter(None, (at_once, in_window)))} for each {limit.by}"


class Overview:
    """Making one reads all of it from Redis."""

    def __init__(self, store: Store) -> None:
        views, queue, now = store.views, store.keys.queue, now_ms()
        self.stats = stats = inspection.stats(store)
        self.workers = inspection.workers(store)
        # The waiting tasks, most first. With `sampled`, these two are estimates.
        self.by_handler, self.sampled = _count(store, stats.waiting, queue)
        due = self.by_handler if stats.due == stats.waiting else _count(store, stats.due, queue)[0]
        self.due_by_handler = due

        # Of a task that was added as due at 0, nobody can tell how long it has waited.
        self.undated = max(0, views.histogram([-math.inf, LEAST_DATE_MS])[0] - stats.node_parked)
        first_dated = views.first_dated(now)
        self.behind = None if first_dated is None else (now - first_dated) / 1000

        edges = [now + seconds * 1000 for seconds in HORIZONS.values()]
        self.due_when = dict(zip(HORIZONS, [stats.due, *views.histogram(edges)], strict=True))
        coming, self.ticks_sampled = ticks.count_ticks(store, edges[:-1])
        # "now" and "later" are 0, as due ticks are tasks, and most schedules never end.
        self.ticks_when = dict(zip(HORIZONS, [0, *coming, 0], strict=True))

        unpaused = due.keys() - stats.paused_handlers
        self.filling_workers = _filling_workers(views, self.workers, unpaused)
        self.limits = [*_limits(views, self.workers, due)]
        self.holds = holds_in_force(store)
        self.suspects = views.suspects()
        self.failed_lately = _failed_lately(store, now)
        self.cursors_ahead = cursors_ahead(store, now)

    @property
    def unhandled_due(self) -> dict[str, int]:
        """The due tasks that no running worker handles."""
        return {k: n for k, n in self.due_by_handler.items() if k not in self.stats.handlers}

    @property
    def unhandled_later(self) -> dict[str, int]:
        """The same, for the handlers that have nothing due yet."""
        known = self.stats.handlers | self.due_by_handler.keys()
        return {name: count for name, count in self.by_handler.items() if name not in known}


def _count(store: Store, total: int, key: bytes) -> tuple[dict[str, int], bool]:
    """The first `total` tasks of a set by handler, and whether that is an estimate."""
    large, deadline = total > _EXACT_UP_TO, monotonic() + _READ_SECONDS
    if large:
        members = store.reader.sample(key, total, _SAMPLE)
    else:
        pages = store.reader.pages(key)
        members = (member for page in pages for _, member in page.entries)
    names: Counter[bytes | None] = Counter()
    for member in islice((member for member in members if member != PARKING), total):
        names[wire.split(member[:_LONGEST_NAME])[1]] += 1
        if monotonic() >= deadline:
            break
    sampled = large or monotonic() >= deadline
    scale = total / names.total() if sampled and names else 1
    return {
        NO_HANDLER if name is None else wire.to_text(name): round(count * scale)
        for name, count in names.most_common()
    }, sampled


def _failed_lately(store: Store, now: float) -> datetime | None:
    """When an attempt failed in the last minute. Of very many errors, only a sample is read."""
    fields = (field for page in islice(store.failures.retries(), _ERROR_PAGES) for field in page)
    errors = store.failures.errors([*islice(fields, PAGE_ENTRIES)])
    latest = max([store.failures.newest(), *(each[1].at or 0 for each in errors if each)])
    return score_datetime(latest) if latest > now - _LATELY_MS else None


def handler_names(store: Store) -> set[str]:
    """Those of the workers, and those that a quick look finds among tasks and attempts."""
    names = {name for worker in store.roster.workers(now_ms()) for name in worker.handlers}
    for key in (store.keys.queue, store.keys.failures):
        names.update(_count(store, store.reader.size(key), key)[0])
    for page in islice(store.reader.pages_backwards(store.keys.history, None), 1):
        tasks = (history.decode(entry).task for _, entry in page.entries)
        names.update(wire.to_text(task.partition(b":")[0]) for task in tasks)
    return names - {NO_HANDLER}


def _filling_workers(views: Views, workers: list[WorkerRecord], due: set[str]) -> dict[str, int]:
    """What the workers are running that are all full, and that alone could take some due task."""
    full = [each for each in workers if each.running >= each.concurrency]
    stuck = due.difference(*(each.handlers for each in workers if each not in full))
    ids = {each.id for each in full if each.handlers & stuck}
    running = (each.member for each in views.running() if each.worker in ids) if ids else ()
    names = Counter(wire.split(member[:_LONGEST_NAME])[1] or b"" for member in running)
    return {wire.to_text(name): count for name, count in names.most_common()}


def _limits(
    views: Views, workers: list[WorkerRecord], due_by_handler: dict[str, int]
) -> Iterator[LimitUse]:
    """A limit that two releases give different numbers comes twice."""
    sharing: defaultdict[Limit, set[str]] = defaultdict(set)
    for worker in workers:
        for handler, limit in worker.limits.items():
            sharing[replace(limit, name=handler) if limit.name is None else limit].add(handler)
    for limit, handlers in sharing.items():
        name, due = str(limit.name), sum(due_by_handler.get(each, 0) for each in handlers)
        concurrency, rate = limit.concurrency or math.inf, limit.rate or math.inf
        if limit.by:
            each = views.running_by_value(name)
            reached = max(each, default=0) >= concurrency or views.most_starts(name) >= rate
            yield LimitUse(limit, sorted(handlers), sum(each), None, due, reached, None)
            continue
        running, started = views.limits_use([name])[name]
        reached = running >= concurrency or started >= rate
        backlog = due / rate * limit.window if due and due + started > rate else None
        yield LimitUse(limit, sorted(handlers), running, started, due, reached, backlog)
