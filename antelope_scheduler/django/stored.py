"""How an enqueued Django task is stored: its handler's name, and its info.

The arguments are the fields of the info, under their parameters' names, so that `where=` finds a
task by them, in the history too. Our own fields begin with "@", which no parameter does:

    shop.tasks.send_receipt:{"@id":"...","order_id":7,"@args":["order_id"],"@enqueued":"..."}
"""

import dataclasses
import json
import secrets
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any

from ..model.errors import Abort, InvalidValue
from ..model.handlers import signature_of
from .framework import base

DEFAULT = "default"  # Django's name for the usual queue, and for the usual back end

_DIGITS_TO_LETTERS = str.maketrans("0123456789", "ghijklmnop")
_to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def new_id() -> str:
    """128 random bits, in letters, so that a search for a customer's number matches no id."""
    return secrets.token_hex(16).translate(_DIGITS_TO_LETTERS)


def result_of(task: Any, task_id: str, enqueued_at: datetime, args: Any, kwargs: Any) -> Any:
    """Django's record of one `enqueue`, as it is before the task has started."""
    return base.TaskResult(
        task=task,
        id=task_id,
        status=base.TaskResultStatus.READY,
        enqueued_at=enqueued_at,
        started_at=None,
        last_attempted_at=None,
        finished_at=None,
        args=args,
        kwargs=kwargs,
        backend=task.backend,
        errors=[],
        worker_ids=[],
    )


def handler_name(alias: str, path: str, queue_name: str) -> str:
    """`alias/path@queue`, without the parts that are the default."""
    name = path if alias == DEFAULT else f"{alias}/{path}"
    return name if queue_name == DEFAULT else f"{name}@{queue_name}"


def queue_of(handler_name: str) -> str:
    return handler_name.partition("@")[2] or DEFAULT


def positional_names(function: Callable[..., Any], takes_context: bool) -> list[str]:
    """The parameters that the positional arguments of `enqueue` fill."""
    names = [
        parameter.name
        for parameter in signature_of(function).parameters.values()
        if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD)
    ]
    return names[1:] if takes_context else names


def write(result: Any, names: Sequence[str]) -> str:
    for name in result.kwargs:
        if name.startswith("@"):
            raise InvalidValue(f"keyword argument {name!r} begins with our mark '@'; rename it")
    positional = {}
    for index, value in enumerate(result.args):
        has_name = index < len(names) and names[index] not in result.kwargs
        positional[names[index] if has_name else f"@{index}"] = value
    fields: dict[str, Any] = {"@id": result.id, **positional, **result.kwargs}
    if positional:
        fields["@args"] = list(positional)
    if result.task.queue_name != DEFAULT:
        fields["@queue"] = result.task.queue_name
    if result.task.run_after:
        fields["@run_after"] = result.task.run_after.isoformat(timespec="milliseconds")
    fields["@enqueued"] = result.enqueued_at.isoformat(timespec="milliseconds")
    return _to_json(fields)


def read(info: str, task: Any) -> Any:
    """The result that `write` was given, for this declared task."""
    try:
        fields = json.loads(info)
        task_id, enqueued_at = fields.pop("@id"), datetime.fromisoformat(fields.pop("@enqueued"))
        run_after = fields.pop("@run_after", None)
        run_after = datetime.fromisoformat(run_after) if run_after else None
        queue_name = fields.pop("@queue", DEFAULT)
        args = [fields.pop(name) for name in fields.pop("@args", ())]
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise Abort(
            "this handler is a Django task, but its info was not written by enqueue(); "
            "add such tasks with enqueue(), and give a schedule a plain handler"
        ) from error
    task = changed(task, queue_name=queue_name, run_after=run_after)
    return result_of(task, task_id, enqueued_at, args, fields)


def changed(task: Any, **fields: Any) -> Any:
    """Like `using`, but without checking the task again, which could refuse one that waits."""
    if all(getattr(task, name) == value for name, value in fields.items()):
        return task
    kept = {field.name: getattr(task, field.name) for field in dataclasses.fields(task)}
    return fill_in(object.__new__(type(task)), **(kept | fields))


def fill_in(frozen: Any, **fields: object) -> Any:
    """Django's tasks and results are frozen for users, and back ends fill them in this way."""
    for name, value in fields.items():
        object.__setattr__(frozen, name, value)
    return frozen
