"""A `Task` with no worker and no Redis behind it, for calling a handler directly in a test."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from ..model import wire
from ..model.clock import now_ms
from ..model.handlers import Handler
from ..model.outcomes import DONE
from ..store.leases import Lease
from .batch import Batch
from .lifecycle import Lifecycle
from .task import CURRENT, Task, Wrapped


def detached_task(
    handler: Handler,
    info: str,
    attempt: int = 1,
    due: float | None = None,
    data: bytes | None = None,
) -> Task:
    """A running task in a batch of its own. `data` is JSON, and `due` is now by default."""
    name = handler.name.encode()
    member = wire.member(name, info)
    if attempt > 1:
        member = wire.retry_member(attempt - 1, member)
    batch = Batch("", lambda _: {})
    lease = Lease(batch.lease.id, members=[member], data=[data], names=[name])
    lease.scores = [now_ms() if due is None else due]
    batch.fill(lease, {name: Wrapped.of(handler)})
    batch.allow_starts_until(math.inf)
    return next(batch.starts(batch.groups[0], Lifecycle(lambda: None)))


@contextmanager
def as_current(task: Task) -> Iterator[Task]:
    """Make it the `current_task()`, and then end it. Its `_next_run` says what it repeated."""
    token = CURRENT.set(task)
    try:
        yield task
    finally:
        CURRENT.reset(token)
        task._batch.end(task, DONE)
