"""The history of who changed tasks, and the changes that an operator makes."""

import asyncio
import os
from datetime import UTC, datetime, timedelta

import pytest

from antelope_scheduler import InvalidValue, acting_as
from antelope_scheduler.admin import Admin

from ..support import KEY, PAST, fail, until
from ..support.servers import Server

LATER = 5 * 10**12


@pytest.fixture
def keeping(make, atomic):
    scheduler = make(history=5, atomic_claim=atomic)
    scheduler.set_handler("mail", fail, retries=0)
    return scheduler


def done(scheduler, *arguments, **conditions):
    found = scheduler.list_actions(*arguments, **conditions)
    return [(each.action, each.count, each.task_info or each.filter) for each in found]


def test_each_change_is_one_entry_and_attempts_stay_apart(keeping):
    keeping.add_tasks(("mail", 0, f"bad{n}") for n in range(3))
    keeping.run_tasks()
    keeping.add_tasks(("mail", LATER, f'{{"u":{n % 2},"n":{n}}}') for n in range(4))
    keeping.add_task("mail", LATER, "one")
    keeping.move_task("mail", LATER + 1, "one")
    keeping.remove_task("mail", "one")
    keeping.remove_task("mail", "one")
    keeping.remove_tasks(where={"u": 1})
    keeping.purge_failed(match="0")
    keeping.retry_failed("mail")
    keeping.retry_failed("mail")
    assert done(keeping) == [
        ("moved", 1, "one"),
        ("removed", 1, "one"),
        ("removed", 2, "where u=1"),
        ("purged", 1, 'match "0"'),
        ("retried", 2, 'handler "mail"'),
    ]
    assert all(each.by.endswith(f":{os.getpid()}") for each in keeping.list_actions())
    assert [each.state for each in keeping.list_attempts()] == ["failed"] * 3
    assert done(keeping, "mail", info='{"u":1,"n":3}') == [("removed", 2, "where u=1")]
    assert done(keeping, where={"u": 1}) == [("removed", 2, "where u=1")]
    assert done(keeping, "sms", match="mail") == []


def test_only_the_latest_actions_are_kept_and_a_huge_info_is_cut(keeping, db):
    for n in range(7):
        keeping.add_task("mail", LATER, info := f"{'x' * 5000}{n}")
        keeping.remove_task("mail", info)
    assert len(done(keeping)) == 5
    assert done(keeping, "mail", info=info) == [("removed", 1, "x" * 995 + "...")]


def test_a_removal_through_aio_is_recorded_under_its_callers_name(keeping):
    async def main():
        with acting_as("kim"):
            first = keeping.aio.remove_task("mail", "a")
        await asyncio.gather(first, keeping.aio.remove_task("mail", "b"))

    keeping.add_tasks(("mail", LATER, info) for info in "ab")
    asyncio.run(main())
    assert [each.by == "kim" for each in keeping.list_actions()] == [True, False]


def test_a_process_without_the_setting_records_only_a_named_user_where_there_is_a_history(make):
    other, worker = make(), make(history=5)
    other.declare_handler("mail"), worker.set_handler("mail", lambda info: None)

    def cancel(info):
        other.add_task("mail", LATER, info)
        other.remove_task("mail", info)

    with acting_as("kim"):
        cancel("no history yet")
    other.add_task("mail", 0, "x")
    worker.run_tasks()
    cancel("no name")
    with acting_as("kim"):
        cancel("recorded")
    assert [(each.by, each.task_info) for each in other.list_actions()] == [("kim", "recorded")]


def test_a_full_redis_still_removes_though_it_cannot_record_that(make, caplog):
    with Server() as server:
        scheduler = make(server.url, history=5)
        scheduler.declare_handler("mail")
        scheduler.add_task("mail", LATER, "x")
        server.db.config_set("maxmemory", 1)
        assert scheduler.remove_task("mail", "x")
        assert "missing from the history" in caplog.text


def test_a_button_that_is_pressed_too_late_changes_nothing(keeping, db):
    admin = Admin(keeping)
    keeping.add_task("mail", LATER + 0.1234, "renewal")
    shown = keeping.get_task("mail", "renewal").due_at
    keeping.add_task("mail", LATER + 1, "renewal")
    assert admin.run_now("mail", "renewal", shown=shown) == "changed"
    assert admin.move("mail", "renewal", 0, shown=shown) == "changed"
    assert admin.move("mail", "gone", 0, shown=shown) == "missing"
    assert db.zrange(KEY, 0, -1, withscores=True) == [(b"mail:renewal", LATER + 1)]
    keeping.add_task("mail", LATER + 0.1234, "renewal")
    assert admin.run_now("mail", "renewal", shown=shown) == "moved"
    keeping.run_tasks()
    assert admin.run_now("mail", "renewal", shown=shown) == "changed"
    shown = keeping.get_task("mail", "renewal").failed_at
    assert admin.run_now("mail", "renewal", shown=shown) == "retried"


