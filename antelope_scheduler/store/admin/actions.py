"""Who changed tasks or schedules, and which tasks each bulk action changed.

An action is a JSON object, a newline, and its task if it has just one. A bulk action's list is in
`changed`, under a score of its own, with a member for each task. A list is whole or absent.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from ...model.records import from_known_fields
from .. import history
from ..connection.link import Link
from ..keys import Keys
from ..paging import PAGE_ENTRIES, Reader, Sieve, chunked

_LEAST_KEPT = 1000  # by a process that cannot learn the `history` setting
_CHUNK = 500  # tasks of a list in one command

# A task, with the score that it had and the one that it got. Either may be empty.
TaskAndScores = tuple[bytes, bytes, bytes]


class Action(NamedTuple):
    """A task of a bulk action's list has this form too, with the action's `id` and no `at`."""

    id: str
    at: float = 0
    action: str = ""
    by: str = ""
    tasks: int = 1
    task: bytes = b""  # as `history.cut` gives it, if it was about one task
    digest: str = ""
    due: float | None = None  # where it put that task
    was_due: float | None = None
    words: str | None = None  # the filter of a bulk action, for people
    conditions: dict[str, Any] | None = None  # the part of that filter which looks at a member
    schedule: str | None = None
    list_score: int | None = None


def encode(action: Action) -> bytes:
    fields = action._asdict()
    del fields["at"], fields["task"]
    return json.dumps(fields, ensure_ascii=False).encode(errors="replace") + b"\n" + action.task


def decode(at: float, entry: bytes) -> Action:
    header, _, task = entry.partition(b"\n")
    return from_known_fields(Action, json.loads(header) | {"at": at, "task": task})


def encode_list(action_id: str, first: int, tasks: Iterable[TaskAndScores]) -> list[bytes]:
    """Their numbers, from `first` on, keep the tasks in their order."""
    form, listed = action_id.encode() + b" %06d %b %b %b\n%b", []
    for number, (task, was_due, due) in enumerate(tasks, first):
        kept, digest = (task, "") if len(task) <= history.KEPT_BYTES else history.cut(task)
        listed.append(form % (number, was_due, due, digest.encode(), kept))
    return listed


def decode_listed(entry: bytes) -> Action:
    header, _, task = entry.partition(b"\n")
    action_id, _, *times, digest = header.decode().split(" ")[:5]
    was_due, due = (float(time) if time else None for time in times)
    return Action(action_id, task=task, digest=digest, was_due=was_due, due=due)


class Actions:
    def __init__(self, link: Link, keys: Keys, reader: Reader, setting: int) -> None:
        self._link = link
        self._keys = keys
        self._reader = reader
        self._setting = setting

    def most(self) -> int:
        """How many actions are kept, and how many tasks in their lists. With no history it is 0."""
        if self._setting:
            return self._setting
        keys = self._keys
        roster, *sizes = self._link.pipeline(
            ("ZRANGE", keys.workers, 0, -1),
            *(("ZCARD", key) for key in (keys.history, keys.actions, keys.changed)),
        )
        details = (each for entry in roster for each in json.loads(entry)[2:3] if each)
        setting: int = max((each.get("history", 0) for each in details), default=0)
        return setting or (max(*sizes, _LEAST_KEPT) if any(sizes) else 0)

    def record(self, actions: list[Action], most: int) -> None:
        key = self._keys.actions
        for chunk in chunked((each.at, encode(each)) for each in actions):
            adding = ("ZADD", key, *(word for entry in chunk for word in entry))
            self._link.pipeline(adding, ("ZREMRANGEBYRANK", key, 0, -most - 1))

    def store_list(self, listed: Sequence[bytes], now: float, most: int) -> int:
        """Drop the oldest lists to make room for this one. Returns its score."""
        key, first_without_room = self._keys.changed, len(listed) - most - 1
        score = max(int(now * 1000), int(self.score_at(key, -1) or 0) + 1)
        if (last := self.score_at(key, first_without_room)) is not None:
            while self._link.call("ZCOUNT", key, "-inf", last) > PAGE_ENTRIES:
                self._link.call("ZREMRANGEBYRANK", key, 0, PAGE_ENTRIES - 1)
            self._link.call("ZREMRANGEBYSCORE", key, "-inf", last)
        for start in range(0, len(listed), _CHUNK):
            chunk = listed[start : start + _CHUNK]
            words = [b"%d" % score] * (2 * len(chunk))
            words[1::2] = chunk
            self._link.call("ZADD", key, *words)
        return score

    def listed(self, first: int, last: int, sieve: Sieve | None = None) -> Iterator[Action]:
        """The tasks of the lists with these scores and those between."""
        for page in self._reader.pages(self._keys.changed, (first, b""), last + 1, sieve):
            entries = [entry for _, entry in page.entries]
            yield from map(decode_listed, sieve(entries) if sieve else entries)

    def score_at(self, key: bytes, rank: int) -> float | None:
        """In any of the histories."""
        found = self._link.call("ZRANGE", key, rank, rank, "WITHSCORES")
        return float(found[1]) if found else None
