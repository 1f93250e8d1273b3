"""An argument arrives as it was given or is refused, and no error shows it."""

import math
import traceback
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time
from decimal import Decimal
from functools import cached_property
from itertools import count
from typing import Annotated, Any, Literal
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from freezegun import freeze_time
from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    FutureDate,
    FutureDatetime,
    PrivateAttr,
    SecretStr,
    model_serializer,
)
from pydantic_core import PydanticCustomError

import antelope_scheduler as s

from .test_arguments import (
    ID,
    SECRET,
    Colour,
    DiscountedLine,
    Level,
    Line,
    Login,
    Shouting,
    Upload,
    taking,
)


class Patch(BaseModel):
    name: str | None = None
    email: str = None
    tags: list[str] = Field(default_factory=list)


class Order(BaseModel):
    number: int = Field(default_factory=count().__next__)
    note: str = ""


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = 9


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"


class Verbose(BaseModel):
    count: int = 0

    @model_serializer
    def write_everything(self):
        return {"count": self.count}


class Session(BaseModel):
    _token: str = PrivateAttr("")


class Closed(BaseModel):
    model_config = ConfigDict(extra="forbid")


@dataclass
class Total:
    cents: int
    label: Any = field(default=None, compare=False)

    @cached_property
    def euros(self):
        return self.cents / 100


class Moment(datetime): ...


class DriversUUID(UUID): ...


ENDLESS = []
ENDLESS.append(ENDLESS)
Pet = Annotated[Cat | Dog, Field(discriminator="kind")]


def changed(value, **attributes):
    for name, attribute in attributes.items():
        setattr(value, name, attribute)
    return value


def sent(scheduler, kind, value):
    job, got = taking(scheduler, kind)
    job.add(0, value)
    scheduler.run_tasks(raise_errors=True)
    return got[0]


def test_a_partial_update_has_only_the_fields_that_were_set(leased):
    job, got = taking(leased, Patch)
    job.add(0, Patch(name="Kim"))
    assert job.get().data == {"value": {"name": "Kim"}}
    leased.run_tasks(raise_errors=True)
    assert got[0].model_dump(exclude_unset=True) == {"name": "Kim"}


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (Order, Order()),
        (Verbose, Verbose()),
        (Pet, Cat()),
        (Pet, Cat(kind="cat")),
        (Cat | Dog, Dog()),
    ],
)
def test_an_unset_field_that_has_to_be_stored_arrives_unset(leased, kind, value):
    [back] = sent(leased, dict[str, list[kind]], {"a": [value]})["a"]
    assert (back, back.model_fields_set) == (value, value.model_fields_set)


def or_this_year(year=None):
    return year or datetime.now(UTC).year


class ByFactory(BaseModel):
    year: int = Field(default_factory=lambda: or_this_year())


class ByValidator(BaseModel):
    year: Annotated[int | None, AfterValidator(or_this_year)] = Field(None, validate_default=True)


class AfterInit(BaseModel, frozen=True):
    year: int | None = None

    def model_post_init(self, _):
        object.__setattr__(self, "year", or_this_year(self.year))


@pytest.mark.parametrize("kind", [ByFactory, ByValidator, AfterInit])
def test_what_code_filled_in_is_stored_though_it_would_fill_in_the_same_just_now(leased, kind):
    job, got = taking(leased, kind)
    with freeze_time("2020-06-01"):
        job.add(0, kind())
    leased.run_tasks(raise_errors=True)
    assert (got[0].year, got[0].model_fields_set) == (2020, set())


class PrivateDay(BaseModel):
    _day: date = PrivateAttr(default_factory=date.today)


class InheritedDay(PrivateDay): ...


class ExcludedDay(BaseModel):
    day: date = Field(default_factory=date.today, exclude=True)


@dataclass
class UninitializedDay:
    day: date = field(default_factory=date.today, init=False)


@dataclass
class ExcludedDayInDataclass:
    day: Annotated[date, Field(exclude=True)] = field(default_factory=date.today)


@pytest.mark.parametrize(
    "kind", [PrivateDay, InheritedDay, ExcludedDay, UninitializedDay, ExcludedDayInDataclass]
)
def test_what_a_factory_filled_and_cannot_be_stored_is_refused(leased, db, kind):
    job, got = taking(leased, tuple[kind, kind] | None)
    with pytest.raises(s.InvalidValue, match=r"^value .* make it anew"):
        job.add(0, (kind(), kind()))
    assert db.keys() == []
    job.add(0, None)
    leased.add_task("job", 1, '{"id":2}', data={"value": [{}, {}]})  # It was stored earlier.
    leased.run_tasks(raise_errors=True)
    assert got == [None, (kind(), kind())]


class UnwrittenDay(BaseModel):
    day: date = Field(default_factory=date.today)

    @model_serializer
    def write_nothing(self):
        return {}


class WithScratchSpace(BaseModel):
    _cache: dict = PrivateAttr(default_factory=dict)
    seen: list[str] = Field(default_factory=list, exclude=True)
    note: str = Field("", exclude=True)
    options: dict = {"init": False}


def test_what_is_not_stored_may_be_empty_or_have_a_plain_default(leased):
    assert sent(leased, WithScratchSpace, WithScratchSpace()) == WithScratchSpace()


def test_a_time_of_day_does_not_lose_its_zone(leased):
    assert sent(leased, time, time(9, tzinfo=UTC)).tzinfo is not None
    with pytest.raises(s.InvalidValue, match="would not come back"):
        sent(leased, time, time(9, tzinfo=ZoneInfo("Europe/Berlin")))


