"""Releases of one typed handler side by side, and the cut-over to a new key or name."""

import json
from collections import Counter
from datetime import timedelta
from decimal import Decimal
from typing import Annotated

import pytest
from pydantic import AfterValidator, AliasChoices, BaseModel, Field

import antelope_scheduler as s

from ..support import KEY, PAST, fail, until
from ..support.leases import claim_and_die

LATER = timedelta(days=1)
FUTURE = 4 * PAST


def node_info(number, **more):
    return s.stringify({"id": number, "amount": "1.50", **more})


def infos(scheduler, **conditions):
    return sorted(task.task_info for task in scheduler.list_tasks(**conditions))


def counts(adoption):
    return (adoption.adopted, adoption.running, adoption.unreadable, adoption.exists)


@pytest.fixture
def old(make):
    """The release before the typed handler. Its tasks fail, at once for good if it is told so."""
    scheduler = make()
    scheduler.set_handler("renew", fail, retries=0)
    return scheduler


@pytest.fixture
def renew(leased, calls):
    @leased.typed_handler("renew", key="id", retries=9)
    def renew(id: int, amount: Decimal):
        calls((id, amount, s.current_task().attempt))

    return renew


def test_an_added_and_a_removed_argument_need_no_cut_over(make, calls, db):
    one, two = make(), make()

    @one.typed_handler("renew", key="id")
    def first(id: int, amount: Decimal, coupon: str = "none"):
        calls(("first", id, amount, coupon))

    @two.typed_handler("renew", key="id")
    def second(id: int, amount: Decimal, currency: str = "EUR"):
        calls(("second", id, amount, currency))

    for worker in (one, two):
        first.add(PAST + 1, 1, Decimal(1), coupon="spring")
        second.add(PAST + 2, 2, Decimal(2), currency="USD")
        first.add(LATER, 3, Decimal(3), coupon="replaced")
        second.add(PAST + 3, 3, Decimal(4))
        first.add(0, 4, Decimal(4), coupon="cancelled")
        second.add(0, 5, Decimal(5), currency="cancelled")
        assert second.remove(id=4) and first.remove(id=5)
        worker.run_tasks(raise_errors=True)
    assert calls == [
        *[("first", 1, 1, "spring"), ("first", 2, 2, "none"), ("first", 3, 4, "none")],
        *[("second", 1, 1, "EUR"), ("second", 2, 2, "USD"), ("second", 3, 4, "EUR")],
    ]
    assert db.keys() == []


def test_an_older_worker_keeps_a_newer_argument_and_leaves_what_it_cannot_read(make, calls):
    one, two = make(), make()

    @one.typed_handler("renew", key="id", wait=0)
    def first(id: int, months: int):
        first.repeat(0, id, months + 1)

    @two.typed_handler("renew", key="id")
    def second(id: int, months: int | str, currency: str = "EUR"):
        calls((id, months, currency))

    second.add(0, 1, 1, "USD")
    second.add(0, 2, "for ever")
    assert (one.run_tasks(), two.run_tasks()) == (2, 2)
    assert sorted(calls) == [(1, 2, "USD"), (2, "for ever", "EUR")]


def test_a_renamed_argument_is_read_under_both_names_and_stored_under_the_old(old, leased, calls):
    @leased.typed_handler("renew", key="id")
    def renew(id: int, total: Annotated[int, Field(validation_alias="amount")]):
        calls(total)
        renew.repeat(0, id, total + 1)

    old.add_task("renew", 0, '{"id":1}', data={"amount": 5})
    for _ in range(2):
        leased.run_tasks(raise_errors=True)
    assert (calls, renew.get(id=1).data) == ([5, 6], {"amount": 7})


@pytest.mark.parametrize("alias", ["seats", AliasChoices("count", "seats")])
def test_of_the_two_names_of_an_argument_the_old_one_is_read_first(old, leased, calls, alias):
    @leased.typed_handler("renew", key="id")
    def renew(id: int, count: Annotated[int, Field(validation_alias=alias)] = 1):
        calls(count)

    old.add_task("renew", PAST + 1, '{"id":1}', data={"count": 2})
    old.add_task("renew", PAST + 2, '{"id":2}', data={"count": 2, "seats": 3})
    renew.add(PAST + 3, 3, 50)
    assert [task.data for task in leased.list_tasks(where={"seats": 50})] == [{"seats": 50}]
    leased.run_tasks(raise_errors=True)
    assert calls == [2, 3, 50]


