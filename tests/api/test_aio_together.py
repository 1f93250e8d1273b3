"""Calls on single tasks that are made together: they share round trips, and keep their order."""

import asyncio
import random
import threading
from dataclasses import replace

import pytest
import redis

from antelope_scheduler import Abort, InvalidValue, TaskRecord, acting_as

from ..support import KEY, PAST, PATIENCE, fail
from ..support.leases import claim_and_die

FUTURE = 4 * 10**12
BIG = {"text": "x" * 600_000}


def together(scheduler, calls):
    """The answers of aio calls that all wait, behind one that adds nothing, and then go at once."""

    async def main():
        has_begun, all_made = threading.Event(), asyncio.Event()
        loop = asyncio.get_running_loop()

        def nothing_until_all_are_made():
            has_begun.set()
            asyncio.run_coroutine_threadsafe(all_made.wait(), loop).result(PATIENCE)
            yield from ()

        made = [scheduler.aio.add_tasks(nothing_until_all_are_made())]
        has_begun.wait(PATIENCE)  # Or the courier might take some of the calls along with it.
        made += [getattr(scheduler.aio, name)(*args, **options) for name, args, options in calls]
        all_made.set()
        return (await asyncio.gather(*made, return_exceptions=True))[1:]

    return asyncio.run(main())


def add(info, due=FUTURE, name="mail", **options):
    return "add_task", (name, due, info), options


def move(info, due=FUTURE, name="mail"):
    return "move_task", (name, due, info), {}


def get(info, name="mail"):
    return "get_task", (name, info), {}


def remove(info, name="mail", **options):
    return "remove_task", (name, info), options


def random_calls(rng, has_lua):
    for n in range(120):
        name, info, due = rng.choice(["mail", "failing"]), str(rng.randrange(5)), FUTURE + n
        how = rng.choice([True, False, "earlier", "later"])
        data = rng.choice([None, None, {"n": n}]) if has_lua else None
        choices = [
            add(info, due, name, replace=how, data=data),
            move(info, due, name),
            *[get(info, name)] * 3,
            remove(info, name, include_retries=rng.random() < 0.5),
        ]
        yield from [rng.choice(choices)] * rng.choice([1, 1, 2])


def fill(scheduler, has_lua):
    """With tasks that have failed, wait for a retry, or are claimed by another process."""

    def handler(info):
        raise Abort(f"no {info}") if info < "2" else RuntimeError(f"not yet {info}")

    scheduler.set_handler("failing", handler, wait=600)
    scheduler.declare_handler("mail")
    scheduler.add_tasks(("failing", PAST, str(n)) for n in range(5))
    scheduler.run_tasks()
    scheduler.move_task("failing", FUTURE, "2")
    scheduler.add_tasks(("mail", PAST + n, str(n)) for n in range(4))
    if has_lua:
        claim_and_die(scheduler, "mail", 2, lease=600)


def comparable(answer):
    """Two queues differ in the times that come from the clock."""
    if not isinstance(answer, TaskRecord):
        return answer
    is_set_by_us = answer.due_at and answer.due_at.year > 2090
    due_at = answer.due_at if is_set_by_us else None
    return replace(answer, due_at=due_at, started_at=None, failed_at=None)


@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 20))]
)
def test_calls_made_together_answer_as_sync_calls_do_in_that_order(make, atomic, seed):
    one, other = (make(key=key, atomic_claim=atomic, history=1000) for key in ("aio", "sync"))
    for scheduler in (one, other):
        fill(scheduler, atomic)
    calls = [*random_calls(random.Random(seed), atomic)]
    expected = [getattr(other, name)(*args, **options) for name, args, options in calls]
    assert [*map(comparable, together(one, calls))] == [*map(comparable, expected)]

    def left_behind(scheduler):
        actions = (
            f"{each.action} {each.task_info} {each.due_at}" for each in scheduler.list_actions()
        )
        return [*map(comparable, scheduler.list_tasks(due_after=FUTURE - 1))], sorted(actions)

    assert left_behind(one) == left_behind(other)


