"""The rows: their SQL, and the JSON in them."""

import json
import math
import secrets
from collections.abc import Callable
from typing import Any

from django.apps import apps
from django.db import connections, router
from django.db.models import Count, Min

from ...model.clock import now_ms
from ...model.outbox import Backlog
from ...schedules.control import ScheduleChange
from ...schedules.definition import build, to_save
from ...store.paging import PAGE_BYTES
from ...store.queue import CHUNK, Change

Connection = Any  # Django has no annotations.
Row = tuple[int, str, str]  # its id, token and body

_TABLE = "antelope_scheduler_outbox"  # This is also the label of its app.
_SMALL = PAGE_BYTES // CHUNK  # A larger body is read only once it is known to fit in the batch.
_WAYS = {
    "add": ("always", "never", "earlier", "later"),
    "remove": ("everywhere", "next run"),
    "move": ("",),
}


def database() -> Connection:
    """This thread's connection. Even reads go where writes do, as a replica could lag."""
    return connections[router.db_for_write(apps.get_model(_TABLE, "Row"))]


def rows() -> Any:
    """For the rare queries. The ORM would make a commit or a delivery much slower."""
    return apps.get_model(_TABLE, "Row").objects.using(database().alias)


def insert(connection: Connection, change: Change | ScheduleChange) -> str:
    """Returns the row's token."""
    token, body = secrets.token_hex(12), _encode(change)
    with connection.cursor() as cursor:
        cursor.execute(
            f"INSERT INTO {_TABLE} (token, written_at, body, size, is_set_aside) "
            "VALUES (%s, %s, %s, %s, FALSE)",
            (token, now_ms(), body, len(body)),
        )
    return token


def read(connection: Connection, after: int) -> tuple[list[Row], int | None]:
    """A batch of the oldest rows above an id. If there may be more, also the id to go on after."""
    with connection.cursor() as cursor:
        cursor.execute(
            f"SELECT id, token, size, CASE WHEN size <= {_SMALL} THEN body END FROM {_TABLE} "
            f"WHERE id > {after} AND NOT is_set_aside ORDER BY id LIMIT {CHUNK}"
        )
        found, tokens, bodies, total = cursor.fetchall(), {}, {}, 0
        for row_id, token, size, body in found:
            if total < PAGE_BYTES:
                tokens[row_id], bodies[row_id], total = token, body, total + size
        if large := [row_id for row_id, body in bodies.items() if body is None]:
            cursor.execute(f"SELECT id, body FROM {_TABLE} WHERE {_among(large)}")
            bodies.update(cursor.fetchall())  # One that is gone by now has been delivered.
    batch = [(each, tokens[each], body) for each, body in bodies.items() if body is not None]
    return batch, None if len(tokens) == len(found) < CHUNK else max(tokens)


def delete(connection: Connection, ids: list[int]) -> None:
    statement = f"DELETE FROM {_TABLE} WHERE {_among(ids)}"
    if connection.vendor == "postgresql":
        # Waiting for the disk would double a commit's time. If a crash brings these rows back,
        # Redis knows their tokens.
        statement += " AND set_config('synchronous_commit', 'off', TRUE) = 'off'"
    with connection.cursor() as cursor:
        cursor.execute(statement)


def backlog() -> Backlog:
    waiting = rows().filter(is_set_aside=False).aggregate(count=Count("id"), at=Min("written_at"))
    age = None if waiting["at"] is None else max(0, now_ms() - waiting["at"]) / 1000
    return Backlog(waiting["count"], age, rows().filter(is_set_aside=True).count())


def erase(is_theirs: Callable[[bytes], bool], dry_run: bool) -> int:
    set_aside = rows().filter(is_set_aside=True).iterator(chunk_size=20)
    ids = [row.id for row in set_aside if is_theirs(row.body.encode())]
    if ids and not dry_run:
        delete(database(), ids)
    return len(ids)


def _among(ids: list[int]) -> str:
    return f"id IN ({', '.join(map(str, ids))})"


def _encode(change: Change | ScheduleChange) -> str:
    """docs/django.md gives this format, which later releases must go on reading."""
    fields: dict[str, object]
    if isinstance(change, ScheduleChange):
        definition = change.schedule and to_save(change.schedule)
        fields = {"step": "schedule", "name": change.name, "definition": definition}
    else:
        fields = {
            "step": change.step,
            "how": change.how,
            "tasks": [(score, task.decode()) for score, task in change.tasks],
            "data": {at: text.decode() for at, text in (change.data or {}).items()},
            "ticket": change.own_ticket.decode(),
        }
        if any(task == change.own_task for _, task in change.tasks):
            fields["own_task"] = change.own_task.decode()
    return json.dumps(fields | {"by": change.by}, separators=(",", ":"))


def decode(body: str) -> Change | ScheduleChange:
    """Raises for anything that Redis would refuse, as that would hold up all the later rows."""
    fields = json.loads(body)
    step, by = fields["step"], fields["by"] and fields["by"].encode().decode()
    if step == "schedule":
        name, definition = fields["name"].encode().decode(), fields["definition"]
        return ScheduleChange(name, None if definition is None else build(name, definition), by)
    tasks = [(float(score), task.encode()) for score, task in fields["tasks"]]
    if fields["how"] not in _WAYS[step] or not 0 < len(tasks) <= (CHUNK if step == "add" else 1):
        raise ValueError("it is no change that this release makes")
    if not all(math.isfinite(score) for score, _ in tasks):
        raise ValueError("a due time is not a finite number")
    data = {int(at): text.encode() for at, text in fields["data"].items()}
    own_task = fields.get("own_task", "").encode()
    return Change(step, fields["how"], tasks, fields["ticket"].encode(), data, own_task, by)
