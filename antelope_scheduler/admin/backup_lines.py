"""The lines of a backup, exact to the byte and the score.

Each is a `Found`: a run that is "waiting" or "failed", or a "schedule" whose data is the line.
"""

import base64
import json
import math
from typing import Any

from ..model import data, error_text, wire
from ..model.wire import MAX_INFO_BYTES
from ..schedules.backup import check_schedule
from .found import Found

# In bytes. JSON takes up to six for each of an info's, and three for each of the data's.
LONGEST = 6 * MAX_INFO_BYTES + 3 * data.MAX_BYTES + 2**20
_EXAMPLE = 'A line is like {"member": "handler:info", "score": 1798761600000}'
_TOO_LARGE = "it is too large, as an info may have 16 MiB at most; shorten or delete the line"


def is_too_large(member: bytes) -> bool:
    return len(member) > MAX_INFO_BYTES and len(wire.split(member)[2]) > MAX_INFO_BYTES


def of_schedule(fields: dict[str, Any]) -> Found:
    return Found("schedule", 0, b"", json.dumps(fields).encode())


def write(line: Found) -> str:
    if line.data and line.state == "schedule":
        return line.data.decode() + "\n"
    # A failure has no "member", or release 0.1 would import it as a task to run.
    key, score, details = "failed" if line.state == "failed" else "member", line.score, ""
    number = int(score) if score.is_integer() else score if math.isfinite(score) else f'"{score}"'
    try:
        task = f'"{key}": {json.dumps(line.member.decode())}'
    except UnicodeDecodeError:
        task = f'"{key}_base64": "{base64.b64encode(line.member).decode()}"'
    if line.state == "failed":
        error = line.error or ""
        details = f', "attempts": {line.attempts}, "error": {json.dumps(error)}'
        if (facts := _facts(error)) != _facts(str(error)):
            details += f', "raised": {json.dumps(facts)}'  # The traceback alone would mislead.
    if line.data:
        details += ', "data": ' + json.dumps(data.decode(line.data), separators=(",", ":"))
    return f'{{{task}, "score": {number}{details}}}\n'


def _facts(error: str) -> tuple[int, str | None, str | None]:
    raised = error_text.parse(error)
    return raised.start, raised.type, raised.place


def read(line: str) -> Found | None:
    """`line` has a character for each byte. Raises ValueError, which quotes no task's text."""
    if len(line) > LONGEST:
        raise ValueError(_TOO_LARGE)
    try:
        if not (line := line.encode("latin-1").decode().lstrip("\ufeff").strip()):
            return None
        fields = json.loads(line)
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8; save the file as UTF-8") from None
    except (json.JSONDecodeError, RecursionError) as error:
        cause = str(error).partition(": line")[0]
        raise ValueError(f"it is not JSON ({cause}). {_EXAMPLE}") from None
    match fields:
        case {"member": str(text)} | {"failed": str(text)}:
            member = wire.encode("the task", text)
        case {"member_base64": str(text)} | {"failed_base64": str(text)}:
            member = base64.b64decode(text, validate=True)
        case {"schedule": _}:
            check_schedule(fields)
            return of_schedule(fields)
        case _:
            raise ValueError(f'it has no "member" that is a string. {_EXAMPLE}')
    if is_too_large(member):
        raise ValueError(_TOO_LARGE)
    if member == wire.PARKING:  # release 0.1 exports it
        return None
    score = _number(fields, "score")
    task_data = None if fields.get("data") is None else data.encode(fields["data"])
    if "member" in fields or "member_base64" in fields:
        return Found("waiting", score, member, task_data)
    if not isinstance(traceback := fields.get("error"), str):
        raise ValueError('it has no "error" that is a string; write "" for none')
    if (attempts := _number(fields, "attempts")) < 0 or not attempts.is_integer():
        raise ValueError(f'its "attempts" {attempts:g} is not a whole number of 0 or more')
    match fields.get("raised"):
        case [int(start), str() | None as kind, str() | None as place]:
            traceback = error_text.ErrorText.of(traceback[:start], traceback[start:], kind, place)
    return Found("failed", score, member, task_data, error_text.parse(traceback), int(attempts))


def _number(fields: dict[str, Any], key: str) -> float:
    value: Any = fields.get(key)
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if isinstance(value, bool) or math.isnan(number):
        raise ValueError(f'its "{key}" {value!r:.40} is not a number. {_EXAMPLE}')
    return number
