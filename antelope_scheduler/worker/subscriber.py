"""Turns `update` messages into wake-ups of the pump."""

from collections.abc import Callable

from redis import ResponseError

from ..store import Store
from ..store.link import is_refusal
from ..store.subscription import Subscription
from .service import Service

_LISTEN = 0.5  # seconds in each read
_RETRY_REFUSED = 30
_PAUSE_PER_MESSAGE = 0.0005
_LONGEST_PAUSE = 0.005


class Subscriber(Service):
    """Subscribes when made, so that a worker that has started misses no wake-up."""

    def __init__(self, store: Store, look: Callable[[], None]) -> None:
        super().__init__(store, "subscriber", "Listening for new tasks")
        self._look = look
        self._subscription = self._subscribe()
        if self._subscription and self._subscription.marked and store.roster.other_subscribers():
            store.queue.notices.warn(
                "node",
                "Something else listens on channel %r. If it is a Node listener on this key and "
                "database, it deletes due tasks that it has no handler for; end its process",
                store.keys.channel.decode(),
            )

    def stop(self) -> None:
        super().stop()
        if subscription := self._subscription:
            subscription.interrupt()

    def _subscribe(self) -> Subscription | None:
        try:
            return self._store.subscribe()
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
            self._look()  # for what was added while we were not listening
        try:
            updates = self._subscription.updates(_LISTEN)
        except BaseException:
            self._close()
            raise
        if updates:
            self._look()
        # In a stream of adds, let messages pile up: a look for each would slow their producer.
        return min((updates - 1) * _PAUSE_PER_MESSAGE, _LONGEST_PAUSE)

    def _close(self) -> None:
        if self._subscription:
            self._subscription.close()
            self._subscription = None
