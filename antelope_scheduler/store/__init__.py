"""The only code that talks to Redis."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from redis.exceptions import AskError, ResponseError, TryAgainError

from ..model.errors import SchedulerError
from ..model.logs import Notices
from .admin.actions import Actions
from .admin.walk import Walk, WalkBroken
from .connection.link import Link, Meanwhile
from .connection.private_server import client_for
from .connection.settings import Settings
from .failures import Failures
from .keys import Keys
from .leases import Leases
from .migration import Migration
from .plain.leases import PlainLeases
from .plain.queue import PlainQueue
from .queue import Change, Changed, Failure, Queue, Withdraw
from .roster import Roster
from .schedules import Schedules
from .steps import MOST_STEPS, StepResult, Steps
from .views import Views
from .worker_clock import WorkerClock

Result = TypeVar("Result")

_MOST_WALKS = 10


class Store:
    """One queue on one server. Making it opens no connection.

    With a `time_limit`, it waits no longer than that for a connection or a reply.
    """

    def __init__(self, settings: Settings, time_limit: float | None = None) -> None:
        self.settings = settings
        self.keys = keys = Keys(settings.key, settings.channel)
        self._client = settings.client or client_for(settings.chosen_url())
        self.link = link = Link(self._client, keys.queue, time_limit)
        self.queue = queue = (Queue if settings.atomic_claim else PlainQueue)(link, keys)
        if time_limit is None:  # A store with a limit is a copy of one without.
            link.before_first_use = Migration(queue).run
        self.failures = Failures(queue, settings.max_failed)
        self.views = Views(queue)
        self.reader = queue.reader
        self.actions = Actions(link, keys, self.reader, settings.history)
        self.schedules = Schedules(queue)
        self.steps = Steps(queue)
        self.roster = Roster(queue)
        self.clock = WorkerClock(queue.server_ms)
        self.foreign = Notices()  # by handler name
        self._limited: dict[float, Store] = {}

    def with_time_limit(self, seconds: float) -> "Store":
        """The same queue, over connections of its own."""
        if seconds not in self._limited:
            settings = replace(self.settings, url=None, client=self._client)
            self._limited.setdefault(seconds, Store(settings, seconds))
        return self._limited[seconds]

    def close(self) -> None:
        """Disconnect what is idle. The store can still be used."""
        for store in (self, *self._limited.values()):
            store.link.close()

    def apply(self, change: Change, meanwhile: Meanwhile = None) -> Changed:
        try:
            return self.queue.apply(change, meanwhile)
        except (AskError, TryAgainError):
            if change.step != "add" or change.data:
                raise
        # While a cluster moves the slot it runs no script, and no task is claimed or settled.
        return PlainQueue(self.link, self.keys).apply(change)

    def apply_first(self, changes: Sequence[Change], withdraw: Withdraw) -> Sequence[StepResult]:
        """Take the first few steps of any kind, and at least one. A single one is taken whole."""
        can_share = len(changes) > 1 and self.queue.has_scripts
        if can_share and (outcomes := self.steps.take_together(changes[:MOST_STEPS])):
            return outcomes
        try:
            if changes[0].step in ("move", "get"):
                return [self.steps.move_or_get(changes[0], withdraw)]
            return [self.apply(changes[0])]
        except (ResponseError, SchedulerError) as error:
            return [error]

    def leases(self, worker_id: str, slots: int, seconds: float) -> Leases:
        kind = Leases if self.settings.atomic_claim else PlainLeases
        return kind(self.queue, worker_id, slots, seconds, self.settings.history, self.clock.note)

    def walk(self, visit: Callable[[Walk], Result]) -> Result:
        """Call `visit` with a walk over the whole queue, and with a new one if that breaks."""
        for _ in range(_MOST_WALKS):
            with suppress(WalkBroken), Walk(self.link, self.keys, self.queue) as walk:
                return visit(walk)
        raise WalkBroken

    def recover(self, killers: list[tuple[Failure, bytes | None]] | None = None) -> int:
        """Hand back every expired lease. Returns how many tasks they had.

        The tasks that fail for killing their workers are added to `killers`, with their data.
        """
        self.link.call("ZCARD", self.keys.queue)  # This fails if the key holds something else.
        leases = self.leases("", 0, 0)
        tasks = leases.recover()
        while leases.any_expired:
            tasks += leases.recover()
        if killers is not None:
            killers += leases.killers
        self.queue.tidy()
        return tasks

    def check(self) -> None:
        """Raise if no worker could use this queue, and warn if the server may drop it."""
        self.link.call("ZCARD", self.keys.queue)
        self.queue.tidy()
        if policy := self.views.eviction_policy():
            self.queue.notices.warn(
                "eviction",
                "Redis has maxmemory-policy %s, so it can evict tasks when full; set noeviction",
                policy,
            )
