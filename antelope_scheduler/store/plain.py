"""Plain mode: no Lua and no leases. A task belongs to the worker whose ZREM removed it."""

from typing import Any

from redis.exceptions import OutOfMemoryError

from ..logs import log
from .claims import MAX_SLOTS, Claimed, Claims
from .lease import Lease
from .link import Command, checked
from .scanner import Wanted


class PlainClaims(Claims):
    at_most_once = True

    def _claim(self, wanted: Wanted) -> Claimed:
        self.flush()
        found = self._scanner.find(wanted, min(wanted.slots, MAX_SLOTS))
        leases = []
        if found.entries:
            removed = self._link.send(
                [("ZREM", self._keys.queue, member) for _, member in found.entries]
            )
            leases = [
                Lease([member], [score])
                for (score, member), reply in zip(found.entries, removed, strict=True)
                if reply == 1
            ]
            if not leases:
                checked(removed)
        self._scanner.advance(found, len(found.entries))
        return Claimed(leases, found.next_due)

    def _settling(self) -> list[Command]:
        return [write for each in self.outbox for write in each.writes]

    def _check_settled(self, replies: list[Any]) -> None:
        # Insisting would stop the claims that make room.
        if full := [reply for reply in replies if isinstance(reply, OutOfMemoryError)]:
            log.error("Redis is full, so a retry or a failure could not be stored: %s", full[0])
        checked([reply for reply in replies if reply not in full])
