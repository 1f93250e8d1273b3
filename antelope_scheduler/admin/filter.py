"""The one filter with which tasks are listed, counted, removed, retried and purged."""

import json
import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, TypedDict, Unpack, get_args

from ..model import clock, error_text, wire
from ..model.clock import DueTime
from ..model.error_text import ErrorText
from ..model.errors import InvalidType, InvalidValue
from ..store.failures import Kind
from .found import Found
from .where import AnyOf, WantedFields
from .where import Where as Where
from .where import parse_where as parse_where

State = Literal["waiting", "running", "failed", "done"]
AttemptState = Literal[State, "retry", "postponed", "removed", "handed_back"]
STATES: tuple[str, ...] = get_args(State)
ATTEMPT_STATES: tuple[str, ...] = get_args(AttemptState)

_TEXTS = ("handler_name", "info", "match", "error", "group")
_NEVER_ESCAPED = re.compile(r"[A-Za-z0-9 _.,:@-]")
_ESCAPES = re.compile(
    rb"""(?:\\u[0-9a-fA-F]{4})+|(?:\\x[0-9a-f]{2})+|\\U000[0-9a-f]{5}|\\[bfnrt"'/\\]"""
)


class Conditions(TypedDict, total=False):
    """The keywords of a filter, apart from `handler_name` and `state`."""

    match: str | None
    where: Where | None
    info: str | None
    error: str | None
    due_after: DueTime | None
    due_before: DueTime | None
    group: str | None
    failed_before: datetime | None


@dataclass
class WantedGroup:
    """A group of failures, or one message of it. It learns its name from a task that it meets."""

    id: str
    name: str | None = None  # such as `mail, TimeoutError`

    def has(self, member: bytes, error: ErrorText) -> bool:
        kind = Kind(wire.split(member)[1] or b"", error.type, error.place)
        line = error.line if "-" in self.id else None
        if kind.id(line) != self.id:
            return False
        self.name = f"{wire.to_text(kind.handler)}, {(line or kind.type or 'no exception')[:200]}"
        return True


