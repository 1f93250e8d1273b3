"""Plain mode's claims: no Lua and no leases. A task belongs to the worker that removed it."""

import math
from collections import deque
from collections.abc import Sequence
from typing import Any

from redis.exceptions import OutOfMemoryError

from ...model import wire
from ...model.clock import monotonic
from ...model.limits import START_WITHIN
from ...model.logs import log
from ...model.outcomes import UNSTARTED, Outcome
from ...model.wire import Entry
from .. import tracebacks
from ..bookmarks import FRONT, MAIN, OVERLAP, Holding, Position, Scan, Stretch
from ..connection.link import checked
from ..leases import Claimed, Lease, Leases, Request
from ..paging import entries
from ..queue import CHUNK, Failure
from ..roster import enrolling
from ..scripts import Command
from ..unsent import HistoryEntry
from .queue import PlainQueue


class PlainLeases(Leases):
    claims_ahead = False
    _queue: PlainQueue

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        # Tasks that the last scan saw and left. While that is fresh, they need no new scan.
        self._seen: deque[Entry] = deque()
        self._seen_until = 0.0
        self._endings: deque[tuple[Entry, Outcome]] = deque()  # those that are not stored yet
        self._history: list[HistoryEntry] = []
        self._with_failure: set[bytes] = set()  # running members whose task has a failed record
        self._data: dict[bytes, bytes] = {}  # of the running members that have any

    @property
    def unsent(self) -> bool:
        return bool(self._endings or self._history)

    @property
    def has_results(self) -> bool:
        return bool(self._endings)

    @property
    def has_hand_backs(self) -> bool:
        return any(outcome.label == "handed_back" for _, outcome in self._endings)

    def claim(self, request: Request) -> Claimed:
        self.flush()
        claimed = Claimed(Lease(request.lease_id))
        if not self._seen or monotonic() > self._seen_until:
            self._seen, self._seen_until = deque(), monotonic() + START_WITHIN
            self._scan(request, claimed)
        if chosen := [self._seen.popleft() for _ in range(min(request.most, len(self._seen)))]:
            self._take(claimed.lease, chosen)
        return claimed

    def _scan(self, request: Request, claimed: Claimed) -> None:
        """Read a page of the first stretch that is not paused, as scan.lua does."""
        keys = self._keys
        paused, names, overlap_rank = self._with_chores(
            ("EXISTS", keys.paused),
            ("SMEMBERS", keys.paused_handlers),
            ("ZCOUNT", keys.queue, "-inf", f"({request.horizon - OVERLAP!r}"),
        )
        if paused:
            claimed.paused = True
            return
        pauses = {b"pause:" + name for name in names}
        stretch, *others = (each for each in request.plan.stretches if each.reason not in pauses)
        start = stretch.start
        # A pause that has ended still holds back new tasks, until its earlier ones have run.
        barring = pauses | {other.reason for other in others if other.start.score < start.score}
        after = None if start == FRONT else (start.score, start.member)
        page, rank, has_ended = self._queue.reader.page_after(keys.queue, after)

        rest: Position | None = start
        next_due = None
        held_back, passed, foreign = [], [], set()
        for score, member in page:
            if score > stretch.last_score:
                has_ended, next_due = True, score if stretch.reason == MAIN else None
                break
            name = wire.split(member)[1]
            is_ours, pause = name in self._handlers, b"pause:" + (name or b"")
            if is_ours and pause not in barring:
                self._seen.append((score, member))
            elif len(self._seen) <= request.most:
                passed.append(member)
                if is_ours:
                    held_back.append(Stretch(pause, Position(score), score))
                elif member != wire.PARKING:
                    foreign.add(name)
            if len(self._seen) <= request.most:
                rest = Position(score, member=member)  # Here, that means just after the member.
        if has_ended and len(self._seen) <= request.most:
            rest = None
        bookmarked = {each.reason for each in (*request.plan.stretches, *held_back)}
        claimed.foreign = [*foreign]
        claimed.scan = Scan(
            stretch.reason,
            rest,
            held_back,
            holding=[*map(Holding, pauses & bookmarked)],
            start_rank=rank,
            next_rank=overlap_rank if rest is None else rank + len(passed),
            passed=len(passed),
            passed_bytes=sum(map(len, passed)),
            next_due=next_due,
            next_is_ours=True,
        )

    def _take(self, lease: Lease, chosen: list[Entry]) -> None:
        keys, members = self._keys, [member for _, member in chosen]
        tasks = [*map(wire.first_attempt, members)]
        current, failures, data, *removed = self._link.send(
            [
                ("ZMSCORE", keys.queue, *members),
                ("ZMSCORE", keys.failures, *tasks),
                ("HMGET", keys.data, *tasks),  # A process with Lua may have stored some.
                *(("ZREM", keys.queue, member) for member in members),
            ]
        )
        if 1 not in removed:
            checked([current, failures, data, *removed])
        scores, texts = [], []
        for at, (score, member) in enumerate(chosen):
            if removed[at] != 1:
                continue
            actual = float(current[at] or score)
            if actual > score:  # It was moved since the scan, so it goes straight back.
                self._endings.append(((actual, member), UNSTARTED))
                continue
            lease.members.append(member)
            scores.append(actual)
            texts.append(data[at])
            if data[at]:
                self._data[member] = data[at]
            if failures[at] is not None:
                self._with_failure.add(member)
        lease.scores, lease.data = scores, texts
        lease.names = [wire.split(member)[1] or b"" for member in lease.members]
        self.flush()

    def settle(self, lease: Lease, outcomes: dict[int, Outcome]) -> None:
        for index, outcome in outcomes.items():
            member = lease.members[index]
            has_leftovers = member in self._with_failure or member in self._data
            if outcome.kind != "done" or has_leftovers or member.startswith(b"RETRY-"):
                self._endings.append(((float(lease.scores[index]), member), outcome))

    def record(self, lease: Lease, entries: Sequence[HistoryEntry]) -> None:
        self._history += entries

    def flush(self) -> None:
        while self._endings:
            (score, member), outcome = self._endings[0]
            try:
                self._store_ending(score, member, outcome)
                if member in self._data:
                    self._settle_data(member, outcome)
            except OutOfMemoryError as error:  # Insisting would stop the claims that make room.
                log.error("Redis is full, so a task could not be stored again: %s", error)
            self._with_failure.discard(member)
            self._data.pop(member, None)
            self._endings.popleft()
        while self._history:
            words = (word for _, at, entry in self._history[:CHUNK] for word in (at, entry))
            trimming = ("ZREMRANGEBYRANK", self._keys.history, 0, -self._history_size - 1)
            self._link.send([("ZADD", self._keys.history, *words), trimming])  # It may refuse.
            del self._history[:CHUNK]

    def _store_ending(self, score: float, member: bytes, outcome: Outcome) -> None:
        kind, task, queue = outcome.kind, wire.first_attempt(member), self._keys.queue
        if kind in ("unstarted", "passed", "interrupted", "postponed"):
            self._put_back(outcome.at if kind == "postponed" else score, member, kind)
            return self._queue.wake()
        self._queue.forget_retries([member])
        if outcome.label == "done" and member in self._with_failure:
            self._queue.delete_failures([task])
        if kind == "failed":
            self._queue.put_failure(Failure(outcome.at, task, outcome.attempts, outcome.error))
        elif kind == "retry":
            member = wire.retry_member(outcome.attempts, task)
            self._link.call("ZADD", queue, outcome.at, member)
            self._queue.note_retry(member, tracebacks.whole(outcome.attempts, outcome.error))
        elif kind == "repeat":
            self._link.call("ZADD", queue, "NX", outcome.at, task)
        if kind in ("retry", "repeat"):
            self._queue.wake()

    def _settle_data(self, member: bytes, outcome: Outcome) -> None:
        task = wire.first_attempt(member)
        if outcome.kind == "done":
            self._queue.drop_unneeded_data([task])
        else:
            self._queue.keep_data(task, self._data[member])

    def _put_back(self, score: float, member: bytes, kind: str) -> None:
        stored = self._link.call("ZADD", self._keys.queue, "NX", score, member)
        if member != wire.first_attempt(member):
            self._queue.note_retry(member)
        elif not stored and kind in ("interrupted", "postponed"):  # Its next run is booked.
            self._link.call("ZADD", self._keys.queue, "LT", score, wire.retry_member(0, member))
        if kind in ("unstarted", "interrupted"):
            self._seen.clear()
            self.returned.append((score, score))

    def heartbeat(
        self, leases: Sequence[Lease], *, leaving: bool = False
    ) -> list[dict[int, str] | None]:
        self._with_chores()
        return [{} for _ in leases]

    def recover(self) -> int:
        return 0

    def _with_chores(self, *commands: Command) -> list[Any]:
        """Send the commands along with what chores.lua does. Returns their replies."""
        keys = self._keys
        chores = enrolling(keys, self._enrolment) if self._enrolment else []
        news: list[Command] = [
            ("EXISTS", keys.schedules_wanted),
            ("ZRANGE", keys.schedules_due, 0, 0, "WITHSCORES"),
            ("ZRANGE", keys.aliased_due, 0, 0, "WITHSCORES"),
        ]
        replies = self._link.send([*chores, *news, *commands])
        self._enrolment = None  # The roster only informs, so a refusal of it is passed over.
        is_wanted, first, first_aliased, *replies = checked(replies[len(chores) :])
        soonest, _ = min(entries(first + first_aliased), default=(math.inf, b""))
        self.schedules_due_at = 0 if is_wanted else soonest
        return replies
