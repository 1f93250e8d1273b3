"""What a typed handler stores, what it refuses, and what its function gets."""

from __future__ import annotations

import asyncio
import inspect
import math
import traceback
from collections.abc import Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import Enum, IntEnum, StrEnum
from typing import TYPE_CHECKING, Annotated, Any, Literal, NewType
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from freezegun import freeze_time
from pydantic import BaseModel, Field, SecretStr

import antelope_scheduler as s

from ..support import KEY, PAST

if TYPE_CHECKING:
    from fractions import Fraction

LATER = timedelta(days=1)
ID = UUID("0a1b2c3d-0000-4000-8000-00000000abcd")
SECRET = "hunter" + "2"
# Paris has this hour twice.
AMBIGUOUS = datetime(2030, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Paris"))
UserId = NewType("UserId", int)


class Plan(Enum):
    PRO = "pro"


class Level(IntEnum):
    HIGH = 7


class Colour(StrEnum):
    RED = "red"


class Shouting(str):
    def __str__(self):
        return "LOUD"


class Line(BaseModel):
    price: Decimal = Field(alias="unitPrice")
    count: int = 1
    at: datetime | None = None


class DiscountedLine(Line):
    percent: int


class Upload(BaseModel):
    content: bytes


class Login(BaseModel):
    password: SecretStr


@dataclass(slots=True)
class Meeting:
    at: datetime


def taking(scheduler, kind, *, as_key=False):
    """A handler with one argument of that type, and the list of the values that it has got."""
    got = []

    def function(value, id: int = 1):
        got.append(value)

    function.__annotations__["value"] = kind
    return scheduler.typed_handler("job", key="value" if as_key else "id")(function), got


@pytest.fixture
def renew(leased, calls):
    @leased.typed_handler("renew", key="subscription_id", wait=0)
    def renew(subscription_id: int, amount: Decimal, note: str = "") -> Fraction:
        """Charge."""
        calls((subscription_id, amount, note))
        return amount

    return renew


@pytest.fixture
def other(make):
    """A process that does not know that the handler is typed."""
    scheduler = make()
    scheduler.declare_handler("renew")
    return scheduler


def test_the_key_is_the_info_and_the_other_arguments_are_data(renew, leased, calls, db):
    assert renew.add(0, 7, amount=Decimal("9.90"))
    assert db.zrange(KEY, 0, -1) == [b'renew:{"subscription_id":7}']
    assert renew.get(subscription_id=7).data == {"amount": "9.90"}
    assert leased.run_tasks(raise_errors=True) == 1
    assert (repr(calls), db.keys()) == ("[(7, Decimal('9.90'), '')]", [])


def test_it_is_still_a_function(renew):
    assert renew(7, Decimal(1)) == 1
    assert (renew.__name__, renew.__doc__) == ("renew", "Charge.")
    assert list(inspect.signature(renew).parameters) == ["subscription_id", "amount", "note"]


def test_it_goes_to_a_process_pool_by_its_name(processes):
    status, errors = processes.run("""
        import pickle
        @s.typed_handler("job", key="id")
        def job(id: int): ...
        assert pickle.loads(pickle.dumps(job)) is job
    """)
    assert status == 0, errors


def test_a_date_is_a_key_under_a_frozen_clock(leased):
    job, got = taking(leased, date, as_key=True)
    with freeze_time("2030-01-02"):
        job.add(0, date.today())
        with pytest.raises(s.InvalidType, match="is a datetime"):
            job.add(0, datetime.now())
        leased.run_tasks(raise_errors=True)
    assert got == [date(2030, 1, 2)]


def test_a_task_is_replaced_moved_and_removed_by_its_key(renew):
    renew.add(PAST + 1, 7, Decimal(1), "first")
    renew.add(PAST + 2, 7, Decimal(2))
    assert not renew.using(replace="earlier").add(PAST + 3, 7, Decimal(3))
    assert renew.move(PAST + 4, subscription_id=7)
    task = renew.get(subscription_id=7)
    assert (task.due_at.timestamp(), task.data) == ((PAST + 4) / 1000, {"amount": "2"})
    assert [renew.remove(subscription_id=7) for _ in range(2)] == [True, False]
    assert not renew.move(0, subscription_id=7)


def test_many_are_added_at_once(renew, leased, calls):
    assert leased.add_tasks(renew.as_task(PAST + n, n, Decimal(n)) for n in range(3)) == 3
    leased.run_tasks()
    assert calls == [(n, n, "") for n in range(3)]
    with pytest.raises(s.InvalidValue, match="add_tasks"):
        renew.using(replace=False).as_task(0, 1, Decimal(1))


def test_the_calls_are_coroutines_too_and_keep_their_order(leased):
    loops = []

    @leased.typed_handler("job", key="id")
    async def job(id: int, text: str):
        loops.append((asyncio.get_running_loop(), text))

    async def main():
        results = await asyncio.gather(
            job.aio.add(LATER, 1, "one"),
            job.aio.using(replace=False).add(LATER, 1, "two"),
            job.aio.add(0, 2, "gone"),
            job.aio.add(0, "x", "bad"),
            job.aio.remove(id=2),
            job.aio.move(0, id=1),
            return_exceptions=True,
        )
        assert isinstance(results.pop(3), s.InvalidValue)
        assert results == [True, False, True, True, True]
        assert (await job.aio.get(id=1)).task_info == '{"id":1}'
        assert (await job.aio.adopt()).adopted == 0
        assert await leased.aio.run_tasks(raise_errors=True) == 1
        assert loops == [(asyncio.get_running_loop(), "one")]

    asyncio.run(main())
    assert leased._registry.snapshot().handlers[b"job"].is_async
    assert asyncio.iscoroutinefunction(job) and asyncio.iscoroutinefunction(job.aio.add)


def test_parameters_may_have_the_names_of_our_own(leased, calls):
    @leased.typed_handler("job", key=("self", "due_time"))
    def job(due_time: date, self: int, data: str, *, replace: bool, _x: int = 0):
        calls((due_time, self, data, replace, _x))

    job.add(LATER, due_time=date(2030, 1, 2), self=1, data="d", replace=False, _x=2)
    assert job.move(0, due_time="2030-01-02", self=1)
    assert [task.task_info for task in leased.list_tasks()] == [
        '{"self":1,"due_time":"2030-01-02"}'
    ]
    leased.run_tasks(raise_errors=True)
    assert calls == [(date(2030, 1, 2), 1, "d", False, 2)]


def test_a_default_in_the_key_is_spelled_out_and_data_is_stored_even_if_empty(leased):
    @leased.typed_handler("job", key=["user", "channel"])
    def job(user: int, channel: str = "mail"): ...

    job.add(LATER, 7)
    task = job.get(user=7, channel="mail")
    assert (task.task_info, task.data) == ('{"user":7,"channel":"mail"}', {})
    assert job.remove(user=7)


def test_a_type_that_is_local_to_a_function_is_found(leased, calls):
    class Size(Enum):
        BIG = 1

    @leased.typed_handler("job", key="size")
    def job(size: Size):
        calls(size)

    job.add(0, Size.BIG)
    leased.run_tasks(raise_errors=True)
    assert calls == [Size.BIG]


@pytest.mark.parametrize(
    ("kind", "spellings", "stored"),
    [
        (int, [7, "7", " 7 ", 7.0, Level.HIGH], "7"),
        (UserId, [UserId(2**53)], str(2**53)),
        (Annotated[int, Field(gt=0)] | None, [None], "null"),
        (bool, [True, 1, "true"], "true"),
        (str, ["red", Colour.RED, Shouting("red")], '"red"'),
        (str, ['é"\n😀'], '"é\\"\\n😀"'),
        (UUID, [ID, str(ID).upper(), ID.hex], f'"{ID}"'),
        (date, [date(2030, 1, 2), "2030-01-02"], '"2030-01-02"'),
        (Plan, [Plan.PRO, "pro"], '"pro"'),
        (Level, [Level.HIGH, 7], "7"),
        (Literal["a", "b"], ["a"], '"a"'),
    ],
)
def test_each_key_has_one_spelling(leased, kind, spellings, stored):
    job, got = taking(leased, kind, as_key=True)
    for value in spellings:
        job.add(0, value)
        assert job.task_info(value=value) == f'{{"value":{stored}}}'
    assert leased.run_tasks(raise_errors=True) == 1
    assert (got, type(got[0])) == (spellings[:1], type(spellings[0]))


@pytest.mark.parametrize(
    ("kind", "value", "fix"),
    [
        (int, True, "is a bool"),
        (int, 2**53 + 1, "annotate that parameter as str"),
        (int, 7.5, "value: .* integer"),
        (str, 7, "value: .* string"),
        (str, "\ud800", "value"),
        (date, datetime(2030, 1, 2, tzinfo=UTC), r"\.date\(\)"),
    ],
)
def test_a_key_that_could_name_another_task_is_refused(leased, db, kind, value, fix):
    job, _ = taking(leased, kind, as_key=True)
    for call in (job.remove, job.get, lambda value: job.add(0, value)):
        with pytest.raises(s.InvalidValue, match=fix):
            call(value=value)
    assert db.keys() == []


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (Decimal, Decimal("0.10")),
        (int, 2**70),
        (float, 0.1 + 0.2),
        (bytes, b"\xff\x00"),
        (Upload, Upload(content=b"text")),
        (datetime, AMBIGUOUS),
        (timedelta, timedelta(days=-1, microseconds=1)),
        (list[Line], [Line(unitPrice=Decimal("1.50"))]),
        (Line, Line(unitPrice=1, at=AMBIGUOUS)),
        (dict[UUID, Meeting], {ID: Meeting(AMBIGUOUS)}),
        (Sequence[int], [1, 2]),
        (frozenset[Plan], frozenset(Plan)),
        (tuple[int, str] | None, (1, "a")),
        (Any, {"a": [1, None]}),
    ],
)
def test_an_argument_comes_back_as_it_was(leased, kind, value):
    job, got = taking(leased, kind)
    job.add(0, value)
    leased.run_tasks(raise_errors=True)
    assert type(got[0]) is type(value)
    assert job.as_task(0, got[0]) == job.as_task(0, value)


