"""The allowances that handlers have held with `Postpone(hold_limit=True)`."""

from dataclasses import dataclass
from datetime import datetime

from ..model import wire
from ..model.clock import now_ms, score_datetime
from ..model.limits import Limit
from ..store import Store
from . import inspection


@dataclass(frozen=True)
class HoldRecord:
    limit_name: str
    handler_name: str  # of the task that asked for it
    value: str | None  # the field that the limit goes by, as a JSON object, if the task had it
    ends_at: datetime | None  # None if no datetime can hold it


def holds_in_force(store: Store) -> list[HoldRecord]:
    """The one that lasts longest is first."""
    now, records = now_ms(), []
    for hold in sorted(store.views.holds(), key=lambda hold: -hold.ends_at):
        handler_name, _, info = wire.to_text(hold.task).partition(":")
        if hold.ends_at > now:
            value, ends_at = None if info == "{}" else info, score_datetime(hold.ends_at)
            records.append(HoldRecord(hold.limit_name, handler_name, value, ends_at))
    return records


def end_holds(store: Store, handler_name: str, own_limit: Limit | None) -> bool:
    """End those on a handler's limit, which this process may not know. True if any has ended."""
    if not (holds := store.views.holds()):
        return False
    limits = [own_limit, *(each.limits.get(handler_name) for each in inspection.workers(store))]
    names = {limit.name for limit in limits if limit}
    names |= {
        hold.limit_name for hold in holds if hold.task.startswith(f"{handler_name}:".encode())
    }
    ended = [hold for hold in holds if hold.limit_name in names]
    store.queue.end_holds([hold.allowance for hold in ended])
    return any(hold.ends_at > now_ms() for hold in ended)
