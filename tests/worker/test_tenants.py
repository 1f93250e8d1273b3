"""Limits with `by`, and holds."""

import json
import random
from collections import Counter, defaultdict
from datetime import timedelta

import pytest
from click.testing import CliRunner
from freezegun import freeze_time

from antelope_scheduler import InvalidValue, Limit, Postpone, Scheduler
from antelope_scheduler.cli import main
from antelope_scheduler.worker.inbox import Look

from ..support import KEY, PAST, PATIENCE, Calls, now_ms, until

NO_POLLING = {"poll_interval": 600, "maintenance_interval": 600}
ONE_EACH = Limit("api", concurrency=1, by="tenant")
HOURLY = Limit("api", rate=1, per=3600, by="tenant")
HOUR = timedelta(hours=1)


def info(tenant, n=0, padding=0):
    return json.dumps({"pad": "x" * padding, "n": f"{n:06}", "tenant": tenant})


def tenants(infos):
    return [json.loads(each)["tenant"] for each in infos]


def in_redis(db):
    """All the text in the keys beside the queue."""
    read = {b"hash": db.hgetall, b"zset": lambda key: db.zrange(key, 0, -1), b"string": db.get}
    return repr([read[db.type(key)](key) for key in db.scan_iter() if key != KEY.encode()])


@pytest.fixture(params=["server", "fakeredis"])
def either(request, make, fake_db):
    return make() if request.param == "server" else make(client=fake_db)


@pytest.mark.parametrize("by", ["", 'a"b', "a\\b", "a\n", 5, ["tenant"]])
def test_a_bad_field_is_refused(by):
    with pytest.raises(InvalidValue, match=r"^by "):
        Limit(concurrency=1, by=by)


def test_a_typed_handler_needs_the_field_in_its_key(leased, calls):
    def hook(tenant: int, n: int):
        calls((tenant, n))

    for key in ("n", ["n"]):
        with pytest.raises(InvalidValue, match="goes by 'tenant', which is not in its key"):
            leased.typed_handler("hook", key=key, limit=HOURLY)(hook)
    typed = leased.typed_handler("hook", key=["n", "tenant"], limit=HOURLY)(hook)
    leased.add_tasks(typed.as_task(PAST + n, n % 2, n) for n in range(4))
    assert (leased.run_tasks(), sorted(calls)) == (2, [(0, 0), (1, 1)])


def test_plain_mode_refuses_it_and_handlers_must_agree_on_it():
    with pytest.raises(InvalidValue, match="plain mode"):
        Scheduler(atomic_claim=False).set_handler("hook", print, limit=ONE_EACH)
    (scheduler := Scheduler()).set_handler("hook", print, limit=ONE_EACH)
    with pytest.raises(InvalidValue, match="differs"):
        scheduler.set_handler("mail", print, limit=Limit("api", concurrency=1, by="user"))


# Each line has the spellings of one value.
SPELLINGS = [
    ['{"t.é":7}', '{"t.é":"7"}', '{ "t.é" : 7 }', '{"t.\\u00e9": 7.0}', '{"a":{"t.é":8},"t.é":7}'],
    ['{"t.é":8}', '{"a":"{","t.é":8,"b":{"t.é":7}}', '{"a\\"t.é":7,"t.é":8}', '{"a":[1],"t.é":8}'],
    ['{"t.é":9007199254740992}', '{"t.é" :9007199254740992}', '{"t.é":"9007199254740992"}'],
    ['{"t.é":9007199254740993}', '{"a":{"b":":1,"},"t.é" : 9007199254740993 }'],
    ['{"t.é":"é/"}', '{"t.é":"\\u00e9\\/"}'],
    ['{"t.é":""}', '{"a":{},"t.é":""}'],
    ['{"t.é":9}', '{"a":{},"t.é":9,"b":{"t.é":7}}', '{"a":[{"t.é":7}],"t.é":9,"b":"}"}'],
    ['{"t.é":-1}', '{"t.é":-1e0}'],
    ['{"t.é":1.5}', '{"t.é":"1.5"}'],
    ['{"t.é":true}', '{"t.é": true}'],
    ["", "7", "{", "{}", '[{"t.é":1}]', '{"t.é":null}', '{"t.é":[1]}', '{"a":{"t.é":1}}', "null"],
]


