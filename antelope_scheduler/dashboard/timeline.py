"""Tasks, attempts, actions and schedules as one list in order of time.

A request looks only briefly in each place. Where there is more, the page has a link that goes on
from there, and page.js merges what such links find into the list.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

from flask import request

from ..admin import search
from ..admin.audit import Reach
from ..admin.filter import Filter
from ..admin.progress import Progress
from ..model.clock import EPOCH, LAST_MS, to_datetime
from ..model.records import TaskRecord
from . import query, times
from .common import admin, link

HISTORY = ("attempts", "actions")
EVERYWHERE = ("waiting", "running", "failed", *HISTORY, "schedules")

_ROWS = 60  # from all the places together
_SECONDS = 0.25
_SOON = timedelta(minutes=1)
_CUT_FROM = 200  # A history keeps at least so many characters of an info, and then "...".


@dataclass(frozen=True)
class TimelineRow:
    place: str
    at: datetime | None
    record: Any  # a TaskRecord, an ActionRecord or a ScheduleRecord, as the place has it
    url: str | None
    in_words: str = ""  # when a schedule fires

    @property
    def order(self) -> float:
        return ((self.at or to_datetime(LAST_MS)) - EPOCH).total_seconds()


@dataclass(frozen=True)
class Rest:
    """A place that has more to look at, because its rows or else its time ran out."""

    place: str
    cursor: str
    is_full: bool


@dataclass
class Timeline:
    rows: list[TimelineRow] = field(default_factory=list)
    rests: list[Rest] = field(default_factory=list)
    scanned: int = 0
    reach: Reach | None = None  # if it was to have rows from the history
    is_about_to_change: bool = False


def gather(wanted: Filter, places: Sequence[str]) -> Timeline:
    """Look in each of these places, or go on in the one that the URL names."""
    cursor = None
    if request.args.get("in") in places:
        places, cursor = [request.args["in"]], request.args.get("cursor")
    timeline, limit = Timeline(), _ROWS // len(places)
    for place in places:
        page = _look(place, wanted, cursor=cursor, limit=limit, seconds=_SECONDS / len(places))
        timeline.rows += [row(place, item) for item in page.items]
        timeline.scanned += page.scanned
        if page.cursor:
            timeline.rests.append(Rest(place, page.cursor, len(page.items) >= limit))
    timeline.rows.sort(key=lambda each: each.order)
    if "attempts" in places:
        timeline.reach = admin().reach()
    if not timeline.rests:  # A refresh would start a long search anew.
        tasks = (each.record for each in timeline.rows if each.place in ("waiting", "running"))
        timeline.is_about_to_change = any(map(is_about_to_change, tasks))
    return timeline


def of_progress(progress: Progress, fate: str | None) -> Timeline:
    """The tasks of one action, or those of them that have come to this."""
    tasks = [task for task in progress.tasks if fate in (None, task.state)]
    first = max(0, request.args.get("cursor", 0, type=int))
    rows = [
        TimelineRow("changed", task.due_at, task, _url("attempts", task))
        for task in tasks[first : first + _ROWS]
    ]
    rests = [Rest("changed", str(first + _ROWS), True)] if len(tasks) > first + _ROWS else []
    rows.sort(key=lambda each: each.order)
    return Timeline(rows, rests, is_about_to_change=not progress.is_over)


def is_about_to_change(task: TaskRecord) -> bool:
    return bool(task.due_at and task.due_at < times.now() + _SOON)


def places_for(wanted: Filter) -> Sequence[str]:
    if wanted.state in ("waiting", "running", "failed"):
        return [wanted.state]
    if wanted.state:
        return ["attempts"]
    return [place for place in EVERYWHERE if wanted.admits(place)] or ["waiting"]


def _look(place: str, wanted: Filter, **paging: Any) -> search.Results:
    if place == "attempts":
        return admin().page(wanted, "attempts", newest_first=True, **paging)
    if place == "actions":
        return admin().page(wanted, "actions", newest_first=True, **paging)
    if place == "schedules":
        return admin().page(wanted, "schedules", **paging)
    return admin().page(wanted.narrowed(state=place), **paging)


def row(place: str, item: Any) -> TimelineRow:
    if place == "schedules":
        record, schedule = item
        words = schedule.times.in_words() if schedule else ""
        return TimelineRow(
            place, record.next_tick, record, link("schedule", name=record.name), words
        )
    at = item.at if place == "actions" else item.failed_at or item.started_at or item.due_at
    return TimelineRow(place, at, item, _url(place, item))


def _url(place: str, record: Any) -> str | None:
    name, info = record.handler_name, record.task_info
    if name is None or info is None:
        return None
    if place not in HISTORY:
        return link("task", **query.of_task(name, info, record))
    if len(info) > _CUT_FROM and info.endswith("..."):  # Its start may be that of several tasks.
        return link("search", handler=name, q=query.start_of(info))
    return link("task", **query.of_task(name, info))
