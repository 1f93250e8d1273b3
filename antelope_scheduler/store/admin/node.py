"""Stopping and waking Node listeners from outside, through the queue that they read.

On `update`, at its start and after each batch, a listener reads the first member:

- If that is the empty string, it does nothing. So an empty member at the front parks it.
- If that is in the future, it replaces its one timer.
- If that is overdue, it runs a batch and leaves its timer set.

A timer that is set fires even when parked, up to a day later, and takes what is due then. So before
parking, the timers are drawn forward with a decoy: a member with no `:`, which Node only deletes.
"""

import math
import time

from ...model import wire
from ...model.clock import monotonic
from ...model.wire import PARKING, Entry
from ..connection.link import Link
from ..keys import Keys

_DECOY = b"antelope-scheduler takeover"
_STEP = 0.05  # seconds between looks
# A task can fall due between an `update` and the listener's read, so one is not enough.
_CLEAR_UPDATES = 4


class NodeListeners:
    def __init__(self, link: Link, keys: Keys) -> None:
        self._link = link
        self._keys = keys

    def parked(self) -> bool:
        score, member = self._first()
        return member == PARKING and score < 0

    def draw_timers(self, lead: float) -> bool:
        """Have the listeners set their timers at most `lead` seconds ahead. This unparks them.

        Returns False if tasks were always overdue, so that an older timer may still be set.
        """
        self._link.pipeline(
            ("ZADD", self._keys.queue, self._now() + round(lead * 1000), _DECOY),
            ("ZREM", self._keys.queue, PARKING),
        )
        deadline, clear, previous, nudged = monotonic() + lead * 0.75, 0, None, None
        while clear < _CLEAR_UPDATES and monotonic() < deadline:
            first = self._first()
            if first[0] > self._now():
                clear += 1
                self._publish()
            elif first == previous != nudged:
                # Only once for each task: updates that pile up make Node run a batch twice.
                nudged = first
                self._publish()
            previous = first
            time.sleep(_STEP)
        return clear == _CLEAR_UPDATES

    def park(self) -> bool:
        """The decoy becomes due, so that whichever timer fires next takes it.

        Returns False if the decoy was gone, so that a timer may have been set beyond it.
        """
        # Node takes only scores from 0 up, and the empty member sorts first among equals.
        score = min(-1, self._first()[0])
        added: int = self._link.call("ZADD", self._keys.queue, score, PARKING, 0, _DECOY)
        return added == 1

    def wake(self) -> None:
        self._link.call("ZREM", self._keys.queue, PARKING)
        self._publish()

    def offer_decoy(self) -> None:
        self._link.call("ZADD", self._keys.queue, 0, _DECOY)

    def decoy_taken(self, within: float) -> bool:
        deadline = monotonic() + within
        while self._link.call("ZSCORE", self._keys.queue, _DECOY) is not None:
            if monotonic() >= deadline:
                return False
            time.sleep(_STEP)
        return True

    def remove_decoy(self) -> None:
        self._link.call("ZREM", self._keys.queue, _DECOY)

    def _publish(self) -> None:
        """Unlike a wake-up for our workers, who also poll, this raises if it is refused."""
        self._link.call("PUBLISH", self._keys.channel, wire.UPDATE)

    def _first(self) -> Entry:
        reply = self._link.call("ZRANGE", self._keys.queue, 0, 0, "WITHSCORES")
        return (float(reply[1]), reply[0]) if reply else (math.inf, PARKING)

    def _now(self) -> int:
        """By the server's clock, which is likelier to agree with Node's than an operator's is."""
        seconds, micros = self._link.call("TIME")
        return int(seconds) * 1000 + int(micros) // 1000
