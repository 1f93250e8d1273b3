"""Plain mode's queue: the same steps with no Lua, so not atomic, and blind to claimed tasks."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from redis.exceptions import ResponseError

from ...model import wire
from ...model.errors import InvalidValue
from ...model.wire import Entry
from .. import tracebacks
from ..connection.link import Meanwhile, checked
from ..paging import PLAIN_PAGE
from ..queue import Change, Changed, Failure, Queue, Saved, Withdraw, due_times, retry_word
from ..scripts import Command
from ..signatures import Member, TaskState

_FLAGS: dict[str, tuple[str, ...]] = {
    "always": (),
    "never": ("NX",),
    "earlier": ("LT",),
    "later": ("GT",),
}


def needs_lua(what: str) -> InvalidValue:
    return InvalidValue(f"{what} needs Lua, which plain mode does without; leave atomic_claim on")


class PlainQueue(Queue):
    has_scripts = False

    def apply(self, change: Change, meanwhile: Meanwhile = None) -> Changed:
        return self._add(change) if change.step == "add" else self._remove(change)

    def _waiting(self, tasks: Sequence[bytes], least: int) -> list[dict[bytes, bytes]]:
        """For each task, its waiting members with their scores. Retries count from `least`."""
        return self._look(tasks, least)[0]

    def _look(self, tasks: Sequence[bytes], least: int) -> tuple[list[dict[bytes, bytes]], bool]:
        """The same, and whether any task in the queue has data."""
        keys = self._keys
        members = [
            [task, *(wire.retry_member(n, task) for n in range(least, wire.NODE_RETRIES + 1))]
            for task in tasks
        ]
        looking: list[Command] = [("ZMSCORE", keys.queue, *each) for each in members]
        *scores, has_index, has_data = self._link.pipeline(
            *looking, ("EXISTS", keys.retry_index), ("EXISTS", keys.data)
        )
        if has_index:
            for task, each, fields in zip(tasks, members, self._indexed(tasks), strict=True):
                each += (wire.retry_member(int(field.split(b":")[1]), task) for field in fields)
            looking = [("ZMSCORE", keys.queue, *each) for each in members]
            scores = self._link.pipeline(*looking)
        waiting = [
            {member: score for member, score in zip(*pair, strict=True) if score is not None}
            for pair in zip(members, scores, strict=True)
        ]
        return waiting, bool(has_data)

    def drop_unneeded_data(self, tasks: Sequence[bytes]) -> None:
        """Delete the data, which a process with Lua may have stored, of tasks that do not exist."""
        if not (tasks and self.has_data()):
            return
        key, texts = self._keys.data, self.read_data(tasks)
        gone = self._gone([task for task, text in zip(tasks, texts, strict=True) if text])
        if gone:  # The transaction spares data that an add has stored since.
            self._link.transact(
                ("EXISTS", key), lambda _: [("HDEL", key, task) for task in self._gone(gone)]
            )

    def keep_data(self, task: bytes, text: bytes) -> None:
        """A task that runs in plain mode seems not to exist, so its data may have been deleted."""
        key = self._keys.data
        self._link.transact(("HGET", key, task), lambda now: [("HSET", key, task, now or text)])

    def _gone(self, tasks: list[bytes]) -> list[bytes]:
        if not tasks:
            return []
        # A claim or a settlement may move a task in between, so the other places are read twice.
        places = self._elsewhere(tasks), self._waiting(tasks, 0), self._elsewhere(tasks)
        return [task for task, *found in zip(tasks, *places, strict=True) if not any(found)]

    def _elsewhere(self, tasks: Sequence[bytes]) -> list[bool]:
        """Whether each task is in the failed set, or claimed by a worker with Lua."""
        sets = self._keys.failures, self._keys.running, *self._keys.bulk
        looking: list[Command] = [("ZMSCORE", key, *tasks) for key in sets]
        return [any(scores) for scores in zip(*self._link.pipeline(*looking), strict=True)]

    def _indexed(self, tasks: Sequence[bytes]) -> list[list[bytes]]:
        """Each task's entries in the index of high retries."""
        index, digests = self._keys.retry_index, map(wire.digest, tasks)
        return self._link.pipeline(
            *(("ZRANGE", index, b"[%b:" % each, b"(%b;" % each, "BYLEX") for each in digests)
        )

    def _add(self, change: Change) -> Changed:
        least_retry = 0 if change.how == "never" else 1  # See add.lua.
        tasks = [task for _, task in change.tasks]
        waiting, has_data = self._look(tasks, least_retry)
        if has_data:
            self.drop_unneeded_data([task for task in tasks if task != change.own_task])
        adds: list[Command] = []
        formers: list[bytes] = []
        replaced: list[bytes] = []
        for (score, task), members in zip(change.tasks, waiting, strict=True):
            former = members.get(task) or min(members.values(), key=float, default=b"")
            formers.append(former)
            adding: Command = ("ZADD", self._keys.queue, *_FLAGS[change.how], "CH", score, task)
            if task in members or not members:
                adds.append(adding)
            elif _moves(change.how, float(former), score):
                adds.append(adding)
                replaced += members
            else:
                adds.append(("ZCOUNT", self._keys.queue, 1, 0))  # changes nothing, and says so
        *changed, woken = self._link.send([*adds, ("PUBLISH", self._keys.channel, wire.UPDATE)])
        checked(changed)
        if isinstance(woken, Exception):
            self.wake()
        self._discard(replaced)
        pairs = zip(formers, changed, strict=True)
        return Changed([former if done else None for former, done in pairs], [])

    def _remove(self, change: Change) -> Changed:
        keys, tasks = self._keys, [task for _, task in change.tasks]
        if change.how == "attempt":
            return Changed([None] * len(tasks), [])
        is_everywhere = change.how != "next run"
        waiting = self._waiting(tasks, 0) if is_everywhere else [{}] * len(tasks)
        pairs = zip(tasks, waiting, strict=True)
        removals: list[Command] = [("ZREM", keys.queue, task, *more) for task, more in pairs]
        removed = self._link.pipeline(*removals)
        self.forget_retries([member for members in waiting for member in members])
        others = [task for task in tasks if task != change.own_task]
        failed: list[int] = []
        if is_everywhere:
            scores = self._link.call("ZMSCORE", keys.failures, *tasks)
            failed = [at for at, s in enumerate(scores) if s and tasks[at] != change.own_task]
            self.delete_failures(others)
        self.drop_unneeded_data(others)
        scores = (min(members.values(), key=float, default=b"") for members in waiting)
        results = [score if count else None for score, count in zip(scores, removed, strict=True)]
        return Changed(results, [], failed)

    def _discard(self, members: list[bytes]) -> None:
        if members:
            self._link.call("ZREM", self._keys.queue, *members)
            self.forget_retries(members)

    def forget_retries(self, members: list[bytes]) -> None:
        retries = (member for member in members if member.startswith(b"RETRY-"))
        fields = [*map(wire.retry_field, retries)]
        if fields:
            keys = self._keys
            self._link.pipeline(("HDEL", keys.errors, *fields), ("ZREM", keys.retry_index, *fields))

    def delete_failures(self, tasks: list[bytes]) -> int:
        return int(self._link.pipeline(*self._deleting_failures(tasks))[-1])

    def _deleting_failures(self, tasks: list[bytes]) -> list[Command]:
        """The empty name is there because neither command may be sent with no name at all."""
        keys = self._keys
        return [
            ("HDEL", keys.errors, b"", *map(wire.digest, tasks)),
            ("ZREM", keys.failures, b"", *tasks),
        ]

    def move(self, task: bytes, score: float, expected: float | None, withdraw: Withdraw) -> bool:
        [waiting] = self._waiting([task], 0)
        if expected is not None:
            waiting = {m: at for m, at in waiting.items() if abs(float(at) - expected) <= 0.001}
        if not waiting:
            return False
        member = min(waiting, key=lambda member: (member == task, float(waiting[member])))
        _, now_at = self._link.pipeline(
            ("ZADD", self._keys.queue, "XX", score, member), ("ZSCORE", self._keys.queue, member)
        )
        if member != task:
            self.note_retry(member)
        self.wake()
        return now_at is not None

    def remove_members(self, members: Sequence[Entry]) -> list[Entry]:
        scores = self._link.call("ZMSCORE", self._keys.queue, *(member for _, member in members))
        pairs = zip(members, scores, strict=True)
        unmoved = [entry for entry, now in pairs if now and float(now) == entry[0]]
        self._discard([member for _, member in unmoved])
        self.drop_unneeded_data([wire.first_attempt(member) for _, member in unmoved])
        return unmoved

    def states(self, tasks: Sequence[bytes], *, with_data: bool = False) -> Iterator[TaskState]:
        if not tasks:
            return
        failures = self._link.pipeline(*(("ZSCORE", self._keys.failures, task) for task in tasks))
        data = self.read_data(tasks) if with_data else iter(())
        for waiting, failed_at in zip(self._waiting(tasks, 0), failures, strict=True):
            members = [Member(retry_word(member), float(at)) for member, at in waiting.items()]
            yield TaskState(members, None, failed_at and float(failed_at), next(data, None))

    def read_data(self, tasks: Sequence[bytes]) -> Iterator[bytes | None]:
        for start in range(0, len(tasks), PLAIN_PAGE):
            yield from self._link.call("HMGET", self._keys.data, *tasks[start : start + PLAIN_PAGE])

    def restore(self, chunks: Iterable[Sequence[Saved]], *, replace: bool) -> int:
        return sum(self._restore(chunk, replace) for chunk in chunks)

    def _restore(self, tasks: Sequence[Saved], replace: bool) -> int:
        adding: list[Entry] = []
        replaced: list[bytes] = []
        for saved, waiting in zip(tasks, self._waiting([t.task for t in tasks], 0), strict=True):
            if saved.members and (replace or not waiting):
                adding += saved.members
                replaced += waiting.keys() - {member for _, member in saved.members}
            if saved.failure:
                self.put_failure(saved.failure)
        if not adding:
            return 0
        new = self._link.call("ZADD", self._keys.queue, *(word for each in adding for word in each))
        for _, member in adding:
            if wire.split(member)[0] > wire.NODE_RETRIES:
                self.note_retry(member)
        self._discard(replaced)
        self.wake()
        return int(new)

    def put_failure(self, failure: Failure) -> None:
        """Of two failures of one task, the later stands."""
        keys, (at, task, attempts, error) = self._keys, failure
        former = self._link.call("ZSCORE", keys.failures, task)
        if former is None or float(former) < at:
            # The error goes first, so that no reader finds the failure without it.
            self._link.pipeline(
                ("HSET", keys.errors, wire.digest(task), b" " + tracebacks.whole(attempts, error)),
                ("ZADD", keys.failures, at, task),
            )

    def take_failed(
        self, failures: list[Entry], due: float | Sequence[float] | None, *, beside: bool = False
    ) -> list[Entry]:
        keys, tasks = self._keys, [task for _, task in failures]
        dues = dict(zip(tasks, due_times(due, len(tasks)), strict=False))
        # This also fails on a key of another type, where a transaction would go on.
        waiting = dict(zip(tasks, self._waiting(tasks, 0), strict=True))
        members = {task: task for task in tasks if not waiting[task]}
        if beside:
            members |= {t: wire.retry_member(0, t) for t in tasks if [*waiting[t]] == [t]}
        taken: list[Entry] = []

        def decide(scores: list[bytes | None]) -> list[Command]:
            taken[:] = [
                failure
                for failure, score in zip(failures, scores, strict=True)
                if score and float(score) == failure[0] and (failure[1] in members or not dues)
            ]
            adds = [("ZADD", keys.queue, "NX", dues[t], members[t]) for _, t in taken if dues]
            return [*adds, *self._deleting_failures([task for _, task in taken])]

        self._link.transact(("ZMSCORE", keys.failures, *tasks), decide)
        self.drop_unneeded_data(tasks)
        return taken

    def pause(self, name: bytes | None) -> bool:
        if name is None:
            return bool(self._link.call("SET", self._keys.paused, 1, "NX"))
        return bool(self._link.call("SADD", self._keys.paused_handlers, name))

    def tidy(self) -> None:
        """Plain mode keeps no crash counts, and drops a retry's error when it takes the retry."""

    def server_ms(self) -> float | None:
        with suppress(ResponseError):
            seconds, micros = self._link.call("TIME")
            return int(seconds) * 1000 + int(micros) / 1000
        return None


def _moves(how: str, former: float, score: float) -> bool:
    return {"always": True, "earlier": score < former, "later": score > former}.get(how, False)