@pytest.mark.parametrize(
    ("calls", "most_requests"),
    [
        ([get(str(n)) for n in range(50)], 1),
        ([get(str(n), "failing") for n in range(50)], 3),
        ([move(str(n)) for n in range(50)], 2),
        ([move("0", FUTURE + n) for n in range(50)], 2),
        ([call(str(n)) for n in range(12) for call in (add, move, get, remove)], 2),
    ],
    ids=["reads", "reads with errors", "moves", "moves of one task", "a mix"],
)
def test_they_share_their_round_trips(make, proxy, calls, most_requests):
    scheduler = make(proxy.url, history=10)  # Recording the moves and removals takes one more.
    worker, requests = make(), []
    scheduler.declare_handler("mail")
    scheduler.declare_handler("failing")
    worker.set_handler("failing", fail, retries=0)
    scheduler.add_tasks((name, 0, str(n)) for name in ("mail", "failing") for n in range(50))
    worker.run_tasks()
    together(scheduler, calls)  # This loads the scripts.
    proxy.before_request = lambda request: requests.append(request[:80])
    answers = together(scheduler, calls)
    assert all(answer and not isinstance(answer, Exception) for answer in answers)
    assert len(requests) <= most_requests, requests


def test_large_data_is_read_in_parts_and_before_the_calls_that_follow(make, proxy):
    scheduler, infos = make(proxy.url), "abcde"
    scheduler.declare_handler("mail")
    scheduler.add_tasks(("mail", FUTURE, info, BIG) for info in infos)
    answers = together(scheduler, [*map(get, infos), *map(remove, infos), get("a")])
    assert [each.data for each in answers[:5]] == [BIG] * 5
    assert answers[5:] == [*[True] * 5, None]


def test_a_handler_moves_the_neighbour_that_was_claimed_with_it(leased):
    ran = []

    @leased.handler("mail")
    def send(info):
        ran.append(info)
        if info == "50":
            calls = [add("other"), move("51"), get("51"), remove("other")]
            added, moved, record, removed = together(leased, calls)
            assert (added, moved, record.state, removed) == (True, True, "waiting", True)

    leased.add_tasks(("mail", PAST + n, str(n)) for n in range(60))
    leased.run_tasks(raise_errors=True)
    assert ran == [str(n) for n in range(60) if n != 51]


def test_a_full_redis_refuses_the_adds_among_them_and_no_other_call(make, own):
    scheduler = make(own.url)
    scheduler.declare_handler("mail")
    scheduler.add_tasks(("mail", PAST, info) for info in "ab")
    own.db.config_set("maxmemory", 1)
    removed, added, moved, record = together(
        scheduler, [remove("a"), add("c"), move("b"), get("b")]
    )
    assert (removed, type(added), moved) == (True, redis.exceptions.OutOfMemoryError, True)
    assert (record.task_info, own.db.zrange(KEY, 0, -1)) == ("b", [b"mail:b"])


def test_an_error_in_one_step_spoils_no_other_answer(leased, db):
    leased.declare_handler("mail")
    leased.stats()
    db.set(leased._store.keys.failures, "not a set")
    added, refused, again = together(leased, [add("a"), get("a"), add("a")])
    assert (added, type(refused), again) == (True, redis.ResponseError, False)


def test_a_slip_among_them_is_refused_alone(leased):
    @leased.declare_typed_handler("renew", key="id")
    def renew(id: int): ...

    for id in (7, 8):
        renew.add(FUTURE, id)
    seven, eight = renew.task_info(id=7), renew.task_info(id=8)
    calls = [
        remove(seven, "renew"),
        remove("8", "renew"),
        move("8", 0, "renew"),
        get(eight, "renew"),
    ]
    removed, *slips, record = together(leased, calls)
    assert (removed, [*map(type, slips)], record.task_info) == (True, [InvalidValue] * 2, eight)


def test_each_move_is_recorded_under_the_name_of_its_caller(make):
    scheduler = make(history=10)
    scheduler.declare_handler("mail")
    scheduler.add_tasks(("mail", PAST, name) for name in ("Kim", "Lee"))

    async def request(name):
        with acting_as(name):
            await scheduler.aio.move_task("mail", FUTURE, name)

    async def main():
        await asyncio.gather(request("Kim"), request("Lee"))

    asyncio.run(main())
    assert sorted((each.by, each.task_info) for each in scheduler.list_actions()) == [
        ("Kim", "Kim"),
        ("Lee", "Lee"),
    ]
