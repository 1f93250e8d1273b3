"""An outbox in memory, for testing the core's part without Django."""

import secrets
import time

from antelope_scheduler.schedules.control import ScheduleChange
from antelope_scheduler.store.queue import Change


def adding(task, due, how="always"):
    return Change("add", how, [(due, task.encode())])


def moving(task, due):
    return Change("move", "", [(due, task.encode())])


def removing(task):
    return Change("remove", "everywhere", [(0, task.encode())])


def send(scheduler, changes, withdraw=lambda ticket: False):
    """`changes` are by their tokens. Returns those that were made."""
    rows, outcomes = [*changes.items()], []
    while len(outcomes) < len(rows):
        outcomes += scheduler._store.steps.take_once(rows[len(outcomes) :], withdraw)
    pairs = zip(changes.values(), outcomes, strict=True)
    return [change for change, outcome in pairs if outcome and outcome.results != [None]]


class ListOutbox:
    """It is slow to deliver, so that a worker which did not wait for it would get ahead."""

    def __init__(self, scheduler):
        self._scheduler, scheduler._outbox = scheduler, self
        self.rows = {}
        self.missed_at = 0
        self.before_reading = lambda: None

    def commit(self, change):
        self.rows[secrets.token_hex().encode()] = change

    def deliver_batch(self):
        self.before_reading()
        for token, change in self.rows.copy().items():
            time.sleep(0.2)
            if isinstance(change, ScheduleChange):
                self._scheduler._schedules.apply(self._scheduler._store, change, token)
            else:
                send(self._scheduler, {token: change})
            self.rows.pop(token, None)

    deliver = deliver_batch

    def close(self):
        pass
