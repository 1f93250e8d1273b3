"""A worker's background jobs, each on a thread of its own."""

import math
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable

from redis import ResponseError

from ...model.clock import monotonic, now_ms
from ...model.logs import Outage, is_unreachable, log
from ...model.outbox import Outbox
from ...schedules.watch import Watch
from ...store import Store
from ...store.connection.refusals import is_refusal
from ...store.connection.subscription import Subscription
from ...store.leases import SLOW_CALL, Leases
from ..claiming.upkeep import Upkeep
from ..inbox import Inbox, Look
from ..lifecycle import Lifecycle

# These are all in seconds.
_LONGEST_SLEEP = 60
_LISTEN = 0.5  # Each read of the subscription waits so long.
_RETRY_REFUSED = 30
_ASK_AGAIN = 0.05
_PAUSE_PER_MESSAGE = 0.0005
_LONGEST_PAUSE = 0.005
_SILENCE = 3  # A subscription that is in doubt is tested once it has been silent for so long.
_RARE_POLLS = 5  # Polls that are this far apart would make a dead subscription costly.
_LONGEST_SILENCE = 240  # Load balancers drop a connection that has been idle for longer.
_PATIENCE = 5  # A database that has not answered for so many seconds counts as down.


class Service(ABC):
    """Repeats one step, and outlives its failures."""

    def __init__(self, store: Store, name: str, activity: str) -> None:
        self.name = name
        self._store = store
        self._outage = Outage(activity)
        self._thread = threading.Thread(target=self._run, name=f"antelope-{name}", daemon=True)
        self._wake = threading.Event()
        self._stopped = False
        self._expected_at = monotonic()

    @abstractmethod
    def _step(self) -> float:
        """Returns the seconds until the next step."""

    @abstractmethod
    def _close(self) -> None: ...

    def start(self) -> None:
        self._thread.start()

    def refresh(self) -> None:
        self._wake.set()

    def stop(self) -> None:
        self._stopped = True
        self._wake.set()

    def join(self, timeout: float) -> None:
        self._thread.join(timeout)

    def problems(self, after: float) -> list[str]:
        stalled = [f"{self.name} has stalled"] if self.stalled_for() > after else []
        return stalled + self._outage.problems(after)

    def stalled_for(self) -> float:
        """How overdue its next step is. Waiting for Redis is no stall."""
        return self._store.link.stall(self._thread, self._expected_at)

    def _run(self) -> None:
        try:
            while not self._stopped:
                try:
                    pause = min(self._step(), _LONGEST_SLEEP)
                    self._outage.over()
                except Exception as error:
                    pause = 0 if self._stopped else self._outage.failed(error)
                self._expected_at = monotonic() + max(0, pause)
                if pause > 0 and self._wake.wait(pause):
                    self._wake.clear()
        finally:
            self._close()


class Subscriber(Service):
    """Turns messages into wake-ups. It subscribes when it is made, so that it misses none.

    A subscription can die in silence, but some services bill each PING. While polls are frequent
    they find the tasks anyway, so it is tested only when a task has been found.
    """

    def __init__(
        self, store: Store, inbox: Inbox, poll_interval: float, found_at: Callable[[], float]
    ) -> None:
        super().__init__(store, "subscriber", "Listening for new tasks")
        self._inbox = inbox
        self._ping_every = math.inf
        if poll_interval >= _RARE_POLLS:
            self._ping_every = min(poll_interval, _LONGEST_SILENCE)
        self._found_at = found_at
        self._subscription = self._subscribe()
        others = (
            self._subscription and self._subscription.marked and store.roster.other_subscribers()
        )
        if others and not store.views.counts(now_ms()).node_parked:
            store.queue.notices.warn(
                "node",
                "Something else listens on channel %r. If it is a Node listener on this key and "
                "database, it deletes due tasks that it has no handler for; run `takeover`",
                store.keys.channel.decode(),
            )

    def stop(self) -> None:
        super().stop()
        if subscription := self._subscription:
            subscription.interrupt()

    def _subscribe(self) -> Subscription | None:
        try:
            return Subscription(self._store.link, self._store.keys)
        except ResponseError as error:
            if not is_refusal(error):
                raise
            self._store.queue.channel_refused(error)
            return None

    def _step(self) -> float:
        if self._subscription is None:
            self._subscription = self._subscribe()
            if self._subscription is None:
                return _RETRY_REFUSED
            self._inbox.tell(Look.EVERYWHERE)  # Anything may have happened while we did not listen.
        try:
            updates = self._listen(self._subscription)
        except BaseException:
            self._close()
            raise
        # In a stream of adds, messages are left to pile up, as a look for each would slow it.
        return min((updates - 1) * _PAUSE_PER_MESSAGE, _LONGEST_PAUSE)

    def _listen(self, subscription: Subscription) -> int:
        updates = subscription.updates(_LISTEN)
        if reasons := subscription.take_reopened():
            self._inbox.tell(tuple(reasons))
        if updates:
            self._inbox.look()
        # If it has heard nothing since a claim last found tasks, it may have missed their news.
        is_in_doubt = subscription.heard_at < self._found_at()
        if monotonic() - subscription.heard_at > (_SILENCE if is_in_doubt else self._ping_every):
            subscription.ping()
        return updates

    def _close(self) -> None:
        if self._subscription:
            self._subscription.close()
            self._subscription = None