def test_a_models_field_is_renamed_by_an_alias_in_each_release(make, calls):
    class Old(BaseModel):
        email: str = Field(validation_alias="address")

    class New(BaseModel):
        address: str = Field(validation_alias="email")

    one, two = make(), make()

    @one.typed_handler("mail", key="id")
    def first(id: int, to: Old):
        calls(to.email)

    @two.typed_handler("mail", key="id")
    def second(id: int, to: New):
        calls(to.address)

    first.add(0, 1, Old(address="a"))
    two.run_tasks(raise_errors=True)
    second.add(0, 2, New(email="b"))
    one.run_tasks(raise_errors=True)
    assert calls == ["a", "b"]


@pytest.mark.filterwarnings("ignore:The 'validation_alias' attribute")
def test_an_alias_that_pydantic_would_ignore_is_refused(leased):
    def renew(id: int, count: Annotated[int, Field(validation_alias="seats")] | None = None): ...

    with pytest.raises(s.InvalidType, match="count has an alias inside a union"):
        leased.typed_handler("renew", key="id")(renew)


def test_the_old_name_of_an_argument_cannot_be_used_again(leased):
    def renew(id: int, count: Annotated[int, Field(validation_alias="seats")], seats: list): ...

    with pytest.raises(s.InvalidValue, match="alias 'seats'"):
        leased.typed_handler("renew", key="id")(renew)


@pytest.mark.parametrize("name", ["renew", "charge"])
def test_the_cut_over_loses_doubles_and_strands_nothing(make, calls, db, name):
    """The key gains a part. Workers of both releases are listening while the steps are taken."""
    one, two = make(), make()

    @one.typed_handler("renew", key="user")
    def first(user: int, plan: str):
        calls(user)

    @two.typed_handler(name, key=("user", "plan"))
    def second(user: int, plan: str):
        calls(user)

    def cancel_meanwhile(user):
        assert sum(two.remove_tasks(each, where={"user": user}) for each in ("renew", name)) == 1

    two.declare_handler("renew")
    one.add_tasks(first.as_task(LATER, user, "pro") for user in range(600, 610))
    one.enable_listener()
    for each in ("renew", name):
        two.pause(each)
    one.add_tasks(first.as_task(PAST + user, user, "pro") for user in range(600))
    two.enable_listener()
    second.add(0, 700, "pro")
    second.add(0, 701, "pro")
    second.add(0, 3, "pro")  # The old release has added this one too.
    assert one.shutdown()
    cancel_meanwhile(1)
    cancel_meanwhile(701)

    adoption = second.adopt("renew")
    assert counts(adoption) == (608, 0, 0, 1)
    [left] = adoption.left
    assert two.remove_task(left.handler_name, left.task_info)
    assert counts(second.adopt("renew")) == (0, 0, 0, 0)
    assert all(second.remove(user=user, plan="pro") for user in [2, *range(600, 610)])
    for each in ("renew", name):
        two.resume(each)

    calls.wait(599)
    assert two.shutdown()
    assert sorted(calls) == [0, *range(3, 600), 700]
    assert (infos(two), db.keys("*data*")) == ([], [])


def test_a_listener_runs_what_is_adopted_behind_where_it_has_looked(renew, leased, calls, db):
    db.zadd(KEY, {f"old:{node_info(n)}": PAST + n for n in range(3)})
    renew.add(PAST + 10, 10, Decimal(1))
    leased.enable_listener(poll_interval=600)
    calls.wait(1)
    assert renew.adopt("old").adopted == 3
    assert [number for number, *_ in calls.wait(4)] == [10, 0, 1, 2]


def test_every_member_moves_with_its_due_time_count_and_error(renew, old, leased, db):
    old.set_handler("renew", fail, retries=9, wait=0)
    old.add_task("renew", 0, node_info(1), data={"trace": "t", "amount": "9"})
    for _ in range(5):
        old.run_tasks()
    db.zadd(KEY, {f"renew:{node_info(1)}": FUTURE + 0.25, f"RETRY-2:renew:{node_info(1)}": PAST})
    before = [(task.due_at, task.attempt, task.error) for task in leased.list_tasks()]
    assert [attempt for _, attempt, _ in before] == [3, 6, 1]

    assert counts(renew.adopt()) == (1, 0, 0, 0)
    assert [(task.due_at, task.attempt, task.error) for task in leased.list_tasks()] == before
    assert infos(leased) == ['{"id":1}'] * 3
    assert renew.get(id=1).data == {"trace": "t", "amount": "1.50"}
    assert renew.remove(id=1)
    assert db.keys() == []


