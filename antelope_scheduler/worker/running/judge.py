"""What an attempt's exception leads to: a retry, the failed set, or a hand-back."""

import json
import logging
import signal
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress

from ...model import error_text, outcomes
from ...model.clock import ms_from_now, now_ms
from ...model.errors import Abort, InvalidValue
from ...model.handlers import DEFAULT_WAIT, seconds_to_wait
from ...model.limits import Limit
from ...model.logs import log, log_with_traceback
from ...model.outcomes import INTERRUPTED, REMOVED, Outcome, Postpone
from ..lifecycle import Lifecycle
from ..task import Cancelled, Task
from .loop import Loop

_NO_LIMIT_TO_HOLD = (
    "Postpone with hold_limit=True needs a limit, and handler %r has none; "
    "give it one such as limit=Limit(concurrency=10), or leave hold_limit out"
)


class Judge:
    """Safe in any thread."""

    def __init__(self, loop: Loop, lifecycle: Lifecycle, clock_excess: Callable[[], float]) -> None:
        self._loop = loop
        self._lifecycle = lifecycle
        self._clock_excess = clock_excess
        self._lock = threading.Lock()  # It guards the two below.
        self._last_failure_at = 0.0
        self._failures_at_once = 0

    def __call__(self, task: Task, error: BaseException) -> Outcome:
        """Each layer of middleware may ask about an exception. It is decided and logged once."""
        if isinstance(error, GeneratorExit) and self._loop.closed:
            raise error  # Its loop is gone, and the dispatcher hands the task back.
        if is_from_a_signal(error):
            self._lifecycle.stop()
            task._batch.end(task, INTERRUPTED)
            raise error
        if task._failure is None or task._failure[0] is not error:
            task._failure = error, self._decide(task, error)
        return task._failure[1]

    def _decide(self, task: Task, error: BaseException) -> Outcome:
        # A subclass that skips its parent's `__init__` has no due time, so it is a plain failure.
        if isinstance(error, Postpone) and hasattr(error, "_score"):
            if not error._holds_limit:
                return outcomes.postponed(error)
            if limit := task._handler.limit:
                return outcomes.postponed(error, _describe_hold(task, limit))
            cause, error = error, InvalidValue(_NO_LIMIT_TO_HOLD % task.handler_name)
            error.__cause__, error.__traceback__ = cause, cause.__traceback__
        if self._loop.ending:
            self._lifecycle.stop()
            task._was_cut_short = True  # So its threads are waited for, too.
            report(logging.INFO, task, INTERRUPTED, "was cut short by exit; handing back")
            return INTERRUPTED
        failed = f"failed on attempt {task.attempt}"
        if task._cancelled is Cancelled.REMOVED:
            report(logging.INFO, task, REMOVED, f"{failed}, and its task has been removed", error)
            return REMOVED
        if task._was_cut_short or task._cancelled is Cancelled.LEASE_LOST:
            report(logging.INFO, task, INTERRUPTED, "was cut short; handing back", error)
            return INTERRUPTED
        if (ours := error.__traceback__) and ours.tb_next:
            error.__traceback__ = ours.tb_next  # The frame that caught it tells the reader nothing.
        text = error_text.caught(error)
        kept = error_text.shortened(text)
        if task.is_last_attempt or isinstance(error, Abort):
            outcome = outcomes.failed(task.attempt, self._failure_time(), kept)
            what = f"{failed}; the task goes to the failed set"
            report(logging.ERROR, task, outcome, what, error, text)
            return outcome
        wait = _wait(task, error)
        due = ms_from_now(wait) - self._clock_excess()
        kept.at = now_ms() - self._clock_excess()
        outcome = outcomes.retry(task.attempt, due, kept)
        report(logging.WARNING, task, outcome, f"{failed}; retrying in {wait:g} s", error, text)
        return outcome

    def _failure_time(self) -> float:
        """Now, plus a microsecond for each earlier failure of this instant, to keep their order."""
        now = now_ms() - self._clock_excess()
        with self._lock:
            self._failures_at_once = (
                self._failures_at_once + 1 if now == self._last_failure_at else 0
            )
            self._last_failure_at = now
            return now + self._failures_at_once / 1000


def _describe_hold(task: Task, limit: Limit) -> bytes:
    """The task, with nothing left in its info but the field that the limit goes by."""
    fields = {}
    with suppress(ValueError, TypeError, KeyError, RecursionError):
        if limit.by and isinstance(
            value := json.loads(task.task_info)[limit.by], str | int | float
        ):
            fields[limit.by] = value
    text = json.dumps(fields, ensure_ascii=False, separators=(",", ":"))
    return f"{task.handler_name}:{text}".encode(errors="backslashreplace")


def is_from_a_signal(error: BaseException) -> bool:
    """Ctrl-C, or an exit in the application's signal handler. Neither is the task's fault."""
    if threading.current_thread() is not threading.main_thread():
        return False
    if isinstance(error, SystemExit):
        handlers = {getattr(signal.getsignal(n), "__code__", None) for n in signal.valid_signals()}
        return any(frame.f_code in handlers for frame, _ in traceback.walk_tb(error.__traceback__))
    return isinstance(error, KeyboardInterrupt)


def _wait(task: Task, error: BaseException) -> float:
    try:
        return seconds_to_wait(task._handler.wait, task.attempt, error)
    except Exception:
        log.exception("The wait of handler %r is broken", task.handler_name)
        return DEFAULT_WAIT


def report(
    level: int,
    task: Task,
    outcome: Outcome | None,
    what: str,
    error: BaseException | None = None,
    text: str | None = None,
) -> None:
    """Log a line about an attempt, with its fields. `text` is the error's traceback."""
    label = outcome.label if outcome else "running"
    fields = {"handler": task.handler_name, "attempt": task.attempt, "outcome": label}
    # Formatting runs the exception's own code, and filters run the application's. Whatever they
    # raise, the attempt needs its outcome.
    with suppress(Exception):
        log_with_traceback(level, "Handler %r %s", (task.handler_name, what), fields, error, text)
