"""The arguments and the reply of each Lua script, declared once for both languages.

`class Add(Script[Added])` belongs to lua/add.lua, which reads `args.replace` and returns a table
with the fields of `Added`. A `task` is `handler:info`. A `retry` is the count in a member, or "-"
for the task's next run.
"""

from collections.abc import Sequence
from typing import NamedTuple

from .bookmarks import Plan, Scan
from .scripts import Key, Script

# Adding, changing and removing tasks.


class ClaimedChange(NamedTuple):
    """An add or a removal has met a task that is claimed."""

    position: int  # among the tasks that were given, from 0
    ticket: bytes
    change: bytes  # as in its record; see leases.lua


class Added(NamedTuple):
    # For each task: None if nothing changed, b"" if it is new, or else the score that it had.
    results: list[bytes | None]
    claimed: list[ClaimedChange]
    refused_wake_up: bytes | None  # the error, if the channel is not allowed


class Add(Script[Added]):
    replace: str  # "always", "never", "earlier" or "later"
    own_ticket: bytes  # of the attempt that the caller runs in, if any
    scores: Sequence[float]
    tasks: Sequence[bytes]
    data: Sequence[bytes | None]  # for each task, or empty if none has any
    own_task: bytes = b""  # that attempt's task, if an outbox may bring this after it has ended


class Removed(NamedTuple):
    results: list[bytes | None]  # for each task: if it was waiting, its earliest score
    claimed: list[ClaimedChange]
    failed: list[int]  # the positions of those whose failed record was deleted


class Remove(Script[Removed]):
    reach: str
    own_ticket: bytes
    tasks: Sequence[bytes]


class QueuedTask(NamedTuple):
    task: bytes
    retry: bytes
    score: float


class RemoveMembers(Script[list[int]]):
    """Returns the positions of those that it removed."""

    members: Sequence[QueuedTask]


class Moved(NamedTuple):
    is_moved: bool
    ticket: bytes | None  # if the task is claimed, so that the caller must try to withdraw it first


class Move(Script[Moved]):
    task: bytes
    score: float
    expected: float | None  # if given, only a member with this score is moved
    ticket: bytes  # the one that the caller has tried to withdraw, if any
    is_withdrawn: bool


class Renaming(NamedTuple):
    old: bytes
    new: bytes
    old_data: bytes | None  # as the caller has read it
    new_data: bytes | None


class Rename(Script[list[str]]):
    """Each answer is "renamed", or why the task was left: it is "running", it is "gone", its new
    form "exists", or its data has "changed" since it was read."""

    with_failed: bool  # also for tasks that are only in the failed set
    own_walk: bytes  # the id of the caller's walk, which need not hear of these changes
    renamings: Sequence[Renaming]  # No task may be `old` twice, or both `old` and `new`.


class Member(NamedTuple):
    retry: bytes
    score: float


class SavedFailure(NamedTuple):
    at: float
    detail: bytes  # this and the next are as tracebacks.py packs them
    traceback: bytes


class SavedTask(NamedTuple):
    task: bytes
    members: Sequence[Member]
    failure: SavedFailure | None
    data: bytes | None


class Restore(Script[int]):
    replace: bool  # whether the members and the data of a task that waits or runs give way
    tasks: Sequence[SavedTask]


class TakeFailed(Script[list[int]]):
    """Returns the positions of those that it took."""

    tasks: Sequence[bytes]
    failed_at: Sequence[float]
    due_times: Sequence[float]  # empty if they are only deleted
    beside_next_run: bool


class Pause(Script[bool]):
    name: bytes | None  # of a handler, unless the whole queue is meant


# A worker's steps.


class Enrolment(NamedTuple):
    """A worker's entry on the roster."""

    entry: str
    previous: str
    now: float
    lapses_at: float


class News(NamedTuple):
    now: int  # by the server's clock
    any_expired: bool  # of any worker's leases
    schedules_due_at: float | None  # when a schedule next needs a look
    is_untidy: bool  # whether tidying has found much, so that there is likely more


class Taken(NamedTuple):
    members: list[bytes]
    scores: list[bytes]  # empty for a bulk lease, unless they were asked for
    data: list[bytes | None]  # empty if no task in the queue has any
    names: list[bytes]  # the handlers of its tasks, and perhaps others
    is_bulk: bool
    risky: int  # how many of its tasks have been in two crashes
    is_solo: bool  # its task has been in three
    is_limited: bool


