"""A task's history has the actions that changed it, and no others."""

import json
import random
from datetime import timedelta

import pytest
from freezegun import freeze_time

from antelope_scheduler import Schedule, Skip, acting_as
from antelope_scheduler.admin import Admin, audit
from antelope_scheduler.admin.filter import Filter
from antelope_scheduler.admin.where import parse_where
from antelope_scheduler.model.clock import to_datetime

from ..support import fail, until

LATER = 5 * 10**12


@pytest.fixture
def keeping(make, atomic):
    scheduler = make(history=1000, atomic_claim=atomic)
    scheduler.set_handler("mail", fail, retries=0)
    scheduler.set_handler("sms", fail, retries=0)
    return scheduler


def done(scheduler, *arguments, **conditions):
    return [each.action for each in scheduler.list_actions(*arguments, **conditions)]


@pytest.mark.parametrize(
    ("call", "name"), [("purge_failed", "purged"), ("retry_failed", "retried")]
)
def test_an_action_on_a_group_is_only_in_its_own_tasks_history(keeping, call, name):
    keeping.add_tasks([("mail", 0, "a"), ("mail", 0, "b"), ("sms", 0, "c")])
    keeping.run_tasks()
    getattr(keeping, call)(group=keeping.group_failures()[0].id)
    assert done(keeping, "mail", info="a") == done(keeping, "mail") == [name]
    assert done(keeping, "sms", info="c") == done(keeping, "mail", info="never") == []
    assert done(keeping, "sms") == []


def test_a_customer_is_found_in_the_cancellation_of_a_whole_handler(keeping):
    keeping.add_tasks(("mail", LATER + n, f'{{"customer":{n}}}') for n in range(30))
    with acting_as("kim"):
        keeping.remove_tasks("mail")
    [found] = keeping.list_actions(where={"customer": 27})
    [task] = found.tasks
    assert (found.by, found.count, found.matched) == ("kim", 30, 1)
    assert (task.task_info, task.was_due_at) == ('{"customer":27}', to_datetime(LATER + 27))
    [found] = keeping.list_actions("mail")
    assert (found.matched, len(found.tasks)) == (30, 20)
    assert done(keeping, match="mail") == []  # That is in its filter, but in none of its tasks.


def test_a_task_outside_the_due_range_was_not_removed(keeping):
    inside, outside = ('{"customer":7,"n":1}', '{"customer":7,"n":2}')
    keeping.add_tasks([("mail", LATER, inside), ("mail", LATER + 5000, outside)])
    keeping.remove_tasks(where={"customer": 7}, due_before=LATER + 1000)
    assert (done(keeping, info=inside), done(keeping, "mail", info=outside)) == (["removed"], [])


def test_a_removal_by_data_is_found_by_that_condition(make):
    keeping = make(history=10)
    keeping.declare_handler("mail")
    keeping.add_task("mail", LATER, "order-1", data={"customer": 7})
    keeping.remove_tasks(where={"customer": 7})
    assert done(keeping, where={"customer": 7}) == ["removed"]
    assert done(keeping, where={"customer": 8}) == []
    keeping.add_task("mail", LATER, "order-2", data={"customer": "8"})
    keeping.remove_tasks(where=parse_where(["customer=8"]))  # That is 8 or "8".
    assert done(keeping, where={"customer": 8}) == []


def test_the_oldest_lists_go_whole_and_their_actions_are_found_only_by_their_filters(make, db):
    keeping, admin = make(history=5), Admin(make())
    keeping.declare_handler("mail")
    ids = []
    with freeze_time():  # Their order must not rest on the clock.
        for batch, size in (("a", 3), ("b", 2), ("c", 2), ("d", 6)):
            keeping.add_tasks(("mail", LATER, f"{batch}-{n}") for n in range(size))
            ids.append(Admin(keeping).apply("remove", Filter("mail", match=f"{batch}-")).action_id)
    assert [len([*audit.changed(admin._store, each)]) for each in ids] == [0, 2, 2, 0]
    assert db.zcard(keeping._store.keys.changed) == 4
    assert [len(done(keeping, "mail", info=f"{batch}-1")) for batch in "abcd"] == [0, 1, 1, 0]
    assert [each.count for each in keeping.list_actions("mail", match="d-")] == [6]
    assert len(done(keeping, "mail")) == 4
    assert (admin.action(ids[0]).count, admin.action("none")) == (3, None)


def test_a_process_without_the_setting_keeps_as_much_as_the_workers_do(make):
    worker, other = make(history=3000), make()
    worker.set_handler("mail", fail)
    worker.enable_listener()
    until(worker.list_workers)
    worker.add_tasks(("mail", LATER, str(n)) for n in range(1500))
    with acting_as("kim"):
        other.remove_tasks(state="waiting")
    assert done(other, "mail", info="1499") == ["removed"]


def test_a_paced_retry_keeps_the_due_time_that_it_gave_each_task(keeping):
    keeping.add_tasks(("mail", n, str(n)) for n in range(3))
    keeping.run_tasks()
    keeping.add_task("mail", LATER, "1")
    keeping.retry_failed(over=timedelta(hours=1))
    [action] = keeping.list_actions()
    tasks = [*audit.changed(keeping._store, action.id)]
    assert [each.task_info for each in tasks] == ["0", "2"]
    for each in tasks:
        due = keeping.get_task("mail", each.task_info).due_at
        assert abs(each.due_at - due) < timedelta(milliseconds=1)
        assert Admin(keeping).action(action.id).at <= due