class Filter:
    """Selects what meets every condition that is given. It knows no Redis."""

    def __init__(
        self,
        handler_name: str | None = None,
        *,
        state: str | None = None,
        **rest: Unpack[Conditions],
    ) -> None:
        if unknown := sorted(rest.keys() - Conditions.__annotations__):
            raise InvalidType(
                f"{unknown[0]!r} is no condition; pass {', '.join(Conditions.__annotations__)}"
            )
        self.state = known_state(state, ATTEMPT_STATES)
        conditions: dict[str, Any] = {"handler_name": handler_name, "state": self.state}
        conditions |= {name: rest.get(name) for name in Conditions.__annotations__}
        given = {k: v for k, v in conditions.items() if v is not None}
        self.given = given  # in a form that means the same whenever it is given again

        texts = {name: _as_stored(name, given[name]) for name in _TEXTS if name in given}
        self.name, self.info = texts.get("handler_name"), texts.get("info")
        self.match = Match(given["match"]) if texts.get("match") else None
        self.fields = WantedFields(given["where"]) if "where" in given else None
        if self.fields:
            given["where"] = {key: AnyOf(tuple(v)) for key, v in self.fields.values.items()}
        self._error: str | None = given.get("error", "").casefold() or None
        self.group = WantedGroup(given["group"]) if "group" in given else None

        self.due_after = self._score("due_after", -math.inf)
        self.due_before = self._score("due_before", math.inf)
        if self.due_after > self.due_before:
            raise InvalidValue("due_after is later than due_before, so nothing fits; swap them")
        self.failed_before = math.inf
        if "failed_before" in given:
            self.failed_before = clock.to_ms("failed_before", given["failed_before"])
        # A datetime has whole microseconds, so it may lie a little before the score it stands for.
        self.failed_below = self.failed_before + 0.0006

        # These say what a place must read for the filter to judge.
        self.reads_data = bool(self.match or self.fields)
        self.reads_text = self.reads_data or self.name is not None or self.info is not None
        self.reads_error = self._error is not None or self.group is not None

    def _score(self, name: str, default: float) -> float:
        if name not in self.given:
            return default
        score = score_of(name, self.given[name])
        self.given[name] = clock.to_datetime(score)
        return score

    def narrowed(self, **conditions: Any) -> "Filter":
        narrower = Filter(**self.given | conditions)
        narrower.group = narrower.group if "group" in conditions else self.group
        return narrower

    def older_than(self, seconds: float) -> "Filter":
        """This filter, for only those tasks that failed at least so long ago."""
        cut_off = min(self.failed_before, clock.ms_from_now(-seconds))
        return self.narrowed(failed_before=clock.to_datetime(cut_off))

    def for_erasure(self) -> "Filter":
        """This filter as `forget` reads it: with whole words, and ids as numbers or as texts."""
        text = self.match and self.given["match"].strip()  # It may have been pasted with blanks.
        where = self.fields and self.fields.with_both_kinds_of_id()
        wanted = self.narrowed(match=text, where=where)
        wanted.match = Match(text, whole_words=True) if text else None
        return wanted

    def check_for_removal(self) -> None:
        """Refuse a filter that would destroy everything, or could remove nothing."""
        for name in ("match", "error"):
            if name in self.given and not self.given[name].strip():
                raise InvalidValue(f"{name} is empty, so selects every task; give some text")
        if not self.given:
            raise InvalidValue(
                "there is no condition, so every task would go; give a handler's name, or another"
            )
        if self.state not in (None, "waiting", "running", "failed"):
            raise InvalidValue(
                f"state {self.state!r} has nothing to remove; pass 'waiting', 'running' or 'failed'"
            )

    def admits(self, place: str) -> bool:
        """Whether anything in the place of that name can be selected."""
        if self.given.keys() & {"due_after", "due_before"} and place != "waiting":
            return False
        if "failed_before" in self.given and place != "failed":
            return False
        # A group's tasks that are between retries are selected only when they are asked for.
        if self.group and place != "failed" and not place == self.state == "waiting":
            return False
        if self.reads_error and place not in ("waiting", "failed", "attempts"):
            return False
        return place == "attempts" or self.state in (None, place)

    def selects(self, found: Found) -> bool:
        """Whether it meets every condition. It must be from a place that the filter `admits`."""
        below = self.failed_below if found.state == "failed" else self.due_before
        return (
            self.state in (None, found.state)
            and self.due_after <= found.score
            and (found.score < below or below == math.inf)
            and (not self.reads_text or self.fits_task(found.member, found.data))
            and (self._error is None or _has_words(found.error or "", self._error))
            and (not self.group or self.group.has(found.member, found.error or ErrorText()))
        )

    def fits_task(self, member: bytes, data: bytes | None = None) -> bool:
        """Whether the handler, the info and the data fit. `data` is JSON."""
        _, name, info = wire.split(member)
        if self.name not in (None, name) or self.info not in (None, info):
            return False
        texts = (info, data) if data else (info,)
        if self.match and not any(map(self.match.is_in, texts)):
            return False
        return self.fields is None or self.fields.are_in(*texts)

    def sift_by_identity(self, members: Sequence[bytes]) -> Sequence[bytes]:
        """Quickly leave out the members of other handlers, and most of those with other infos."""
        if self.info is not None:
            members = [member for member in members if member.endswith(self.info)]
        if self.name is None:
            return members
        if b":" in self.name:
            return []
        starts = (self.name + b":", b"RETRY-")
        likely = [member for member in members if member.startswith(starts)]
        return [m for m in likely if m[:6] != b"RETRY-" or wire.split(m)[1] == self.name]

    def sift(self, texts: Sequence[bytes]) -> list[bytes]:
        """Quickly leave out most of the texts in which `match` or `where` would find nothing."""
        condition = self.match or self.fields
        return condition.sift(texts) if condition else list(texts)

    def in_words(self) -> str:
        """Such as `handler "mail", where userId=7`."""
        given = self.given | ({"group": self.group.name} if self.group and self.group.name else {})
        return ", ".join(_in_words(name, value) for name, value in given.items()) or "anything"


def _has_words(error: str, words: str) -> bool:
    # The first test is quicker than parsing.
    return words in error.casefold() and words in error_text.parse(error).words.casefold()


def _as_stored(name: str, text: str) -> bytes:
    """A record has lone surrogates for stored bytes that are not UTF-8. This gives those back."""
    try:
        return text.encode("utf-8", "surrogateescape")
    except (UnicodeEncodeError, AttributeError):
        pass
    return wire.encode(name, text)  # This raises the error.


