"""What templates use to show texts, numbers and durations."""

import json
import re
from datetime import timedelta
from typing import Any

from flask import Blueprint, request
from markupsafe import Markup

from ..admin.progress import FATES
from ..model import clock, error_text
from .common import link

blueprint = Blueprint("display", __name__)
blueprint.add_app_template_global(link)
blueprint.add_app_template_filter(FATES.get, "as_a_fate")
blueprint.add_app_template_filter(error_text.one_line)

# Bytes that are not UTF-8, control characters, and the marks that turn the direction of text.
_UNSHOWABLE = re.compile("[\ud800-\udfff\x00-\x08\x0b-\x1f\x7f\u202a-\u202e\u2066-\u2069]")
_OF_A_NOTICE = ("outcome", "count", "about", "result")


def encodable(value: Any) -> Any:
    """Every value passes through here on its way into a template, before HTML is escaped."""
    if isinstance(value, str) and not isinstance(value, Markup):
        return _UNSHOWABLE.sub(_escape, value)
    return value


def _escape(found: re.Match[str]) -> str:
    code = ord(found[0])
    is_a_stored_byte = 0xDC80 <= code <= 0xDCFF  # See `wire.to_text`.
    return f"\\x{code - 0xDC00:02x}" if is_a_stored_byte else ascii(found[0])[1:-1]


@blueprint.app_template_global()
def here(**more: Any) -> str:
    """A link to this screen, without the notice of a change. `task-move` belongs to `task`."""
    if request.blueprint in (None, "overview"):
        return link("")
    arguments = {name: value for name, value in request.args.items() if name not in _OF_A_NOTICE}
    return link(request.path[1:].partition("-")[0], **arguments | more)


@blueprint.app_template_filter()
def cut(text: str, most: int = 160) -> str:
    return text if len(text) <= most else text[:most] + "…"


@blueprint.app_template_filter()
def as_json(value: Any, indent: int | None = 2) -> str:
    return json.dumps(value, indent=indent, ensure_ascii=False)


@blueprint.app_template_filter()
def number(count: int) -> str:
    return f"{count:,}"


@blueprint.app_template_filter()
def counted(count: int, noun: str = "task") -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


@blueprint.app_template_filter()
def exact_span(duration: timedelta | float) -> str:
    seconds, parts = clock.seconds("duration", duration), []
    for size, unit in ((86_400, "d"), (3600, "h"), (60, "min")):
        amount, seconds = divmod(seconds, size)
        parts += [f"{amount:.0f} {unit}"] if amount else []
    return " ".join([*parts, f"{seconds:g} s"] if seconds else parts)


@blueprint.app_template_filter()
def span(seconds: float) -> str:
    for size, unit in ((31_557_600, "years"), (86_400, "days"), (3600, "h"), (60, "min"), (1, "s")):
        if seconds >= 2 * size:
            return f"{seconds / size:,.0f} {unit}"
    return f"{seconds:.2g} s" if seconds >= 1 else f"{seconds * 1000:.0f} ms"