def test_a_count_of_crashes_moves_too(renew, old, leased, db):
    old.add_task("renew", 0, node_info(1))
    assert claim_and_die(leased, "renew", 1)
    until(leased._store.recover)
    assert renew.adopt().adopted == 1
    assert db.zrange(leased._store.keys.suspects, 0, -1, withscores=True) == [
        (b'renew:{"id":1}', 1)
    ]


def test_tasks_that_are_all_due_at_once_are_all_adopted(renew, db):
    db.zadd(KEY, {f"renew:{node_info(n)}": FUTURE for n in range(2100)})
    assert counts(renew.adopt()) == (2100, 0, 0, 0)


def test_failed_tasks_are_rewritten_only_if_asked(renew, old, leased, calls, db):
    old.add_tasks(("renew", 0, info) for info in (node_info(1), "unreadable"))
    leased.run_tasks()
    before = leased.get_task("renew", node_info(1))
    assert counts(renew.adopt()) == (0, 0, 0, 0)
    assert counts(renew.adopt(failed=True)) == (1, 0, 1, 0)
    after = renew.get(id=1)
    assert (after.state, after.failed_at, after.error) == ("failed", before.failed_at, before.error)
    leased.remove_task("renew", "unreadable")
    assert leased.retry_failed("renew", error="adopt") == leased.run_tasks() == 1
    assert (calls, db.keys()) == ([(1, Decimal("1.50"), 1)], [])


def test_a_waiting_task_takes_its_failed_record_along(renew, old, leased, db):
    old.add_task("renew", 0, node_info(1))
    old.run_tasks()
    old.add_task("renew", 0, node_info(1))
    assert renew.adopt().adopted == leased.run_tasks() == 1
    assert (leased.retry_failed(), db.keys()) == (0, [])


@pytest.mark.parametrize("state", ["waiting", "running", "failed"])
def test_a_task_whose_new_form_exists_is_left(renew, old, gate, state):
    if state == "running":
        old.set_handler("renew", gate)
    renew.add(0, 1, Decimal(2))
    if state != "waiting":
        old.enable_listener()
        until(lambda: renew.get(id=1).state == state)
    old.add_task("renew", LATER, node_info(1))
    adoption = renew.adopt(failed=True)
    assert counts(adoption) == (0, 0, 0, 1)
    assert [(left.task_info, left.reason) for left in adoption.left] == [(node_info(1), "exists")]
    assert renew.get(id=1).data == {"amount": "2"}


@pytest.mark.parametrize("was_removed", [False, True])
def test_a_running_task_is_left_until_its_attempt_has_ended(renew, old, gate, was_removed):
    old.set_handler("renew", gate)
    old.add_task("renew", 0, node_info(1))
    old.enable_listener()
    gate.entered.wait(1)
    if was_removed:
        old.remove_task("renew", node_info(1))
        assert counts(renew.adopt()) == (0, 0, 0, 0)
    old.add_task("renew", LATER, node_info(1))
    assert counts(renew.adopt()) == (0, 1, 0, 0)
    gate.open()
    assert old.shutdown()
    assert counts(renew.adopt()) == (1, 0, 0, 0)


def test_what_cannot_be_read_is_left_and_the_rest_is_adopted(renew, leased, db):
    tick = {"id": 1, "amount": 1, "scheduleName": "daily"}
    tick |= dict.fromkeys(["scheduledAt", "missedFrom", "missedTo"], "2030-01-01T00:00:00Z")
    errors = {
        "7": "not a JSON object",
        '{"id": 1}': "amount: Field required",
        node_info("x"): "id: ",
        node_info(2, big="x" * 2**20): "1 MiB",
        json.dumps(tick): "plain handler",
    }
    others = [node_info(3), node_info(3, twin=True), node_info(4, note="kept")]
    db.zadd(KEY, {f"renew:{info}": FUTURE for info in [*errors, *others]})
    db.zadd(KEY, {b'renew:{"id":5,"amount":1,"x":"\xff"}': 0, f"renewal:{node_info(6)}": 0})
    adoption = renew.adopt()
    assert counts(adoption) == (2, 0, 6, 1)
    found = {left.task_info: left.error for left in adoption.left}
    assert all(error in found[info] for info, error in errors.items())
    assert (db.zcard(KEY), renew.get(id=4).data) == (10, {"note": "kept", "amount": "1.50"})