def test_a_button_moves_the_member_that_was_shown(keeping, db):
    db.zadd(KEY, {"RETRY-1:mail:x": LATER, "mail:x": LATER + 1})
    _, next_run = keeping.list_tasks()
    assert Admin(keeping).run_now("mail", "x", shown=next_run.due_at) == "moved"
    assert db.zscore(KEY, "mail:x") < db.zscore(KEY, "RETRY-1:mail:x") == LATER


@pytest.mark.parametrize("conditions", [{}, {"match": ""}, {"error": " "}, {"state": "done"}])
def test_a_removal_needs_a_condition(keeping, conditions):
    keeping.add_task("mail", LATER, "x")
    with pytest.raises(InvalidValue):
        keeping.remove_tasks(**conditions)
    assert keeping.stats().waiting == 1


def test_with_a_state_or_a_due_time_only_the_members_that_match_are_removed(keeping, db):
    keeping.add_tasks([("mail", 0, "x"), ("mail", 0, "y")])
    keeping.run_tasks()
    db.zadd(KEY, {"mail:x": LATER, "RETRY-1:mail:x": LATER - 10, "sms:z": LATER - 10})
    assert keeping.remove_tasks("mail", due_before=LATER) == 1
    assert (db.zrange(KEY, 0, -1), keeping.stats().failed) == ([b"sms:z", b"mail:x"], 2)
    assert keeping.remove_tasks(info="x", state="failed") == 1
    assert (keeping.stats().waiting, keeping.stats().failed) == (2, 1)
    assert keeping.remove_tasks(state="waiting") == 2
    assert keeping.stats().failed == 1
    assert keeping.remove_tasks("mail") == 0
    assert keeping.stats().failed == 0


def test_removing_the_running_leaves_their_next_runs(leased, gate, db):
    leased.set_handler("mail", lambda info: (gate(info), fail(info)))
    leased.add_task("mail", 0, "x")
    leased.enable_listener()
    gate.entered.wait(1)
    leased.add_task("mail", LATER, "x")
    assert leased.remove_tasks(state="running") == 1
    gate.open()
    until(lambda: not leased.stats().running)
    assert db.zrange(KEY, 0, -1) == [b"mail:x"]


def test_removing_by_error_takes_the_whole_task(keeping, db):
    keeping.set_handler("sms", fail, wait=3600)
    keeping.add_tasks([("mail", 0, "failed"), ("sms", 0, "retrying"), ("sms", LATER, "fine")])
    keeping.run_tasks()
    db.zadd(KEY, {"sms:retrying": LATER})
    assert keeping.remove_tasks(error="boom") == 1
    assert [task.task_info for task in keeping.list_tasks()] == ["fine"]


def test_data_is_searched_and_shown_in_every_state(leased, gate):
    leased.set_handler("bad", fail, retries=0), leased.set_handler("slow", gate)
    leased.add_task("bad", 0, '{"id":1}', data={"to": "José"})
    leased.run_tasks()
    leased.add_task("slow", 0, '{"id":2}', data={"to": "José"})
    leased.add_tasks([("slow", LATER, '{"id":3}', {"to": "José"}), ("slow", LATER, "4", {"to": 1})])
    leased.enable_listener()
    gate.entered.wait(1)
    for conditions in ({"match": "José"}, {"where": {"to": "José"}}):
        found = [(task.state, task.data) for task in leased.list_tasks(**conditions)]
        assert found == [(state, {"to": "José"}) for state in ("waiting", "running", "failed")]
    for number, name in enumerate(("bad", "slow", "slow"), 1):
        [task] = leased.list_tasks(where={"id": number, "to": "José"})
        assert leased.get_task(name, task.task_info) == task
    assert leased.remove_tasks(match="José") == 1
    assert leased.stats().failed == 0


