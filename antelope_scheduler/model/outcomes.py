"""How a claimed task can end."""

from dataclasses import dataclass

from .clock import DueTime, next_due_score
from .errors import SchedulerError


class Postpone(SchedulerError):
    """Raise this in a handler to make the same attempt again at `due_time`, with no retry spent.

    With `hold_limit`, no other task starts under this one's allowance until then.
    """

    _holds_limit = False

    def __init__(self, due_time: DueTime, *, hold_limit: bool = False) -> None:
        super().__init__(due_time)
        self._holds_limit = hold_limit
        self._score = next_due_score(due_time)


@dataclass(frozen=True, slots=True, eq=False)
class Outcome:
    kind: str  # what the store does with the task
    label: str  # what metrics, logs and the history call it
    at: float = 0  # when the task is due again, or when it failed
    attempts: int = 0  # the attempt that failed
    error: str = ""
    data: bytes | None = None  # for the next run of a task that repeats
    hold: bytes | None = None  # describes the allowance that a postponed task holds; see holds.lua


DONE = Outcome("done", "done")
# It failed after it was removed, so there is nothing to retry.
REMOVED = Outcome("done", "removed")
# It may have begun. It goes back with no retry spent.
INTERRUPTED = Outcome("interrupted", "handed_back")
UNSTARTED = Outcome("unstarted", "handed_back")
# The same, for a task that this worker need not look for again.
PASSED = Outcome("passed", "handed_back")


def retry(attempts: int, due: float, error: str) -> Outcome:
    return Outcome("retry", "retry", due, attempts, error)


def failed(attempts: int, at: float, error: str) -> Outcome:
    return Outcome("failed", "failed", at, attempts, error)


def postponed(request: Postpone, hold: bytes | None = None) -> Outcome:
    return Outcome("postponed", "postponed", request._score, hold=hold)


def repeated(due: float, data: bytes | None = None) -> Outcome:
    return Outcome("repeat", "done", due, data=data)
