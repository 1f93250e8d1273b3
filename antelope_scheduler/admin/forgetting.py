"""`forget`: erase everything that a queue has about somebody."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from ..model import error_text, wire
from ..model.errors import InvalidValue
from ..model.js_json import stringify
from ..model.wire import Entry
from ..schedules.record import Record
from ..schedules.views import read_all
from ..store import history
from ..store.admin import actions as stored_actions
from ..store.admin.actions import Action
from ..store.admin.erasure import Erasure
from ..store.admin.walk import noted_task
from ..store.paging import chunked
from ..store.queue import CHUNK
from ..store.schedules import Stored
from . import actions, audit
from .filter import Filter, Match, unescaped
from .places import Count, Failed, Running, Waiting
from .removal import Removal

if TYPE_CHECKING:
    from ..api.base import Base

_GONE = "[forgotten]"
_SHORTEST_PART = 4  # bytes. A shorter start of the text is too common to be anybody's.
_LONG_ERROR = 200  # characters. In the history, an error of this length has been cut.


@dataclass(frozen=True)
class Forgotten:
    """What `forget` erased, and what it could not."""

    waiting: int
    running: int  # They are cancelled. Redis has their infos until their attempts end.
    failed: int
    history: int  # attempts and actions
    errors: int  # other tasks' errors, from which the mention was taken out
    schedules: int
    schedules_left: tuple[str, ...]  # They have it in their code, or cannot be read here.

    @property
    def total(self) -> int:
        tasks = self.waiting + self.running + self.failed
        return tasks + self.history + self.errors + self.schedules


class Forgetting:
    """One call of `forget`. With `dry_run` it only counts."""

    def __init__(self, scheduler: "Base", wanted: Filter, *, dry_run: bool) -> None:
        if not wanted.given.keys() & {"match", "where"}:
            raise InvalidValue("forget needs match or where, such as where={'userId': 7}")
        wanted.check_for_removal()
        self._scheduler = scheduler
        self._store = store = scheduler._store
        self._wanted = wanted = wanted.for_erasure()
        self._fits = wanted.fits_task
        self._dry_run = dry_run
        self._mentions = _Mentions(wanted)
        self._erasure = Erasure(store.link, store.keys, store.reader, dry_run=dry_run)
        self._digests: set[bytes] = set()  # of the tasks that matched
        self._schedule_names: set[str] = set()  # of the saved schedules that matched

    def run(self) -> Forgotten:
        # Schedules go first, or they would queue new ticks. The history goes last, as an attempt
        # can enter it until its task has been cancelled.
        with actions.acting_for(None):
            schedules, left = self._schedules()
            tasks = self._tasks()
        if outbox := self._scheduler._outbox:
            tasks.waiting += outbox.erase(self._is_their_row, dry_run=self._dry_run)
        keys, erasure = self._store.keys, self._erasure
        errors = erasure.censor_errors(self._mentions.censor, self._digests)
        # These name tasks that may be gone: a killed export leaves notes, and Node crash counts.
        erasure.delete(keys.moved, lambda note: self._is_their_member(noted_task(note)))
        for key in (keys.suspects, keys.put_back):
            erasure.delete(key, lambda entry: self._is_their_member(entry[1]))
        if not self._dry_run:
            theirs = (hold for hold in self._store.views.holds() if self._fits(hold.task))
            self._store.queue.end_holds([hold.allowance for hold in theirs])
        entries = len(erasure.delete(keys.history, self._is_their_attempt)) + self._actions()
        result = Forgotten(
            tasks.waiting, tasks.running, tasks.failed, entries, errors, schedules, tuple(left)
        )
        if result.total and not self._dry_run:
            by = actions.actor(self._store.settings.history)
            with actions.acting_for(_GONE if by and self._is_their_name(by) else by):
                actions.record(self._store, "forgot", count=result.total)
        return result

    def _schedules(self) -> tuple[int, list[str]]:
        removed, left = 0, []
        for name, stored in read_all(self._store, self._store.schedules.names()):
            key, text = name.encode(errors="surrogateescape"), stored.record or b""
            # The last tick's task is a JSON text within JSON, so `sift` cannot read it.
            if not (b'"live":' in text or self._wanted.sift([key, text])):
                continue
            try:
                record = Record.decode(stored.record)
            except InvalidValue:
                if self._mentions.are_in(key + b" " + text):
                    left.append(name)
                continue
            if record.code and self._has(key, record.code.get("payload")):
                left.append(name)
            if record.saved and self._has(key, record.saved.get("payload")):
                self._schedule_names.add(name)
                removed += self._dry_run or self._scheduler._schedules.remove(name)
            elif not self._dry_run:
                self._forget_last_tick(key, stored)
        return removed, left

    def _has(self, name: bytes, payload: object) -> bool:
        return self._fits(b":" + name, None if payload is None else stringify(payload).encode())

    def _forget_last_tick(self, name: bytes, stored: Stored) -> None:
        """A schedule keeps that task for `overlap`, and its payload may have been another then."""
        while (record := Record.decode(stored.record)).live and self._fits(record.live.encode()):
            write = replace(record, live=None).write(name, stored.due)
            if not self._store.schedules.apply([(stored, write)]):
                return
            [stored] = self._store.schedules.read([name])

    def _tasks(self) -> Count:
        if self._dry_run:
            scans = (kind(self._store, self._wanted).scan() for kind in (Waiting, Running, Failed))
            return Count(*(sum(self._remember(page.entries) for page in scan) for scan in scans))
        removal = Removal(self._scheduler, self._wanted, reach="forget")
        removal.run(self._remember)
        for page in self._erasure.data():
            left_behind = [(0.0, task) for task, data in page.items() if self._fits(task, data)]
            for chunk in chunked(left_behind, CHUNK):
                self._remember(chunk)
                removal.remove_tasks([task for _, task in chunk], "forget")
        return removal.removed

    def _remember(self, members: list[Entry]) -> int:
        self._digests.update(wire.digest(wire.first_attempt(member)) for _, member in members)
        return len(members)

    def _actions(self) -> int:
        """Returns how many have gone, or have lost a task, a filter or a name."""
        keys, count = self._store.keys, 0
        listed = self._erasure.delete(keys.changed, self._is_their_listing)
        shortened = {stored_actions.decode_listed(header).id for header in listed}
        for page in self._store.reader.pages(keys.actions):
            for entry in page.entries:
                action = stored_actions.decode(*entry)
                rest = self._without_them(action, action.id in shortened)
                count += rest != action or action.id in shortened
                if rest != action:
                    self._erasure.replace(keys.actions, entry, rest and stored_actions.encode(rest))
        return count

    def _without_them(self, action: Action, is_shortened: bool) -> Action | None:
        """What other people's tasks have in their history stays there."""
        if action.schedule in self._schedule_names:
            return None
        if action.task and self._is_their_task(action.task, action.digest):
            return None
        is_their_filter, score = self._is_their_filter(action), action.list_score
        is_involved = is_their_filter or is_shortened
        if is_involved and not (score and any(self._store.actions.listed(score, score))):
            return None
        if is_their_filter:
            action = action._replace(words=_GONE, conditions=None)
        return action._replace(by=_GONE) if self._is_their_name(action.by) else action

    def _is_their_filter(self, action: Action) -> bool:
        own, wanted = action.conditions or {}, self._wanted
        texts = (action.words, own.get("match"), own.get("info"), action.schedule)
        encoded = [text.encode(errors="replace") for text in texts if text]
        encoded += [*map(unescaped, encoded)]  # The words quote texts, such as an error's message.
        is_named = any(self._fits(b":" + text) or self._mentions.are_in(text) for text in encoded)
        return is_named or audit.says(action, wanted)

    def _is_their_row(self, body: bytes) -> bool:
        """For the outbox, whose rows have JSON around the info."""
        return self._mentions.are_in(unescaped(body))

    def _is_their_name(self, name: str) -> bool:
        return self._mentions.are_in(name.encode(errors="replace"))

    def _is_their_attempt(self, entry: Entry) -> bool:
        attempt = history.decode(entry[1])
        error = attempt.error.encode(errors="replace")
        if self._is_their_task(attempt.task, attempt.digest):
            return True
        if len(attempt.error) >= _LONG_ERROR:
            return self._mentions.may_be_in_the_start(error)
        return bool(error) and self._mentions.are_in(error)

    def _is_their_listing(self, entry: Entry) -> bool:
        listed = stored_actions.decode_listed(entry[1])
        return self._is_their_task(listed.task, listed.digest)

    def _is_their_member(self, member: bytes) -> bool:
        return self._is_their_task(wire.first_attempt(member), "")

    def _is_their_task(self, task: bytes, digest: str) -> bool:
        """With a `digest`, the task is as `history.cut` has left it."""
        if (digest.encode() or wire.digest(task)) in self._digests:
            return True
        if not digest:
            return self._fits(task)
        start, fields = history.parts(task)
        if fields and self._wanted.fields and not self._wanted.fields.are_in(fields):
            return False  # If the start has such a field, that is nested, and so is not theirs.
        info = start.partition(b":")[2]
        return self._fits(start, fields) or self._mentions.may_be_in_the_start(info)


