"""A worker's entry on the roster. It travels with claims and heartbeats, at no extra command."""

import json
import os
import socket
from dataclasses import dataclass

from ...model.clock import monotonic, now_ms
from ...model.handlers import Registered, Registry
from ...model.limits import Limit
from ...store import Store, roster, signatures
from ...store.leases import Leases
from ...version import __version__
from ..claiming.upkeep import Upkeep
from ..options import Options

_RENEW_AFTER = 9  # The first message after so many seconds renews the entry, and tidies the keys.
_LEAST_PERIOD = 10


@dataclass
class Presence:
    """The dispatcher owns it. Making it puts the worker on the roster."""

    _store: Store
    _leases: Leases
    _upkeep: Upkeep
    _registry: Registry
    _options: Options

    def __post_init__(self) -> None:
        self._started_at = now_ms()
        # An entry lasts three periods. If two pass with no message, one is sent for it.
        self._period = max(
            _LEAST_PERIOD, min(self._options.poll_interval, self._options.maintenance_interval)
        )
        self._made_from: tuple[Registered, frozenset[str]] = self._registry.snapshot(), frozenset()
        self._entry = self._sent_entry = self._describe(*self._made_from)
        self._offered_at: float | None = None
        self._renewed_at = monotonic()
        self._has_left = False
        self._store.clock.now_ms()  # It learns here whether this machine's clock can be trusted.
        self._leases.enrol(self._enrolment())
        self._leases.heartbeat([])  # A script can write the entry even on a full Redis.

    def keep(self, overdue: frozenset[str]) -> None:
        """Call it between passes. `overdue` names the handlers that hang past their timeout."""
        if self._has_left:
            return
        now = monotonic()
        if self._offered_at is not None and self._upkeep.heard_at > self._offered_at:
            self._renewed_at, self._sent_entry, self._offered_at = now, self._entry, None
        made_from = self._registry.snapshot(), overdue
        if made_from != self._made_from:
            self._made_from, self._entry = made_from, self._describe(*made_from)
        is_urgent = self._entry != self._sent_entry or now > self._renewed_at + 2 * self._period
        if is_urgent or now > self._renewed_at + _RENEW_AFTER:
            self._leases.enrol(self._enrolment())
            self._offered_at = now
        if is_urgent:
            self._upkeep.check_soon()

    def leave(self) -> None:
        if self._has_left:
            return
        self._has_left = True
        self._leases.cancel_enrolment()
        self._store.roster.withdraw(self._entry, self._sent_entry)

    def _enrolment(self) -> signatures.Enrolment:
        now = now_ms() - self._store.clock.excess()
        return signatures.Enrolment(self._entry, self._sent_entry, now, now + 3000 * self._period)

    def _describe(self, registered: Registered, overdue: frozenset[str]) -> str:
        handlers = self._options.chosen(registered).values()
        limits = {each.name: _fields(each.limit) for each in handlers if each.limit}
        details = {
            "host": socket.gethostname(),
            "pid": os.getpid(),
            "version": __version__,
            "started_at": self._started_at,
            "history": self._store.settings.history,
            "concurrency": self._options.concurrency,
            "limits": {name: limit for name, limit in limits.items() if "by" not in limit},
            # Readers that know no `by` would fail on it, so these have a field of their own.
            "limits_by_value": {name: limit for name, limit in limits.items() if "by" in limit},
            "overdue": sorted(overdue),
        }
        names = sorted(each.name for each in handlers)
        return json.dumps(roster.Enrolled(self._options.id, names, details))


def _fields(limit: Limit) -> dict[str, object]:
    return {name: value for name, value in vars(limit).items() if value or name != "by"}
