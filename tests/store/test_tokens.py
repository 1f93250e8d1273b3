"""A change that comes with a token is made once, however often and however late it is sent."""

import random

import pytest
import redis

from antelope_scheduler import Schedule, Skip
from antelope_scheduler.api.adding import one as checked_add
from antelope_scheduler.schedules.control import ScheduleChange
from antelope_scheduler.store.queue import Change
from antelope_scheduler.store.scripts import MOST_WORDS, Scripts

from ..support import KEY, PAST
from ..support.outbox import adding, moving, removing, send
from ..support.servers import cluster

TOKENS = f"{{{KEY}}}:tokens"


@pytest.fixture(params=["real", "fake"])
def queue(request, make, fake_db):
    return make() if request.param == "real" else make(client=fake_db)


def waiting(queue):
    return {t.task_info: (t.due_at.timestamp() * 1000 - PAST, t.data) for t in queue.list_tasks()}


def test_overlapping_deliveries_do_what_the_calls_would_have_done(queue, make):
    rng, direct, rows = random.Random(1), make(key="direct"), []
    direct.declare_handler("job")
    for n in range(150):
        info, due = str(rng.randrange(6)), PAST + 1000 * rng.randrange(50)
        match rng.choice(["add", "add", "keep", "data", "move", "remove"]):
            case "move":
                direct.move_task("job", due, info)
                change = moving(f"job:{info}", due)
            case "remove":
                direct.remove_task("job", info)
                change = removing(f"job:{info}")
            case kind:
                options = {"replace": kind != "keep", "data": {"n": n} if kind == "data" else None}
                direct.add_task("job", due, info, **options)
                change = checked_add(direct, "job", due, info, **options)
        rows.append((b"%d" % n, change))
        if n % 15 == 14:
            send(queue, dict(rows[rng.randrange(n - 13) :]))
            late = rng.randrange(n)
            assert send(queue, dict(rows[late : late + 5])) == []
            assert waiting(queue) == waiting(direct)


def test_a_change_of_a_schedule_is_made_once(queue):
    def apply(token, cron):
        schedule = cron and Schedule("digest", cron, "job", missed=Skip())
        queue._schedules.apply(queue._store, ScheduleChange("digest", schedule), token)
        return (record := queue.get_schedule("digest")) and record.cron

    assert apply(b"0", None) is None
    assert apply(b"1", "0 1 * * *") == apply(b"0", None) == "0 1 * * *"
    assert apply(b"2", "0 2 * * *") == apply(b"1", "0 1 * * *") == "0 2 * * *"
    assert apply(b"3", None) is apply(b"2", "0 2 * * *") is None


def test_a_claimed_task_is_moved_only_if_it_can_be_withdrawn(leased, gate):
    leased.set_handler("job", gate)
    leased.add_task("job", PAST, "a")
    leased.enable_listener()
    gate.entered.wait(1)
    later = 4 * PAST
    rows = {b"1": adding("job:b", later), b"2": moving("job:a", later), b"3": removing("job:b")}
    assert send(leased, rows) == [rows[b"1"], rows[b"3"]]
    assert send(leased, {b"4": rows[b"2"]}, lambda ticket: True) == [rows[b"2"]]
    gate.open()


def test_no_script_has_too_many_words(leased, monkeypatch):
    sizes, command = [], Scripts.command
    monkeypatch.setattr(Scripts, "command", lambda *a: sizes.append(len(c := command(*a))) or c)
    with_data = [
        Change("add", "always", [(PAST, b"a:%d" % n)], data={0: b"{}"}) for n in range(600)
    ]
    mixed = [each for n in range(200) for each in (with_data[n], moving("a:1", PAST))]
    whole = Change.merged(with_data[:500])
    send(leased, {b"%d" % n: change for n, change in enumerate([*with_data, *mixed, whole, whole])})
    assert leased.stats().waiting == 600 and max(sizes) <= MOST_WORDS


def test_a_step_that_fails_ends_the_delivery_and_keeps_no_token(make, own):
    queue = make(own.url)
    send(queue, {b"0": adding("job:old", PAST)})
    own.db.config_set("maxmemory", 1)
    send(queue, {b"1": removing("job:old"), b"2": removing("job:absent")})
    send(queue, {b"3": removing("job:absent")})
    rows = {b"3": removing("job:absent"), b"4": adding("job:a", PAST), b"5": adding("job:b", PAST)}
    with pytest.raises(redis.ResponseError, match="maxmemory"):
        send(queue, rows)
    own.db.config_set("maxmemory", 0)
    send(queue, rows)
    assert waiting(queue).keys() == {"a", "b"}


def test_a_full_redis_takes_the_removal_of_a_schedule_once(make, own):
    queue, schedule = make(own.url), Schedule("daily", "@daily", "job", missed=Skip())
    queue.declare_handler("job")
    queue.save_schedule(schedule)

    def remove(token):
        return queue._schedules.apply(queue._store, ScheduleChange("daily", None), token)

    own.db.config_set("maxmemory", 1)
    assert [remove(b"1"), remove(b"1"), remove(b"2")] == [True, False, False]
    own.db.config_set("maxmemory", 0)
    queue.save_schedule(schedule)
    assert [remove(b"1"), remove(b"2")] == [False, False]


def test_tokens_have_no_expiry_and_are_dropped_after_an_hour(leased, db):
    send(leased, {b"new": adding("job:a", PAST)})
    now = db.zscore(TOKENS, "new")
    db.zadd(TOKENS, {f"old-{n}": now - 3_601_000 for n in range(4500)} | {"edge": now - 3_500_000})
    assert send(leased, {b"old-7": adding("job:b", PAST)}) == []  # This renews it.
    leased._store.steps.drop_lapsed_tokens()
    assert (db.ttl(TOKENS), set(db.zrange(TOKENS, 0, -1))) == (-1, {b"new", b"edge", b"old-7"})


@pytest.mark.slow
def test_tokens_work_on_a_cluster(make):
    with cluster() as nodes, redis.RedisCluster("127.0.0.1", nodes[0].port) as client:
        queue = make(client=client)
        rows = {b"1": adding("job:a", PAST), b"2": moving("job:a", PAST + 1000)}
        assert len(send(queue, rows)) == 2 and send(queue, rows) == []
        change = ScheduleChange("digest", Schedule("digest", "0 1 * * *", "job", missed=Skip()))
        assert queue._schedules.apply(queue._store, change, b"3")
        queue.remove_schedule("digest")
        assert not queue._schedules.apply(queue._store, change, b"3")
        queue._store.steps.drop_lapsed_tokens()
        assert waiting(queue) == {"a": (1000, None)}
        queue.shutdown()