class Ticker(Service):
    """Queues the ticks of schedules."""

    def __init__(self, store: Store, watch: Watch, may_observe: Callable[[], bool]) -> None:
        super().__init__(store, "schedules", "Queuing ticks")
        self._watch = watch
        self._may_observe = may_observe
        self._due_at = math.inf  # The dispatcher writes this.

    def note_due(self, due_at: float) -> None:
        """The replies to claims and heartbeats say when Redis next has a schedule to look at."""
        if due_at != self._due_at:
            self._due_at = due_at
            self.refresh()

    def _step(self) -> float:
        while not self._may_observe():
            if self._stopped:
                return 0
            self._expected_at = monotonic() + _ASK_AGAIN
            time.sleep(_ASK_AGAIN)
        return self._watch.observe(self._due_at)

    def stalled_for(self) -> float:
        return max(super().stalled_for(), self._watch.stalled_for())

    def _close(self) -> None:
        self._watch.close()


class Relay(Service):
    """Delivers an outbox at each poll, and before the worker claims after an outage.

    It has a thread of its own, as the renewal of leases must never wait for a database.
    """

    def __init__(
        self, store: Store, outbox: Outbox, leases: Leases, inbox: Inbox, poll_interval: float
    ) -> None:
        super().__init__(store, "relay", "Delivering the outbox")
        self._outbox = outbox
        self._leases = leases
        self._inbox = inbox
        self._poll_interval = poll_interval
        # Only its own thread writes these, once it has started.
        self._began_at = monotonic()  # This is when its latest batch began.
        self._took = 0.0
        self._delivered_until = -math.inf  # All that had committed by then is in Redis.
        self._fresh_until = -math.inf  # This is when the next poll must have ended.
        self._skips_a_poll = False
        # Those who ask `is_clear` write these.
        self._needed_until = self._began_at
        self._is_awaited = False
        self._gave_up_on = 0.0
        self._awaited_miss = -math.inf

    def note_delivery(self) -> None:
        """Before its start: the caller has just delivered, so there is no need to at once."""
        self._caught_up(monotonic())
        self._skips_a_poll = True

    def is_clear(self) -> bool:
        """Whether tasks may start, as no cancellation can be over a poll late, or from an outage.

        If not, a delivery follows at once, and its end wakes the dispatcher.
        """
        if self._delivered_until >= self._needed_until and monotonic() > self._fresh_until:
            self._needed_until = monotonic()  # A backlog is in the way, or this process has stood.
        needed_until = max(self._needed_until, self._leases.back_at)
        if self._delivered_until >= needed_until:
            return True
        if needed_until == math.inf:
            return False
        self._is_awaited = True
        self.refresh()
        began_at = self._began_at
        if self._store.link.stall(self._thread, max(needed_until, began_at)) < _PATIENCE:
            return False
        if self._gave_up_on != began_at:
            self._gave_up_on = began_at
            log.warning("The outbox's database does not answer; claiming tasks without it")
        return True

    def await_missed_rows(self, upkeep: Upkeep, lifecycle: Lifecycle) -> None:
        """A handler's row about its own task would undo its outcome, if that got to Redis first.

        In an outage of Redis this raises, so that the outcomes wait. It gives up on a database
        that does not answer, and soon after a drain's time is up.
        """
        missed_at, deadline = self._outbox.missed_at, monotonic() + _PATIENCE
        while max(self._delivered_until, self._awaited_miss) < missed_at:
            if monotonic() > min(deadline, lifecycle.give_up_at + SLOW_CALL):
                break
            upkeep.renew_without_reports()
            self.refresh()
            time.sleep(_ASK_AGAIN)
        self._awaited_miss = missed_at

    def _step(self) -> float:
        if self._skips_a_poll:
            self._skips_a_poll = False
            return self._poll_interval
        self._began_at = monotonic()
        try:
            if self._outbox.deliver_batch():
                return 0
        except Exception as error:
            if not is_unreachable(error):  # Redis is full, say, and only claims can make room.
                self._caught_up(self._began_at)
            raise
        self._caught_up(self._began_at)
        return self._poll_interval

    def _caught_up(self, until: float) -> None:
        took = monotonic() - until
        usual, self._took = min(took, self._took), took
        self._fresh_until = until + self._poll_interval + SLOW_CALL + 2 * usual
        self._delivered_until = until
        if self._is_awaited:
            self._is_awaited = False
            self._inbox.look()

    def _close(self) -> None:
        self._outbox.close()
