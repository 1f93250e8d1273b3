"""The names of a queue's keys and channels. docs/redis.md says what each holds."""

import re

from ..model.errors import InvalidValue
from ..model.wire import DEFAULT_CHANNEL, DEFAULT_KEY, encode

_HASH_TAG = re.compile(rb"[^{]*\{[^}]+\}")
# A fixed number, so that scripts can declare them all. Further large leases get records.
BULK_SETS = 8


class Keys:
    """All of them hash to the queue's cluster slot."""

    def __init__(self, key: str = DEFAULT_KEY, channel: str | None = None) -> None:
        self.name = key
        self.queue = encode("key", key)
        if _HASH_TAG.match(self.queue):
            prefix = self.queue + b"::"  # doubled, or the queues `{a}` and `a` would share keys
        elif key and "}" not in key:
            prefix = b"{%b}:" % self.queue
        else:
            raise InvalidValue(
                f"key {key!r} is empty or has a `}}` that ends no hash tag; "
                "use a name such as 'billing.Tasks' or '{billing}.Tasks'"
            )
        self.prefix = prefix
        self.deadlines = prefix + b"deadlines"
        self.claims = prefix + b"claims"
        self.running = prefix + b"running"
        self.records = prefix + b"records"
        self.bulk = [prefix + b"bulk:%d" % n for n in range(1, BULK_SETS + 1)]
        self.bulk_owners = prefix + b"bulk"
        self.suspects = prefix + b"suspects"
        self.shares = prefix + b"shares"
        self.starts = prefix + b"starts"
        self.start_totals = prefix + b"start-totals"
        self.turns = prefix + b"turns"
        self.holds = prefix + b"holds"
        self.put_back = prefix + b"put-back"
        self.data = prefix + b"data"
        self.tidy_cursor = prefix + b"tidy-cursor"
        self.walks = prefix + b"walks"
        self.moved = prefix + b"moved"
        self.retry_index = prefix + b"retry-index"
        self.failures = prefix + b"failures"
        self.errors = prefix + b"errors"
        self.tracebacks = prefix + b"tracebacks"
        self.trimmed = prefix + b"trimmed"
        self.history = prefix + b"history"
        self.actions = prefix + b"actions"
        self.changed = prefix + b"changed"
        self.cursors = prefix + b"cursors"
        self.paused = prefix + b"paused"
        self.paused_handlers = prefix + b"paused-handlers"
        self.workers = prefix + b"workers"
        self.schedules = prefix + b"schedules"
        self.schedules_due = prefix + b"schedules-due"
        self.aliased_due = prefix + b"schedules-due-aliased"
        self.schedules_moved = prefix + b"schedules-moved"
        self.schedules_wanted = prefix + b"schedules-wanted"
        self.skipped = prefix + b"schedules-skipped"
        self.tokens = prefix + b"tokens"
        self.clock = prefix + b"clock"
        # Only version 1 of the keys writes these.
        self.old_leases = prefix + b"leases"
        self.old_fences = prefix + b"fences"
        self.old_batches = prefix + b"batches"
        self.old_crashes = prefix + b"crashes"
        self.old_retries = prefix + b"retries"
        self.old_failed = prefix + b"failed"

        if channel is None:
            channel = DEFAULT_CHANNEL if key.endswith(DEFAULT_KEY) else f"{key}.Updates"
        self.channel = encode("channel", channel)
        # Only our workers subscribe here, which tells them apart from Node's listeners.
        # It carries the reasons for holding tasks back that may have gone.
        self.python_channel = self.channel + b".Python"

    def schedule(self, name: bytes) -> bytes:
        return self.prefix + b"schedule:" + name

    def handlers(self, worker_id: str) -> bytes:
        return self.prefix + b"handlers:" + worker_id.encode()
