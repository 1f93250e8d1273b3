"""Where a worker looks for its tasks. No Redis and no thread: a claim reports, and this plans.

A task that may not start here and now stays in the queue, and claims pass over it. So that they
do that only once, the queue is divided into stretches:

- The main stretch begins after everything that has been passed, and ends at the present.
- Each reason that can go away has a stretch, over the tasks that it has held back. A claim checks
  a few of those reasons (see checklist.py), and scans the first stretch whose reason has gone.
- Tasks can still turn up behind the main stretch. Those that this worker hands back get a stretch.
  Those that are added with a past due time are found by sweeps; see sweeps.py.

The tasks of a limit with `by` are taken from lanes instead, which every scan fills; see lanes.py.
A claim takes from its stretch or else from the lanes, and while both have tasks they take turns.
"""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ..model.clock import monotonic
from .checklist import Checklist
from .lanes import Lanes, PassedBlock, Visit
from .sweeps import Sweeps

MAIN, RETURNED, RISKY, SOLO = b"main:", b"returned:", b"risky:", b"solo:"
# Each look overlaps the last by so many milliseconds, as a task that is added as due now is a
# little older by the time it arrives.
OVERLAP = 50
# Costs are counted in members passed. Up to this many, it is simpler to start from the front.
_CHEAP = 64
_MEMBER_BYTES = 500  # so many bytes cost as much as one more member
_SECONDS_PER_MEMBER = 0.5e-6
_SECONDS_PER_CLAIM = 250e-6
_SEARCH_SHARE = 0.1  # of a busy worker's time, which may go to searching behind the main stretch


class Position(NamedTuple):
    """A place in the queue; see positions.lua. With only a score, it is the first of that score."""

    score: float
    ties_left: int = 0
    member: bytes = b""


FRONT = Position(-math.inf)


class Stretch(NamedTuple):
    reason: bytes
    start: Position
    last_score: float
    last_member: bytes = b""  # if it is empty, the stretch takes in all members of the last score


class Plan(NamedTuple):
    stretches: list[Stretch]  # in the order in which the claim should try them
    omits_limits: bool = False  # whether some limit has a stretch that is not among those
    visits: Sequence[Visit] = ()
    lane_share: int = 0  # the most tasks to take from one lane
    is_lanes_turn: bool = False  # if so, the scan takes nothing


class Holding(NamedTuple):
    reason: bytes
    opens_in_ms: int | None = None  # if time alone can end it


class Scan(NamedTuple):
    """What a claim saw."""

    reason: bytes  # of the stretch that it scanned
    rest: Position | None  # where to go on, if it did not reach the end
    held_back: list[Stretch]
    holding: list[Holding]  # the reasons that it found to hold
    start_rank: int
    next_rank: int  # of `rest`; or at the end of the main stretch, of the overlap's start
    passed: int
    passed_bytes: int
    next_due: float | None = None  # of the member after the main stretch, if the scan got there
    next_is_ours: bool = False
    needs_a_slot: bool = False  # it was only to look, and has stopped at a task that could start
    blocks: Sequence[PassedBlock] = ()
    visits: Sequence[Visit] = ()  # If there are any, the claim's tasks are from these.

    @property
    def cost(self) -> float:
        return self.passed + self.passed_bytes / _MEMBER_BYTES