def stored_task(handler_name: str, task_info: str) -> bytes:
    """`handler:info`, also for a task that another program stored and we would refuse to add."""
    name = _as_stored("handler name", handler_name)
    wire.encode_name(name.decode(errors="replace"))
    if not isinstance(task_info, str):
        return wire.member(name, task_info)  # This raises the error.
    return name + b":" + _as_stored("task_info", task_info)


def known_state(state: str | None, among: Sequence[str]) -> str | None:
    chosen = state.strip().lower() if isinstance(state, str) else state
    if chosen is not None and chosen not in among:
        raise InvalidValue(
            f"state {state!r} is unknown; pass 'waiting', 'running', 'failed' or 'done'"
        )
    return chosen


def score_of(name: str, due_time: DueTime) -> float:
    try:
        return clock.due_score(due_time)
    except InvalidValue as error:
        raise type(error)(str(error).replace("due_time", name)) from None


def _in_words(name: str, value: Any) -> str:
    if name == "where":
        pairs = (f"{key}={_quoted(choices.values[0])}" for key, choices in value.items())
        return "where " + " and ".join(pairs)
    label = "handler" if name == "handler_name" else name.replace("_", " ")
    return f"{label} {clock.iso(value) if isinstance(value, datetime) else _quoted(value)}"


def _quoted(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


class Match:
    """The condition `match`: a text, as it is or under one level of JSON's or `repr`'s escaping.

    With `whole_words`, no ASCII letter or digit may continue the text on either side.
    """

    def __init__(self, text: str, *, whole_words: bool = False) -> None:
        self.literal = text.encode(errors="surrogateescape")
        escaped = [*map(_spellings, text)]
        self.pattern = re.compile(re.escape(self.literal) + b"|" + b"".join(escaped))
        # A pattern that starts with a plain letter is several times quicker to look for.
        plain = _NEVER_ESCAPED.search(text)
        self._clue = re.compile(b"".join(escaped[plain.start() if plain else 0 :]))
        word = rb"(?<![A-Za-z0-9])%b(?![A-Za-z0-9])" % re.escape(self.literal)
        self._word = re.compile(word) if whole_words else None

    def is_in(self, text: bytes) -> bool:
        if not (self.literal in text or (b"\\" in text and self.pattern.search(text))):
            return False
        if self._word is None:
            return True
        if self._word.search(unescaped(text)):
            return True
        # Only in JSON is a backslash sure to be an escape: `CORP\nancy` may be a plain text.
        return bool(self._word.search(text)) and (b"\\" in self.literal or not _is_json(text))

    def sift(self, texts: Sequence[bytes]) -> list[bytes]:
        # Most pages of a search have no match, and one look at all their text is the quickest.
        page = b"".join(texts)
        if b"\\" in page and self._clue.search(page):
            return [text for text in texts if self.literal in text or self._clue.search(text)]
        return [text for text in texts if self.literal in text] if self.literal in page else []


def _spellings(character: str) -> bytes:
    """A pattern for one character in an escaped text."""
    stored = character.encode(errors="surrogateescape")
    if _NEVER_ESCAPED.match(character):
        return re.escape(stored)
    units = character.encode("utf-16-be", "surrogatepass").hex(" ", 2).split()
    escapes = {json.dumps(character)[1:-1], ascii(character)[1:-1], repr(stored)[2:-1]}
    # `by_number` has those of the form \uXXXX. If two choices fitted the same text, the time to
    # find that a text does not match would double with each character.
    choices = {each.encode() for each in escapes if each[0] == "\\" and each[1] != "u"}
    if character in "'/":
        choices.add(b"\\" + stored)
    if character != "\\":
        choices.add(stored)
    by_number = "".join(rf"\\u(?i:{unit})" for unit in units).encode()
    return b"(?:%b|%b)" % (b"|".join(map(re.escape, sorted(choices))), by_number)


def unescaped(text: bytes) -> bytes:
    return _ESCAPES.sub(_characters, text) if b"\\" in text else text


def _characters(escapes: re.Match[bytes]) -> bytes:
    text = escapes[0]
    if text[1:2] in b"u/":
        return str(json.loads(b'"%b"' % text)).encode(errors="surrogatepass")
    decoded = text.decode("unicode_escape")
    with suppress(UnicodeError):  # The `repr` of bytes has an escape for each byte of a character.
        decoded = decoded.encode("latin-1").decode()
    return decoded.encode(errors="surrogatepass")


def _is_json(text: bytes) -> bool:
    with suppress(ValueError, RecursionError):
        json.loads(text)
        return True
    return False
