"""Who is listening: our workers, and subscribers that are none of ours."""

import json
from collections.abc import Callable
from typing import Any, NamedTuple

from .keys import Keys
from .queue import OnQueue
from .scripts import Command
from .signatures import Enrolment


class Enrolled(NamedTuple):
    id: str
    handlers: list[str]
    details: dict[str, Any]


def enrolling(keys: Keys, enrolment: Enrolment) -> list[Command]:
    """What chores.lua does, as plain commands. The key has no expiry, or Redis might evict it."""
    entry, previous, now, lapses_at = enrolment
    return [
        ("ZREMRANGEBYSCORE", keys.workers, "-inf", now),
        ("ZADD", keys.workers, lapses_at, entry),
        ("ZREM", keys.workers, previous if previous != entry else ""),
    ]


class Roster(OnQueue):
    """It only informs, so a server that refuses these calls does not hold up a worker."""

    def withdraw(self, *entries: str) -> None:
        self._link.send([("ZREM", self._keys.workers, *entries)])

    def workers(self, now: float) -> list[Enrolled]:
        live = self._link.call("ZRANGE", self._keys.workers, now, "+inf", "BYSCORE")
        # An entry in version 1 of the keys has no details, and its worker has been stopped.
        workers = (Enrolled(*fields[:3]) for fields in map(json.loads, live) if fields[2:])
        return [*{worker.id: worker for worker in workers}.values()]

    def other_subscribers(self) -> int:
        others: list[int] = []

        def count(call: Callable[..., Any]) -> None:
            _, everyone, _, ours = call("PUBSUB", "NUMSUB", *channels)
            others.append(max(0, everyone - ours))

        channels = self._keys.channel, self._keys.python_channel
        self._link.survey(count)
        return sum(others)
