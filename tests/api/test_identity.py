"""One task, one identity: it can be reached whether it waits, is claimed or runs."""

import pytest

from antelope_scheduler import current_task

from ..support import KEY, PAST, Calls, fail, until
from ..support.leases import claim_and_die
from ..support.proxy import Proxy

NO_POLLING = {"poll_interval": 600, "maintenance_interval": 600}
LATER = 5 * 10**12


def queue(db):
    return {m.decode(): score for m, score in db.zrange(KEY, 0, -1, withscores=True)}


def remove_from_another_process(processes, name, info):
    code = f"s.declare_handler({name!r}); note(s.remove_task({name!r}, {info!r}))"
    assert processes.run(code) == (0, "")
    return processes.notes()[-1]


@pytest.mark.parametrize("how", ["remove", "move", "move_task", "move through another scheduler"])
@pytest.mark.parametrize("start", ["enable_listener", "run_tasks"])
def test_a_task_that_its_neighbour_cancels_does_not_run(leased, make, calls, db, how, start):
    other, answers = make(), Calls()
    other.declare_handler("expire")

    @leased.handler("paid")
    def paid(info):
        if how == "remove":
            answers(leased.remove_task("expire", info))
        elif how == "move_task":
            answers(leased.move_task("expire", LATER, info))
        else:
            answers((leased if how == "move" else other).add_task("expire", LATER, info))

    leased.set_handler("expire", calls)
    leased.add_tasks((("paid", "expire")[n % 2], PAST + n, str(n // 2)) for n in range(2000))
    getattr(leased, start)()
    answers.wait(1000)
    until(lambda: leased.stats().running == leased.stats().due == 0)
    assert (calls, set(answers)) == ([], {True})
    assert queue(db) == ({} if how == "remove" else {f"expire:{n}": LATER for n in range(1000)})


def test_an_add_that_may_not_move_a_claimed_task_leaves_one_run(leased, calls, db):
    @leased.handler("mail")
    def send(info):
        calls(int(info))
        if int(info) % 100 == 50:
            leased.add_task("mail", LATER, str(int(info) + 1), replace=False)

    leased.add_tasks(("mail", PAST + n, str(n)) for n in range(1000))
    leased.run_tasks()
    assert (sorted(calls), db.keys()) == (list(range(1000)), [])


@pytest.mark.parametrize("then", ["add_task", "move_task"])
def test_what_follows_such_an_add_is_not_undone_with_it(leased, calls, db, then):
    @leased.handler("mail")
    def send(info):
        calls(int(info))
        if int(info) % 100 == 50:
            leased.add_task("mail", LATER, str(int(info) + 1), replace=False)
            getattr(leased, then)("mail", LATER, str(int(info) + 1))

    leased.add_tasks(("mail", PAST + n, str(n)) for n in range(1000))
    leased.run_tasks()
    assert sorted(calls) == [n for n in range(1000) if n % 100 != 51]
    assert queue(db) == {f"mail:{n}": LATER for n in range(51, 1000, 100)}


def test_move_task_moves_a_claimed_retry_and_not_the_next_run(leased, calls, db):
    leased.set_handler("paid", lambda info: leased.move_task("expire", LATER, info))
    leased.set_handler("expire", calls)
    db.zadd(KEY, {f"paid:{n}": PAST + 2 * n for n in range(100)})
    db.zadd(KEY, {f"RETRY-2:expire:{n}": PAST + 2 * n + 1 for n in range(100)})
    db.zadd(KEY, next_runs := {f"expire:{n}": LATER + 1 for n in range(100)})
    leased.run_tasks()
    assert calls == []
    assert queue(db) == next_runs | {f"RETRY-2:expire:{n}": LATER for n in range(100)}


def test_a_task_removed_from_elsewhere_is_told_and_not_retried(leased, processes, calls, db):
    @leased.handler("mail", wait=0)
    def send(info):
        calls("started")
        until(lambda: current_task().cancelled)
        calls("cancelled")
        raise RuntimeError

    leased.add_task("mail", 0, "x")
    leased.enable_listener()
    calls.wait(1)
    assert remove_from_another_process(processes, "mail", "x") == "False"
    calls.wait(2)
    assert leased.shutdown()
    assert (calls, db.keys()) == (["started", "cancelled"], [])


@pytest.mark.parametrize("count", [3, 2000], ids=["records", "bulk"])
def test_a_dead_workers_tasks_can_be_removed(leased, calls, db, count):
    leased.set_handler("mail", calls)
    leased.add_tasks(("mail", PAST + n, str(n)) for n in range(count))
    assert len(claim_and_die(leased, "mail", count)) == count
    for n in range(1, count):
        leased.remove_task("mail", str(n))
    until(leased.run_tasks)
    assert (calls, db.keys()) == (["0"], [])


def test_a_task_removed_while_its_claim_is_held_up_does_not_start(make, server, processes, calls):
    with Proxy(server) as proxy:
        scheduler = make(proxy.url)
        scheduler.set_handler("mail", calls)
        scheduler.add_task("mail", 0, "x")

        def remove_first(reply):
            # Redis 6.2 sends a reply in pieces, so only one of its words can be looked for.
            if b"main:" in reply and not processes.notes():
                remove_from_another_process(processes, "mail", "x")

        proxy.before_reply = remove_first
        assert scheduler.run_tasks() == 0
    assert (calls, processes.notes()) == ([], ["False"])


@pytest.mark.parametrize("include_retries", [True, False])
def test_remove_work_add_keeps_its_retries(leased, make, gate, db, include_retries):
    @leased.handler("mail", wait=600)
    def send(info):
        if include_retries:
            leased.remove_task("mail", info)
        gate(info)
        assert not current_task().cancelled
        leased.add_task("mail", LATER, info)
        raise RuntimeError

    leased.add_task("mail", 0, "x")
    leased.enable_listener()
    gate.entered.wait(1)
    assert not leased.remove_task("mail", "x", include_retries=False)
    gate.open()
    assert leased.shutdown()
    assert list(queue(db)) == ["RETRY-1:mail:x", "mail:x"]


def test_a_handler_that_books_its_next_run_and_is_killed_runs_again(processes, leased, calls, db):
    leased.set_handler("renew", lambda info: calls((current_task().attempt, current_task().due_at)))
    leased.add_task("renew", PAST + 1000, "x")
    processes.run(f"""
        s.set_handler("renew", lambda info: (s.add_task("renew", {LATER}, info), os._exit(9)))
        s.Worker(lease=0.05).run_once()
    """)
    until(leased.run_tasks)
    assert [(attempt, due_at.timestamp()) for attempt, due_at in calls] == [(1, 10**9 + 1)]
    assert queue(db) == {"renew:x": LATER}


def test_a_handler_that_books_its_next_run_and_outlasts_a_drain_runs_again(leased, gate, db):
    @leased.handler("renew")
    def renew(info):
        leased.add_task("renew", LATER, info)
        gate(info)
        assert current_task().cancelled  # It heeds the drain, and leaves its work undone.

    leased.add_task("renew", 1, "x")
    leased.enable_listener()
    gate.entered.wait(1)
    leased.shutdown(0)
    gate.open()
    until(lambda: not leased._supervisor.running())
    assert queue(db) == {"RETRY-0:renew:x": 1, "renew:x": LATER}
    assert leased.remove_task("renew", "x")
    assert db.keys() == []


@pytest.mark.parametrize("retry", ["RETRY-1", "RETRY-12"])
def test_adding_moves_a_waiting_retry(fake, fake_db, retry):
    fake.set_handler("mail", fail, retries=20, wait=600)
    fake_db.zadd(KEY, {f"RETRY-{int(retry[6:]) - 1}:mail:x": 0})
    fake.run_tasks()
    assert not fake.add_task("mail", LATER, "x", replace=False)
    assert list(queue(fake_db)) == [f"{retry}:mail:x"]
    assert fake.add_task("mail", LATER, "x")
    assert (queue(fake_db), fake_db.keys()) == ({"mail:x": LATER}, [KEY.encode()])
    assert not fake.add_task("mail", LATER, "x")

    fake_db.zadd(KEY, {"RETRY-2:mail:x": 7})
    assert fake.add_task("mail", 9, "x")
    assert queue(fake_db) == {"RETRY-2:mail:x": 7, "mail:x": 9}


@pytest.mark.parametrize("adder", ["python", "node"])
def test_a_task_never_runs_beside_itself(make, gate, calls, db, adder):
    workers = [make(), make()]
    for each in workers:
        each.set_handler("sync", gate)
        each.set_handler("other", calls)
        each.enable_listener(concurrency=4, **NO_POLLING)
    for n in range(1, 6):
        if adder == "python":
            workers[0].add_task("sync", n, "x")
        else:
            db.zadd(KEY, {"sync:x": n, "RETRY-1:sync:x": n} if n > 1 else {"sync:x": n})
        workers[0].add_task("other", 9, str(n))  # it is behind the twin, and not held up
        calls.wait(n)
        gate.entered.wait(1)
    assert (gate.entered, queue(db)["sync:x"]) == (["x"], 5)
    gate.open()
    gate.entered.wait(2 + (adder == "node"))
    until(lambda: not db.exists(KEY))


def test_a_twin_starts_when_another_worker_ends_the_first_and_stops(make, gate, calls, db):
    first, second = make(), make()
    first.set_handler("sync", gate)
    second.set_handler("sync", calls)
    second.set_handler("other", calls)
    first.add_task("sync", 0, "x")
    first.enable_listener()
    gate.entered.wait(1)
    first.disable_listener()
    second.add_tasks([("sync", 1, "x"), ("other", 2, "behind it")])
    second.enable_listener(**NO_POLLING)
    calls.wait(1)
    gate.open()
    assert calls.wait(2) == ["behind it", "x"]


def test_due_times_are_exact_in_a_batch_and_after_it_turns_slow(leased, gate, db):
    dues, seen = {f"mail:{n}": 1.7e12 + n**1.5 / 8 for n in range(9000)}, []

    @leased.handler("mail")
    def send(info):
        if info == "6000":
            seen.append(current_task().due_at.timestamp() * 1000)
            gate(info)

    db.zadd(KEY, dues)
    leased.enable_listener()
    gate.entered.wait(1)
    until(lambda: leased.stats().running == 1)
    assert queue(db) == dict(list(dues.items())[6001:])
    assert seen == [pytest.approx(dues["mail:6000"], abs=0.001)]
    gate.open()
