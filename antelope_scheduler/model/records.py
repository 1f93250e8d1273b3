"""What is reported about one task, or about one attempt of it, and reading any stored record."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, TypeVar

Kind = TypeVar("Kind")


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


def from_known_fields(kind: type[Kind], stored: dict[str, Any]) -> Kind:
    """Make a record from its stored fields, to which a later release may have added."""
    known = kind.__annotations__
    return kind(**{name: value for name, value in {**stored}.items() if name in known})
