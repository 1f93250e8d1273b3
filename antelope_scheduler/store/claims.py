"""Taking tasks and recording how they ended: what the two claim modes share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from .. import wire
from ..outcomes import Failed, HandedBack, Outcome, Retry
from .lease import Lease
from .link import Command, Link
from .scanner import Scanner, Wanted

if TYPE_CHECKING:
    from . import Store

MAX_SLOTS = 100  # the bounds of one claim
MAX_TASKS = 2000
MAX_BYTES = 2**20


@dataclass
class Claimed:
    leases: list[Lease]
    next_due: float  # no other task of ours is known to be due before this
    sweep_in: float = math.inf  # the seconds until a back-dated task should be looked for


@dataclass(frozen=True)
class Settlement:
    lease_id: bytes
    fence: bytes
    next_fence: bytes  # empty if the lease ends
    writes: list[Command]


class Claims(ABC):
    """One worker's dealings with the queue. Used by one thread.

    Settlements wait in `outbox`, and travel with the next claim or flush until one succeeds.
    """

    at_most_once: bool

    def __init__(
        self, store: "Store", link: Link, lease: float, report: Callable[[bytes | None], None]
    ) -> None:
        self._store = store
        self._link = link
        self._keys = store.keys
        self._lease_ms = math.ceil(lease * 1000)
        self._scanner = Scanner(link, store.keys, report)
        self.outbox: list[Settlement] = []
        self._handed_back = self._retried = self._failed = False  # what the outbox holds

    def claim(self, wanted: Wanted) -> Claimed:
        """Send the outbox and take due tasks."""
        if self._handed_back:  # if its script had to be sent again, a claim would overtake it
            self.flush()
        self._scanner.prepare(wanted)
        sweep_in = self._scanner.sweep(wanted)
        claimed = self._claim(wanted)
        claimed.sweep_in = sweep_in
        if wanted.excluded:
            self._return_excluded(claimed, wanted.excluded)
        return claimed

    def _return_excluded(self, claimed: Claimed, excluded: set[bytes]) -> None:
        """Undo a claim that took a member which was excluded while the claim was on its way."""
        taken = (member for lease in claimed.leases for member in lease.members)
        if strays := excluded.intersection(taken):
            for lease in claimed.leases:
                self.settle(lease, 0, {})
            excluded |= strays
            claimed.leases, claimed.next_due = [], -math.inf

    def settle(
        self,
        lease: Lease,
        started: int,
        outcomes: Mapping[bytes, Outcome],
        *,
        keep_last: bool = False,
        lost: bool = False,
    ) -> None:
        """End a lease. Members from index `started` on go back; the others are done by default.

        With `keep_last`, the last one started is still running, and the lease goes on for it alone.
        """
        back = list(range(started, lease.stop))
        retries, failures = [], []
        for member, outcome in outcomes.items():
            if isinstance(outcome, HandedBack):
                back.append(lease.members.index(member))
            elif isinstance(outcome, Retry):
                retry = wire.retry_member(outcome.number, wire.first_attempt(member))
                retries.append((outcome.due, retry))
                self._store.queue.announce_retry(retries[-1])
            elif isinstance(outcome, Failed):
                failures.append((wire.first_attempt(member), outcome))

        writes = self._handing_back([*map(lease.entry, back)], lease.losses + lost)
        if retries:
            writes += self._store.queue.noting_retries(retries)
            writes.append(self._store.queue.adding(retries, replace=True))
        if failures:
            writes.append(self._store.failures.recording(failures))
        self._handed_back |= bool(back)
        self._retried |= bool(retries)
        self._failed |= bool(failures)

        fence = lease.fence
        lease.first, lease.stop = started - keep_last, started
        self.outbox.append(Settlement(lease.id, fence, lease.fence if keep_last else b"", writes))

    def _handing_back(self, entries: list[wire.Entry], losses: int) -> list[Command]:
        if not entries:
            return []
        self._scanner.rewind(min(entries))
        self._store.queue.announce_return(entries)
        writes = self._store.queue.noting_retries(entries)
        # If the member has been added again meanwhile, that due time stands.
        writes.append(self._store.queue.adding(entries, replace=False))
        if losses:
            counts = (word for _, member in entries for word in (member, losses))
            writes.append(("HSET", self._keys.crashes, *counts))
        return writes

    def flush(self) -> None:
        if self._handed_back:  # a claim from before holds tasks that are due after these
            self.release_unanswered()
        if self.outbox:
            self._send()

    def _send(self, *commands: Command) -> list[Any]:
        """Send the outbox and then `commands`, in one round trip. Returns their replies."""
        settling = self._settling() if self.outbox else []
        after: list[Command] = [self._store.failures.trimming] if self._failed else []
        if self._handed_back or self._retried:
            after.append(self._store.queue.wake_up)  # if it is refused, polling serves
        everything = [*settling, *after, *commands]
        replies = self._link.send(everything) if everything else []
        if self.outbox:
            self._check_settled(replies[: len(settling)])
            self.outbox.clear()
        if self._failed:
            self._store.failures.trimmed(replies[len(settling)])
        self._handed_back = self._retried = self._failed = False
        return replies[len(settling) + len(after) :]

    @abstractmethod
    def _claim(self, wanted: Wanted) -> Claimed: ...

    @abstractmethod
    def _settling(self) -> list[Command]:
        """The commands that carry the outbox."""

    @abstractmethod
    def _check_settled(self, replies: list[Any]) -> None:
        """Raise if the outbox has to be sent again."""

    def renew(self, leases: Iterable[Lease]) -> list[bytes]:
        """Extend the leases. Returns the ids of those that have been lost."""
        return []

    def recover(self) -> bool:
        """Hand back some expired leases. Returns whether there may be more."""
        return False

    def release_unanswered(self) -> None:  # noqa: B027
        """Hand back whatever was taken by a claim whose reply never came."""