def test_failures_are_grouped_by_handler_type_and_place(scheduler):
    def handler(info):
        if info.startswith("a"):
            raise TimeoutError(f"{info}: {'long ' * 100 * (int(info[1]) % 2)}")
        if info == "b":
            raise TimeoutError(info) from KeyError(1)
        raise (KeyError if info == "c" else OSError)(info)

    for name in ("mail", "sms"):
        scheduler.set_handler(name, handler, retries=0)
    tasks = ["b", "a1", "a2", "a4", "c", "d"]
    scheduler.add_tasks([*(("mail", n, info) for n, info in enumerate(tasks)), ("sms", 9, "a2")])
    scheduler.run_tasks()
    groups, failed = scheduler.group_failures(), [*scheduler.list_tasks()]
    assert [(each.handler_name, each.error_type, each.count) for each in groups] == [
        ("mail", "TimeoutError", 3),
        ("mail", "TimeoutError", 1),
        ("mail", "KeyError", 1),
        ("mail", "OSError", 1),
        ("sms", "TimeoutError", 1),
    ]
    largest = groups[0]
    assert largest.raised_at == f"{__file__}:{handler.__code__.co_firstlineno + 2} in handler"
    assert (largest.first_failed_at, largest.example) == (failed[1].failed_at, failed[3])
    assert scheduler.group_failures("sms") == groups[-1:]
    assert [*scheduler.list_tasks(group=largest.id)] == failed[1:4]
    assert scheduler.retry_failed(group=groups[1].id) == 1
    assert scheduler.purge_failed(group=largest.id) == 3


def test_a_gradual_retry_leaves_no_gaps_for_tasks_that_are_waiting_already(scheduler):
    scheduler.set_handler("mail", fail, retries=0)
    scheduler.add_tasks(("mail", n, info) for n, info in enumerate("dcxba"))
    scheduler.run_tasks()
    scheduler.add_task("mail", LATER, "x")
    assert scheduler.retry_failed(over=timedelta(hours=4)) == 4
    now, waiting = datetime.now(UTC), [*scheduler.list_tasks(due_before=LATER)]
    hours = [
        (task.task_info, round((task.due_at - now) / timedelta(hours=1), 1)) for task in waiting
    ]
    assert hours == [("d", 0), ("c", 1), ("b", 2), ("a", 3)]


def test_a_task_that_is_not_utf_8_can_be_changed_by_the_info_that_its_record_has(keeping, db):
    db.zadd(KEY, {b"mail:\xff": LATER})
    [record] = keeping.list_tasks()
    assert keeping.get_task("mail", record.task_info) == record
    assert Admin(keeping).run_now("mail", record.task_info) == "moved"
    assert keeping.remove_tasks("mail", info=record.task_info) == 1
    assert [each.task_info for each in keeping.list_actions()] == [record.task_info] * 2


def test_removals_that_travel_together_are_each_recorded_if_they_changed_something(keeping):
    async def main():
        await asyncio.gather(*(keeping.aio.remove_task("mail", info) for info in "xyzfw"))

    keeping.add_tasks([("mail", 0, "f"), ("mail", LATER, "w")])
    keeping.run_tasks()
    asyncio.run(main())
    assert sorted(done(keeping)) == [("removed", 1, "f"), ("removed", 1, "w")]


@pytest.mark.parametrize("conditions", [{}, {"state": "waiting"}])
def test_a_removal_reaches_a_task_that_is_moved_to_where_it_has_been(
    make, proxy, leased, conditions
):
    leased.declare_handler("mail")
    leased.add_tasks(("mail", LATER + n, str(n)) for n in range(3500))
    leased.add_task("mail", LATER + 4000, "order", data={"to": "ada"})

    def move(request):
        if b"mail:1999" in request and b"ZRANK" in request:  # It asks for its third page.
            proxy.before_request = lambda _: None
            leased.move_task("mail", LATER + 1500, "order")

    proxy.before_request = move
    assert make(proxy.url).remove_tasks(match="ada", **conditions) == 1
    assert leased.get_task("mail", "order") is None


def test_a_retry_leaves_what_fails_while_it_goes_on(make, proxy, leased):
    def fail_again(request):
        if b"\nZRANK\r" in request:  # It has taken its first page, and asks for the next.
            proxy.before_request = lambda _: None
            leased.run_tasks()

    leased.set_handler("mail", fail, retries=0)
    leased.add_tasks(("mail", PAST + n, str(n)) for n in range(400))
    leased.run_tasks()
    proxy.before_request = fail_again
    assert make(proxy.url).retry_failed() == 400
    assert leased.stats().failed > 0
