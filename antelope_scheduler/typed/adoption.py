"""Rewriting stored tasks to the form that a typed handler has today."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from ..model import data as task_data
from ..model import wire
from ..model.errors import InvalidValue
from ..store.admin.walk import Walk
from ..store.paging import chunked
from ..store.queue import Queue
from ..store.signatures import Renaming
from .form import Form

Reason = Literal["running", "unreadable", "exists"]

_MOST_LISTED = 1000
_CHUNK = 100  # So many renamings take Redis about 3 ms.


@dataclass(frozen=True)
class LeftTask:
    """A task that still has its old form."""

    handler_name: str
    task_info: str
    reason: Reason
    error: str | None = None  # This says why it is unreadable.


@dataclass(frozen=True)
class Adoption:
    """How many tasks `adopt` rewrote, and how many it left for each reason."""

    adopted: int
    running: int
    unreadable: int
    exists: int  # Their new form was there already.
    # These are the first 1,000, or fewer if their infos are very long.
    left: list[LeftTask] = field(repr=False)


class Adopter:
    """One call of `adopt`. It may come upon a task several times, and the last time counts."""

    def __init__(
        self, queue: Queue, form: Form, old_name: str, name: str, with_failed: bool
    ) -> None:
        self._queue = queue
        self._form = form
        self._old_name = wire.encode_name(old_name)
        self._name = wire.encode_name(name)
        self._with_failed = with_failed
        self._adopted = 0
        self._reasons: dict[int, Reason] = {}  # by the task's hash, which is far smaller
        self._listed: dict[bytes, LeftTask] = {}
        self._listed_bytes = 0

    def visit(self, walk: Walk) -> Adoption:
        for _, entries in walk.everything():
            page = dict.fromkeys(wire.first_attempt(member) for _, member in entries)
            tasks = [task for task in page if self._has_old_form(task)]
            while tasks:
                tasks = self._rename(tasks, walk)
        counts, left = Counter(self._reasons.values()), list(self._listed.values())
        return Adoption(
            self._adopted, counts["running"], counts["unreadable"], counts["exists"], left
        )

    def _has_old_form(self, task: bytes) -> bool:
        if not task.startswith(self._old_name + b":"):
            return False
        return self._old_name != self._name or not self._form.is_its_own(_info(task))

    def _rename(self, tasks: list[bytes], walk: Walk) -> list[bytes]:
        """Returns the tasks whose data changed after it was read, which need another try."""
        changed = []
        for chunk in chunked(
            self._renamings(tasks), _CHUNK, lambda each: sum(map(len, filter(None, each)))
        ):
            answers = self._queue.rename(chunk, with_failed=self._with_failed, own_walk=walk.id)
            for renaming, answer in zip(chunk, answers, strict=True):
                match answer:
                    case "renamed":
                        self._adopted += 1
                        self._note_gone(renaming.old)
                    case "gone":
                        self._note_gone(renaming.old)
                    case "running" | "exists":
                        self._note_left(renaming.old, answer)
                    case "changed":
                        changed.append(renaming.old)
        return changed

    def _renamings(self, tasks: list[bytes]) -> Iterator[Renaming]:
        errors = {}
        for task, old_data in zip(tasks, self._queue.read_data(tasks), strict=True):
            try:
                info, data = self._form.rewrite(_info(task), task_data.decode(old_data))
                new, new_data = wire.member(self._name, info), task_data.encode(data)
            except Exception as error:  # The application's validators may raise anything.
                errors[task] = str(error) if isinstance(error, InvalidValue) else repr(type(error))
            else:
                yield Renaming(task, new, old_data, new_data)
        # Only those count that would have been rewritten, as the walk gives others too.
        for task, state in zip(errors, self._queue.states(list(errors)), strict=True):
            if state.members or state.claim or (self._with_failed and state.failed_at is not None):
                self._note_left(task, "unreadable", errors[task])
            else:
                self._note_gone(task)

    def _note_gone(self, task: bytes) -> None:
        self._reasons.pop(hash(task), None)
        self._listed.pop(task, None)

    def _note_left(self, task: bytes, reason: Reason, error: str | None = None) -> None:
        self._reasons[hash(task)] = reason
        has_room = len(self._listed) < _MOST_LISTED and self._listed_bytes < wire.MAX_INFO_BYTES
        if has_room or task in self._listed:
            self._listed[task] = LeftTask(self._old_name.decode(), _info(task), reason, error)
            self._listed_bytes += len(task)


def _info(task: bytes) -> str:
    return wire.to_text(task.partition(b":")[2])
