"""The steps that a worker takes: claim, heartbeat, settle, recover. Each is one script."""

import json
import math
import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..model import forks, wire
from ..model.clock import monotonic, now_ms
from ..model.limits import Limit
from ..model.logs import log
from ..model.outcomes import Outcome
from . import tracebacks
from .bookmarks import OVERLAP, Plan, Scan
from .connection.link import Meanwhile
from .queue import Failure, OnQueue, Queue
from .scripts import Key, Reply, Script, read_reply
from .signatures import Claim, Enrolment, Heartbeat, News, Recover, Settle
from .unsent import HistoryEntry, Unsent

_DIED_ALONE = (
    "SchedulerError: its worker died or stalled in each of 4 deliveries, "
    "and the last time nothing else was running in that process\n"
)
_MOST_RENEWED = 2500  # leases in one heartbeat, which keeps it within MOST_WORDS
SLOW_CALL = 0.5  # Redis was away if a call took so many seconds longer than the one before.

# Not `secrets`: its system call would let a slot take the GIL just as the next claim is due out.
_IDS = random.Random()
forks.in_child(_IDS.seed)


def new_id() -> bytes:
    """Ten digits, so that a ticket fits a score exactly. A claim refuses an id that is in use."""
    return b"%d" % (10**9 + _IDS.randrange(9 * 10**9))


def ticket(lease_id: bytes, index: int) -> bytes:
    return b"%b%04d" % (lease_id, index)


def split_ticket(ticket: bytes) -> tuple[bytes, int]:
    """The lease's id and the task's index."""
    return ticket[:-4], int(ticket[-4:])


@dataclass(eq=False)
class Lease:
    """A lease's id, and then the fields of `Taken` in signatures.py."""

    id: bytes
    members: list[bytes] = field(default_factory=list)
    scores: Sequence[bytes | float] = ()
    data: Sequence[bytes | None] = ()
    names: Sequence[bytes] = ()
    is_bulk: bool = False
    risky: int = 0
    is_solo: bool = False
    is_limited: bool = False


class Request(NamedTuple):
    lease_id: bytes
    most: int
    plan: Plan
    horizon: float  # the latest due time to claim
    risky: int = 0  # how many tasks that have been in two crashes there is room for
    solo: bool = False  # whether there is room for one that has been in three
    with_scores: bool = False
    delay: float = 0  # the seconds that the reply is expected to take


@dataclass
class Claimed:
    lease: Lease
    scan: Scan | None = None  # None if the queue is paused, or the claim must be made again
    paused: bool = False
    foreign: Sequence[bytes | None] = ()  # the names that were passed for want of a handler

    @property
    def next_due(self) -> float:
        """The score of the first member after the horizon, if the scan got there."""
        return math.inf if not self.scan or self.scan.next_due is None else self.scan.next_due

    @property
    def next_is_ours(self) -> bool:
        return bool(self.scan and self.scan.next_is_ours)


