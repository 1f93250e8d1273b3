"""Atomic claim: Lua moves tasks under leases, and only a lease's holder can settle them."""

import itertools
import math
import secrets
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from redis import ResponseError

from ..errors import ScriptsRefused
from ..logs import log
from . import scripts
from .claims import MAX_BYTES, MAX_SLOTS, MAX_TASKS, Claimed, Claims
from .lease import SEPARATOR, Lease
from .link import Command, Link, is_refusal
from .scanner import Found, Wanted

if TYPE_CHECKING:
    from . import Store

RISKY = 2  # lost leases, from which only one such task runs at a time in a process


class LeasedClaims(Claims):
    at_most_once = False

    def __init__(
        self, store: "Store", link: Link, lease: float, report: Callable[[bytes | None], None]
    ) -> None:
        super().__init__(store, link, lease, report)
        self._ids = map(f"{secrets.token_hex(8)}.{{}}".format, itertools.count())
        self._obstructed = False  # the front of the queue needs a closer look than Lua gives it
        # A claim that may have run. Sent again, it returns the same leases.
        self._unanswered: Command | None = None

    def _claim(self, wanted: Wanted) -> Claimed:
        if self._unanswered:
            return self._ask(self._unanswered)
        if self._obstructed or wanted.excluded:
            return self._claim_named(wanted)
        return self._ask(
            self._script(
                "claim_head",
                next(self._ids),
                min(wanted.slots, MAX_SLOTS),
                self._lease_ms,
                wanted.now,
                wanted.size,
                MAX_TASKS,
                MAX_BYTES,
                *(self._scanner.passed or ("", "")),
                *wanted.names,
            ),
        )

    def _claim_named(self, wanted: Wanted) -> Claimed:
        self.flush()
        found = self._scanner.find(wanted, min(wanted.slots * wanted.size, MAX_TASKS))
        groups, taken = self._group(found, wanted)
        self._obstructed = bool(found.skipped) or any(losses for losses, _ in groups)
        leases = []
        if groups:
            words: list[bytes | int] = []
            for losses, group in groups:
                words += (losses, len(group), *group)
            header = (next(self._ids), len(groups), self._lease_ms, wanted.now)
            claimed = self._ask(self._script("claim_named", *header, *words))
            if claimed.next_due == math.inf:  # paused
                return claimed
            leases = claimed.leases
        self._scanner.advance(found, taken)
        return Claimed(leases, -math.inf if taken < len(found.entries) else found.next_due)

    def _group(self, found: Found, wanted: Wanted) -> tuple[list[tuple[int, list[bytes]]], int]:
        """Divide tasks among the slots. Returns the groups, and how many tasks were dealt with."""
        if not found.entries:
            return [], 0
        members = [member for _, member in found.entries]
        counts = [None] * len(members)
        if self._link.call("EXISTS", self._keys.crashes):
            counts = self._link.call("HMGET", self._keys.crashes, *members)
        slots = min(wanted.slots, MAX_SLOTS)
        size, allow_risky = math.ceil(len(members) / slots), wanted.allow_risky
        groups: list[tuple[int, list[bytes]]] = []
        room = total = 0
        for index, member in enumerate(members):
            losses = int(counts[index] or 0)
            # A task that has lost a lease goes alone, in case it is what kills its workers.
            alone = losses or SEPARATOR in member
            if total >= MAX_BYTES or ((alone or not room) and len(groups) == slots):
                return groups, index
            if losses >= RISKY:
                if not allow_risky:
                    self._scanner.postpone(found.entries[index])
                    continue
                allow_risky = False
            if alone or not room:
                groups.append((losses, []))
                room = 1 if alone else size
            groups[-1][1].append(member)
            room -= 1
            total += len(member)
        return groups, len(members)

    def _ask(self, claim: Command) -> Claimed:
        self._unanswered = claim
        next_due, leases = _script_result(self._send(claim)[0])
        self._unanswered = None
        if next_due == b"scan":
            self._obstructed, next_due = True, -math.inf
        return Claimed([Lease.decode(*lease) for lease in leases], float(next_due))

    def _settling(self) -> list[Command]:
        words: list[bytes | str | float] = []
        for each in self.outbox:
            words += (each.lease_id, each.fence, each.next_fence, len(each.writes))
            for write in each.writes:
                words += (len(write), *write)
        return [self._script("settle", *words)]

    def _check_settled(self, replies: list[Any]) -> None:
        if stale := _script_result(replies[0]):
            log.info("%d leases were settled already, or had expired and been recovered", stale)

    def renew(self, leases: Iterable[Lease]) -> list[bytes]:
        lost: list[bytes] = self._run("renew", self._lease_ms, *(lease.id for lease in leases))
        return lost

    def recover(self) -> bool:
        self.flush()
        expired = [Lease.decode(*lease) for lease in self._run("expired", MAX_SLOTS, MAX_BYTES)]
        tasks = 0
        for lease in expired:
            tasks += lease.stop - lease.first
            self.settle(lease, lease.first, {}, lost=True)
            if sum(len(write) for each in self.outbox for write in each.writes) > MAX_TASKS:
                self.flush()
        self.flush()
        if tasks:
            log.warning("Recovered the tasks of workers that died or stalled: %d", tasks)
        return bool(expired)

    def release_unanswered(self) -> None:
        if self._unanswered:
            for lease in self._ask(self._unanswered).leases:
                self.settle(lease, lease.first, {})
            self.flush()

    def _script(self, name: str, *arguments: bytes | str | float) -> Command:
        return scripts.command(name, self._keys, *arguments)

    def _run(self, name: str, *arguments: bytes | str | float) -> Any:
        return _script_result(self._link.send([self._script(name, *arguments)])[0])


def _script_result(reply: Any) -> Any:
    if not isinstance(reply, ResponseError):
        return reply
    if is_refusal(reply) and "eval" in str(reply).lower():
        # Redis quotes an unknown command's arguments, which may hold task info.
        raise ScriptsRefused(
            f"Redis refuses Lua scripts ({str(reply).partition(', with args')[0]}). Allow EVAL and "
            "EVALSHA (for fakeredis, install fakeredis[lua]), or use "
            "configure(atomic_claim=False), with which a crash can lose the running task"
        )
    raise reply