def test_a_note_of_unset_fields_is_void_once_the_value_has_changed(leased):
    job, got = taking(leased, Order)
    name, due, info, data = job.as_task(0, Order())
    leased.add_task(name, due, info, data=data | {"value": {"number": 1, "note": "set"}})
    leased.run_tasks(raise_errors=True)
    assert got[0].model_fields_set == {"number", "note"}


@pytest.mark.parametrize(
    ("kind", "value", "arrives"),
    [
        (bytes, "abcd", b"abcd"),
        (list[bytes] | None, ["é"], ["é".encode()]),
        (Upload, Upload(content=b"\xff\x00"), None),
        (tuple[Upload, Decimal, bytes], (Upload(content=b"\xff"), Decimal(1), b"a"), None),
        (Any, OrderedDict(a=[Shouting("a")]), {"a": ["a"]}),
        (Total, changed(Total(100), euros=1.0), None),
    ],
)
def test_it_arrives(leased, kind, value, arrives):
    assert repr(sent(leased, kind, value)) == repr(arrives or value)


def test_a_time_under_a_frozen_clock_arrives(leased):
    job, got = taking(leased, datetime)
    with freeze_time("2030-01-02"):
        job.add(0, datetime.now(UTC))
        leased.run_tasks(raise_errors=True)
    assert got == [datetime(2030, 1, 2, tzinfo=UTC)]


def test_a_subclass_of_uuid_still_names_a_task(leased):
    job, _ = taking(leased, UUID, as_key=True)
    job.add(0, ID)
    assert job.remove(value=DriversUUID(int=ID.int))


@pytest.mark.parametrize(
    ("kind", "stored", "arrives"),
    [
        (bytes, "YWJjZA==", b"abcd"),
        (Upload, {"content": "YWJjZA=="}, Upload(content=b"YWJjZA==")),
        (Cat, {"kind": "cat", "lives": 9}, Cat(kind="cat", lives=9)),
    ],
)
def test_what_format_3_stored_arrives_as_it_did(leased, kind, stored, arrives):
    _, got = taking(leased, kind)
    leased.add_task("job", 0, '{"id":1}', data={"value": stored})
    leased.run_tasks(raise_errors=True)
    assert got == [arrives]
    assert getattr(got[0], "model_fields_set", None) == getattr(arrives, "model_fields_set", None)


def raising(make_error):
    def check(value):
        raise make_error(value)

    return Annotated[str, AfterValidator(check)]


REFUSED_BY_A_VALIDATOR = [
    raising(ValueError),
    raising(AssertionError),
    raising(KeyError),
    raising(lambda value: PydanticCustomError("missing", value)),
]


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (SecretStr, SecretStr(SECRET)),
        (Login, Login(password=SECRET)),
        (float, math.nan),
        (float | None, math.inf),
        (list[float], [math.nan]),
        (Decimal, Decimal("NaN")),
        (Line, DiscountedLine(unitPrice=1, percent=5)),
        (Line, Line.model_construct(price=SECRET)),
        (Any, Decimal(1)),
        (Any, object()),
        (Any, (1, SECRET)),
        (Sequence[int], (1, 2)),
        (dict, {1: SECRET}),
        (str | date, date(2030, 1, 2)),
        (int, SECRET),
        (list[int], [1, SECRET]),
        (str, SECRET + "\ud800"),
        (Session, changed(Session(), _token=SECRET)),
        (UnwrittenDay, UnwrittenDay()),
        (Total, changed(Total(1), note=SECRET)),
        (Total, Total(1, label=(1, 2))),
        (Any, [Level.HIGH]),
        (Any, ENDLESS),
        (Any, {Colour.RED: 1}),
        (datetime, Moment(2030, 1, 2)),
        (dict[str, float], {SECRET: math.inf}),
        (dict[str, int], {SECRET: "x"}),
        (dict[int, int], {SECRET: 1}),
        (Closed, {SECRET: 1}),
        (Pet, {"kind": SECRET}),
        *((kind, SECRET) for kind in REFUSED_BY_A_VALIDATOR),
    ],
)
def test_it_is_refused_and_not_shown(leased, db, kind, value):
    job, _ = taking(leased, kind)
    with pytest.raises(s.InvalidValue, match=r"^(value\b|the validator check)") as raised:
        job.add(0, value)
    assert SECRET not in "".join(traceback.format_exception(raised.value))
    assert db.keys() == []


@pytest.mark.parametrize("kind", REFUSED_BY_A_VALIDATOR)
def test_a_worker_does_not_show_what_it_cannot_read(leased, caplog, kind):
    job, _ = taking(leased, kind)
    leased.add_task("job", 0, '{"id":1}', data={"value": SECRET})
    leased.run_tasks()
    assert "cannot be read" in job.get().error
    assert SECRET not in job.get().error + caplog.text


def test_an_error_names_the_fields_that_lead_to_it(leased):
    job, _ = taking(leased, dict[int, tuple[Cat, Total]])
    with pytest.raises(s.InvalidValue, match=r"value\.\*\.\*\.lives: .*; value\.\*\.\*\.cents: "):
        job.add(0, {4711: ({"lives": "x"}, {})})


class Booking(BaseModel):
    day: FutureDate


@pytest.mark.parametrize("kind", [FutureDatetime, list[Booking] | None])
def test_a_time_that_must_be_in_the_future_is_refused_with_its_handler(leased, kind):
    with pytest.raises(s.InvalidType, match="may have passed"):
        taking(leased, kind)
