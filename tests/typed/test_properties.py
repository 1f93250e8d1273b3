"""Random annotations and values, and random work by two releases of a handler."""

import dataclasses
import math
from collections import Counter, deque
from collections.abc import Sequence
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from itertools import count
from random import Random
from typing import Annotated, Any
from uuid import UUID

import pytest
from pydantic import BaseModel, Field, TypeAdapter, create_model

import antelope_scheduler as s

from .test_arguments import AMBIGUOUS, ID, Colour, Level, Plan, taking

# Each of these types with values that must arrive, and then with some that may be refused.
LEAVES = [
    (int, [0, -7, 2**70], [True, Level.HIGH, "7"]),
    (float, [0.1, -0.0, 1e300], [1, math.nan, math.inf]),
    (str, ["", "é\n😀", "abcd", "2030-01-02", "@unset"], [Colour.RED, "\ud800"]),
    (bool, [True, False], [1]),
    (bytes, [b"", b"abcd", b"\xff\x00"], ["abcd", bytearray(b"a")]),
    (Decimal, [Decimal("1.50"), Decimal("1E+3")], [1, Decimal("NaN")]),
    (UUID, [ID], [str(ID)]),
    (date, [date(2030, 1, 2)], ["2030-01-02"]),
    (datetime, [datetime(2030, 1, 2, tzinfo=UTC), datetime(2030, 1, 2), AMBIGUOUS], []),
    (timedelta, [timedelta(days=-1, microseconds=1)], [1.5]),
    (Plan, [Plan.PRO], ["pro"]),
    (Level, [Level.HIGH], [7]),
    (Any, [None, 1, 1.0, "a", [1, {"a": True}]], [(1,), {1}, b"a", Level.HIGH, {1: 2}, ID]),
]
HASHABLE = LEAVES[:8]


class Maker:
    """Makes a type, and a function that makes values of it. With `is_odd`, some cannot be kept."""

    def __init__(self, seed, is_odd):
        self.random, self.is_odd, self.numbers = Random(seed), is_odd, count()

    def kind(self, depth):
        makers = [self.model, self.model, self.dataclass, self.container, self.mapping, self.union]
        return self.random.choice(makers)(depth - 1) if depth else self.leaf(LEAVES)

    def leaf(self, leaves):
        kind, usual, odd = self.random.choice(leaves)
        values = usual * 3 + odd if self.is_odd else usual
        return kind, lambda: self.random.choice(values)

    def some(self, make):
        return [make() for _ in range(self.random.randrange(3))]

    def container(self, depth):
        base = self.random.choice([list, tuple, set, frozenset, deque, Sequence])
        kind, make = self.leaf(HASHABLE) if base in (set, frozenset) else self.kind(depth)
        build = (tuple if self.is_odd else list) if base is Sequence else base
        if base in (set, frozenset):
            return base[kind], lambda: self.some(make)
        return tuple[kind, ...] if base is tuple else base[kind], lambda: build(self.some(make))

    def mapping(self, depth):
        key, make_key = self.leaf(HASHABLE if self.is_odd else [LEAVES[0], LEAVES[2], LEAVES[6]])
        kind, make = self.kind(depth)
        return dict[key, kind], lambda: {make_key(): each for each in self.some(make)}

    def union(self, depth):
        kind, make = self.kind(depth)
        other, make_other = self.kind(depth) if self.is_odd else (type(None), lambda: None)
        return kind | other, lambda: self.random.choice([make, make_other])()

    def model(self, depth):
        fields, makers = {}, {}
        for name in "abc"[: self.random.randint(1, 3)]:
            kind, makers[name] = self.kind(self.random.randint(0, depth))
            fields[name] = (kind, ...) if self.random.random() < 0.4 else (kind | None, None)
        if self.random.random() < 0.3:
            fields["number"] = (int, Field(default_factory=self.numbers.__next__))
        model = create_model(f"Model{next(self.numbers)}", **fields)

        def make():
            names = [n for n in makers if fields[n][1] is ... or self.random.random() < 0.5]
            return model(**{name: makers[name]() for name in names})

        return model, make

    def dataclass(self, depth):
        kind, make = self.kind(depth)
        fields = [("a", kind), ("b", int, 3)]
        return dataclasses.make_dataclass(f"Class{next(self.numbers)}", fields), lambda: {
            "a": make()
        }


def picture(value):
    """All that a handler can see of a value."""
    if isinstance(value, BaseModel):
        inside = [sorted(value.model_fields_set), picture(dict(value))]
    elif dataclasses.is_dataclass(value):
        inside = picture(vars(value))
    elif isinstance(value, dict):
        inside = [picture(item) for item in value.items()]
    elif isinstance(value, set | frozenset):
        inside = sorted(map(repr, value))
    elif isinstance(value, list | tuple | deque):
        inside = [picture(item) for item in value]
    else:
        inside = value.isoformat() if isinstance(value, datetime) else repr(value)
    return type(value), inside


def try_values(scheduler, seeds, is_odd):
    outcomes = Counter()
    for seed in seeds:
        kind, make = Maker(seed, is_odd).kind(seed % 4)
        job, got = taking(scheduler, kind)
        adapter = TypeAdapter(kind)
        for _ in range(4):
            try:
                value = adapter.validate_python(make())
            except (ValueError, TypeError):  # Pydantic itself does not take it.
                continue
            try:
                job.add(0, value)
            except s.InvalidValue:
                assert is_odd, (seed, value)
                outcomes["refused"] += 1
            else:
                scheduler.run_tasks(raise_errors=True)
                assert picture(got.pop()) == picture(adapter.validate_python(value)), seed
                outcomes["arrived"] += 1
    return outcomes


SEEDS = [range(30), pytest.param(range(30, 400), marks=pytest.mark.slow)]


@pytest.mark.parametrize("seeds", SEEDS)
def test_usual_values_arrive_indistinguishable(leased, seeds):
    assert try_values(leased, seeds, is_odd=False)["arrived"] == 4 * len(seeds)


@pytest.mark.parametrize("seeds", SEEDS)
def test_odd_values_arrive_indistinguishable_or_are_refused(leased, seeds):
    outcomes = try_values(leased, seeds, is_odd=True)
    assert outcomes["arrived"] > outcomes["refused"] > 0


@pytest.mark.parametrize("seed", range(3))
def test_two_releases_get_the_same_value_of_a_renamed_argument(make, seed):
    random, one, two = Random(seed), make(), make()
    waiting = {}  # the seats that each task must arrive with
    runs = Counter()

    def book(call, id):
        seats = random.choice([[], [random.randrange(2, 100)]])
        call(0, id, *seats)
        waiting[id] = seats[0] if seats else 1

    def run(handler, id, seats):
        assert seats == waiting.pop(id)
        runs[handler] += 1
        ending = random.choice(["done", "repeat", "repeat", "postpone"])
        if ending == "repeat":
            book(handler.repeat, id)
        elif ending == "postpone":
            waiting[id] = seats
            raise s.Postpone(0)

    @one.typed_handler("bill", key="id")
    def first(id: int, seats: int = 1):
        run(first, id, seats)

    @two.typed_handler("bill", key="id")
    def second(id: int, places: Annotated[int, Field(validation_alias="seats")] = 1):
        run(second, id, places)

    for _ in range(50):
        if random.random() < 0.5:
            book(random.choice([first, second]).add, random.randrange(4))
        else:
            assert len(waiting) == random.choice([one, two]).run_tasks(raise_errors=True)
    assert len(runs) == 2
