"""A task's data goes with it through every state, and is no part of its identity."""

import asyncio
import math
from datetime import timedelta
from decimal import Decimal

import pytest

from antelope_scheduler import InvalidValue, Postpone, current_task

from ..support import KEY, PAST, fail, until
from ..support.leases import claim_and_die

LATER = 5 * 10**12
DATA_KEY = "{SchedulerUtil.Tasks}:data"


@pytest.fixture(params=["real", "fakeredis"])
def queue(request, make, fake_db, calls):
    scheduler = make() if request.param == "real" else make(client=fake_db)
    scheduler.set_handler("renew", lambda info: calls((info, current_task().data)))
    return scheduler


def test_other_data_is_the_same_task(queue, calls):
    assert queue.add_task("renew", LATER, "7", data={"plan": "trial"})
    assert queue.add_task("renew", 0, "7", data={"plan": "pro", "é": [1, 2.5, None, 10**30]})
    queue.add_tasks([("renew", 1, "none"), ("renew", 2, "empty", {}), ("renew", 3, "null", None)])
    assert queue.run_tasks() == 4
    assert calls == [
        ("7", {"plan": "pro", "é": [1, 2.5, None, 10**30]}),
        ("none", None),
        ("empty", {}),
        ("null", None),
    ]


@pytest.mark.parametrize(
    ("due", "replace", "data", "changed", "expected"),
    [
        (5, True, {"n": 2}, True, 2),
        (5, True, {"n": 1}, False, 1),
        (6, True, None, True, 1),
        (6, False, {"n": 2}, False, 1),
        (6, "earlier", {"n": 2}, False, 1),
        (6, "later", {"n": 2}, True, 2),
    ],
)
def test_which_adds_replace_it(queue, calls, due, replace, data, changed, expected):
    queue.add_task("renew", 5, "7", data={"n": 1})
    assert queue.add_task("renew", due, "7", replace=replace, data=data) is changed
    queue.run_tasks()
    assert calls == [("7", {"n": expected})]


def test_each_task_of_a_backlog_gets_its_own_and_none_is_left(leased, db):
    seen = {}
    leased.set_handler("job", lambda info: seen.update({int(info): current_task().data}))
    expected = {n: {"n": n} if n % 7 else None for n in range(5000)}
    leased.add_tasks(("job", PAST + n, str(n), data) for n, data in expected.items())
    claim_and_die(leased, "job", 2000)
    until(lambda: leased.run_tasks() and len(seen) == 5000)
    assert (seen, db.keys()) == (expected, [])


def test_concurrent_aio_adds_keep_their_data_apart(leased, calls):
    async def add_all():
        add = leased.aio.add_task
        await asyncio.gather(
            *(add("job", PAST + n, str(n), data={"n": n} if n % 2 else None) for n in range(600))
        )

    leased.set_handler("job", lambda info: calls(current_task().data))
    asyncio.run(add_all())
    leased.run_tasks()
    assert calls == [{"n": n} if n % 2 else None for n in range(600)]


def test_it_counts_towards_a_batchs_bytes(leased):
    leased.declare_handler("job")
    leased.add_tasks(("job", PAST + n, str(n), {"a": "x" * 300_000}) for n in range(40))
    assert len(claim_and_die(leased, "job", 2000)) == 4


def test_an_attempt_keeps_the_data_of_its_claim_and_its_retry_gets_the_newest(leased, gate, calls):
    @leased.handler("renew", wait=0)
    def renew(info):
        gate(info)
        calls(current_task().data)
        if current_task().attempt == 1:
            raise RuntimeError

    leased.add_task("renew", 0, "7", data={"n": 1})
    leased.enable_listener()
    gate.entered.wait(1)
    leased.add_task("renew", LATER, "7", data={"n": 2})
    gate.open()
    assert calls.wait(2) == [{"n": 1}, {"n": 2}]


