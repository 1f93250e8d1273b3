"""How an enqueued Django task is stored: its handler's name, and its info.

The arguments are the fields of the info, under their parameters' names, so that `where=` finds a
task by them, in the history too. Our own fields begin with "@", which no parameter does:

    shop.tasks.send_receipt:{"@id":"...","order_id":7,"@args":["order_id"],"@enqueued":"..."}
"""

import json
import secrets
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from ..model.errors import InvalidValue
from ..model.handlers import signature_of

DEFAULT = "default"  # Django's name for the usual queue, and for the usual back end

_DIGITS_TO_LETTERS = str.maketrans("0123456789", "ghijklmnop")
_to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


class TaskCall(NamedTuple):
    """What one `enqueue` asked for."""

    id: str
    enqueued_at: datetime
    run_after: datetime | None
    queue_name: str
    args: list[Any]
    kwargs: dict[str, Any]


def new_id() -> str:
    """128 random bits, in letters, so that a search for a customer's number matches no id."""
    return secrets.token_hex(16).translate(_DIGITS_TO_LETTERS)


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


def write(call: TaskCall, names: Sequence[str]) -> str:
    for name in call.kwargs:
        if name.startswith("@"):
            raise InvalidValue(f"keyword argument {name!r} begins with our mark '@'; rename it")
    positional = {}
    for index, value in enumerate(call.args):
        has_name = index < len(names) and names[index] not in call.kwargs
        positional[names[index] if has_name else f"@{index}"] = value
    fields: dict[str, Any] = {"@id": call.id, **positional, **call.kwargs}
    if positional:
        fields["@args"] = list(positional)
    if call.queue_name != DEFAULT:
        fields["@queue"] = call.queue_name
    if call.run_after:
        fields["@run_after"] = call.run_after.isoformat(timespec="milliseconds")
    fields["@enqueued"] = call.enqueued_at.isoformat(timespec="milliseconds")
    return _to_json(fields)


def read(info: str) -> TaskCall:
    """Raises ValueError if `write` did not make the info."""
    try:
        fields = json.loads(info)
        task_id, enqueued_at = fields.pop("@id"), datetime.fromisoformat(fields.pop("@enqueued"))
        run_after = fields.pop("@run_after", None)
        run_after = datetime.fromisoformat(run_after) if run_after else None
        queue_name = fields.pop("@queue", DEFAULT)
        args = [fields.pop(name) for name in fields.pop("@args", ())]
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise ValueError(
            "this handler is a Django task, but its info was not written by enqueue(); "
            "add such tasks with enqueue(), and give a schedule a plain handler"
        ) from error
    return TaskCall(task_id, enqueued_at, run_after, queue_name, args, fields)
