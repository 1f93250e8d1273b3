"""What an operator does: find, count and change tasks, audit, erase and back up.

`Admin` is the one way in. The public calls, the command line and the web page all hand on to it.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from itertools import chain
from typing import TYPE_CHECKING, Any, Literal

from ..model.clock import DueTime, due_score, now_ms, to_datetime, to_ms
from ..model.outbox import Backlog, refuse_in_transaction
from ..model.records import TaskRecord
from ..schedules.backup import export_schedules, restore_schedule
from ..schedules.record import Record
from ..schedules.schedule import OVERLAPS as OVERLAPS
from ..schedules.schedule import parse_missed as parse_missed
from ..schedules.views import View, views
from ..store.admin.node import NodeListeners as NodeListeners
from ..store.plain.queue import needs_lua
from ..store.queue import Saved as Saved
from . import audit, backup, changes, failed, inspection, overview, progress, removal, search
from .backup_lines import Item
from .filter import Filter, stored_task
from .forgetting import Forgetting, Forgotten
from .groups import FailureGroup, Groups
from .inspection import HoldRecord, holds_in_force
from .places import Count

if TYPE_CHECKING:
    from ..api.base import Base

BulkAction = Literal["remove", "retry", "purge"]


class Admin:
    """It needs none of the application's handlers, and making one costs nothing."""

    def __init__(self, scheduler: "Base") -> None:
        self._scheduler = scheduler
        self._store = scheduler._store
        self._note = scheduler._supervisor.note  # so that a worker in this process hears at once
        self.key = self._store.keys.name
        self.channel = self._store.keys.channel.decode()

    def get(self, handler_name: str, task_info: str) -> TaskRecord | None:
        found = inspection.everywhere(self._store, stored_task(handler_name, task_info))
        return next((record for record, _ in found), None)

    def everywhere(self, handler_name: str, task_info: str) -> list[TaskRecord]:
        """All that `get` chooses from. An attempt that runs though it was removed says so."""
        found = inspection.everywhere(self._store, stored_task(handler_name, task_info))
        return [
            replace(each, state="removed") if is_removed else each for each, is_removed in found
        ]

    def find(self, wanted: Filter, among: search.Among = "tasks") -> Iterator[Any]:
        """Stream the records that the filter selects."""
        return search.stream(search.places(self._store, wanted, among))

    def page(
        self,
        wanted: Filter,
        among: search.Among = "tasks",
        *,
        cursor: str | None = None,
        limit: int = 50,
        seconds: float = 0.3,
        newest_first: bool = False,
    ) -> search.Results:
        """The next of those records, or as many as can be found in so many seconds."""
        places = search.places(self._store, wanted, among, newest_first)
        return search.page(places, cursor, limit, seconds)

    def count(self, wanted: Filter) -> Count:
        return search.count(search.places(self._store, wanted, "tasks"))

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

    def preview(self, action: BulkAction, wanted: Filter) -> tuple[Count, Filter]:
        """What `apply` would change, and the filter to give it, which spares later failures."""
        if action == "remove":
            self._scheduler._before_removal()
            wanted.check_for_removal()
            return self.count(wanted), wanted
        count, pinned = failed.preview(self._store, wanted, retrying=action == "retry")
        return Count(failed=count), pinned

    def apply(self, action: BulkAction, wanted: Filter, *, over: float = 0) -> Count:
        """Change all that the filter selects. A retry is spread `over` so many seconds."""
        if action == "remove":
            self._scheduler._before_removal()
            return removal.Removal(self._store, wanted, self._note).run()
        refuse_in_transaction(f"a {action} of failed tasks")
        if action == "retry":
            return Count(failed=failed.retry(self._store, wanted, over))
        return Count(failed=failed.purge(self._store, wanted))

    def move(
        self, handler_name: str, task_info: str, due_time: DueTime, *, shown: datetime | None = None
    ) -> Literal["moved"] | changes.Refusal:
        """Move a waiting task, unless its due time is no longer the one that was `shown`."""
        task, due = stored_task(handler_name, task_info), due_score(due_time)
        return changes.move(self._store, task, due, to_ms("shown", shown) if shown else None)

    def run_now(
        self, handler_name: str, task_info: str, *, shown: datetime | None = None
    ) -> Literal["moved", "due", "retried"] | changes.Refusal:
        """Make a task due now. `shown` is the time at which it is due, or failed."""
        return changes.run_now(self._store, stored_task(handler_name, task_info), shown)

    def cancel(
        self, handler_name: str, task_info: str, state: str, shown: datetime | None
    ) -> Literal["cancelled"] | changes.Refusal:
        """Remove only the run or the failure whose time was `shown`."""
        self._scheduler._before_removal()
        wanted = Filter(handler_name, info=task_info, state=state)
        return changes.cancel(self._store, wanted, shown, self._note)

    def forget(self, wanted: Filter, *, dry_run: bool = False) -> Forgotten:
        self._scheduler._before_removal()
        forgetting = Forgetting(self._store, wanted, self._note, dry_run=dry_run)
        return forgetting.run(self._scheduler._schedules.remove)

    def action(self, action_id: str) -> audit.ActionRecord | None:
        return audit.action(self._store, action_id)

    def changed(self, action_id: str) -> Iterator[audit.ChangedTask]:
        """The tasks that an action changed. There are none if its list is gone, or was too long."""
        return audit.changed(self._store, action_id)

    def reach(self) -> audit.Reach:
        return audit.reach(self._store)

    def overview(self) -> overview.Overview:
        return overview.gather(self._store)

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
    ) -> Iterator[Item]:
        store = self._store
        return chain(backup.every_task(store, on_read_only), export_schedules(store, on_damaged))

    def check_import_of_data(self) -> None:
        if not self._store.queue.has_scripts:
            raise needs_lua("importing data")

    def restore(
        self, chunks: Iterable[Sequence[Saved]], schedules: Iterable[Any], *, replace: bool
    ) -> int:
        """Returns how many of the members are new."""
        new = self._store.queue.restore(chunks, replace=replace)
        for fields in schedules:
            restore_schedule(self._store, fields, replace=replace)
        return new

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
