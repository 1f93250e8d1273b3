"""A call on the whole queue misses no task, whatever states it passes through meanwhile."""

import itertools
import json
import random
from datetime import timedelta

import pytest
from click.testing import CliRunner

from antelope_scheduler import SchedulerError, current_task
from antelope_scheduler.cli import main
from antelope_scheduler.model import outcomes
from antelope_scheduler.store.admin import walk
from antelope_scheduler.store.bookmarks import FRONT, MAIN, Plan, Stretch
from antelope_scheduler.store.leases import Request, new_id

from ..support import KEY, PAST, until
from ..support.proxy import Proxy

LATER = 5 * 10**12
BEHIND = LATER + 1500  # in the second page, which a second look at the front does not read
TASKS = [str(n) for n in range(12)]


class Churn:
    """Keeps the tasks of `job` in existence, and moves each to another state at every step."""

    def __init__(self, scheduler, seed):
        self.scheduler, self.rng = scheduler, random.Random(seed)
        self.worker = scheduler._store.leases("churn", 99, 600)
        self.worker.set_handlers({b"job": None})
        self.leases = []
        scheduler.declare_handler("job")
        scheduler.add_tasks(("job", self.due(), info, {"of": info}) for info in TASKS)

    def due(self):
        """Among the other tasks, and too far off for a second look at what is due soon."""
        return LATER + self.rng.randrange(2500)

    def ending(self):
        return self.rng.choice(
            [
                outcomes.repeated(self.due()),
                outcomes.retry(2, self.due(), "E"),
                outcomes.failed(1, self.rng.randrange(9), "E"),
                outcomes.UNSTARTED,
            ]
        )

    def step(self, _request=None):
        for lease in self.leases:
            self.worker.settle(lease, {n: self.ending() for n in range(len(lease.members))})
        self.worker.flush()
        store, info = self.scheduler._store, self.rng.choice(TASKS)
        if at := store.link.call("ZSCORE", store.keys.failures, task := b"job:" + info.encode()):
            store.queue.take_failed([(float(at), task)], self.due())
        self.scheduler.move_task("job", self.due(), self.rng.choice(TASKS))
        plan = Plan([Stretch(MAIN, FRONT._replace(score=self.due()), 2 * LATER)])
        self.leases = [self.worker.claim(Request(new_id(), 4, plan, 2 * LATER)).lease]


@pytest.fixture(params=range(4))
def churn(request, leased, proxy, db):
    db.zadd(KEY, {f"other:{n}": LATER + n for n in range(2500)})
    churn = Churn(leased, request.param)
    proxy.before_request = churn.step
    yield churn
    proxy.before_request = lambda _: None


def test_remove_tasks_reaches_tasks_that_move_before_each_request(make, proxy, churn, leased):
    remover = make(proxy.url)
    remover.declare_handler("job")
    remover.remove_tasks("job")
    churn.step()
    assert [*leased.list_tasks("job")] == []


def test_export_has_each_task_once_with_its_data(proxy, churn):
    result = CliRunner().invoke(main, ["export", "--url", proxy.url])
    lines = [line for line in map(json.loads, result.stdout.splitlines()) if "data" in line]
    infos = [(line.get("member") or line["failed"]).rpartition(":")[2] for line in lines]
    assert sorted(infos, key=int) == TASKS
    assert [line["data"]["of"] for line in lines] == infos
    assert len(result.stdout.splitlines()) == 2500 + len(TASKS)


def test_tasks_that_keep_repeating_are_all_removed_over_a_slow_link(make, server, leased, db):
    rng = random.Random(3)
    leased.set_handler(
        "beat", lambda info: current_task().repeat(timedelta(seconds=rng.uniform(0, 0.05)))
    )
    leased.add_tasks(("beat", 0, str(n)) for n in range(200))
    leased.enable_listener(concurrency=4)
    with Proxy(server, 0.02) as slow:
        remover = make(slow.url)
        remover.declare_handler("beat")
        remover.remove_tasks("beat")
    assert leased.shutdown()
    assert db.keys() == []


def test_a_walk_begins_again_when_redis_has_forgotten_a_step(make, proxy, leased, db):
    leased.declare_handler("job")
    db.zadd(KEY, {f"other:{n}": LATER + n for n in range(2500)} | {"job:x": LATER + 9999})
    walks, requests = leased._store.keys.walks, itertools.count()

    def fail_over(request):
        """As if to a replica that has the walk's start, and on which the task lies further up."""
        if b"other:1999" in request and next(requests) == 0:
            [(walk_id, value)] = db.hgetall(walks).items()
            db.hset(walks, walk_id, value.split()[0] + b" 0")
            db.zadd(KEY, {"job:x": BEHIND})

    proxy.before_request = fail_over
    remover = make(proxy.url)
    remover.declare_handler("job")
    assert (remover.remove_tasks("job"), db.keys()) == (1, [KEY.encode()])


