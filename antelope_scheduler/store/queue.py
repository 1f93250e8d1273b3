"""The steps that any process takes on a queue: add, move, remove, look up. Each is one script."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from ..model import wire
from ..model.clock import score_datetime
from ..model.logs import Notices
from ..model.records import TaskRecord
from ..model.wire import Entry
from . import signatures, tracebacks
from .connection.link import Link, Meanwhile
from .connection.refusals import is_refusal
from .connection.subscription import REASON_SEPARATOR
from .keys import Keys
from .paging import Ahead, Reader
from .scripts import Reply, Script, Scripts, read_reply
from .signatures import Add, Added, ClaimedChange, Remove, Removed, Renaming, SavedTask, TaskState

# So many tasks go to one script. It then takes Redis about 2 ms, and stays within MOST_WORDS.
CHUNK = 500
RESTORE_CHUNK = 200  # members and failures, which have more words each
_MOST_MOVES = 20  # A task can be handed back and claimed again between two tries to move it.

# Given a claimed task's ticket, keeps it from starting if it can. Returns whether that worked.
Withdraw = Callable[[bytes], bool]


class Change(NamedTuple):
    """Tasks, and the step to take with them. A task here is `handler:info`."""

    step: str  # "add", "remove", "move" (of one task) or "get"
    how: str  # `Add.replace` or `Remove.reach`
    tasks: list[Entry]  # A removal and a read ignore the scores.
    own_ticket: bytes = b""  # of the attempt that the caller runs in
    data: dict[int, bytes] | None = None  # by the position of its task
    own_task: bytes = b""  # that attempt's task, as plain mode has no tickets in Redis
    by: str | None = None  # who is removing or moving them, if that is to be recorded

    @property
    def size(self) -> int:
        """In bytes."""
        size = sum(map(len, self.data.values())) if self.data else 0
        for _, task in self.tasks:
            size += len(task)
        return size

    def goes_with(self, other: "Change") -> bool:
        mine = self.step, self.how, self.own_ticket, self.by
        return self.step != "move" and mine == (other.step, other.how, other.own_ticket, other.by)

    @staticmethod
    def merged(changes: Sequence["Change"]) -> "Change":
        """One change that does what these do in turn. They must go with each other."""
        if len(changes) == 1:
            return changes[0]
        tasks: list[Entry] = []
        data: dict[int, bytes] = {}
        for change in changes:
            if change.data:
                data.update((len(tasks) + at, text) for at, text in change.data.items())
            tasks += change.tasks
        return changes[0]._replace(tasks=tasks, data=data)


class Changed(NamedTuple):
    # For each task: None if nothing happened, else the score that it had, or b"".
    results: list[bytes | None]
    claimed: list[ClaimedChange]
    failed: Sequence[int] = ()  # the positions of those whose failed record a removal has deleted


class Failure(NamedTuple):
    at: float
    task: bytes
    attempts: int
    error: str

    def record(self, data: dict[str, Any] | None) -> TaskRecord:
        name, _, info = wire.to_text(self.task).partition(":")
        attempts, at = self.attempts or None, score_datetime(self.at)
        return TaskRecord(name, info, "failed", attempts, None, self.error or None, at, data=data)


class Saved(NamedTuple):
    """All of one task, as a backup has it."""

    task: bytes
    members: Sequence[Entry] = ()
    failure: Failure | None = None
    data: bytes | None = None


class Queue:
    has_scripts = True

    def __init__(self, link: Link, keys: Keys) -> None:
        self._link = link
        self._keys = keys
        self._scripts = Scripts(keys)
        self.notices = Notices()
        self.reader = Reader(link, self.run if self.has_scripts else None)

    def run(self, script: Script[Reply], meanwhile: Meanwhile = None) -> Reply:
        return read_reply(script, self._link.send([self._scripts.command(script)], meanwhile)[0])

    def apply(self, change: Change, meanwhile: Meanwhile = None) -> Changed:
        """Add or remove."""
        script: Script[Any] = self.script_for(change)
        return self.changed(self.run(script, meanwhile))

    def script_for(self, change: Change) -> Add | Remove:
        scores, tasks = zip(*change.tasks, strict=True)
        if change.step == "remove":
            return Remove(change.how, change.own_ticket, tasks)
        data = [*map(change.data.get, range(len(tasks)))] if change.data else ()
        return Add(change.how, change.own_ticket, scores, tasks, data)

    def changed(self, reply: Added | Removed) -> Changed:
        if not isinstance(reply, Added):
            return Changed(reply.results, reply.claimed, reply.failed)
        if reply.refused_wake_up:
            self.channel_refused(wire.to_text(reply.refused_wake_up))
        return Changed(reply.results, reply.claimed)

    def move(self, task: bytes, score: float, expected: float | None, withdraw: Withdraw) -> bool:
        """Move the task's retry, or else its next run. With `expected`, only one due then."""
        ticket, is_withdrawn = b"", False
        for _ in range(_MOST_MOVES):
            moved = self.run(signatures.Move(task, score, expected, ticket, is_withdrawn))
            if moved.ticket is None:
                return moved.is_moved
            ticket, is_withdrawn = moved.ticket, withdraw(moved.ticket)
        return False

    def remove_members(self, members: Sequence[Entry]) -> list[Entry]:
        """Remove up to CHUNK members, unless they have moved. Returns those that it removed."""
        queued = [
            signatures.QueuedTask(wire.first_attempt(m), retry_word(m), score)
            for score, m in members
        ]
        return [members[at] for at in self.run(signatures.RemoveMembers(queued))]

    def rename(
        self, renamings: Sequence[Renaming], *, with_failed: bool, own_walk: bytes = b""
    ) -> list[str]:
        """For up to RESTORE_CHUNK tasks. `Rename` lists the answers."""
        return self.run(signatures.Rename(with_failed, own_walk, renamings))

    def states(self, tasks: Sequence[bytes], *, with_data: bool = False) -> Iterator[TaskState]:
        """Everywhere that each task is, at one instant for each."""
        return _in_pages(tasks, lambda some: self.run(signatures.Find(some, with_data)))

    def alive(self, tasks: Sequence[bytes]) -> list[bool]:
        """Whether each task is waiting or claimed."""
        return [bool(state.members or state.claim) for state in self.states(tasks)]

    def has_data(self) -> bool:
        """Whether any task has data."""
        return bool(self._link.call("EXISTS", self._keys.data))

    def read_data(self, tasks: Sequence[bytes]) -> Iterator[bytes | None]:
        """Each task's data, as JSON. It is read as it is needed, since each can be 1 MiB."""
        return _in_pages(tasks, lambda some: self.run(signatures.ReadData(some)))

    def restore(self, chunks: Iterable[Sequence[Saved]], *, replace: bool) -> int:
        """Of two failures of a task, the later stands. Returns the count of new members."""
        scripts = (signatures.Restore(replace, [*map(_saved_task, chunk)]) for chunk in chunks)
        new = 0
        calls = Ahead((script, self._scripts.command(script)) for script in scripts)
        for script, command in calls:
            new += read_reply(script, self._link.send([command], calls.prepare)[0])
        return new

    def note_retry(self, member: bytes, detail: bytes | None = None) -> None:
        """Index and keep the error of a retry that was stored without a script."""
        keys, count, field = self._keys, wire.split(member)[0], wire.retry_field(member)
        score, stored = self._link.pipeline(
            ("ZSCORE", keys.queue, member), ("HGET", keys.errors, field)
        )
        is_high = count > wire.NODE_RETRIES
        if score is None or not (detail or stored or is_high):
            return
        detail = detail or (stored.partition(b" ")[2] if stored else b"0  ")
        self._link.call("HSET", keys.errors, field, b"%b %b" % (score, detail))
        if is_high:
            self._link.call("ZADD", keys.retry_index, 0, field)

    def take_failed(
        self, failures: list[Entry], due: float | Sequence[float] | None, *, beside: bool = False
    ) -> list[Entry]:
        """Take up to CHUNK tasks out of the failed set, unless they have failed again since.

        With a due time, for all or for each, they are queued again, unless they wait or run.
        With `beside`, a next run is no obstacle. Returns those that it took.
        """
        failed_at, tasks = zip(*failures, strict=True)
        taken = self.run(
            signatures.TakeFailed(tasks, failed_at, due_times(due, len(tasks)), beside)
        )
        return [failures[at] for at in taken]

    def pause(self, name: bytes | None) -> bool:
        """Returns whether it was not paused yet."""
        return self.run(signatures.Pause(name))

    def resume(self, name: bytes | None) -> bool:
        """Returns whether it was paused."""
        if name is None:
            ended = self._link.call("DEL", self._keys.paused)
        else:
            ended = self._link.call("SREM", self._keys.paused_handlers, name)
            self._link.send([("PUBLISH", self._keys.python_channel, b"pause:" + name)])
        self.wake()
        return bool(ended)

    def end_holds(self, allowances: Sequence[bytes]) -> None:
        for start in range(0, len(allowances), CHUNK):
            names = allowances[start : start + CHUNK]
            self._link.call("HDEL", self._keys.holds, *names)
            reasons = REASON_SEPARATOR.join(b"limit:" + name for name in names)
            self._link.send([("PUBLISH", self._keys.python_channel, reasons)])

    def tidy(self) -> None:
        while self.run(signatures.Tidy()):
            pass

    def server_ms(self) -> float | None:
        """None if the server will not say."""
        return self.run(signatures.Now())

    def wake(self) -> None:
        [reply] = self._link.send([("PUBLISH", self._keys.channel, wire.UPDATE)])
        if is_refusal(reply):
            self.channel_refused(reply)

    def channel_refused(self, error: object) -> None:
        self.notices.warn(
            "channel",
            "Redis refuses the channel %r (%s). Tasks are stored and run, but new ones are "
            "noticed only by polling; allow the channel in the ACL",
            self._keys.channel.decode(),
            error,
        )


