"""One worker from its start to its end: its threads, its drain and its health. It is not reused."""

import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from ..model.clock import monotonic
from ..model.handlers import Registry
from ..model.logs import log
from ..schedules.timetable import Timetable
from ..schedules.watch import Watch
from ..store import Store
from .dispatcher import Dispatcher
from .drain import Timeouts
from .mode import Mode
from .options import Options
from .running.loop import Host, Loop
from .services.background import Service, Subscriber, Ticker
from .services.presence import Presence
from .task import current_task

if TYPE_CHECKING:
    from .supervisor import Supervisor

# These are the workers of all schedulers, by id. Each use is one operation, so it needs no lock.
RUNNING: dict[str, "Runtime"] = {}

_TIDY_UP = 5  # After a drain, ending threads and a last call to Redis may take so many seconds.
_FOR_STUCK_THREADS = 0.1  # After a drain that ran out of time, threads have so many seconds to end.


class Runtime:
    """It is all that the rest of the library sees of a worker's parts."""

    def __init__(
        self, owner: "Supervisor", store: Store, options: Options, host: Host, mode: Mode
    ) -> None:
        self.owner = owner
        self.store = store
        self.options = options
        self.mode = mode
        self.loop = Loop(host, options.concurrency)
        self._dispatcher = dispatcher = Dispatcher(
            store, owner.registry, options, mode, self.loop, owner.outbox()
        )
        self._lifecycle = dispatcher.lifecycle
        self._batches = dispatcher.batches
        self._threads = dispatcher.slots.threads
        self._timeouts = Timeouts(self._batches)
        self._services: list[Service] = [dispatcher.relay] if dispatcher.relay else []
        self._ticker: Ticker | None = None
        self._presence: Presence | None = None
        if mode.stays:
            self._add_services(owner.registry, owner.timetable)
        self._draining = False
        self._drained_of_others = threading.Event()  # Only handlers that called shutdown are left.
        self._drained = threading.Event()  # It has ended, or given up on all that still runs.
        self._has_ended = False
        self._thread = threading.Thread(target=self._run, name="antelope-dispatcher", daemon=True)

    def _add_services(self, registry: Registry, timetable: Timetable) -> None:
        """A worker that stays listens for new tasks, queues ticks, and is on the roster."""
        store, options, dispatcher = self.store, self.options, self._dispatcher
        inbox, relay, own_store = dispatcher.inbox, dispatcher.relay, dispatcher.store
        subscriber = Subscriber(
            store, inbox, options.poll_interval, lambda: dispatcher.claimer.found_at
        )
        # The replies to the dispatcher keep its store's clock right at no extra command.
        watch = Watch(timetable, store, own_store.clock, options.maintenance_interval, inbox.look)
        # The outbox may have the removal of a schedule, whose ticks must not be queued.
        self._ticker = Ticker(store, watch, relay.is_clear if relay else lambda: True)
        self._services += subscriber, self._ticker
        self._presence = Presence(
            own_store, dispatcher.leases, dispatcher.upkeep, registry, options
        )

    def start(self, *, with_callers_thread: bool = False) -> None:
        """If the caller's thread is to be its slot, that thread must go on to serve the pool."""
        self._threads.open(with_callers_thread=with_callers_thread)
        self.loop.on_end(self.drain)
        for service in self._services:
            service.start()
        self._thread.start()

    @property
    def stopping(self) -> bool:
        return self._lifecycle.stopping

    def refresh(self) -> None:
        """Take note of new handlers and schedules, and look for due tasks."""
        self._dispatcher.inbox.look()
        for service in self._services:
            service.refresh()

    def drain(self, timeout: float | None = None, *, from_handler: bool = False) -> None:
        """Begin to stop. Safe in a signal handler."""
        timeout = self.options.drain_timeout if timeout is None else timeout
        self._lifecycle.stop(timeout, from_handler=from_handler)

    def wait(self, *, from_handler: bool = False) -> bool:
        """Wait for a drain. Returns whether every handler not asking for it finished in time."""
        if self.loop.is_current() or self._dispatcher.alerts.is_current():
            return self._only_stoppers_left()  # It would be waiting for itself.
        if from_handler:
            self._drained_of_others.wait(self._lifecycle.give_up_at + _TIDY_UP - monotonic())
        else:
            self.join()
        return self._dispatcher.drain.was_in_time and self._only_stoppers_left()

    def join(self) -> None:
        """Wait until it has been stopped and drained, or Redis has delayed that for too long."""
        # It waits in steps, as a signal that lands on another thread is handled when this wakes.
        while monotonic() < self._lifecycle.give_up_all_at + _TIDY_UP:
            if self._drained.wait(0.25):
                break
        if self._has_ended:
            self._thread.join()

    def problems(self, after: float) -> list[str]:
        """What has been wrong for over `after` seconds. A Redis that is away does not count."""
        dispatcher = self._dispatcher
        found = dispatcher.outage.problems(after) + dispatcher.upkeep.recovery.problems(after)
        if dispatcher.store.link.stall(self._thread, dispatcher.awake_at) > after:
            found.append("claiming has stalled")
        if self.loop.unresponsive_for() > after:
            found.append("the event loop has stalled")
        found += dispatcher.records.trimming.problems(after)
        for service in self._services:
            found += service.problems(after)
        for task in self._timeouts.overdue(after):
            found.append(f"handler {task.handler_name!r} is past its timeout")
        return found

    def _only_stoppers_left(self) -> bool:
        return all(task._asked_for_shutdown for task in self._batches.running())

    def _run(self) -> None:
        dispatcher = self._dispatcher
        try:
            dispatcher.run(self._after_pass)
        finally:
            self._lifecycle.stop(0, from_handler=True)
            self._leave()
            patience = _TIDY_UP if dispatcher.drain.was_in_time else _FOR_STUCK_THREADS
            dispatcher.alerts.close(lambda: self._lifecycle.give_up_all_at + _FOR_STUCK_THREADS)
            self._threads.close(patience)
            self.loop.release(patience)
            dispatcher.store.close()
            if self.mode.stays:
                self.store.close()
            RUNNING.pop(self.options.id, None)
            self._has_ended = True
            self._drained_of_others.set()
            self._drained.set()

    def _after_pass(self) -> None:
        self._timeouts.watch()
        if self._ticker and self._presence:
            self._ticker.note_due(self._dispatcher.leases.schedules_due_at)
            self._presence.keep(self._timeouts.handlers)
        if self.loop.ending and not self.stopping:
            self._lifecycle.stop()
        if self.stopping and self._batches and not self._drained.is_set():
            self._follow_drain()

    def _follow_drain(self) -> None:
        if not self._draining:
            self._draining = True
            log.info("Stopping: waiting for the running tasks")
            for service in self._services:
                if service is not self._dispatcher.relay:  # Outcomes may still have to wait for it.
                    service.stop()
        waited_for = self._dispatcher.drain.waits_for(monotonic())
        if all(task._asked_for_shutdown for task in waited_for):
            self._drained_of_others.set()
        # The process may exit once it is let go, so every outcome must have been sent by then.
        if not waited_for and all(batch.is_only_running for batch in self._batches):
            self._leave()
            self._threads.dismiss()  # The caller of `run_tasks` is one of them.
            self._drained.set()

    def _leave(self) -> None:
        """End the services, and delete what Redis keeps about this worker other than its leases."""
        for service in self._services:
            service.stop()
        for service in self._services:
            service.join(_TIDY_UP)
        leases = self._dispatcher.leases
        if leases.has_results:
            log.error("Stopping with results that Redis has not taken; their tasks may run again")
        elif not self._dispatcher.is_backing_off:
            with suppress(Exception):  # Nothing may hold up the end, and all of it lapses anyway.
                if self._presence:
                    self._presence.leave()
                leases.close()


def current_worker() -> Runtime | None:
    """The worker in whose attempt the calling code runs, or has run."""
    task = current_task()
    return RUNNING.get(task._batch.worker_id) if task else None


def begin_drain(workers: list[Runtime], timeout: float | None) -> Callable[[], bool]:
    """Stop workers together. Returns a call that waits, and tells if every handler finished."""
    inside = False
    if current_worker() in workers:
        task = current_task()
        inside = task._batch.is_running(task)
        task._asked_for_shutdown = True
    for worker in workers:
        worker.drain(timeout, from_handler=inside)

    def wait() -> bool:
        in_time = [worker.wait(from_handler=inside) for worker in workers]
        return all(in_time)

    return wait