@pytest.mark.parametrize(
    ("call", "fix"),
    [
        (lambda renew: renew.add(0, 7), "amount: Field required"),
        (lambda renew: renew.add(0, amount=1), "subscription_id: Field required"),
        (lambda renew: renew.add(0, 7, 1, noet=""), "noet is no parameter"),
        (lambda renew: renew.add(0, 7, 1, replace=False), "using"),
        (lambda renew: renew.add(0, 7, 1, "", 4), "by position"),
        (lambda renew: renew.add(0, 7, 1, amount=2), "pass it once"),
        (lambda renew: renew.add(0, 7, 1, "x" * 2**20), "1 MiB"),
        (lambda renew: renew.remove(), "subscription_id: Field required"),
        (lambda renew: renew.remove(subscription_id=7, amount=1), "no part of the key"),
        (lambda renew: renew.using(data={"note": "x"}), "is an argument"),
        (lambda renew: renew.using(data={"subscription_id": 1}), "is an argument"),
        (lambda renew: renew.using(data=[1]), "pass a dict"),
        (lambda renew: renew.using(data={"x": math.nan}).add(0, 7, 1), "JSON cannot hold"),
        (lambda renew: renew.using(replace="sooner").add(0, 7, 1), "earlier"),
    ],
)
def test_a_bad_call_is_refused_with_the_fix(renew, db, call, fix):
    with pytest.raises(s.InvalidValue, match=fix):
        call(renew)
    assert db.keys() == []


