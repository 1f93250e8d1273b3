"""Running a Django task as a handler, with its context and its signals."""

import asyncio
import inspect
import os
import socket
import traceback
from collections.abc import Awaitable
from typing import Any

from asgiref.sync import async_to_sync, sync_to_async
from django.utils import timezone

from ..model.clock import monotonic
from ..model.errors import Abort
from ..model.handlers import HandlerFunction
from ..model.outcomes import Postpone
from ..worker.running.judge import is_from_a_signal
from ..worker.task import Task, current_task
from . import stored
from .framework import base, signals
from .stored import fill_in

Status = base.TaskResultStatus
_HOST = socket.gethostname()
_DJANGOS_RECEIVERS = {id(value) for name, value in vars(signals).items() if name.startswith("log_")}


class Runner:
    """Runs one declared task. Nothing that is read from Redis chooses the function."""

    def __init__(self, task: Any, sender: type, settings: object) -> None:
        self.task = task
        self.settings = settings  # of the back end that made this
        self.positional_names = stored.positional_names(task.func, task.takes_context)
        self._sender = sender

    @property
    def handler(self) -> HandlerFunction:
        return self._await if inspect.iscoroutinefunction(self.task.func) else self._call

    # These two differ only in how they wait. Django's logging needs `task_finished` to be sent
    # inside the `except`. It is sent robustly, as a receiver must not repeat a finished task.

    def _call(self, info: str) -> None:
        result = self._begin(info)
        try:
            signals.task_started.send(self._sender, task_result=result)
            value = self.task.func(*_arguments(result), **result.kwargs)
            if inspect.iscoroutine(value):  # A plain decorator has hidden that it is async.
                value = async_to_sync(_finish)(value)
        except BaseException as error:
            signals.task_finished.send_robust(self._sender, task_result=_failed(result, error))
            raise
        signals.task_finished.send_robust(self._sender, task_result=_succeeded(result, value))

    async def _await(self, info: str) -> None:
        result = self._begin(info)
        try:
            await send_from_loop(signals.task_started, self._sender, result)
            value = await self.task.func(*_arguments(result), **result.kwargs)
        except GeneratorExit:  # Its loop has gone, so nothing more can be awaited.
            raise
        except BaseException as error:
            # Before Django 6, `asend_robust` hides the exception from the receivers.
            send = sync_to_async(signals.task_finished.send_robust)
            await send(self._sender, task_result=_failed(result, error))
            raise
        _succeeded(result, value)
        await send_from_loop(signals.task_finished, self._sender, result, robust=True)

    def _begin(self, info: str) -> Any:
        result, attempt, now = stored.read(info, self.task), current_task(), timezone.now()
        assert attempt is not None
        # Django counts attempts by this list. We do not know who made the earlier ones.
        result.worker_ids.extend([""] * (attempt.attempt - 1) + [f"{_HOST}:{os.getpid()}"])
        return fill_in(result, status=Status.RUNNING, started_at=now, last_attempted_at=now)


async def send_from_loop(signal: Any, sender: type, result: Any, *, robust: bool = False) -> None:
    """`asend` moves to a thread for the receivers, which costs more than all else that we do.

    The application's receivers need that, as they may block. Django's own only log a line.
    """
    if all(receiver_id in _DJANGOS_RECEIVERS for (receiver_id, _), *_ in signal.receivers):
        signal.send_robust(sender, task_result=result)
    elif robust:
        await signal.asend_robust(sender, task_result=result)
    else:
        await signal.asend(sender, task_result=result)


async def _finish(coroutine: Awaitable[object]) -> object:
    return await coroutine


def _arguments(result: Any) -> list[Any]:
    context = [base.TaskContext(task_result=result)] if result.task.takes_context else []
    return [*context, *result.args]


def _succeeded(result: Any, value: object) -> Any:
    return fill_in(
        result, status=Status.SUCCESSFUL, finished_at=timezone.now(), _return_value=value
    )


def _failed(result: Any, error: BaseException) -> Any:
    """READY is Django's status for a task that will run again."""
    attempt = current_task()
    assert attempt is not None
    if isinstance(error, Postpone) or _is_interruption(error, attempt):
        return fill_in(result, status=Status.READY)
    path = f"{type(error).__module__}.{type(error).__qualname__}"
    text = "".join(traceback.format_exception(error))
    result.errors.append(base.TaskError(exception_class_path=path, traceback=text))
    if attempt.is_last_attempt or isinstance(error, Abort):
        return fill_in(result, status=Status.FAILED, finished_at=timezone.now())
    return fill_in(result, status=Status.READY)


def _is_interruption(error: BaseException, attempt: Task) -> bool:
    """Ctrl-C or the end of a drain stopped the attempt, so the task goes back to the queue."""
    if isinstance(error, asyncio.CancelledError):
        has_timed_out = monotonic() >= attempt._deadline
        return attempt.cancelled and not has_timed_out
    return is_from_a_signal(error)
