"""Who removed, moved, retried or purged tasks.

It is apart from the history of attempts, because processes of release 0.2 parse all of that.
"""

import json
import os
from typing import Any, NamedTuple

from ..connection.link import Link
from ..keys import Keys

_LEAST_KEPT = 1000  # by a process that has no `history` setting of its own


class Action(NamedTuple):
    at: float
    action: str
    by: str
    tasks: int
    task: bytes = b""  # `handler:info`, if it was about one task
    digest: str = ""  # of the whole task, if `task` was cut
    due: float | None = None
    words: str | None = None  # the filter of a bulk action, for people
    conditions: dict[str, Any] | None = None  # the part of that filter which looks at a member


def decode(at: float, entry: bytes) -> Action:
    header, _, task = entry.partition(b"\n")
    fields = json.loads(header)
    return Action(
        at, task=task, **{name: fields[name] for name in Action._fields if name in fields}
    )


class Actions:
    def __init__(self, link: Link, keys: Keys, most: int) -> None:
        self._link = link
        self._keys = keys
        self._most = most

    def record(self, actions: list[Action]) -> None:
        """Up to 1,000. Does nothing unless this process keeps a history, or the queue has one."""
        keys, most = self._keys, self._most
        if not most:
            sizes = self._link.pipeline(("ZCARD", keys.history), ("ZCARD", keys.actions))
            if not any(sizes):
                return
            most = max(*sizes, _LEAST_KEPT)
        words = (word for action in actions for word in (action.at, _encode(action)))
        self._link.pipeline(
            ("ZADD", keys.actions, *words), ("ZREMRANGEBYRANK", keys.actions, 0, -most - 1)
        )


def _encode(action: Action) -> bytes:
    # Without an id, two actions that are alike would be one member.
    fields = {"id": os.urandom(4).hex()} | action._asdict()
    del fields["at"], fields["task"]
    return json.dumps(fields, ensure_ascii=False).encode(errors="replace") + b"\n" + action.task