class ClaimReply(NamedTuple):
    news: News
    # Why nothing was scanned: the queue is "paused", the worker's handlers are "unknown", or this
    # claim is "repeated", because the reply to its first sending was lost.
    refusal: str | None
    taken: Taken | None
    findings: Scan | None
    foreign: list[bytes | None]  # the names that were passed for want of a handler


class Claim(Script[ClaimReply]):
    worker: str
    slots: int
    lease_id: bytes
    lease_ms: int
    most: int
    risky_room: int  # for so many tasks that have been in two crashes
    solo_room: bool  # for one that has been in three
    with_scores: bool
    delay_ms: int  # by which the tasks' starts may follow the claim, beyond START_WITHIN
    busy_ms: int  # for which the worker could not claim, the last time that it got all it asked for
    plan: Plan
    resume_at: float  # the score at which the next look at the main stretch will begin
    handlers_key: Key
    handlers_version: bytes
    handlers: str | None  # as JSON, if Redis may lack this version; see handlers.lua
    enrolment: Enrolment | None
    tidy: bool


class HeartbeatReply(NamedTuple):
    news: News
    changes: list[bytes | None]  # for each lease: None if it is lost, or else `index:change ...`


class Heartbeat(Script[HeartbeatReply]):
    lease_ms: int
    lease_ids: Sequence[bytes]
    is_leaving: bool  # if these leases run out, that is to count as no crash
    enrolment: Enrolment | None
    tidy: bool


class Ending(NamedTuple):
    """The outcome of the tasks from the index `first` to `last`."""

    first: int
    last: int
    kind: str
    at: float
    detail: bytes | None  # of an attempt that failed; see tracebacks.py
    data: bytes | None  # for the next run of a task that repeats
    hold: bytes | None  # if it was postponed with `hold_limit`; see holds.lua


class Traceback(NamedTuple):
    digest: bytes
    text: bytes


class Report(NamedTuple):
    """What a worker has to say about one lease."""

    lease_id: bytes
    outcomes: Sequence[Ending] = ()
    tracebacks: Sequence[Traceback] = ()
    history: Sequence[bytes] = ()  # the score and the entry of each attempt, in turn
    history_indexes: str = ""  # of those attempts' tasks. Being rarely read, they are one word.
    is_unseen: bool = False  # the reply to its claim was lost, so all of it goes back unstarted


class ScoreRange(NamedTuple):
    low: float
    high: float


class Settled(NamedTuple):
    returned: ScoreRange | None  # of the tasks that went back as they were
    reopened: list[bytes]  # the reasons for holding tasks back that may have gone
    dropped_failures: list[bytes]  # the tickets of tasks that failed, but had been removed


class Settle(Script[Settled]):
    worker: str
    history_size: int
    reports: Sequence[Report]


class Killer(NamedTuple):
    """A task that has gone to the failed set for killing its workers."""

    task: bytes
    attempt: int
    data: bytes | None


class Recovered(NamedTuple):
    tasks: int
    workers: list[str]
    failed: list[Killer]
    returned: ScoreRange | None
    reopened: list[bytes]
    any_expired: bool


class Recover(Script[Recovered]):
    now: float  # these three describe the failure of a task that died alone
    detail: bytes
    traceback: bytes


class Tidy(Script[bool]):
    pass


# Reading.


class ClaimOfTask(NamedTuple):
    retry: bytes
    score: float
    worker: str
    at: float
    is_removed: bool


class TaskState(NamedTuple):
    members: list[Member]  # those that wait, the next run first
    claim: ClaimOfTask | None = None
    failed_at: float | None = None
    data: bytes | None = None


class Find(Script[list[TaskState]]):
    tasks: Sequence[bytes]
    with_data: bool


class ReadData(Script[list[bytes | None]]):
    tasks: Sequence[bytes]


class LeasedTask(NamedTuple):
    index: int  # type: ignore[assignment]
    task: bytes
    score: float
    retry: bytes
    change: bytes


class ReadLease(Script[list[LeasedTask]]):
    lease_id: bytes


class PageReply(NamedTuple):
    words: list[bytes]  # members and scores in turn
    has_ended: bool


class ReadPage(Script[PageReply]):
    key: Key
    rank: int
    most: int


class Measured(NamedTuple):
    rank: int
    size: int  # 0 if the entry has gone, or those after it are large or few


class MeasurePage(Script[Measured]):
    key: Key
    member: bytes
    most: int


class SampleMembers(Script[list[bytes]]):
    key: Key
    ranks: Sequence[int]
    length: int
    kept_bytes: int


class Now(Script[int]):
    pass


class StepWalk(Script[bool]):
    walk_id: bytes
    step: int
    lifetime_ms: int


class EndWalk(Script[None]):
    walk_id: bytes