def test_repeat_stores_its_data_only_on_success(queue, calls):
    @queue.handler("renew", wait=0)
    def renew(info):
        task = current_task()
        calls(task.data["month"])
        task.repeat(0, data={"month": task.data["month"] + 1})
        if len(calls) == 1:
            raise RuntimeError
        if len(calls) == 2:
            raise Postpone(0)

    queue.add_task("renew", 0, "7", data={"month": 1})
    until(lambda: queue.run_tasks() and len(calls) >= 5)
    assert calls == [1, 1, 1, 2, 3]


def test_an_add_from_its_own_attempt_may_not_change_it(queue, calls):
    @queue.handler("renew")
    def renew(info):
        with pytest.raises(InvalidValue, match=r"current_task\(\).repeat"):
            queue.add_task("renew", LATER, info, data={"month": 2})
        calls(queue.get_task("renew", info).state)
        calls(queue.add_task("renew", LATER, info, data={"month": 1}))
        calls(queue.add_task("renew", LATER, "another", data={"month": 2}))

    queue.add_task("renew", 0, "7", data={"month": 1})
    queue.run_tasks(raise_errors=True)
    assert calls == ["running", True, True]


def test_an_attempt_that_adds_itself_does_not_bring_back_older_data(leased, gate, db):
    @leased.handler("renew")
    def renew(info):
        gate(info)
        leased.add_task("renew", LATER, info, data=current_task().data)

    leased.add_task("renew", 0, "7", data={"n": 1})
    leased.enable_listener()
    gate.entered.wait(1)
    leased.add_task("renew", LATER + 1, "7", data={"n": 2})
    gate.open()
    assert leased.shutdown()
    assert db.hgetall(DATA_KEY) == {b"renew:7": b'{"n":2}'}


def test_an_add_that_may_not_move_a_claimed_task_leaves_its_data(leased, calls):
    @leased.handler("job")
    def job(info):
        calls(current_task().data)
        if int(info) % 100 == 50:
            leased.add_task("job", LATER, str(int(info) + 1), replace=False, data={"n": -1})

    leased.add_tasks(("job", PAST + n, str(n), {"n": n}) for n in range(1000))
    leased.run_tasks()
    assert calls == [{"n": n} for n in range(1000)]


def test_it_lasts_through_failure_and_goes_with_the_record(leased, calls, db):
    leased.set_handler("job", lambda info: (calls(current_task().data), fail(info)), retries=0)
    leased.add_task("job", 0, "x", data={"n": 1})
    leased.run_tasks()
    assert leased.retry_failed() == leased.run_tasks() == leased.purge_failed() == 1
    assert (calls, db.keys()) == ([{"n": 1}, {"n": 1}], [])


def test_a_task_added_after_a_removal_inherits_nothing(leased, gate, calls, db):
    leased.set_handler("job", lambda info: (gate(info), calls(current_task().data)))
    leased.add_tasks([("job", 0, "running", {"n": 1}), ("job", LATER, "node's", {"n": 2})])
    leased.enable_listener()
    gate.entered.wait(1)
    leased.remove_task("job", "running")
    db.zrem(KEY, "job:node's")
    leased.add_tasks([("job", 0, "running"), ("job", 1, "node's")])
    gate.open()
    assert calls.wait(3) == [{"n": 1}, None, None]


@pytest.mark.parametrize("others", [0, 1])
def test_what_nodes_removals_leave_is_tidied_up(leased, db, others):
    leased.declare_handler("job")
    leased.add_tasks(("job", LATER + n, str(n), {"n": n}) for n in range(3000))
    db.zremrangebyrank(KEY, others, -1)
    leased.run_tasks()
    assert db.hlen(DATA_KEY) == others