class Bookmarks:
    """With `forward_only`, nothing behind the main stretch is looked for unless it was seen."""

    def __init__(self, *, forward_only: bool = False) -> None:
        self._forward_only = forward_only
        self._main = FRONT
        self._stretches: dict[bytes, Stretch] = {}  # all but the main one
        self._limits: set[bytes] = set()  # those of their reasons that are limits
        self._checklist = Checklist()
        self._listed: list[bytes] = []  # the reasons in the last plan
        self._sweeps = Sweeps()
        self._order = _Order()
        self._lanes = Lanes()
        self._is_lanes_turn = False
        # Whether to scan on though no slot is free, so that the next goes to whoever's turn it is.
        self.looks_ahead = False

    def waits_for(self, reason: bytes) -> bool:
        return reason in self._stretches

    def forget(self, reason: bytes) -> None:
        del self._stretches[reason]
        self._limits.discard(reason)
        self._checklist.forget(reason)
        self._order.forget(reason)

    def heard_of_tasks(self) -> None:
        self._sweeps.heard_of_tasks()
        self.looks_ahead = bool(self._lanes)

    def reopen(self, reasons: Iterable[bytes]) -> bool:
        """These reasons may have gone. Returns whether any of them holds back tasks here."""
        is_awaited = False
        for reason in reasons:
            if reason in self._stretches:
                self._checklist.doubt(reason)
            is_awaited |= reason in self._stretches or self._lanes.reopen(reason)
        return is_awaited

    def revisit(self, low: float, high: float) -> None:
        """Tasks with these scores have come back."""
        if low <= self._main.score:
            self._cover(Stretch(RETURNED, Position(low), high))

    def look_in(self) -> float:
        """The seconds until there is cause to look again: for a sweep, or as a rate frees up."""
        timers = self._checklist.next_timer_in(), self._lanes.next_timer_in()
        return min(*timers, self._next_sweep_in())

    def plan(self, horizon: float, most: int) -> Plan:
        """Where the next claim looks for `most` tasks, up to the score `horizon`."""
        self._start_sweep(horizon)
        # Whether the last two hold depends on the worker itself, so no message would tell.
        always = [reason for reason in (RETURNED, RISKY, SOLO) if reason in self._stretches]
        self._listed = list(dict.fromkeys([*always, *self._checklist.next_few()]))
        behind = [self._stretches[reason] for reason in self._listed]
        behind = [
            each if each.last_score <= horizon else Stretch(each.reason, each.start, horizon)
            for each in behind
        ]
        stretches = self._order.arrange(behind, Stretch(MAIN, self._main, horizon))
        omits_limits = not self._limits.issubset(self._listed)
        visits, share = self._lanes.plan(most)
        is_lanes_turn = self._is_lanes_turn and self._lanes.has_work()
        return Plan(stretches, omits_limits, visits, share, is_lanes_turn and bool(visits))

    def record(self, scan: Scan, horizon: float, taken: int) -> bool:
        """Take in the result of the last plan. Returns whether there is more to scan right now."""
        holding = {reason: None if ms is None else ms / 1000 for reason, ms in scan.holding}
        self._lanes.record(scan.visits, scan.blocks, holding)
        from_lanes, from_stretch = (taken, 0) if scan.visits else (0, taken)
        has_more = self._record_stretch(scan, horizon, from_stretch, holding)
        self._sweeps.members_behind = max(0, self._sweeps.members_behind - from_lanes)
        if taken or scan.needs_a_slot:
            self._is_lanes_turn = from_stretch > 0 or (self._is_lanes_turn and not scan.visits)
        self.looks_ahead = bool(self._lanes) and has_more and not scan.needs_a_slot
        return has_more or self._lanes.has_work()

    def _record_stretch(
        self, scan: Scan, horizon: float, taken: int, holding: dict[bytes, float | None]
    ) -> bool:
        self._sweeps.note_passed(scan.passed, scan.cost, scan.next_rank)
        has_yielded = not scan.needs_a_slot and self._order.record(scan, taken)
        if scan.reason == MAIN:
            self._advance_main(scan, horizon)
        else:
            self._advance(scan, taken)
        for stretch in scan.held_back:
            self._cover(stretch)
        self._update_checklist(scan, has_yielded, holding)

        is_under_way = self._forward_only or self._stretches or (scan.rest and not taken)
        if not is_under_way and self._sweeps.cost_of_all() <= _CHEAP:
            self._main, self._sweeps.members_behind = FRONT, 0
        has_more = scan.reason != MAIN or scan.rest is not None or self._checklist.has_work()
        if taken and has_more:
            self._order.begin_work()
        return has_more

    def _advance_main(self, scan: Scan, horizon: float) -> None:
        if self._main == FRONT:
            self._sweeps.main_began_at_the_front(horizon)
        elif scan.start_rank > self._sweeps.members_behind:
            self._sweeps.saw_more_behind()
        self._sweeps.members_behind = scan.next_rank
        if scan.rest is not None:
            self._main = scan.rest
        elif self._forward_only:
            self._main = Position(math.nextafter(horizon, math.inf))
        else:
            self._main = Position(horizon - OVERLAP)

    def _advance(self, scan: Scan, taken: int) -> None:
        self._sweeps.members_behind -= taken
        self._sweeps.note_step(scan.reason, scan.cost)
        if scan.rest is None:
            self.forget(scan.reason)
        else:
            self._stretches[scan.reason] = self._stretches[scan.reason]._replace(start=scan.rest)

    def _update_checklist(
        self, scan: Scan, has_yielded: bool, holding: dict[bytes, float | None]
    ) -> None:
        for reason in self._listed:
            if reason in self._stretches and reason not in holding:
                self._checklist.doubt(reason)
        if has_yielded:
            self._checklist.send_to_the_back(scan.reason)
        for reason, opens_in in holding.items():
            if reason in self._stretches:
                self._checklist.holds(reason, opens_in)

    def _cover(self, new: Stretch) -> None:
        """Widen the stretch of that reason to take this one in."""
        if old := self._stretches.get(new.reason):
            start = _earlier(old.start, new.start)
            new = max(old, new, key=_end_order)._replace(start=start)
        else:
            self._checklist.doubt(new.reason)
            self._order.join(new.reason)
            if new.reason.startswith(b"limit:"):
                self._limits.add(new.reason)
        self._stretches[new.reason] = new

    def _next_sweep_in(self) -> float:
        if self._forward_only or self._main == FRONT:
            return math.inf
        return self._sweeps.next_in(under_way=self._stretches)

    def _start_sweep(self, horizon: float) -> None:
        if self._forward_only or self._main == FRONT:
            return
        if sweep := self._sweeps.start_if_due(horizon, under_way=self._stretches):
            reason, low = sweep
            self._cover(Stretch(reason, Position(low), self._main.score))