def test_what_a_removal_did_before_an_error_is_recorded(keeping, monkeypatch):
    keeping.add_tasks(("mail", LATER + n, str(n)) for n in range(600))
    store, calls = keeping._store, iter([keeping._store.apply, fail])
    monkeypatch.setattr(store, "apply", lambda changes: next(calls)(changes))
    with pytest.raises(Exception, match="boom"):
        keeping.remove_tasks("mail")
    assert [each.count for each in keeping.list_actions()] == [600 - keeping.stats().waiting]


def test_a_bulk_action_of_the_last_release_is_in_no_tasks_history(keeping, db):
    entry = {"id": "ab", "action": "purged", "by": "kim", "tasks": 9, "new field": 1}
    entry |= {"words": 'handler "mail"', "conditions": {"handler_name": "mail", "where": None}}
    db.zadd(keeping._store.keys.actions, {json.dumps(entry) + "\n": 1})
    assert (done(keeping, "mail"), done(keeping, "mail", info="x")) == (["purged"], [])


def test_an_attempt_may_gain_fields(keeping, db):
    db.zadd(keeping._store.keys.history, {'[1,1,"done","w",1,0.5,"","","new",2]\nmail:x': 1})
    assert [(each.task_info, each.duration) for each in keeping.list_attempts()] == [("x", 0.5)]


def test_a_long_info_is_found_by_its_short_fields(keeping):
    infos = [json.dumps({"text": "é" * 1200, "userId": n, "tags": [1] * 999}) for n in (7, 70)]
    keeping.add_tasks(("mail", 0, info) for info in infos)
    keeping.run_tasks()
    keeping.purge_failed()
    for conditions in ({"where": {"userId": 7}}, {"match": '"userId": 70'}, {"info": infos[0]}):
        [attempt], [action] = (
            keeping.list_attempts(**conditions),
            keeping.list_actions(**conditions),
        )
        assert (attempt.task_info, action.matched) == (infos[0][:995] + "...", 1)


def test_pauses_and_changes_to_schedules_are_actions(keeping):
    schedule = Schedule("digest", "@daily", "mail", missed=Skip(), payload={"u": 7})
    for call in (keeping.pause, keeping.pause, keeping.resume, keeping.resume):
        call("sms")
    keeping.pause(), keeping.resume()
    keeping.save_schedule(schedule), keeping.save_schedule(schedule)
    for name in ("pause", "pause", "resume", "trigger", "remove", "remove"):
        getattr(keeping, f"{name}_schedule")("digest")
    assert [(a.action, a.handler_name, a.schedule_name) for a in keeping.list_actions()] == [
        *((name, handler, None) for handler in ("sms", None) for name in ("paused", "resumed")),
        *((n, "mail", "digest") for n in ("saved", "paused", "resumed", "triggered", "removed")),
    ]
    [tick] = keeping.list_tasks()
    assert done(keeping, "mail", info=tick.task_info) == ["triggered"]
    assert len(done(keeping, match="digest")) == 5


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 6))]
)
def test_each_tasks_history_is_its_ledger(keeping, seed):
    """The ledger is written from what the queue held before and after each call."""
    rng = random.Random(seed)
    tasks = [
        (name, json.dumps({"pad": "x" * pad, "customer": customer}))
        for name in ("mail", "sms")
        for customer in range(4)
        for pad in (0, 1100)
    ]
    ledger = {task: [] for task in tasks}

    def snapshot():
        found = {task: set() for task in tasks}
        for each in keeping.list_tasks():
            found[each.handler_name, each.task_info].add((each.state, each.due_at))
        return found

    def some_filter():
        choices = {
            "handler_name": rng.choice(["mail", "sms"]),
            "where": {"customer": rng.randrange(5)},
            "match": rng.choice(["xxx", '"customer": 1', "mail"]),
            "info": rng.choice(tasks)[1],
        }
        return dict(rng.sample([*choices.items()], rng.randint(1, 2)))

    def some_group():
        return rng.choice([group.id for group in keeping.group_failures()] or [None])

    calls = [
        lambda: keeping.remove_task(*rng.choice(tasks)),
        lambda: keeping.move_task((task := rng.choice(tasks))[0], LATER + rng.random(), task[1]),
        lambda: keeping.remove_tasks(**some_filter()),
        lambda: keeping.remove_tasks(due_before=LATER + 5, **some_filter()),
        lambda: keeping.remove_tasks(state="failed", **some_filter()),
        lambda: keeping.retry_failed(**some_filter()),
        lambda: keeping.retry_failed(group=some_group(), over=3600),
        lambda: keeping.purge_failed(group=some_group()),
    ]
    for step in range(25):
        keeping.add_tasks((name, 0, info) for name, info in rng.sample(tasks, 3))
        keeping.run_tasks()
        keeping.add_tasks((n, LATER + rng.randrange(10), i) for n, i in rng.sample(tasks, 3))
        before = snapshot()
        with acting_as(str(step)):
            rng.choice(calls)()
        for task, now in snapshot().items():
            if now != before[task]:
                had = [due for state, due in before[task] - now if state == "waiting"]
                ledger[task].append((str(step), min(had, default=None)))

    assert sum(map(len, ledger.values())) > 15
    for (name, info), expected in ledger.items():
        found = [*keeping.list_actions(name, info=info)]
        assert [each.by for each in found] == [by for by, _ in expected]
        for action, (_, due) in zip(found, expected, strict=True):
            if action.action != "moved":
                assert (action.tasks[0] if action.tasks else action).was_due_at == due
    for customer in range(5):
        theirs = [v for (_, info), v in ledger.items() if json.loads(info)["customer"] == customer]
        found = {each.by for each in keeping.list_actions(where={"customer": customer})}
        assert found == {by for entries in theirs for by, _ in entries}
