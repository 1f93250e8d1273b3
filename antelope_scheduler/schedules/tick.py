"""One firing of a schedule, as its handler receives it."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from ..model.errors import InvalidValue
from ..model.js_json import stringify

_RETRIES = re.compile(r',"retries":([0-9]+)\}\Z')


@dataclass(frozen=True)
class Tick:
    id: str
    schedule_name: str
    scheduled_at: datetime
    missed_from: datetime
    missed_to: datetime
    payload: Any = None
    retries: int | None = None  # the schedule's, which override the handler's

    @classmethod
    def parse(cls, task_info: str) -> "Tick":
        """Read the info of a task that a schedule added."""
        try:
            fields = json.loads(task_info)
            at, start, end = (
                datetime.fromisoformat(fields[key])
                for key in ("scheduledAt", "missedFrom", "missedTo")
            )
            optional = fields.get("payload"), fields.get("retries")
            return cls(fields["id"], fields["scheduleName"], at, start, end, *optional)
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise InvalidValue(
                "task_info is not a tick; use Tick.parse only on tasks that a Schedule added"
            ) from error

    def to_info(self, handler_name: str | None = None) -> str:
        """The retries are for that handler alone, though it may pass the info on to another."""
        policy = {"handlerName": handler_name, "retries": self.retries}
        return stringify(
            {
                "id": self.id,
                "scheduleName": self.schedule_name,
                "scheduledAt": self.scheduled_at,
                "missedFrom": self.missed_from,
                "missedTo": self.missed_to,
                "payload": self.payload,
            }
            | ({} if self.retries is None else policy)
        )


def is_tick(task_info: str) -> bool:
    with suppress(InvalidValue):
        return '"scheduleName"' in task_info and bool(Tick.parse(task_info))
    return False


def retries_of(
    task_info: str, handler_name: str, handler_of: Callable[[str], str | None]
) -> int | None:
    """The retries that a tick's schedule asks for, if this is that schedule's own handler.

    A tick in format 3 does not name its handler, so `handler_of` is asked for the schedule's.
    Of a task that is no tick, this reads only the end.
    """
    ending = _RETRIES.search(task_info[-32:])
    if not (ending and is_tick(task_info)):
        return None
    fields = json.loads(task_info)
    owner = fields.get("handlerName") or handler_of(str(fields["scheduleName"]))
    return int(ending[1]) if owner == handler_name else None
