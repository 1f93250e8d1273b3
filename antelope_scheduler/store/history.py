"""The entries of the history. Each is cut to a limited size, so their count bounds their bytes.

An entry is a JSON array of an `Attempt`'s fields without its task, a newline, and then the task.
Release 0.3.0 cannot read an array with more fields.
"""

import json
from typing import NamedTuple

from ..model import error_text, wire
from ..model.js_json import top_levels
from ..model.outcomes import Outcome

KEPT_BYTES = 1000  # So much of a task is kept.
_SHORT_FIELD = 300  # bytes of JSON, with the field's name
_KEPT_FIELDS = 2**16  # bytes
_KEPT_ERROR = 200  # So many characters of an error's one-line form are kept.
_INFINITE = (b"inf", b"-inf")  # JSON has no such numbers.


class Attempt(NamedTuple):
    started_at: float
    task: bytes  # It is `handler:info`, as `cut` leaves that.
    attempt: int
    outcome: str
    worker: str
    due: float | None
    duration: float
    error: str
    digest: str = ""  # If `task` was cut, this is the digest of the whole.


def encode(
    started_at: bytes,
    task: bytes,
    attempt: int,
    outcome: Outcome,
    worker: bytes,
    due: bytes | float,
    seconds: float,
) -> bytes:
    """`started_at` and `due` are scores. `worker` is an id, with nothing that JSON escapes."""
    label = outcome.label
    if (
        not outcome.error
        and len(task) <= KEPT_BYTES
        and isinstance(due, bytes)
        and due not in _INFINITE
    ):
        # The JSON encoder, or even printing floats, would take as long as the rest of a quick task.
        values = started_at, attempt, label.encode(), worker, due, seconds * 1e6, task
        return b'[%b,%d,"%b","%b",%b,%de-6,"",""]\n%b' % values
    error = error_text.one_line(outcome.error)[:_KEPT_ERROR]
    kept, digest = cut(task)
    fields = [
        float(started_at),
        attempt,
        label,
        worker.decode(),
        float(due),
        seconds,
        error,
        digest,
    ]
    header = json.dumps(fields, ensure_ascii=False).encode(errors="replace")
    return header + b"\n" + kept


def decode(entry: bytes) -> Attempt:
    header, _, task = entry.partition(b"\n")
    started_at, *details = json.loads(header)
    return Attempt(started_at, task, *details[: len(Attempt._fields) - 2])


def cut(task: bytes) -> tuple[bytes, str]:
    """What any of the histories keeps of a task and, unless that is all of it, its digest.

    Of a long task it is the start, and then the info's short fields as a JSON object. If those do
    not all fit, none of the info is kept, as `forget` could not tell whose it is.
    """
    if len(task) <= KEPT_BYTES:
        return task, ""
    name, _, info = task.partition(b":")
    fields, digest = _short_fields(info), wire.digest(task).decode()
    if len(fields) > _KEPT_FIELDS:
        return name[: KEPT_BYTES - 1] + b":", digest
    return b"%b\n{%b}" % (task[:KEPT_BYTES], fields), digest


def may_be_cut(kept: bytes) -> bool:
    """This is much quicker than decoding an entry for its digest."""
    return len(kept) >= KEPT_BYTES or kept.endswith(b":")


def parts(kept: bytes) -> tuple[bytes, bytes]:
    """The start and the short fields of a task that was cut. Version 3 kept no fields."""
    return kept[:KEPT_BYTES], kept[KEPT_BYTES + 1 :]


def _short_fields(info: bytes) -> bytes:
    """A field that is named in the start that is kept may be as long as that start."""
    start = info[:KEPT_BYTES]
    colon = ": " if b'": ' in start else ":"  # so that `match` finds the same text
    texts = [
        json.dumps({name: value}, ensure_ascii=False, separators=(",", colon))[1:-1]
        for fields in top_levels(info)
        for name, value in fields.items()
        if not (isinstance(value, str | list) and len(value) > KEPT_BYTES)
    ]
    kept = []
    for text in (each.encode(errors="backslashreplace") for each in texts):
        name = text.partition(b'":')[0] + b'"'
        if len(text) <= _SHORT_FIELD or (len(text) <= KEPT_BYTES and name in start):
            kept.append(text)
    return b",".join(kept)
