"""What a worker does beside running tasks. `run_tasks` does next to none of it."""

from ...model.handlers import Registry
from ...schedules.timetable import Timetable
from ...schedules.watch import Watch
from ...store import Store
from ..dispatcher import Dispatcher
from .background import Service, Subscriber, Ticker
from .presence import Presence
from .relay import Relay


class Services:
    """The group that `run_tasks` has, which is empty unless there is an outbox."""

    def __init__(self, relay: Relay | None) -> None:
        self._threads: list[Service] = [relay] if relay else []

    def start(self) -> None:
        for service in self._threads:
            service.start()

    def refresh(self) -> None:
        for service in self._threads:
            service.refresh()

    def problems(self, after: float) -> list[str]:
        return [problem for service in self._threads for problem in service.problems(after)]

    def after_pass(self, overdue: frozenset[str]) -> None:
        """On the dispatcher's thread. `overdue` names the handlers that hang past their timeout."""

    def leave_roster(self) -> None:
        """On the dispatcher's thread."""

    def stop(self) -> None:
        for service in self._threads:
            service.stop()

    def end(self, timeout: float) -> None:
        self.stop()
        for service in self._threads:
            service.join(timeout)


class AllServices(Services):
    """A worker that stays listens for new tasks, queues ticks, and is on the roster.

    `own_store` is the dispatcher's. Its replies keep its clock right at no extra command.
    """

    def __init__(
        self,
        worker_id: str,
        store: Store,
        own_store: Store,
        registry: Registry,
        timetable: Timetable,
        dispatcher: Dispatcher,
        relay: Relay | None,
    ) -> None:
        super().__init__(relay)
        options, inbox = dispatcher.options, dispatcher.inbox
        self._dispatcher = dispatcher
        self._subscriber = Subscriber(store, inbox, options.poll_interval)
        watch = Watch(timetable, store, own_store.clock, options.maintenance_interval, inbox.look)
        # The outbox may have the removal of a schedule, whose ticks must not be queued.
        self._ticker = Ticker(store, watch, relay.is_clear if relay else lambda: True)
        self._threads += (self._subscriber, self._ticker)
        self._presence = Presence(
            worker_id, own_store, dispatcher.leases, dispatcher.upkeep, registry, options
        )

    def after_pass(self, overdue: frozenset[str]) -> None:
        self._subscriber.note_tasks_found(self._dispatcher.claimer.found_at)
        self._ticker.note_due(self._dispatcher.leases.schedules_due_at)
        self._presence.keep(overdue)

    def leave_roster(self) -> None:
        self._presence.leave()
