"""Making each change of an outbox once, however often and however late it is sent.

A change's token is recorded in the same script as the change. The tokens are in one sorted set,
which has no expiry, as Redis could evict it. `drop_lapsed` deletes those that are an hour old.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from .keys import Keys
from .queue import CHUNK, Change, Changed, Queue, Withdraw
from .scripts import Script
from .signatures import Add, Added, Move, Moved, Remove, Removed

_STEP_COST = 5  # A step takes as many words, and as much time, as about so many tasks.


class Step(NamedTuple):
    """It has one of the three scripts."""

    tokens: Sequence[bytes]
    add: Add | None = None
    remove: Remove | None = None
    move: Move | None = None


class StepReply(NamedTuple):
    added: Added | None
    removed: Removed | None
    moved: Moved | None


class Applied(NamedTuple):
    known: list[bytes]  # the tokens that Redis had already
    replies: list[StepReply]


@dataclass(slots=True)
class ApplyOnce(Script[Applied]):
    steps: Sequence[Step]


@dataclass(slots=True)
class DropTokens(Script[bool]):
    pass


class Tokens:
    def __init__(self, keys: Keys, queue: Queue) -> None:
        self._keys = keys
        self._queue = queue

    def apply(
        self, changes: dict[bytes, Change], withdraw: Withdraw
    ) -> Iterator[tuple[list[bytes], list[tuple[Change, Changed]]]]:
        """Make the changes in order. They are by their tokens, and may have the step "move".

        After each script, it yields the tokens that Redis has now, and what it has just made.
        """
        left = dict(changes)
        withdrawals: dict[bytes, tuple[bytes, bool]] = {}  # by the token of a move
        while left:
            groups = _first_groups(left)
            merged = [Change.merged([left[token] for token in group]) for group in groups]
            steps = [self._step(*each, withdrawals) for each in zip(groups, merged, strict=True)]
            (done, replies), made = self._queue.run(ApplyOnce(steps)), []
            for group, change, (added, removed, moved) in zip(
                groups, merged, replies, strict=False
            ):
                if moved and moved.ticket:
                    withdrawals[group[0]] = moved.ticket, withdraw(moved.ticket)
                    break
                done += group
                if reply := added or removed:
                    made.append((change, self._queue.changed(reply)))
                elif moved and moved.is_moved:
                    made.append((change, Changed([b""], [])))
            for token in done:
                del left[token]
            yield done, made

    def _step(
        self, tokens: list[bytes], change: Change, withdrawals: dict[bytes, tuple[bytes, bool]]
    ) -> Step:
        if change.step == "move":
            [(score, task)] = change.tasks
            withdrawal = withdrawals.get(tokens[0], (b"", False))
            return Step(tokens, move=Move(self._keys.channel, task, score, None, *withdrawal))
        script = self._queue.script_for(change)
        return Step(tokens, add=script) if isinstance(script, Add) else Step(tokens, remove=script)

    def drop_lapsed(self) -> None:
        while self._queue.has_scripts and self._queue.run(DropTokens()):
            pass


def _first_groups(changes: dict[bytes, Change]) -> list[list[bytes]]:
    """The tokens of as many changes as one script should carry, in groups that share a step."""
    groups: list[list[bytes]] = []
    cost = -_STEP_COST
    for token, change in changes.items():
        joins = groups and change.step != "move" and changes[groups[-1][0]].goes_with(change)
        cost += len(change.tasks) + (0 if joins else _STEP_COST)
        if cost > CHUNK:
            break
        if joins:
            groups[-1].append(token)
        else:
            groups.append([token])
    return groups
