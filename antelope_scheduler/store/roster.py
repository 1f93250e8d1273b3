"""Who is listening: our workers and their handlers, and subscribers that are none of ours."""

import json
from collections.abc import Callable, Iterable
from typing import Any

from ..clock import now_ms
from .keys import Keys
from .link import Link

REFRESH = 10  # seconds
_LIFETIME_MS = 3 * REFRESH * 1000


class Roster:
    """It only informs `stats`, so a server that refuses these calls does not hold up a worker."""

    def __init__(self, link: Link, keys: Keys) -> None:
        self._link = link
        self._keys = keys

    def enrol(self, worker_id: str, handlers: Iterable[str], previous: str = "") -> str:
        """Returns the entry, which a later `enrol` or `withdraw` needs."""
        entry, now = json.dumps([worker_id, sorted(handlers)]), now_ms()
        key = self._keys.workers
        self._link.send(
            [
                ("ZREMRANGEBYSCORE", key, "-inf", now),
                ("ZREM", key, previous if previous != entry else ""),
                ("ZADD", key, now + _LIFETIME_MS, entry),
                ("PEXPIRE", key, _LIFETIME_MS),
            ]
        )
        return entry

    def withdraw(self, entry: str) -> None:
        self._link.send([("ZREM", self._keys.workers, entry)])

    def workers(self) -> list[list[str]]:
        """The handler names of each live worker."""
        live = self._link.call("ZRANGE", self._keys.workers, now_ms(), "+inf", "BYSCORE")
        return [json.loads(entry)[1] for entry in live]

    def other_subscribers(self) -> int:
        others: list[int] = []

        def count(call: Callable[..., Any]) -> None:
            _, everyone, _, ours = call("PUBSUB", "NUMSUB", *channels)
            others.append(max(0, everyone - ours))

        channels = self._keys.channel, self._keys.python_channel
        self._link.survey(count)
        return sum(others)