class _Mentions:
    """Finds what is to be forgotten in texts that are no whole JSON: errors, and cut infos."""

    def __init__(self, wanted: Filter) -> None:
        self._match = wanted.match
        self._keys, self._fields = wanted.fields.written() if wanted.fields else ([], [])
        # An error is stored line by line, so any line of a text counts as a mention there.
        lines = wanted.given.get("match", "").splitlines()
        self._lines = [Match(line, whole_words=True) for line in lines if line.strip()]

    def _found(self, text: bytes, *, whole: bool = False) -> list[bool]:
        """Whether each condition is in the text."""
        matches = [self._match] if whole and self._match else self._lines
        found = [bool(each.search(text) or each.search(unescaped(text))) for each in self._fields]
        return [*found, any(each.is_in(text) for each in matches)] if matches else found

    def are_in(self, text: bytes) -> bool:
        return all(self._found(text))

    def may_be_in_the_start(self, start: bytes) -> bool:
        """For a text whose end was cut off. What is missing may have been in that end."""
        match, found = self._match.literal if self._match else b"", self._found(start, whole=True)
        parts = tuple(match[:size] for size in range(_SHORTEST_PART, len(match)))
        if not (any(found) or start.endswith(parts) or unescaped(start).endswith(parts)):
            return False
        # If one of the fields is there with another value, it is about somebody else.
        pairs = zip(self._keys, found, strict=False)
        return all(is_found or not key.search(start) for key, is_found in pairs)

    def censor(self, error: bytes) -> bytes:
        """Of each line that has such a mention, only the exception's type is kept."""
        if not self.are_in(error):
            return error
        lines = error.split(b"\n")
        error = b"\n".join(
            self._emptied(line) if any(self._found(line)) else line for line in lines
        )
        for pattern in self._fields if any(self._found(error)) else ():  # It spans lines.
            error = pattern.sub(_GONE.encode(), error)
        return error

    def _emptied(self, line: bytes) -> bytes:
        kind = (error_text.type_in(wire.to_text(line)) or "").encode()
        if kind and line.startswith(kind + b":") and not any(self._found(kind)):
            return b"%b: %b" % (kind, _GONE.encode())
        return line[: len(line) - len(line.lstrip())] + _GONE.encode()
