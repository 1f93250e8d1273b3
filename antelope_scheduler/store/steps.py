"""Adds, removals, moves and reads of tasks, in order and in as few round trips as they allow.

Several share one script. As a pipeline of scripts they could not stop at a step that needs a second
round trip, and each would have to carry its source, as one that Redis forgot would lose its turn.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from redis import ResponseError

from ..model.errors import SchedulerError
from .keys import Keys
from .paging import PAGE_BYTES
from .queue import Change, Changed, Queue, Withdraw
from .scripts import Script
from .signatures import Add, Added, Find, Move, Moved, Remove, Removed, TaskState

# So many steps take Redis about 3 ms. With CHUNK tasks in all, they stay within MOST_WORDS.
MOST_STEPS = 64

Outcome = Changed | list[TaskState] | Exception  # The list is for the step "get".


class Step(NamedTuple):
    """It has one of the four scripts."""

    add: Add | None = None
    remove: Remove | None = None
    move: Move | None = None
    find: Find | None = None


class StepReply(NamedTuple):
    added: Added | None
    removed: Removed | None
    moved: Moved | None
    found: list[TaskState]


@dataclass(slots=True)
class TakeSteps(Script[list[StepReply]]):
    steps: Sequence[Step]
    most_bytes: int  # It stops once it has read so much data.


class Steps:
    def __init__(self, keys: Keys, queue: Queue) -> None:
        self._keys = keys
        self._queue = queue

    def take_together(self, changes: Sequence[Change]) -> list[Outcome]:
        """The outcomes of the first few, of which a last read may cover only its first tasks.

        With none, the first must be taken alone. That also gives it its own error, if it has one.
        """
        try:
            replies = self._queue.run(TakeSteps([*map(self._step, changes)], PAGE_BYTES))
        except (ResponseError, SchedulerError):
            return []
        return [*map(self._outcome, replies)]

    def move_or_get(self, change: Change, withdraw: Withdraw) -> Outcome:
        try:
            if change.step == "get":
                return [*self._queue.states([task for _, task in change.tasks], with_data=True)]
            [(score, task)] = change.tasks
            return _as_changed(self._queue.move(task, score, None, withdraw))
        except (ResponseError, SchedulerError) as error:
            return error

    def _step(self, change: Change) -> Step:
        if change.step == "get":
            return Step(find=Find([task for _, task in change.tasks], True, PAGE_BYTES))
        if change.step == "move":
            [(score, task)] = change.tasks
            return Step(move=Move(self._keys.channel, task, score, None, b"", False))
        script = self._queue.script_for(change)
        return Step(add=script) if isinstance(script, Add) else Step(remove=script)

    def _outcome(self, reply: StepReply) -> Outcome:
        if changed := reply.added or reply.removed:
            return self._queue.changed(changed)
        return _as_changed(reply.moved.is_moved) if reply.moved else reply.found


def _as_changed(is_moved: bool) -> Changed:
    return Changed([b"" if is_moved else None], [])