class OnQueue:
    """The base of the store's other parts, which reach Redis as their queue does."""

    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        self._link = queue._link
        self._keys = queue._keys
        self._scripts = queue._scripts


def _in_pages(
    tasks: Sequence[bytes], read: Callable[[Sequence[bytes]], list[Reply]]
) -> Iterator[Reply]:
    """An answer for each task. `read` may answer only the first few, to keep its reply small."""
    done = 0
    while done < len(tasks):
        answers = read(tasks[done : done + CHUNK])
        done += len(answers)
        yield from answers


def retry_word(member: bytes) -> bytes:
    """A member's retry count as the scripts write it, which is "-" for a next run."""
    if wire.first_attempt(member) == member:
        return b"-"
    return member[len(b"RETRY-") : member.index(b":")]


def member_of(task: bytes, retry: bytes) -> bytes:
    """The reverse of `retry_word`."""
    return task if retry == b"-" else b"RETRY-%b:%b" % (retry, task)


def due_times(due: float | Sequence[float] | None, count: int) -> Sequence[float]:
    if due is None:
        return ()
    return due if isinstance(due, Sequence) else [due] * count


def _saved_task(saved: Saved) -> SavedTask:
    members = [signatures.Member(retry_word(member), score) for score, member in saved.members]
    failure = None
    if saved.failure:
        detail, traceback = tracebacks.pack(saved.failure.attempts, saved.failure.error)
        failure = signatures.SavedFailure(saved.failure.at, detail, traceback)
    return SavedTask(saved.task, members, failure, saved.data)
