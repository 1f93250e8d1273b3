"""Checking what is to be added, and putting it in the form that the store takes."""

from collections.abc import Iterable, Iterator
from typing import Literal

from ..model import data as task_data
from ..model import wire
from ..model.clock import DueTime, due_score
from ..model.data import Data
from ..model.errors import InvalidType, InvalidValue
from ..store.paging import PAGE_BYTES
from ..store.plain.queue import needs_lua
from ..store.queue import CHUNK, Change
from ..worker.task import Task, current_task
from .base import Base

NewTask = tuple[str, DueTime, str] | tuple[str, DueTime, str, Data | None]
Replace = bool | Literal["earlier", "later"]


def one(
    scheduler: Base,
    handler_name: str,
    due_time: DueTime,
    task_info: str,
    *,
    replace: Replace = True,
    data: Data | None = None,
) -> Change:
    task = scheduler._registry.new_task(handler_name, task_info)
    entries = [(due_score(due_time), task)]
    texts = None if data is None else {0: _checked_data(scheduler, task, data)}
    return _change(how_to_replace(replace), entries, texts)


def many(scheduler: Base, tasks: Iterable[NewTask], how: str) -> Iterator[Change]:
    """In changes that one command may carry. Each task is checked when it is reached."""
    entries: list[wire.Entry] = []
    texts: dict[int, bytes] = {}
    size = 0
    for index, item in enumerate(tasks):
        try:
            handler_name, due_time, task_info, *rest = item
            [data] = rest or [None]
        except (TypeError, ValueError):
            raise InvalidType(
                f"item {index} is not a triple; pass (handler_name, due_time, task_info), "
                "and any data as a fourth item"
            ) from None
        try:
            task = scheduler._registry.new_task(handler_name, task_info)
            if data is not None:
                texts[len(entries)] = _checked_data(scheduler, task, data)
                size += len(texts[len(entries)])
            entries.append((due_score(due_time), task))
        except InvalidValue as error:
            error.add_note(f"in item {index} of tasks")
            raise
        size += len(task)
        if len(entries) == CHUNK or size >= PAGE_BYTES:
            yield _change(how, entries, texts)
            entries, texts, size = [], {}, 0
    if entries:
        yield _change(how, entries, texts)


def _change(how: str, entries: list[wire.Entry], texts: dict[int, bytes] | None) -> Change:
    if attempt := current_task():
        return Change("add", how, entries, attempt._ticket, texts, attempt._task)
    return Change("add", how, entries, b"", texts)


def _checked_data(scheduler: Base, task: bytes, data: Data) -> bytes:
    if not scheduler._settings.atomic_claim:
        raise needs_lua("data")
    text, attempt = task_data.encode(data), current_task()
    if attempt is None or attempt._task != task:
        return text
    is_changed = task_data.decode(text) != task_data.decode(attempt._raw_data)
    if is_changed and is_queue_of(attempt, scheduler):
        raise InvalidValue(
            "an add from the task's own attempt may not change its data, as a retry of this "
            "attempt would get the new data; use current_task().repeat(due_time, data=...)"
        )
    return text


def is_queue_of(attempt: Task, scheduler: Base) -> bool:
    """Whether the attempt's task was claimed from this scheduler's queue."""
    theirs = attempt._handler.store
    if theirs is None or theirs is scheduler._store:
        return True
    if theirs.keys.queue != scheduler._store.keys.queue:
        return False
    # Only Redis can tell, as one server may have several addresses.
    [state] = scheduler._store.queue.states([attempt._task])
    return state.claim is not None and state.claim.worker == attempt._batch.worker_id


def how_to_replace(replace: Replace) -> str:
    if isinstance(replace, bool):
        return "always" if replace else "never"
    if isinstance(replace, str) and replace.strip().lower() in ("earlier", "later"):
        return replace.strip().lower()
    raise InvalidValue(f"replace {replace!r} is unknown; pass True, False, 'earlier' or 'later'")