def test_only_the_first_thousand_that_are_left_are_listed(renew, db):
    db.zadd(KEY, {f"renew:{n}": PAST for n in range(1010)})
    adoption = renew.adopt()
    assert (adoption.unreadable, len(adoption.left)) == (1010, 1000)


def test_an_id_that_was_a_number_is_adopted_as_text(leased, db):
    @leased.typed_handler("job", key="id")
    def job(id: str): ...

    db.zadd(KEY, {f'job:{{"id":{2**60}}}': FUTURE})
    assert job.adopt().adopted == 1
    assert job.remove(id=str(2**60))


def test_data_that_changes_while_a_task_is_read_is_not_lost(old, leased):
    def change_once(value):
        if value == 1:
            old.add_task("renew", LATER, '{"id": 1}', data={"count": 2})
        return value

    @leased.typed_handler("renew", key="id")
    def renew(id: int, count: Annotated[int, AfterValidator(change_once)]): ...

    old.add_task("renew", LATER, '{"id": 1}', data={"count": 1})
    assert counts(renew.adopt()) == (1, 0, 0, 0)
    assert renew.get(id=1).data == {"count": 2}


def test_of_two_tasks_with_one_new_form_the_first_due_is_adopted(renew, db):
    db.zadd(KEY, {f"renew:{node_info(1, n=n)}": FUTURE + n for n in (1, 2)})
    assert counts(renew.adopt()) == (1, 0, 0, 1)
    assert renew.get(id=1).data["n"] == 1


def test_a_cancellation_by_where_reaches_tasks_that_are_adopted_under_it(
    renew, old, db, monkeypatch
):
    db.zadd(KEY, {f"renew:{node_info(n, half=n % 2)}": FUTURE + n for n in range(1200)})
    db.zadd(KEY, {f"other:{n}": FUTURE - 1 for n in range(1200)})  # A walk reads the front twice.
    apply, adoptions = old._store.apply, []

    def adopt_first(*arguments):
        if not adoptions:  # The removal has read its first tasks, in their old form.
            adoptions.append(renew.adopt())
        return apply(*arguments)

    monkeypatch.setattr(old._store, "apply", adopt_first)
    assert old.remove_tasks("renew", where={"half": 1}) == 600
    assert adoptions[0].adopted == 1200
    assert infos(old, handler_name="renew") == sorted(f'{{"id":{n}}}' for n in range(0, 1200, 2))


def test_adopt_works_on_fakeredis_and_is_refused_in_plain_mode(fake, fake_db, atomic):
    @fake.typed_handler("renew", key="id")
    def renew(id: int, amount: Decimal): ...

    if atomic:
        fake_db.zadd(KEY, {f"renew:{node_info(1)}": 0})
        assert renew.adopt().adopted == fake.run_tasks(raise_errors=True) == 1
    else:
        with pytest.raises(s.InvalidValue, match="adopt needs Lua"):
            renew.adopt()


ADOPTING = """
import resource
from decimal import Decimal

@s.typed_handler("renew", key="id")
def renew(id: int, amount: Decimal): ...

renew.adopt("nothing")
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
note("adopting")
renew.adopt("old")
note((resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) // 1024)
"""


@pytest.mark.slow
def test_adopting_100_000_tasks_takes_flat_memory_and_survives_being_killed(processes, db, leased):
    def member(number):
        retry = "RETRY-2:" if number % 10 == 0 else ""
        return f"{retry}old:{node_info(number, note='x' * 80)}"

    count, data_key = 100_000, leased._store.keys.data
    for start in range(0, count, 1000):
        db.zadd(KEY, {member(n): FUTURE + n // 7 for n in range(start, start + 1000)})
    for goal in (1, 10_000):
        process = processes.start(ADOPTING)
        until(lambda: db.hlen(data_key) >= goal)  # noqa: B023
        process.kill()
        process.wait()
        assert db.hlen(data_key) < db.zcard(KEY) == count
    assert processes.start(ADOPTING).wait(100) == 0
    assert int(processes.notes()[-1]) < 10  # megabytes
    assert dict(db.zrange(KEY, 0, -1, withscores=True)) == {
        b'%brenew:{"id":%d}' % (b"RETRY-2:" if n % 10 == 0 else b"", n): FUTURE + n // 7
        for n in range(count)
    }
    assert Counter(db.hvals(data_key)) == {b'{"note":"%b","amount":"1.50"}' % (b"x" * 80): count}
