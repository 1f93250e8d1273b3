"""Changing tasks. A change to one task is refused if that is no longer as it was shown."""

from datetime import datetime
from typing import Literal

from ..model.clock import DueTime, due_score, now_ms, to_ms
from ..model.outbox import NO_TASK, refuse_in_transaction
from ..worker.batch import withdraw
from . import actions, failed
from .filter import Filter, stored_task
from .places import Count
from .removal import Removal
from .search import Searches

BulkAction = Literal["remove", "retry", "purge"]
Refusal = Literal["running", "changed", "missing"]


class Changes(Searches):
    """The part of `Admin` that changes tasks."""

    def preview(self, action: BulkAction, wanted: Filter) -> tuple[Count, Filter]:
        """What `apply` would change, and the filter to give it, which spares later failures."""
        if action == "remove":
            self._scheduler._before_removal(wanted.fits_task)
            wanted.check_for_removal()
            return self.count(wanted), wanted
        count, pinned = failed.preview(self._store, wanted, retrying=action == "retry")
        return Count(failed=count), pinned

    def apply(self, action: BulkAction, wanted: Filter, *, over: float = 0) -> Count:
        """Change all that the filter selects. A retry is spread `over` so many seconds."""
        if action == "remove":
            self._scheduler._before_removal(wanted.fits_task)
            return Removal(self._scheduler, wanted).run()
        refuse_in_transaction(f"a {action} of failed tasks", NO_TASK)
        if action == "retry":
            return failed.retry(self._store, wanted, over)
        return failed.purge(self._store, wanted)

    def move(
        self, handler_name: str, task_info: str, due_time: DueTime, *, shown: datetime | None = None
    ) -> Literal["moved"] | Refusal:
        """Move a waiting task, unless its due time is no longer the one that was `shown`."""
        task, due = stored_task(handler_name, task_info), due_score(due_time)
        expected = to_ms("shown", shown) if shown else None
        if not self._store.queue.move(task, due, expected, withdraw):
            return self._refusal(handler_name, task_info)
        actions.record(self._store, "moved", placed=(due, task))
        return "moved"

    def run_now(
        self, handler_name: str, task_info: str, *, shown: datetime | None = None
    ) -> Literal["moved", "due", "retried"] | Refusal:
        """Make a task due now. `shown` is the time at which it is due, or failed."""
        now = now_ms()
        for run in self._runs(handler_name, task_info):
            if run.state == "running":
                break
            if shown not in (None, run.at):
                continue
            if run.state == "failed":
                has_retried = failed.retry_one(self._store, (run.score, run.member))
                return "retried" if has_retried else "changed"
            return (
                "due" if run.score <= now else self.move(handler_name, task_info, now, shown=run.at)
            )
        return self._refusal(handler_name, task_info)

    def cancel(
        self, handler_name: str, task_info: str, state: str, shown: datetime | None
    ) -> Literal["cancelled"] | Refusal:
        """Remove only the run or the failure whose time was `shown`. That is None for no date."""
        self._scheduler._before_removal()
        wanted = Filter(handler_name, info=task_info, state=state)
        for run in self._runs(handler_name, task_info):
            is_shown = (run.state, run.at) == (wanted.state, shown) and not run.is_removed
            if is_shown and Removal(self._scheduler, wanted).remove_run(run):
                return "cancelled"
        return self._refusal(handler_name, task_info)

    def _refusal(self, handler_name: str, task_info: str) -> Refusal:
        if not (runs := self._runs(handler_name, task_info)):
            return "missing"
        return "running" if runs[0].state == "running" else "changed"
