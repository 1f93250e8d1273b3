"""Showing and reading times in the viewer's zone, which a cookie names."""

from datetime import UTC, datetime, timedelta
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

from flask import Blueprint, redirect, render_template, request
from flask.typing import ResponseReturnValue

from ..model.errors import InvalidValue
from .display import span

blueprint = Blueprint("times", __name__)

_COOKIE = "antelope_zone"  # page.js sets it at the first visit
_zone_names = cache(available_timezones)


@blueprint.app_template_global()
def viewer_zone() -> ZoneInfo:
    name = request.cookies.get(_COOKIE, "")
    return ZoneInfo(name if name in _zone_names() else "UTC")


@blueprint.app_template_global()
def now() -> datetime:
    return datetime.now(UTC)


def zone_named(text: str) -> ZoneInfo:
    """By its name or its city, in capitals or not."""
    typed = "_".join(text.lower().split())
    names = [name for name in _zone_names() if name.lower() == typed]
    names = names or sorted(name for name in _zone_names() if name.lower().endswith(f"/{typed}"))
    if not names:
        raise InvalidValue(f"The time zone {text!r} is unknown; use a name such as Europe/Paris")
    if len({now().astimezone(ZoneInfo(name)).utcoffset() for name in names}) > 1:
        raise InvalidValue(f"{text!r} could be {' or '.join(names)}; choose one")
    return ZoneInfo(names[0])


def read(field: str) -> datetime | None:
    """The time in a field of the request, if any.

    A form says which zone it was shown in, so that its URL means the same to every viewer.
    """
    text = request.values.get(field, "").strip()
    if not text:
        return None
    try:
        moment = datetime.fromisoformat(text.upper())
    except ValueError:
        raise InvalidValue(f"{text!r} is not a time; write it like 2027-03-01 09:00") from None
    if moment.tzinfo:
        return moment
    zone = zone_named(request.values.get("zone", viewer_zone().key))
    moment = moment.replace(tzinfo=zone)
    if moment.utcoffset() != moment.replace(fold=1).utcoffset():
        raise InvalidValue(
            f"The clocks of {zone.key} change around {text}, so that time comes twice or never; "
            "choose another, or switch the page to UTC"
        )
    return moment


def _in_zone(moment: datetime, zone: str | None = None) -> datetime:
    try:
        return moment.astimezone(ZoneInfo(zone) if zone else viewer_zone())
    except OverflowError:  # East of Greenwich, the last hours of the year 9999 have no date.
        return moment


@blueprint.app_template_filter()
def local(moment: datetime, zone: str | None = None) -> str:
    there = _in_zone(moment, zone)
    return f"{there:%a} {there.day} {there:%b %Y, %H:%M:%S}"


@blueprint.app_template_filter()
def clock(moment: datetime) -> str:
    """Without the date, if that is today's."""
    there = _in_zone(moment)
    return f"{there:%H:%M:%S}" if there.date() == _in_zone(now()).date() else local(moment)


@blueprint.app_template_filter()
def for_input(moment: datetime | None) -> str:
    return _in_zone(moment).replace(tzinfo=None).isoformat(timespec="seconds") if moment else ""


@blueprint.app_template_filter()
def from_now(moment: datetime) -> str:
    seconds = (moment - now()).total_seconds()
    if abs(seconds) < 2:
        return "now"
    return f"in {span(seconds)}" if seconds > 0 else f"{span(-seconds)} ago"


@blueprint.get("/zone")
def zones(problem: str = "") -> str:
    return render_template("zone.html", names=sorted(_zone_names()), problem=problem)


@blueprint.post("/zone")
def choose_zone() -> ResponseReturnValue:
    try:
        zone, back = zone_named(request.form["zone"]), request.args.get("back", "")
    except InvalidValue as error:
        return zones(str(error)), 400
    response = redirect(back if back.startswith("./") and back.isprintable() else "./", 303)
    response.set_cookie(_COOKIE, zone.key, timedelta(days=365), path=None, samesite="Lax")
    return response