def test_a_few_among_many_are_found_in_one_pass(leased, db):
    leased.declare_handler("job")
    leased.add_tasks(("job", LATER + n, str(n), {"n": n}) for n in range(8000))
    db.zremrangebyrank(KEY, 0, 39)
    for _ in range(8000 // 400 + 1):
        leased.run_tasks()
    assert db.hlen(DATA_KEY) == 7960


@pytest.mark.slow
def test_an_idle_worker_takes_a_step_of_that_pass_with_each_poll(leased, db):
    leased.declare_handler("job")
    leased.add_tasks(("job", LATER + n, str(n), {"n": n}) for n in range(3000))
    db.zremrangebyrank(KEY, 0, 39)
    leased.enable_listener()
    until(lambda: db.hlen(DATA_KEY) == 2960)  # With a step for each renewal it would take a minute.


@pytest.mark.parametrize("end", ["done", "removed", "purged", "node"])
def test_plain_mode_leaves_no_data_for_the_next_add(leased, make, calls, db, end):
    plain = make(atomic_claim=False)
    leased.declare_handler("job")
    leased.add_task("job", 0, "x", data={"n": 1})
    plain.set_handler("job", fail if end == "purged" else print, retries=0)
    if end == "removed":
        assert plain.remove_tasks("job", state="waiting") == 1
    elif end == "node":
        db.zrem(KEY, "job:x")
    plain.run_tasks()
    plain.purge_failed()
    assert db.exists(DATA_KEY) == (end == "node")
    plain.set_handler("job", lambda _: calls(current_task().data))
    plain.add_task("job", 0, "x")
    plain.run_tasks()
    assert calls == [None]


def test_a_retry_in_plain_mode_has_its_data_though_the_task_seemed_gone(leased, make):
    plain = make(atomic_claim=False)
    leased.declare_handler("job")
    leased.add_task("job", 0, "x", data={"n": 1})
    plain.set_handler("job", lambda info: fail(leased._store.queue.tidy()), wait=600)
    plain.run_tasks()
    assert leased.get_task("job", "x").data == {"n": 1}


def test_an_add_in_plain_mode_spares_the_data_of_a_claimed_task(leased, make):
    plain = make(atomic_claim=False)
    for each in (leased, plain):
        each.declare_handler("job")
    leased.add_task("job", 0, "x", data={"n": 1})
    claim_and_die(leased, "job", 1, lease=600)
    plain.add_task("job", LATER, "x")
    assert leased.get_task("job", "x").data == {"n": 1}


def nested(depth):
    data = {}
    for _ in range(depth):
        data = {"a": data}
    return data


def circular():
    data = {}
    data["self"] = [data]
    return data


@pytest.mark.parametrize(
    ("data", "text"),
    [
        ([1], "is a list, not a JSON object; pass a dict"),
        ('{"a": 1}', "is a str, not a JSON object"),
        ({"a": "é" * 2**19}, "over the limit of 1 MiB; store it elsewhere"),
        (nested(100), "nests over 100 deep; flatten it"),
        (nested(100_000), "nests over 100 deep"),
        (circular(), "contains itself"),
        ({"a": [0, {"b": math.nan}]}, r"data\['a'\]\[1\]\['b'\] is nan"),
        ({"a": math.inf}, "is inf"),
        ({"a": Decimal(1)}, "is a Decimal, not a JSON value"),
        ({"a": {1: 2}}, "has a key of type int"),
        ({"a": "\udc80"}, "lone surrogate"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_bad_data_is_refused_with_the_fix_and_nothing_is_stored(leased, db, data, text):
    leased.declare_handler("job")
    with pytest.raises(InvalidValue, match=text):
        leased.add_task("job", timedelta(), "x", data=data)
    with pytest.raises(InvalidValue, match=text):
        leased.add_tasks([*(("job", 0, str(n)) for n in range(600)), ("job", 0, "x", data)])
    assert db.keys() == []


def test_plain_mode_refuses_it_by_name(make, db):
    scheduler = make(atomic_claim=False)
    scheduler.declare_handler("job")

    async def add_both():
        add = scheduler.aio.add_task
        both = add("job", 0, "x", data={}), add("job", 0, "y")
        return await asyncio.gather(*both, return_exceptions=True)

    with pytest.raises(InvalidValue, match="data needs Lua"):
        scheduler.add_tasks([*(("job", 0, str(n)) for n in range(600)), ("job", 0, "x", {})])
    assert db.keys() == []
    refused, stored = asyncio.run(add_both())
    assert ("data needs Lua" in str(refused), stored) == (True, True)
