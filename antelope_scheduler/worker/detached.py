"""A `Task` with no worker and no Redis behind it, for calling a handler directly in a test."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from ..model import wire
from ..model.handlers import Handler
from ..model.outcomes import DONE
from ..store.leases import Lease
from .batch import Batch
from .lifecycle import Lifecycle
from .task import CURRENT, Task, Wrapped


@contextmanager
def detached_task(
    handler: Handler, info: str, attempt: int, due: float, data: bytes | None
) -> Iterator[Task]:
    """The `current_task()`, in a batch of its own. `data` is JSON."""
    name = handler.name.encode()
    member = wire.member(name, info)
    if attempt > 1:
        member = wire.retry_member(attempt - 1, member)
    batch = Batch("", lambda _: {})
    lease = Lease(batch.lease.id, members=[member], scores=[due], data=[data], names=[name])
    batch.fill(lease, {name: Wrapped.of(handler)})
    batch.allow_starts_until(math.inf)
    task = next(batch.starts(batch.groups[0], Lifecycle(lambda: None)))
    token = CURRENT.set(task)
    try:
        yield task
    finally:
        CURRENT.reset(token)
        batch.end(task, DONE)
