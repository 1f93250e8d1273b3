"""What is failing, in groups."""

from datetime import timedelta
from itertools import islice

from flask import Blueprint, render_template, request

from . import query, times
from .common import admin

blueprint = Blueprint("failures", __name__)

_GROUPS = 50
_RETRIES = 3
_RETRIES_FOR = timedelta(days=1)  # So long a retry is linked from here.
_SECONDS_FOR_RETRIES = 0.4


@blueprint.get("/failures")
def show() -> str:
    wanted = query.wanted()
    groups, has_all_retries = admin().failing(wanted, _SECONDS_FOR_RETRIES)
    first = max(0, request.args.get("from", 0, type=int))
    retries = islice(admin().latest_retries(), _RETRIES)
    return render_template(
        "failures.html",
        wanted=wanted,
        groups=groups,
        has_all_retries=has_all_retries,
        first=first,
        following=first + _GROUPS,
        retries=[each for each in retries if each.at > times.now() - _RETRIES_FOR],
    )