def test_a_walk_that_keeps_breaking_says_so(make, proxy, leased, db):
    proxy.before_request = lambda _: db.delete(leased._store.keys.walks)
    remover = make(proxy.url)
    remover.declare_handler("job")
    with pytest.raises(SchedulerError, match="may have missed tasks"):
        remover.remove_tasks("job")


def test_what_a_dead_caller_leaves_is_deleted(leased, db):
    store = leased._store
    leased.set_handler("job", lambda info: None)
    leased.add_task("job", PAST, "x")
    walk.Walk(store.link, store.keys, store.queue).__enter__()
    leased.move_task("job", 0, "x")
    [(walk_id, _)] = db.hgetall(store.keys.walks).items()
    assert db.zcard(store.keys.moved) == 1
    db.hset(store.keys.walks, walk_id, "1 0")  # Its deadline has passed.
    until(leased.run_tasks)
    assert db.keys() == []


def at_the_third_page(proxy, db, action):
    """Fill the queue with other tasks, and act when a walk has read two pages of them."""

    def before_request(request):
        if b"other:1999" in request:
            proxy.before_request = lambda _: None
            action()

    db.zadd(KEY, {f"other:{n}": LATER + n for n in range(2500)})
    proxy.before_request = before_request


@pytest.mark.parametrize("move", ["add", "retry"])
def test_a_task_that_is_put_behind_the_walk_is_removed(make, proxy, leased, db, move):
    remover = make(proxy.url)
    for each in (remover, leased):
        each.declare_handler("job")
    if move == "add":
        leased.add_task("job", 2 * LATER, "x")
        at_the_third_page(proxy, db, lambda: leased.add_task("job", BEHIND, "x"))
    else:
        db.zadd(leased._store.keys.failures, {"job:x": 1})
        take = leased._store.queue.take_failed
        at_the_third_page(proxy, db, lambda: take([(1, b"job:x")], BEHIND))
    assert remover.remove_tasks("job") == 1


def test_a_task_that_ends_before_its_data_is_read_is_not_exported_without(proxy, leased):
    def before_request(request):
        if b"job:x" in request:
            proxy.before_request = lambda _: None
            leased.run_tasks()

    leased.set_handler("job", lambda info: None)
    leased.add_tasks([("job", 0, "x", {"n": 1}), ("job", LATER, "y", {"n": 2})])
    proxy.before_request = before_request
    result = CliRunner().invoke(main, ["export", "--url", proxy.url])
    assert [json.loads(line)["member"] for line in result.stdout.splitlines()] == ["job:y"]


def test_a_member_that_has_moved_since_it_was_read_is_not_removed(scheduler, db):
    db.zadd(KEY, {"job:moved": 2, "RETRY-1:job:x": 1, "job:x": 5})
    members = [(1, b"job:moved"), (1, b"RETRY-1:job:x")]
    assert scheduler._store.queue.remove_members(members) == members[1:]
    assert db.zrange(KEY, 0, -1) == [b"job:moved", b"job:x"]


def test_export_has_a_running_task_whose_move_is_not_noted(proxy, leased, db):
    """As when a worker of release 0.2 has it, or the export reads a replica."""
    leased.declare_handler("job")
    leased.add_tasks(("job", LATER + n, str(n)) for n in range(2500))
    leased.add_task("job", 0, "running")
    worker = leased._store.leases("old", 1, 600)
    worker.set_handlers({b"job": None})
    lease = worker.claim(Request(new_id(), 1, Plan([Stretch(MAIN, FRONT, 9)]), 9)).lease

    def repeat_behind_the_walk(request):
        if b"ZRANK" in request and db.exists(leased._store.keys.claims):
            worker.settle(lease, {0: outcomes.repeated(LATER - 1)})
            worker.flush()
            db.delete(leased._store.keys.moved)

    proxy.before_request = repeat_behind_the_walk
    result = CliRunner().invoke(main, ["export", "--url", proxy.url])
    assert f'{{"member": "job:running", "score": {LATER - 1}}}' in result.stdout


def test_remove_tasks_takes_a_high_retry_that_is_in_no_index(scheduler, db):
    """Plain mode leaves one if it dies between its two writes."""
    db.zadd(KEY, {"RETRY-7:job:x": LATER})
    scheduler.declare_handler("job")
    assert (scheduler.remove_tasks("job"), db.keys()) == (1, [])
