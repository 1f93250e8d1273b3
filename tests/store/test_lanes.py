"""Whose turn it is among the values of a limit, with no Redis and no thread."""

from collections import Counter
from itertools import pairwise

import pytest

from antelope_scheduler.store import checklist
from antelope_scheduler.store.lanes import Block, Lanes, PassedBlock, Visit


def block(first, last=None):
    return Block(first, b"", 0, first if last is None else last, b"member")


def backlog(lanes, reasons, blocks=100, start=0):
    lanes.record([], [PassedBlock(block(start + n), reasons) for n in range(blocks)], {})


def serve(lanes, holding=None):
    """A claim for one slot, which finishes the first block that is planned. Returns its reason."""
    [visit, *_], _ = lanes.plan(1)
    lanes.record([Visit(visit.reason, None)], [], holding or {})
    return visit.reason


def values(count):
    return [b"%d" % n for n in range(count)]


def test_values_take_turns():
    backlog(lanes := Lanes(), values(20))
    for _ in range(40):
        serve(lanes)
    assert Counter(serve(lanes) for _ in range(200)) == dict.fromkeys(values(20), 10)


@pytest.mark.parametrize("claims", [0, 4000])
def test_a_quiet_value_does_not_wait_for_a_round_of_the_noisy_ones(claims):
    backlog(lanes := Lanes(), values(2000), blocks=5)
    for _ in range(claims):
        serve(lanes)
    for passed in (block(100, 120), block(110, 120)):  # The second time is a sweep's.
        lanes.record([], [PassedBlock(passed, [b"quiet"])], {})
    assert b"quiet" in (serve(lanes), serve(lanes))


def test_a_stream_of_new_values_does_not_starve_a_backlog():
    backlog(lanes := Lanes(), [b"noisy"])
    serve(lanes)
    backlog(lanes, values(1000), blocks=1, start=100)
    assert [serve(lanes) for _ in range(100)].count(b"noisy") == 50


def test_a_plan_is_small_and_shares_the_slots_out():
    backlog(lanes := Lanes(), values(3))
    visits, share = lanes.plan(8)
    assert (share, {visit.reason for visit in visits}) == (3, {*values(3)})
    backlog(lanes, values(10_000), blocks=1)
    assert len(lanes.plan(2000)[0]) < 100
    assert lanes.plan(0) == ([], 0)


@pytest.mark.parametrize("how", ["message", "timer"])
def test_a_lane_with_no_room_rests_until_it_may_have_some(monkeypatch, how):
    monkeypatch.setattr(checklist, "monotonic", lambda: now)
    now = 0
    backlog(lanes := Lanes(), [b"a"])
    serve(lanes, {b"a": 0.2})
    backlog(lanes, [b"a"], start=100)
    assert (lanes.has_work(), lanes.next_timer_in()) == (False, 0.2)
    if how == "message":
        assert lanes.reopen(b"a") and not lanes.reopen(b"another worker's")
    else:
        now = 0.2
        lanes.plan(1)
    assert lanes.has_work()


def test_a_lane_that_keeps_holding_keeps_one_timer():
    backlog(lanes := Lanes(), [b"a"])
    for n in range(50):
        serve(lanes, {b"a": 3600 + n})
    assert len(lanes._checklist._timers) == 1


def test_sweeps_do_not_make_a_lane_grow_and_keep_it_in_order():
    lanes, starts = Lanes(), []
    for sweep in range(50):
        edges = [0, *range(1 + sweep % 9, 1000, 10), 1000]
        blocks = [PassedBlock(block(a, b - 1), [b"a"]) for a, b in pairwise(edges)]
        for at in range(0, len(blocks), 25):
            lanes.record([], blocks[at : at + 25], {})
    while lanes:
        starts.append(lanes.plan(1)[0][0].block.score)
        serve(lanes)
    assert starts == sorted(starts) and 100 <= len(starts) < 130