def _earlier(one: Position, other: Position) -> Position:
    if one.score != other.score or one == other:
        return min(one, other)
    if one.member and other.member:
        return min(one, other, key=lambda position: (position.member, -position.ties_left))
    return Position(one.score)


def _end_order(stretch: Stretch) -> tuple[float, bool, bytes]:
    return stretch.last_score, not stretch.last_member, stretch.last_member


class _Order:
    """Which stretch goes first.

    A stretch that gives tasks goes on, which keeps the due order. But neither limits and twins that
    keep opening, nor a long search that finds nothing, may keep the other stretches waiting. Such
    a stretch yields: it goes behind the others, and the main stretch gets the next turn.
    """

    def __init__(self) -> None:
        self._count = 0  # of the claims so far
        self._places: dict[bytes, int] = {}  # the count at which each stretch joined or yielded
        self._is_main_next = False
        # While tasks keep the slots busy, claims are rare, and a search would take many of them.
        # So time spent on tasks earns a search some seconds in which it need not yield to the main.
        self._working_since: float | None = None
        self._search_seconds = 0.0

    def join(self, reason: bytes) -> None:
        self._places[reason] = -1 if reason == RETURNED else self._count

    def forget(self, reason: bytes) -> None:
        del self._places[reason]

    def begin_work(self) -> None:
        self._working_since = monotonic()

    def arrange(self, behind: list[Stretch], main: Stretch) -> list[Stretch]:
        if self._working_since is not None:
            self._search_seconds = _SEARCH_SHARE * (monotonic() - self._working_since)
            self._working_since = None
        behind = sorted(behind, key=lambda each: (self._places[each.reason], each.start.score))
        if not self._is_main_next:
            return [*behind, main]
        # Tasks that were handed back were due before all that the main stretch has.
        first = [each for each in behind if self._places[each.reason] < 0]
        return [*first, main, *behind[len(first) :]]

    def record(self, scan: Scan, taken: int) -> bool:
        """Returns whether the stretch has yielded."""
        self._count += 1
        if scan.reason == MAIN:
            self._is_main_next = False
            return False
        if taken or scan.passed <= _CHEAP:
            is_held_again = any(each.reason == scan.reason for each in scan.held_back)
            if not (is_held_again or scan.reason.startswith((b"limit:", b"twin:"))):
                return False
        self._places[scan.reason] = self._count
        self._search_seconds -= _SECONDS_PER_CLAIM + scan.cost * _SECONDS_PER_MEMBER
        self._is_main_next = taken > 0 or self._search_seconds <= 0
        return True
