"""Tasks, attempts, actions and schedules as one list in order of time.

A request looks only briefly in each place. Where there is more, the page has a link that goes on
from there, and page.js merges what such links find into the list.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import Any

from flask import request

from ..admin.audit import Reach
from ..admin.filter import Filter
from ..admin.progress import Progress
from ..model.clock import EPOCH, LAST_MS, to_datetime
from . import query
from .common import admin, link

HISTORY = ("attempts", "actions")

_STATES = ("waiting", "running", "failed")
_ROWS = 60  # from all the places together
_SECONDS = 0.25
_CUT_FROM = 200  # A history keeps at least so many characters of an info, and then "...".


@dataclass(frozen=True)
class Row:
    place: str
    at: datetime | None
    record: Any  # a TaskRecord, an ActionRecord or a ScheduleRecord, as the place has it
    url: str | None
    in_words: str = ""  # when a schedule fires

    @property
    def order(self) -> float:
        return ((self.at or to_datetime(LAST_MS)) - EPOCH).total_seconds()


@dataclass
class Timeline:
    rows: list[Row] = field(default_factory=list)
    # For each place that has more: its cursor, and whether its rows ran out before its time did.
    rests: dict[str, tuple[str, bool]] = field(default_factory=dict)
    scanned: int = 0
    reach: Reach | None = None  # if it was to have rows from the history


def gather(wanted: Filter, places: Sequence[Any]) -> Timeline:
    """Look in each of these places, or go on in the one that the URL names."""
    cursor = None
    if request.args.get("in") in places:
        places, cursor = [request.args["in"]], request.args.get("cursor")
    timeline, limit = Timeline(), _ROWS // len(places)
    look = partial(admin().page, cursor=cursor, limit=limit, seconds=_SECONDS / len(places))
    for place in places:
        if place in _STATES:
            page = look(wanted.narrowed(state=place))
        else:
            page = look(wanted, place, newest_first=place in HISTORY)
        timeline.rows += [row(place, item) for item in page.items]
        timeline.scanned += page.scanned
        if page.cursor:
            timeline.rests[place] = page.cursor, len(page.items) >= limit
    if "attempts" in places:
        timeline.reach = admin().reach()
    return timeline


def of_progress(progress: Progress, fate: str | None) -> Timeline:
    """The tasks of one action, or those of them that have come to this."""
    tasks = [task for task in progress.tasks if fate in (None, task.state)]
    first = max(0, request.args.get("cursor", 0, type=int))
    rows = [row("changed", task) for task in tasks[first : first + _ROWS]]
    rests = {"changed": (str(first + _ROWS), True)} if len(tasks) > first + _ROWS else {}
    return Timeline(rows, rests)


def places_for(wanted: Filter) -> Sequence[str]:
    if wanted.state:
        return [wanted.state if wanted.state in _STATES else "attempts"]
    everywhere = (*_STATES, *HISTORY, "schedules")
    return [place for place in everywhere if wanted.admits(place)] or ["waiting"]


def row(place: str, item: Any) -> Row:
    if place == "schedules":
        record, schedule = item
        words = schedule.times.in_words() if schedule else ""
        return Row(place, record.next_tick, record, link("schedule", name=record.name), words)
    at = item.at if place == "actions" else item.failed_at or item.started_at or item.due_at
    info = item.task_info or ""
    if place not in _STATES and len(info) > _CUT_FROM and info.endswith("..."):
        # The history has only its start, which may be that of several tasks.
        return Row(
            place, at, item, link("search", handler=item.handler_name, q=query.start_of(info))
        )
    return Row(place, at, item, query.link_to(item))