def test_each_value_has_one_allowance_however_it_is_spelled(either, calls, caplog):
    for name in "ab":
        either.set_handler(name, calls, limit=Limit("api", rate=1, per=3600, by="t.é"))
    for infos, allowances in [
        *((spellings, 1) for spellings in SPELLINGS),
        ([spellings[0] for spellings in SPELLINGS], len(SPELLINGS)),
    ]:
        either.add_tasks(("ab"[n % 2], PAST + n, each) for n, each in enumerate(infos))
        assert either.run_tasks() == allowances, infos
        keys = either._store.keys
        either._store.link.call("DEL", keys.queue, keys.starts, keys.start_totals)
    assert caplog.text.count("Limit 'api' has tasks whose info is no JSON object") == 1


@pytest.mark.parametrize("noisy", [1, 20])
def test_nobody_waits_for_the_backlog_of_noisy_tenants(leased, calls, noisy):
    def hook(text):
        if not calls:  # The only slot is busy, and the worker reads on meanwhile.
            [runtime] = leased._workers.running()
            until(lambda: not runtime._dispatcher.claimer._bookmarks.looks_ahead)
        calls(json.loads(text)["tenant"])
        if len(calls) == 5 * noisy:
            leased.pause()

    leased.set_handler("hook", hook, limit=Limit(concurrency=1, by="tenant"))
    leased.set_handler("other", calls)
    leased.add_tasks(("hook", PAST + n // 100, info(n % noisy, n)) for n in range(20_000))
    leased.add_tasks([("hook", PAST + 200, info("quiet")), ("other", PAST + 201, "other")])
    leased.run_tasks()
    assert {"quiet", "other"} <= {*calls[:5]} and {*range(noisy)} <= {*calls}


@pytest.mark.parametrize(
    ("count", "step", "padding"),
    [
        (200, 0, 0),
        (200, 0.2, 0),
        pytest.param(2000, 0, 0, marks=pytest.mark.slow),
        pytest.param(100, 0, 20_000, marks=pytest.mark.slow),
    ],
)
def test_a_tenants_tasks_run_in_due_order_on_several_workers(make, calls, db, count, step, padding):
    rng, running, overlaps = random.Random(count), Counter(), []

    def hook(text):
        running[tenant := json.loads(text)["tenant"]] += 1
        overlaps.append(running[tenant])
        calls(text)
        running[tenant] -= 1

    workers = [make() for _ in range(3)]
    tasks = [
        ("hook", PAST + int(n * step), info(int(rng.paretovariate(0.7)), n, padding))
        for n in range(count)
    ]
    for each in workers:
        each.set_handler("hook", hook, limit=ONE_EACH)
    workers[0].add_tasks(tasks)
    for each in workers:
        each.enable_listener(concurrency=3, **NO_POLLING)
    calls.wait(count)
    by_tenant = defaultdict(list)
    for text in calls:
        by_tenant[json.loads(text)["tenant"]].append(text)
    assert len({*calls}) == count and max(overlaps) == 1
    assert all(texts == sorted(texts) for texts in by_tenant.values())
    for each in workers:
        each.shutdown()
    workers[0].run_tasks()
    assert db.keys() == []


def test_a_tenants_tasks_are_not_claimed_ahead(leased, db, calls):
    leased.set_handler("hook", lambda _: calls(db.zcard(KEY)), limit=ONE_EACH)
    leased.add_tasks(("hook", PAST, info("a", n)) for n in range(30))
    leased.run_tasks()
    assert calls == list(range(29, -1, -1))


def test_no_task_starts_before_its_time(leased):
    early = Calls()
    leased.set_handler("hook", lambda x: early(now_ms() < int(json.loads(x)["n"])), limit=ONE_EACH)
    leased.enable_listener(concurrency=4)
    first = int(now_ms()) + 50
    leased.add_tasks(("hook", due, info(due, due)) for due in range(first, first + 150, 5))
    assert not any(early.wait(30))


def test_a_busy_worker_that_starts_over_sorts_the_tasks_again(leased, gate):
    leased.set_handler("hook", gate, limit=ONE_EACH)
    leased.add_tasks(("hook", PAST + n, info("a", n)) for n in range(2))
    leased.enable_listener(**NO_POLLING)
    gate.entered.wait(1)
    [runtime] = leased._workers.running()
    claimer = runtime._dispatcher.claimer
    before = claimer._bookmarks
    runtime._dispatcher.inbox.tell(Look.EVERYWHERE)
    until(lambda: claimer._bookmarks is not before and claimer._bookmarks._lanes)


def test_a_task_that_is_added_before_its_tenants_others_goes_first(leased, gate, calls):
    leased.set_handler("other", calls)
    leased.set_handler("hook", gate, limit=ONE_EACH)
    leased.add_tasks([("hook", PAST, info("a", 0)), ("hook", PAST + 9, info("a", 9))])
    leased.enable_listener(concurrency=2, **NO_POLLING)
    gate.entered.wait(1)
    for n in range(1, 4):  # Meanwhile the worker comes to rest.
        leased.add_task("other", 0, str(n))
        until(lambda n=n: len(calls) == n and leased.stats().running == 1)
    leased._store.link.call("ZADD", KEY, PAST - 1, "hook:" + info("a", 5))  # with no wake-up
    gate.open()
    assert gate.entered.wait(3) == [info("a", n) for n in (0, 5, 9)]


def test_the_lanes_and_a_plain_backlog_take_turns(leased, calls):
    leased.set_handler("hook", lambda _: calls("hook"), limit=ONE_EACH)
    leased.set_handler("plain", lambda _: calls("plain"), limit=Limit(rate=10**6))
    leased.add_tasks(("hook", PAST, info("a", n)) for n in range(50))
    leased.add_tasks(("plain", PAST + 1, str(n)) for n in range(20_000))
    assert leased.run_tasks() == 20_050
    assert "plain" in calls[:3] and calls[:-1000].count("hook") > 2


def test_a_pause_keeps_the_order_and_holds_up_no_other_handler(leased, calls):
    def run(text):
        calls(text)
        leased.resume("hook")

    for name in ("hook", "mail"):
        leased.set_handler(name, run, limit=Limit("api", concurrency=1, rate=4, by="tenant"))
    leased.pause("hook")
    leased.add_tasks(("hook", PAST - 1, info("noisy", n)) for n in range(8000))
    leased.add_tasks((("hook", "mail")[n % 2], PAST + n, info("a", n)) for n in range(4))
    leased.enable_listener(**NO_POLLING)
    until(lambda: tenants(calls).count("a") == 4)
    assert [text for text in calls if '"a"' in text] == [info("a", n) for n in (1, 0, 2, 3)]


def test_a_task_does_not_run_beside_itself_or_hold_up_its_tenant(leased, gate):
    leased.set_handler("hook", gate, limit=Limit(concurrency=3, by="tenant"))
    leased.add_task("hook", PAST, info("a", 0))
    leased.enable_listener(concurrency=3, **NO_POLLING)
    gate.entered.wait(1)
    leased.add_tasks([("hook", PAST + 1, info("a", 0)), ("hook", PAST + 2, info("a", 1))])
    assert gate.entered.wait(2) == [info("a", 0), info("a", 1)]
    gate.open()
    assert gate.entered.wait(3)[2] == info("a", 0)


@pytest.mark.parametrize("crashes", [2, 3])
def test_a_task_that_has_been_in_crashes_still_runs(leased, calls, db, crashes):
    leased.set_handler("hook", calls, limit=ONE_EACH)
    leased.add_tasks(("hook", PAST + n, info(n % 2, n)) for n in range(10))
    db.zadd(leased._store.keys.suspects, {"hook:" + info(n % 2, n): crashes for n in range(3, 10)})
    assert leased.run_tasks() == len({*calls}) == 10


def test_a_place_among_tied_tasks_is_found_though_its_task_has_gone(leased, server, calls):
    leased.set_handler("hook", calls, limit=ONE_EACH)
    server.db.zadd(KEY, {f"foreign:{n}": PAST for n in range(5000)})
    leased.add_tasks(("hook", PAST, info(n, n)) for n in range(30))
    server.db.config_resetstat()
    assert leased.run_tasks() == 30
    assert server.calls()["zrange"] < 600  # Each pass over the ties takes about 100.


def test_idle_values_leave_nothing_behind_and_none_is_stored_as_text(leased, db, calls):
    leased.set_handler("hook", calls, limit=Limit(rate=1, per=0.2, by="tenant"))
    leased.add_tasks(("hook", PAST + n, info(f"kim{n % 500}", n)) for n in range(1000))
    leased.add_task("hook", HOUR, info("later"))
    leased.run_tasks()
    assert len(calls) >= 500 and "kim" not in in_redis(db)
    leased.remove_tasks("hook", match="kim")
    until(lambda: leased._store.queue.tidy() or db.keys() == [KEY.encode()])


def banning(calls, seconds=3600):
    def hook(text):
        calls(text)
        if calls.count(text) == 1 and json.loads(text)["n"] == "000000":
            raise Postpone(timedelta(seconds=seconds), hold_limit=True)

    return hook


@pytest.mark.parametrize("by", ["tenant", None])
def test_a_hold_stops_the_allowance_until_its_time(make, fake_db, calls, by):
    def new_worker():
        scheduler = make(client=fake_db)
        for name in ("hook", "mail"):
            scheduler.set_handler(name, banning(calls), limit=Limit("api", concurrency=1, by=by))
        return scheduler

    with freeze_time() as clock:
        new_worker().add_task("hook", 0, info("a", 0))
        assert new_worker().run_tasks() == 1
        new_worker().add_tasks([("mail", 0, info("a", 1)), ("hook", 0, info("b", 1))])
        clock.tick(3599)
        assert new_worker().run_tasks() == (1 if by else 0)
        clock.tick(2)
        assert new_worker().run_tasks() == (2 if by else 3)
        assert fake_db.keys() == []


@pytest.mark.parametrize("by", ["tenant", None])
@pytest.mark.parametrize("ended_by", ["time", "resume"])
def test_a_worker_goes_on_when_a_hold_ends(leased, make, calls, by, ended_by):
    limit, operator = Limit("api", concurrency=1, by=by), make()
    leased.set_handler("hook", banning(calls, 0.05 if ended_by == "time" else 3600), limit=limit)
    leased.set_handler("mail", calls, limit=limit)
    leased.add_tasks(("hook", PAST + n, info("a", n)) for n in range(2))
    leased.enable_listener(**NO_POLLING)
    if ended_by == "resume":
        until(operator._store.views.holds)
        operator.pause("mail")
        for name in ("mail", "unrelated", None):
            operator.resume(name)
        assert operator._store.views.holds() and len(calls) == 1
        operator.resume("mail")
    assert calls.wait(2)[1] == info("a", 1)


def test_the_later_of_two_holds_counts(leased, gate):
    def hook(text):
        if json.loads(text)["n"] == "000001":
            gate(text)
        raise Postpone(4e12 - int(json.loads(text)["n"]), hold_limit=True)

    leased.set_handler("hook", hook, limit=Limit(concurrency=2, by="tenant"))
    leased.add_tasks(("hook", PAST - n, info("a", n)) for n in range(2))
    leased.enable_listener(concurrency=2)
    until(leased._store.views.holds)
    gate.open()
    until(lambda: leased.stats().running == 0)
    assert [hold.ends_at for hold in leased._store.views.holds()] == [4e12]


def test_the_command_ends_a_hold_though_no_worker_is_running(leased, server, calls):
    leased.set_handler("hook", banning(calls), limit=ONE_EACH)
    leased.add_tasks(("hook", PAST + n, info("a", n)) for n in range(2))
    assert leased.run_tasks() == 1
    result = CliRunner().invoke(main, ["resume", "hook", "--url", server.url])
    assert (result.output, leased.run_tasks()) == ("Holds that have ended: 1.\n", 1)


def test_a_hold_with_no_limit_fails_the_attempt(scheduler, calls):
    scheduler.set_handler("hook", banning(calls), retries=0)
    scheduler.add_task("hook", 0, info("a"))
    scheduler.run_tasks()
    [task] = scheduler.list_tasks(state="failed")
    assert "hold_limit=True needs a limit, and handler 'hook' has none" in task.error


@pytest.mark.parametrize("wanted", [{"where": {"tenant": "O'Kim"}}, {"match": "O'Kim"}])
def test_forget_reaches_a_held_value(leased, db, calls, wanted):
    leased.set_handler("hook", banning(calls), limit=HOURLY)
    leased.add_tasks(("hook", 0, info(tenant)) for tenant in ("O'Kim", "Lee"))
    leased.run_tasks()
    db.zadd(leased._store.keys.put_back, {"hook:" + info("O'Kim"): 1})
    assert "Kim" in in_redis(db)
    leased.forget(**wanted)
    assert "Kim" not in in_redis(db) and "Lee" in in_redis(db)


def test_status_counts_all_values_and_shows_the_holds(leased, server, gate, caplog):
    caplog.set_level("DEBUG")
    leased.set_handler("hook", banning(Calls()), limit=ONE_EACH)
    leased.set_handler("slow", gate, limit=ONE_EACH)
    leased.add_tasks([("hook", 0, info("kim")), *(("slow", 1, info(n % 2, n)) for n in range(6))])
    leased.enable_listener(concurrency=5)
    gate.entered.wait(2)
    until(leased._store.views.holds)

    def status(*options):
        return CliRunner().invoke(main, ["status", "--url", server.url, *options]).output

    report = json.loads(status("--json"))
    [use], [hold] = report["limits"], report["holds"]
    assert (use["running"], use["reached"], use["limit"]["by"]) == (2, True, "tenant")
    assert (hold["limit_name"], hold["value"]) == ("api", '{"tenant":"kim"}')
    text = " ".join(status().split())
    assert "2 running, at most 1 at once for each tenant" in text
    assert 'limit api for {"tenant":"kim"} until' in text
    assert "kim" not in caplog.text


@pytest.mark.slow
def test_the_last_release_works_beside_values_and_holds(leased, processes, old, gate, db):
    leased.set_handler("hook", banning(Calls()), limit=HOURLY)
    leased.set_handler("slow", gate, limit=Limit(concurrency=1, by="tenant"))
    leased.set_handler("mail", print, limit=Limit(rate=5))
    leased.add_tasks([("hook", 0, info("a")), ("slow", 0, info("a")), ("slow", 1, info("a", 1))])
    leased.enable_listener(concurrency=2, lease=600)
    until(lambda: gate.entered and leased._store.views.holds())
    code = """
        from antelope_scheduler.cli import main
        assert s.__version__ == "0.3.0"
        main(["status"], standalone_mode=False)
        assert [*s.list_workers()[0].limits] == ["mail"]
        s.set_handler("old", note, limit=s.Limit("api", rate=5))
        s.add_task("old", 0, "ran")
        s.run_tasks()
    """
    assert processes.start(code, cwd=old).wait(PATIENCE) == 0
    assert processes.notes() == ["ran"]
