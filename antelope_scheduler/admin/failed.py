"""Retrying and purging the tasks that failed for good."""

from collections.abc import Iterator
from itertools import takewhile

from ..model.clock import LAST_MS, now_ms, to_datetime
from ..model.wire import Entry
from ..store import Store
from ..store.paging import chunked
from . import actions
from .filter import Filter
from .places import Count, Failed

_CHUNK = 125  # Taking a task out of the failed set costs Redis several times what an add does.


def preview(store: Store, wanted: Filter, *, retrying: bool = False) -> tuple[int, Filter]:
    """How many a purge or a retry would take, and a filter that spares what fails from now on."""
    newest = min(max(0, store.failures.newest()), LAST_MS)
    wanted = wanted.narrowed(failed_before=to_datetime(min(wanted.failed_before, newest)))
    chunks = _chunks(store, wanted)
    return sum(len(_not_alive(store, chunk) if retrying else chunk) for chunk in chunks), wanted


def _not_alive(store: Store, failures: list[Entry]) -> list[Entry]:
    """A retry leaves out the tasks that are waiting or running."""
    alive = store.queue.alive([task for _, task in failures])
    return [failure for failure, is_alive in zip(failures, alive, strict=True) if not is_alive]


def retry(store: Store, wanted: Filter, over: float = 0) -> Count:
    """Queue them again, spread evenly over so many seconds."""
    total, pinned = preview(store, wanted, retrying=True) if over else (1, wanted)
    with actions.BulkRecord(store, "retried", wanted) as record:
        start, gap = now_ms(), over * 1000 / max(1, total)
        for chunk in _chunks(store, pinned):
            retried = _not_alive(store, chunk) if over else chunk  # The others would leave gaps.
            places = enumerate(retried, record.count.failed)
            due = {each: start + place * gap for place, each in places}
            taken = store.queue.take_failed(retried, [*due.values()]) if retried else []
            record.add(((each[1], b"", b"%.3f" % due[each]) for each in taken), failed=len(taken))
    if record.count.failed:
        store.queue.wake()
    return record.count


def retry_one(store: Store, failure: Entry) -> bool:
    """Queue one task again, unless it has failed anew since it was read. A next run stays."""
    if not store.queue.take_failed([failure], now := now_ms(), beside=True):
        return False
    store.queue.wake()
    actions.record(store, "retried", placed=(now, failure[1]))
    return True


def purge(store: Store, wanted: Filter) -> Count:
    with actions.BulkRecord(store, "purged", wanted) as record:
        for chunk in _chunks(store, wanted):
            taken = store.queue.take_failed(chunk, None)
            record.add(((task, b"", b"") for _, task in taken), failed=len(taken))
    return record.count


def _chunks(store: Store, wanted: Filter) -> Iterator[list[Entry]]:
    """What fails from now on is left out, or a retry of tasks that fail at once might never end."""
    newest = store.failures.newest()
    failures = (entry for page in Failed(store, wanted).scan() for entry in page.entries)
    return chunked(takewhile(lambda entry: entry[0] <= newest, failures), _CHUNK)
