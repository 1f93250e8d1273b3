"""What is reported about one task, or about one attempt of it."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any


# A frozen class takes five times as long to make, and a listing makes one for every task.
@dataclass(slots=True, unsafe_hash=True)
class TaskRecord:
    """A field is None where it is unknown. A member with no `:` has no `handler_name`."""

    handler_name: str | None
    task_info: str
    state: str
    attempt: int | None
    due_at: datetime | None
    error: str | None = None
    failed_at: datetime | None = None
    worker: str | None = None
    started_at: datetime | None = None
    duration: float | None = None  # seconds
    lateness: float | None = None
    data: dict[str, Any] | None = field(default=None, hash=False)