def kinds(id: int, when: datetime, price: Decimal, ratio: float, either: int | str, untyped): ...
def star(id: int, *rest: int): ...
def stars(id: int, **rest: int): ...
def positional(id: int, /): ...
def hidden(id: int, share: Fraction): ...
def unsupported(id: int, parser: traceback.FrameSummary): ...
def with_field(id: int, count: int = Field(1)): ...
def generator(id: int):
    yield


@pytest.mark.parametrize(
    ("function", "key", "fix"),
    [
        (kinds, "ID", "no parameter of the function, which takes .id, when"),
        (kinds, (), "empty"),
        (kinds, ("id", "id"), "repeats"),
        (kinds, {"id"}, "tuple of names"),
        *(
            (kinds, key, "several spellings")
            for key in ["when", "price", "ratio", "either", "untyped"]
        ),
        (star, "id", "take a list"),
        (stars, "id", "take a dict"),
        (positional, "id", "drop `/`"),
        (hidden, "id", "share .* TYPE_CHECKING"),
        (unsupported, "id", "type of parser"),
        (with_field, "id", "Annotated"),
        (generator, "id", "yield"),
    ],
)
def test_a_function_that_a_task_cannot_call_is_refused(leased, function, key, fix):
    with pytest.raises(s.InvalidValue, match=fix):
        leased.typed_handler("job", key=key)(function)
    with pytest.raises(s.UnknownHandler):
        leased.add_task("job", 0, "")


