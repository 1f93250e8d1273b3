"""Bookmarks against a queue and a clock that are simulated, so with no Redis and no thread."""

import math
import random
from bisect import bisect_left, bisect_right, insort
from collections import Counter

import pytest

from antelope_scheduler.store import bookmarks, checklist, sweeps
from antelope_scheduler.store.bookmarks import MAIN, Bookmarks, Holding, Position, Scan, Stretch

FOREIGN, FREE = b"foreign", b"free"
HORIZON = 10**9


class World:
    """A task is `(score, member, reason)`. A claim here does what claim.lua does."""

    def __init__(self, monkeypatch):
        self.now = 0.0
        for module in (bookmarks, checklist, sweeps):
            monkeypatch.setattr(module, "monotonic", lambda: self.now)
        self.bookmarks = Bookmarks()
        self.queue, self.taken = [], []
        self.holding = {}  # by reason, the time at which it goes by itself
        self.passes = Counter()
        self.claims = self.largest_plan = 0

    def add(self, score, reason):
        insort(self.queue, (score, b"%06d" % (len(self.queue) + len(self.taken)), reason))

    def holds(self, reason):
        return self.holding.get(reason, 0) > self.now

    def position(self, rank):
        return Position(self.queue[rank][0], 1, self.queue[rank][1])

    def claim(self, most=5):
        """Returns whether there is more to scan."""
        self.claims, self.now = self.claims + 1, self.now + 0.0002
        stretches = self.bookmarks.plan(HORIZON, most).stretches
        self.largest_plan = max(self.largest_plan, len(stretches))
        chosen = next(each for each in stretches if not self.holds(each.reason))
        earlier = {each.reason for each in stretches if each.start.score < chosen.start.score}
        start = rank = bisect_left(self.queue, (chosen.start.score, chosen.start.member))
        last = (chosen.last_score, chosen.last_member or b"\xff", b"\xff")
        held_back, taken = {}, 0
        while rank < bisect_right(self.queue, last) and taken < most and rank - start < 100:
            score, member, reason = task = self.queue[rank]
            if reason != FOREIGN and not (self.holds(reason) or reason in earlier):
                self.taken.append(self.queue.pop(rank))
                taken += 1
                continue
            self.passes[task] += 1
            if reason != FOREIGN:
                first = held_back[reason].start if reason in held_back else self.position(rank)
                held_back[reason] = Stretch(reason, first, score, member)
            rank += 1
        rest = self.position(rank) if rank < bisect_right(self.queue, last) else None
        holding = [
            Holding(reason, self.opens_in_ms(reason))
            for reason in (*(each.reason for each in stretches), *held_back)
            if self.holds(reason)
        ]
        scan = Scan(
            chosen.reason, rest, [*held_back.values()], holding, start, rank, rank - start, 0
        )
        self.scanned = chosen.reason
        return self.bookmarks.record(scan, HORIZON, taken)

    def opens_in_ms(self, reason):
        left = self.holding[reason] - self.now
        return None if left == math.inf else math.ceil(left * 1000)

    def claim_all(self):
        for _ in range(20_000):
            if not self.claim():
                return
        raise AssertionError("the worker never rests")

    def hold_back(self, reasons, until=math.inf):
        for n, reason in enumerate(reasons):
            self.holding[reason] = until
            self.add(n, reason)
        self.claim_all()


@pytest.fixture
def world(monkeypatch):
    return World(monkeypatch)


def twins(count):
    return [b"twin:%d" % n for n in range(count)]


@pytest.mark.parametrize("seed", range(40))
def test_each_task_is_found_once_its_reason_has_gone_and_not_before(world, seed):
    rng = random.Random(seed)
    reasons = [b"%b:%d" % (rng.choice([b"limit", b"pause"]), n) for n in range(rng.choice([2, 60]))]
    world.holding = dict.fromkeys(reasons, math.inf)
    for _ in range(600):
        world.add(rng.randrange(rng.choice([3, 10**6])), rng.choice([*reasons, FOREIGN, FREE]))
    world.claim_all()
    for reason in rng.sample(reasons, len(reasons)):
        assert {task[2] for task in world.queue} - {FOREIGN} <= world.holding.keys()
        del world.holding[reason]
        world.bookmarks.reopen([reason])
        world.claim_all()
    assert {task[2] for task in world.queue} <= {FOREIGN}
    for reason in reasons:
        of_reason = [task for task in world.taken if task[2] == reason]
        assert of_reason == sorted(of_reason)


@pytest.mark.parametrize("seed", range(10))
def test_tasks_that_come_back_or_are_added_behind_are_found(world, seed):
    rng = random.Random(seed)
    for n in range(1000):
        world.add(n, FOREIGN)
    world.claim_all()
    world.add(score := rng.randrange(1000), FREE)
    world.bookmarks.revisit(score, score)
    world.claim_all()
    assert len(world.taken) == 1
    world.add(rng.randrange(1000), FREE)
    world.bookmarks.heard_of_tasks()
    while len(world.taken) < 2 and world.now < 1:
        world.now += max(0, min(world.bookmarks.look_in(), 1))
        world.claim_all()
    assert (len(world.taken), world.now < 1) == (2, True)


def test_what_is_held_back_is_passed_once_and_a_plan_stays_small(world):
    world.hold_back(twins(2000))
    for _ in range(50):
        world.add(HORIZON, FREE)
        world.claim_all()
    assert (len(world.taken), set(world.passes.values())) == (50, {1})
    assert world.largest_plan <= checklist.FEW + 1


def test_a_reason_that_a_message_names_waits_for_no_other(world):
    world.hold_back(twins(2000))
    world.now += 3600  # so that all the others are due to be checked again
    del world.holding[b"twin:1500"]
    assert world.bookmarks.reopen([b"twin:1500"])
    assert not world.bookmarks.reopen([b"twin:another worker's"])
    world.claim()
    assert [task[2] for task in world.taken] == [b"twin:1500"]


def test_a_reason_whose_message_was_lost_is_checked_at_a_later_poll(world):
    world.bookmarks = Bookmarks(forward_only=True)  # Otherwise a sweep would find the task too.
    world.hold_back(twins(2000))
    del world.holding[b"twin:1500"]
    world.now += 5
    world.claim_all()
    assert [task[2] for task in world.taken] == [b"twin:1500"]


def test_a_rate_is_looked_at_when_its_time_is_up(world):
    world.holding[b"limit:rate"] = 0.2
    world.add(-1, b"limit:rate")
    world.hold_back(twins(500))
    world.now += world.bookmarks.look_in()
    assert world.now == pytest.approx(0.2, abs=0.002)
    world.claim()
    assert [task[2] for task in world.taken] == [b"limit:rate"]


def test_a_new_task_does_not_wait_for_many_limits_that_open_together(world):
    limits = [b"limit:%d" % n for n in range(500)]
    world.hold_back(limits, until=0.3)
    world.now = 0.31
    world.add(HORIZON, FREE)
    for _ in range(2):
        world.claim()
    assert FREE in [task[2] for task in world.taken]


def test_a_busy_worker_sweeps_for_a_tenth_of_the_time_that_its_tasks_take(world):
    for n in range(10_000):
        world.add(n, FOREIGN)
    for _ in range(100):
        world.add(HORIZON, FREE)
    while not world.taken:
        world.claim(most=1)
    world.add(9999, b"back-dated")
    while b"back-dated" not in [task[2] for task in world.taken]:
        if world.scanned == MAIN:
            world.now += 1  # for the task that it took
        world.claim(most=1)
    assert len(world.taken) <= 4