class Leases(OnQueue):
    """One worker's dealings with the queue. Used by one thread.

    Outcomes wait in `Unsent`, and travel with the next claim or flush until one succeeds.
    """

    claims_ahead = True  # whether it is safe to claim a task that has no slot yet

    def __init__(
        self,
        queue: Queue,
        worker_id: str,
        slots: int,
        seconds: float,
        history_size: int,
        note_time: Callable[[float], None],
    ) -> None:
        super().__init__(queue)
        self._worker = worker_id
        self._slots = slots
        self._lease_ms = math.ceil(seconds * 1000)
        self._history_size = history_size
        self._note_time = note_time
        self._unsent = Unsent()
        self._enrolment: Enrolment | None = None  # this and the next go with the next message
        self._wants_tidying = False
        self._has_sent_handlers = False
        self._filled_at: float | None = None  # when the last claim got all that it asked for
        self._busy_ms = 0
        self._call_took = 0.0
        self.set_handlers({})

        self.seconds = seconds if self.claims_ahead else math.inf  # that a lease lasts
        self.meanwhile: Meanwhile = None  # called after each request is written, before its reply
        self.back_at = 0.0  # when Redis last came back; the worker makes it infinite at a failure
        # What the replies have told. The worker takes items out of the lists.
        self.any_expired = False  # of any worker's leases
        self.schedules_due_at = math.inf  # when a schedule next needs a look
        self.returned: list[tuple[float, float]] = []  # the ranges of scores that went back
        self.reopened: list[bytes] = []  # the reasons for holding back that may have gone
        self.killers: list[tuple[Failure, bytes | None]] = []  # failed by recovery, with their data
        self.dropped_failures: list[bytes] = []  # tickets; see `Settled`

    def set_handlers(self, limits: Mapping[bytes, Limit | None]) -> None:
        self._handlers = limits
        self._table = _handler_table(limits)
        self._table_version = wire.digest(self._table.encode())
        self._redis_has_table = False

    def enrol(self, enrolment: Enrolment) -> None:
        """Have the next claim or heartbeat renew the worker's entry on the roster, and tidy up."""
        if self._enrolment:  # It was never sent, so Redis still has the one before that.
            enrolment = enrolment._replace(previous=self._enrolment.previous)
        self._enrolment, self._wants_tidying = enrolment, True

    def cancel_enrolment(self) -> None:
        self._enrolment = None

    @property
    def unsent(self) -> bool:
        return bool(self._unsent)

    @property
    def has_results(self) -> bool:
        return self._unsent.has_results

    @property
    def has_hand_backs(self) -> bool:
        return self._unsent.has_hand_backs

    def settle(self, lease: Lease, outcomes: dict[int, Outcome]) -> None:
        self._unsent.add_outcomes(lease.id, outcomes)

    def record(self, lease: Lease, entries: Sequence[HistoryEntry]) -> None:
        """Add to the history. Call it before the outcomes of these attempts have been sent."""
        self._unsent.add_history(lease.id, entries)

    def flush(self) -> None:
        if self._unsent:
            self._send_after_reports([])

    @contextmanager
    def keeping_reports_back(self) -> Iterator[list[Lease]]:
        """The calls inside it carry no report. Gives the leases that those reports are about."""
        unsent, self._unsent = self._unsent, Unsent()
        try:
            yield [*map(Lease, unsent.lease_ids())]
        finally:
            self._unsent = unsent

    def claim(self, request: Request) -> Claimed:
        if self._filled_at is not None and request.most:
            self._busy_ms = min(int((monotonic() - self._filled_at) * 1000), self._lease_ms)
        claim = Claim(
            worker=self._worker,
            slots=self._slots,
            lease_id=request.lease_id,
            lease_ms=self._lease_ms,
            most=request.most,
            risky_room=request.risky,
            solo_room=request.solo,
            with_scores=request.with_scores,
            delay_ms=math.ceil(request.delay * 1000),
            busy_ms=self._busy_ms,
            plan=request.plan,
            resume_at=request.horizon - OVERLAP,
            handlers_key=Key(self._keys.handlers(self._worker)),
            handlers_version=self._table_version,
            handlers=None if self._redis_has_table else self._table,
            enrolment=self._enrolment,
            tidy=self._wants_tidying,
        )
        self._has_sent_handlers = True
        try:
            reply = self._run(claim)
        except BaseException:
            self._unsent.add_unseen(request.lease_id)
            raise
        self._take_news(reply.news)
        self._redis_has_table = reply.refusal != "unknown"
        if reply.refusal == "repeated":
            self._unsent.add_unseen(request.lease_id)
        lease = Lease(request.lease_id, **(reply.taken._asdict() if reply.taken else {}))
        if request.most:  # Otherwise it has only looked ahead.
            self._filled_at = monotonic() if len(lease.members) >= request.most else None
        return Claimed(lease, reply.findings, reply.refusal == "paused", reply.foreign)

    def heartbeat(
        self, leases: Sequence[Lease], *, leaving: bool = False
    ) -> list[dict[int, str] | None]:
        """For each lease: None if it is lost, or else what has been done to its tasks, by index.

        With `leaving`, it counts as no crash if these leases run out.
        """
        ids = [lease.id for lease in leases[:_MOST_RENEWED]]
        beat = Heartbeat(self._lease_ms, ids, leaving, self._enrolment, self._wants_tidying)
        reply = self._run(beat)
        self._take_news(reply.news)
        changes = [None if text is None else _changes(text) for text in reply.changes]
        if rest := leases[_MOST_RENEWED:]:
            changes += self.heartbeat(rest, leaving=leaving)
        return changes

    def recover(self) -> int:
        """Hand back some expired leases, and set `any_expired`. Returns their tasks' count."""
        now = now_ms()
        reply = self._run(Recover(now, *tracebacks.pack(0, _DIED_ALONE)))
        self.any_expired = reply.any_expired
        self.reopened += reply.reopened
        if reply.returned:
            self.returned.append(reply.returned)
        if reply.tasks:
            whose = ", ".join(sorted(set(reply.workers)))
            message = "Recovered the tasks of workers that died or stalled: %d, of %s"
            log.warning(message, reply.tasks, whose)
        for task, attempt, data in reply.failed:
            name = wire.to_text(task.partition(b":")[0])
            message = "Handler %r keeps killing its worker; the task goes to the failed set"
            log.error(
                message, name, extra={"handler": name, "attempt": attempt, "outcome": "failed"}
            )
            self.killers.append((Failure(now, task, attempt, _DIED_ALONE), data))
        return reply.tasks

    def close(self) -> None:
        if self._has_sent_handlers:
            self._link.call("DEL", self._keys.handlers(self._worker))

    def _take_news(self, news: News) -> None:
        self._enrolment, self._wants_tidying = None, news.is_untidy
        self.any_expired = news.any_expired
        self.schedules_due_at = math.inf if news.schedules_due_at is None else news.schedules_due_at
        self._note_time(news.now)

    def _run(self, script: Script[Reply]) -> Reply:
        [reply] = self._send_after_reports([script])
        return read_reply(script, reply)

    def _send_after_reports(self, scripts: list[Script[Any]]) -> list[Any]:
        """Send what is unsent and then `scripts`, in one round trip. Returns their replies."""
        settlements = self._settlements()
        commands = [self._scripts.command(each) for each in (*settlements, *scripts)]
        sent_at = monotonic()
        replies = self._link.send(commands, self.meanwhile)
        self._note_answer(sent_at)
        results = [*map(read_reply, settlements, replies)]
        for settlement, settled in zip(settlements, results, strict=True):
            self.reopened += settled.reopened
            self.dropped_failures += settled.dropped_failures
            if settled.returned:
                self.returned.append(settled.returned)
            elif _hands_back(settlement):  # They went back at a sending whose reply was lost.
                self.returned.append((-math.inf, math.inf))
        self._unsent.clear()
        return replies[len(settlements) :]

    def _note_answer(self, sent_at: float) -> None:
        now = monotonic()
        is_slow = now - sent_at > SLOW_CALL + min(self._call_took, 1)
        if is_slow or self._link.trouble_at > sent_at or self.back_at == math.inf:
            self.back_at = now
        self._call_took = now - sent_at

    def _settlements(self) -> list[Settle]:
        return [Settle(self._worker, self._history_size, each) for each in self._unsent.reports()]


def _handler_table(limits: Mapping[bytes, Limit | None]) -> str:
    """Each handler's name and limit, in the form that claims read; see handlers.lua."""
    fields: dict[str, str] = {}
    handlers_under: defaultdict[Limit, list[bytes]] = defaultdict(list)
    for name, limit in sorted(limits.items()):
        fields[f"handler:{name.decode()}"] = f"limit:{limit.name}" if limit else ""
        if limit:
            handlers_under[limit].append(name)
    for limit, names in handlers_under.items():
        group = wire.digest(b":".join(names)).decode()  # see turns.lua
        numbers = f"{limit.concurrency or 0} {limit.rate or 0} {math.ceil(limit.window * 1000)}"
        fields[f"limit:{limit.name}"] = f"{numbers} {group}"
        if limit.by:
            fields[f"by:limit:{limit.name}"] = limit.by
    return json.dumps(fields, ensure_ascii=False)


def _hands_back(settlement: Settle) -> bool:
    kinds = {ending.kind for report in settlement.reports for ending in report.outcomes}
    return "unstarted" in kinds or "interrupted" in kinds


def _changes(text: bytes) -> dict[int, str]:
    pairs = (entry.split(":") for entry in text.decode().split())
    return {int(index): change for index, change in pairs}