def test_other_data_reaches_the_middleware_and_lasts_through_a_repeat(leased, calls):
    @contextmanager
    def note_data(task):
        calls(dict(task.data))
        yield

    @leased.typed_handler("job", key="id")
    def job(id: int, count: int, note: str = ""):
        job.repeat(0, id, count + 1)

    leased.add_middleware(note_data)
    job.using(data={"tenant": "a"}).using(replace=False).add(0, 1, 1, "once")
    for _ in range(2):
        leased.run_tasks(raise_errors=True)
    assert calls == [{"tenant": "a", "count": 1, "note": "once"}, {"tenant": "a", "count": 2}]


@pytest.mark.parametrize(
    ("book", "fix"),
    [
        (lambda job: job.repeat(LATER, 2, 1), "use add"),
        (lambda job: job.using(replace=False).repeat(LATER, 1, 1), "no `replace`"),
        (lambda job: job.add(LATER, 1, 2), "repeat"),
    ],
)
def test_an_attempt_books_only_its_own_next_run_and_by_repeat(leased, book, fix):
    @leased.typed_handler("job", key="id", retries=0)
    def job(id: int, count: int):
        book(job)

    with pytest.raises(s.SchedulerError, match="own attempt"):
        job.repeat(0, 1, 1)
    job.add(0, 1, 1)
    with pytest.raises(s.InvalidValue, match=fix):
        leased.run_tasks(raise_errors=True)
    assert leased.stats().waiting == 0


@pytest.mark.parametrize(
    ("info", "data", "field"),
    [
        ('{"subscription_id":7}', {"amount": SECRET}, "amount"),
        ('{"subscription_id":7}', None, "amount"),
        (f'{{"subscription_id":"{SECRET}"}}', {"amount": 1}, "subscription_id"),
    ],
)
def test_what_cannot_be_read_is_retried_and_named(renew, leased, other, caplog, info, data, field):
    other.add_task("renew", 0, info, data=data)
    leased.run_tasks()
    [task] = leased.list_tasks()
    assert (task.state, task.attempt) == ("waiting", 2)
    assert f"cannot be read: {field}: " in task.error
    assert SECRET not in task.error + caplog.text


@pytest.mark.parametrize(
    "info",
    [
        '{"subscription_id": 7}',
        '{"subscription_id":"7"}',
        '{"subscription_id":7.0}',
        '{"subscription_id":true}',
        '{"subscription_id":7,"amount":"1"}',
        '{"subscription_id":8,"subscription_id":7}',
        f'{{"subscription_id":{2**60}}}',
        "7",
        "[" * 5000,
    ],
    ids=lambda info: info[:40],
)
def test_an_info_in_another_form_is_not_run(renew, leased, other, calls, info):
    other.add_task("renew", 0, info, data={"amount": "1"})
    leased.run_tasks()
    [task] = leased.list_tasks()
    assert (calls, task.state) == ([], "failed")
    assert "adopt" in task.error


@pytest.mark.parametrize("info", ["7", '{"subscription_id": 7}', '{"subscription_id":"x"}'])
def test_a_plain_info_is_refused_with_the_typed_call(renew, leased, info):
    renew.add(LATER, 7, Decimal(1))
    for call in (
        lambda: leased.add_task("renew", 0, info),
        lambda: leased.add_tasks([("renew", 0, info)]),
        lambda: leased.move_task("renew", 0, info),
        lambda: leased.remove_task("renew", info),
        lambda: asyncio.run(leased.aio.add_task("renew", 0, info)),
        lambda: asyncio.run(leased.aio.remove_task("renew", info)),
    ):
        with pytest.raises(s.InvalidValue, match=r"renew\.remove\(subscription_id=\.\.\.\)"):
            call()
    assert not leased.remove_task("renew", renew.task_info(subscription_id=8))
    assert [task.data for task in leased.list_tasks()] == [{"amount": "1"}]


