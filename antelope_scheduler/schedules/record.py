"""What Redis holds about one schedule, of either kind."""

import json
import math
from dataclasses import dataclass, replace
from typing import Any

from ..model.errors import InvalidValue
from ..model.records import from_known_fields
from ..store.schedules import Stored, Write
from .definition import Definition
from .plan import Cursor
from .schedule import Firing


@dataclass
class Record:
    """Each reader decodes its own, and may change it."""

    saved: Definition | None = None
    code: Definition | None = None  # as a process that has it in code last described it
    # Up to two of the processes that have it in code. That is enough for the one which removes it
    # to know whether there is another to tell.
    holders: tuple[str, ...] = ()
    removed: bool = False  # tells those processes to stop
    paused: bool = False
    restart: int | None = None  # after an edit, the second from which it goes on
    cursor: Cursor | None = None  # of a saved schedule
    skipped: int = 0
    live: str | None = None  # the task of the last tick, if overlap matters
    held: Firing | None = None  # the tick that is held back until that task ends
    triggers: tuple[int, ...] = ()  # ticks that wait for a process which can make their payload
    last_trigger: int = 0

    @classmethod
    def decode(cls, stored: bytes | None) -> "Record":
        try:
            record = from_known_fields(cls, json.loads(stored or b"{}"))
            fields: dict[str, Any] = vars(record)
            if not all(isinstance(fields[key], dict | None) for key in ("saved", "code")):
                raise TypeError("its definition is no JSON object")
            record.cursor = fields["cursor"] and from_known_fields(Cursor, fields["cursor"])
            record.held = fields["held"] and Firing(*fields["held"])
        except (TypeError, ValueError, RecursionError) as error:
            raise InvalidValue(
                f"the record cannot be read ({error}); upgrade this process, or save it again"
            ) from None
        return record

    def encode(self) -> bytes:
        used = {name: value for name, value in vars(self).items() if value}
        return json.dumps(used, separators=(",", ":"), default=vars).encode()

    def write(self, name: bytes, due: float = math.inf, **more: Any) -> Write:
        """`due` matters only for a saved schedule."""
        if self.saved:
            return Write(name, self.encode(), due, **more)
        return Write(name, self.encode(), wanted=bool(self.held or self.triggers), **more)

    def cursor_in(self, stored: Stored) -> Cursor | None:
        """Where the schedule has got to, whether it was saved or in code when it last fired."""
        if not stored.cursor:
            return self.cursor
        shared = from_known_fields(Cursor, json.loads(stored.cursor))
        if not self.cursor:
            return shared
        # It has been both, and no tick that either has queued may repeat.
        last = max(self.cursor.last, shared.last)
        return replace(self.cursor, next=max(self.cursor.next, last + 1), last=last)
