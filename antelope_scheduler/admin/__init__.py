"""What an operator does: find, count and change tasks, audit, erase and back up.

`Admin` is the one way in. The public calls, the command line and the web page all hand on to it.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from io import BufferedRandom

from ..model.clock import now_ms, to_datetime
from ..model.outbox import Backlog
from ..schedules.backup import export_schedules
from ..schedules.record import Record
from ..schedules.schedule import OVERLAPS as OVERLAPS
from ..schedules.schedule import parse_missed as parse_missed
from ..schedules.views import View, views
from ..store.admin.node import NodeListeners as NodeListeners
from . import audit, backup, overview, progress
from .backup_lines import of_schedule
from .changes import BulkAction as BulkAction
from .changes import Changes
from .filter import Filter
from .forgetting import Forgetting, Forgotten
from .found import Found
from .groups import FailureGroup, Groups
from .inspection import HoldRecord, holds_in_force


class Admin(Changes):
    """It needs none of the application's handlers, and making one costs nothing."""

    def groups(self, wanted: Filter) -> list[FailureGroup]:
        return Groups(self._store, wanted).in_order()

    def failing(self, wanted: Filter, seconds: float = math.inf) -> tuple[list[FailureGroup], bool]:
        """`groups` with the tasks between retries, and whether all of those were found in time."""
        groups = Groups(self._store, wanted)
        has_all = groups.add_retries(seconds)
        return groups.in_order(), has_all

    def follow(self, action: audit.ActionRecord) -> progress.Progress:
        return progress.follow(self._store, action)

    def latest_retries(self) -> Iterator[audit.ActionRecord]:
        return progress.latest_retries(self._store)

    def forget(self, wanted: Filter, *, dry_run: bool = False) -> Forgotten:
        self._scheduler._before_removal(wanted.for_erasure().fits_task)
        return Forgetting(self._scheduler, wanted, dry_run=dry_run).run()

    def action(self, action_id: str) -> audit.ActionRecord | None:
        return audit.action(self._store, action_id)

    def reach(self) -> audit.Reach:
        return audit.reach(self._store)

    def overview(self) -> overview.Overview:
        return overview.Overview(self._store)

    def handler_names(self) -> set[str]:
        return overview.handler_names(self._store)

    def outbox(self) -> Backlog | None:
        """What waits in the application's outbox, if it has one."""
        outbox = self._scheduler._outbox
        return outbox.backlog() if outbox else None

    def holds(self) -> list[HoldRecord]:
        return holds_in_force(self._store)

    def schedule(self, name: str) -> View | None:
        """As Redis has it, whatever this process has in its code."""
        return next(views(self._store, {}, now_ms(), names=[name.encode()]), None)

    def check_takes_ticks(self, handler_name: str) -> None:
        """Only the application's own scheduler knows what kind of handler this is."""
        self._scheduler._registry.check_takes_ticks(handler_name)

    def last_trigger(self, name: str) -> datetime:
        """The time of the tick that the latest trigger fired."""
        [stored] = self._store.schedules.read([name.encode()])
        return to_datetime(Record.decode(stored.record).last_trigger)

    def similar_keys(self) -> list[bytes]:
        """If this queue is empty, the keys that may have been meant."""
        return self._store.views.prefixed_keys()

    def try_scripts(self) -> None:
        """Raises `ScriptsRefused` if the server forbids Lua."""
        self._store.queue.server_ms()

    # Backups.

    def export(
        self, on_read_only: Callable[[], None], on_damaged: Callable[[str], None]
    ) -> Iterator[Found]:
        yield from backup.every_task(self._store, on_read_only)
        yield from map(of_schedule, export_schedules(self._store, on_damaged))

    def restoration(self, lines: Iterable[Found], spool: BufferedRandom) -> backup.Restoration:
        return backup.Restoration(self._store, lines, spool)

    # Taking a queue over from Node, and giving it back.

    def node_listeners(self) -> NodeListeners:
        return NodeListeners(self._store.link, self._store.keys)

    def recover(self) -> None:
        """Hand back the tasks of dead workers."""
        self._store.recover()

    def waiting_with_data(self) -> int:
        """A task that waits both for a retry and for its next run counts twice."""
        waiting = self.find(Filter(state="waiting")) if self._store.queue.has_data() else ()
        return sum(task.data is not None for task in waiting)