def test_a_task_in_another_form_can_be_removed_wherever_it_is(renew, leased, other, gate):
    other.add_task("renew", 0, "failed")
    leased.run_tasks()
    other.add_tasks([("renew", 0, "running"), ("renew", LATER, "waiting")])
    other.set_handler("renew", gate)
    other.enable_listener()
    gate.entered.wait(1)
    assert leased.move_task("renew", 2 * LATER, "waiting")
    removed = [leased.remove_task("renew", info) for info in ("waiting", "running", "failed")]
    gate.open()
    assert (removed, other.shutdown(), list(leased.list_tasks())) == (
        [True, False, False],
        True,
        [],
    )


def test_a_task_may_add_itself_with_the_same_arguments_in_another_order(leased, other):
    @leased.typed_handler("renew", key="id")
    def renew(id: int, tags: set[str], note: str = ""):
        renew.add(LATER, id, tags, note)

    for id, tags in enumerate([["a", "b"], ["b", "a"]]):
        other.add_task("renew", 0, renew.task_info(id=id), data={"tags": tags})
    assert leased.run_tasks(raise_errors=True) == leased.stats().waiting == 2


@pytest.mark.parametrize("where", ["another key", "another server", "the same queue"])
def test_a_task_may_add_its_own_name_with_other_data_to_another_queue(leased, make, fake_db, where):
    settings = {"another key": {"key": "other"}, "another server": {"client": fake_db}}
    target = make(**settings.get(where, {}))
    target.declare_handler("job")
    leased.set_handler("job", lambda info: target.add_task("job", LATER, info, data={"hop": 2}))
    leased.add_task("job", 0, "x", data={"hop": 1})
    if where in settings:
        leased.run_tasks(raise_errors=True)
        assert target.get_task("job", "x").data == {"hop": 2}
    else:
        with pytest.raises(s.InvalidValue, match="may not change its data"):
            leased.run_tasks(raise_errors=True)


def test_a_declared_handler_adds_tasks_and_never_runs_them(renew, make, leased, calls):
    producer = make()

    @producer.declare_typed_handler("renew", key="subscription_id")
    def declared(subscription_id: int, amount: Decimal): ...

    declared.add(0, 7, Decimal(1))
    assert (producer.run_tasks(), leased.run_tasks(), calls) == (0, 1, [(7, 1, "")])
    with pytest.raises(s.InvalidValue, match="plain handler"):
        producer.save_schedule(s.Schedule("daily", "@daily", "renew", missed="skip"))


def test_a_schedule_needs_a_plain_handler(renew, leased, make):
    daily = s.Schedule("daily", "@daily", "renew", missed="skip")
    for call in (leased.add_schedule, leased.save_schedule, leased.materialize_due):
        with pytest.raises(s.InvalidValue, match="a schedule needs a plain handler"):
            call(daily)
    other = make()
    other.declare_handler("renew")
    other.save_schedule(daily)
    other.trigger_schedule("daily")
    leased.run_tasks()
    [task] = leased.list_tasks(state="failed")
    assert "a schedule needs a plain handler" in task.error
    leased.set_handler("renew", print)
    leased.add_schedule(daily)
    assert leased.add_task("renew", 0, "plain")


def test_only_a_typed_handler_imports_pydantic(processes):
    status, errors = processes.run("""
        import antelope_scheduler.cli
        assert "pydantic" not in sys.modules
        sys.modules["pydantic"] = None
        s.typed_handler("job", key="id")
    """)
    assert (status, "`typed` extra; pip install pydantic" in errors) == (1, True), errors


@pytest.mark.parametrize(
    ("kind", "value", "other"),
    [(UUID, ID, UUID(int=1)), (date, date(2030, 1, 31), date(2030, 1, 1)), (Plan, Plan.PRO, "x")],
)
def test_where_takes_a_key_argument_as_it_was_added(leased, kind, value, other):
    def renew(id): ...

    renew.__annotations__ = {"id": kind}
    leased.typed_handler("renew", key="id")(renew).add(LATER, value)
    assert leased.remove_tasks("renew", where={"id": other}) == 0
    assert leased.remove_tasks("renew", where={"id": value}) == 1


def test_a_forgotten_due_time_is_named(leased):
    @leased.typed_handler("renew", key="id")
    def renew(id: UUID, amount: Decimal): ...

    with pytest.raises(s.InvalidValue, match="must be the due time"):
        renew.add(ID, Decimal("9.90"))
    with pytest.raises(s.InvalidValue) as caught:
        renew.add(LATER, ID)
    assert not hasattr(caught.value, "__notes__")
