"""Adds, removals, moves and reads of tasks, in order and in as few round trips as they allow.

Several share one script. As a pipeline of scripts they could not stop at a step that needs a second
round trip, and each would have to carry its source, as one that Redis forgot would lose its turn.

A step of an outbox comes with a token, which the same script records, and by which it knows a
repeat. The tokens' key has no expiry, as Redis could then evict it.
"""

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import NamedTuple

from redis import ResponseError

from ..model.errors import SchedulerError
from .queue import CHUNK, Change, Changed, Queue, Withdraw
from .scripts import Script
from .signatures import Add, Added, Find, Move, Moved, Remove, Removed, TaskState

# So many steps take Redis about 3 ms. With CHUNK tasks in all, they stay within MOST_WORDS.
MOST_STEPS = 64

StepResult = Changed | list[TaskState] | Exception  # The list is for the step "get".


class TaskStep(NamedTuple):
    """It has one of the four scripts, or only a token."""

    add: Add | None = None
    remove: Remove | None = None
    move: Move | None = None
    find: Find | None = None
    token: bytes = b""


class StepReply(NamedTuple):
    added: Added | None
    removed: Removed | None
    moved: Moved | None
    found: list[TaskState]


class TakeSteps(Script[list[StepReply]]):
    steps: Sequence[TaskStep]


class DropTokens(Script[bool]):
    pass


class Steps:
    def __init__(self, queue: Queue) -> None:
        self._queue = queue

    def take_together(self, changes: Sequence[Change]) -> list[StepResult]:
        """The outcomes of the first few, of which a last read may cover only its first tasks.

        With none, the first must be taken alone. That also gives it its own error, if it has one.
        """
        return self._together([*map(self._step, changes)])

    def take_once(
        self, rows: Iterable[tuple[bytes, Change]], withdraw: Withdraw
    ) -> list[StepResult]:
        """Take the first few changes by their tokens, or raise. A repeat's outcome is empty."""
        steps, room = [], CHUNK
        for token, change in islice(rows, MOST_STEPS):
            if (room := room - len(change.tasks)) < 0:
                break
            steps.append(self._step(change)._replace(token=token))
            if add := steps[-1].add:
                add.own_task = change.own_task
        if len(steps) > 1 and (outcomes := self._together(steps)):
            return outcomes
        while True:
            [reply], move = self._queue.run(TakeSteps(steps[:1])), steps[0].move
            if not (move and (ticket := _ticket(reply))):
                return [self._outcome(reply)]
            move.ticket, move.is_withdrawn = ticket, withdraw(ticket)

    def drop_lapsed_tokens(self) -> None:
        while self._queue.has_scripts and self._queue.run(DropTokens()):
            pass

    def _together(self, steps: list[TaskStep]) -> list[StepResult]:
        try:
            replies = self._queue.run(TakeSteps(steps))
        except (ResponseError, SchedulerError):
            return []
        return [self._outcome(reply) for reply in replies if not _ticket(reply)]

    def move_or_get(self, change: Change, withdraw: Withdraw) -> StepResult:
        if change.step == "get":
            return [*self._queue.states([task for _, task in change.tasks], with_data=True)]
        [(score, task)] = change.tasks
        return _as_changed(self._queue.move(task, score, None, withdraw))

    def _step(self, change: Change) -> TaskStep:
        if change.step == "get":
            return TaskStep(find=Find([task for _, task in change.tasks], with_data=True))
        if change.step == "move":
            [(score, task)] = change.tasks
            return TaskStep(move=Move(task, score, None, b"", False))
        script = self._queue.script_for(change)
        return TaskStep(add=script) if isinstance(script, Add) else TaskStep(remove=script)

    def _outcome(self, reply: StepReply) -> StepResult:
        if changed := reply.added or reply.removed:
            return self._queue.changed(changed)
        return _as_changed(reply.moved.is_moved) if reply.moved else reply.found


def record_token(queue: Queue, token: bytes) -> None:
    """Even on a full Redis, for a change that was made without a script."""
    queue.run(TakeSteps([TaskStep(token=token)]))


def _ticket(reply: StepReply) -> bytes | None:
    return reply.moved.ticket if reply.moved else None


def _as_changed(is_moved: bool) -> Changed:
    return Changed([b"" if is_moved else None], [])
