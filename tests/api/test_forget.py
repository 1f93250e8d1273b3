"""After `forget`, no key of ours has the customer's text."""

import asyncio
import json
import random
import re

import pytest

from antelope_scheduler import InvalidValue, Schedule, Skip, Tick, acting_as
from antelope_scheduler.store.admin.walk import Walk

from ..support import KEY, Gate, until

LATER = 5 * 10**12
THEIRS, OTHER = "ada@example.com", "bo@example.com"
WAYS = [{"match": THEIRS}, {"where": {"to": THEIRS}}]


def everything(db):
    """Each key's name and content, as one text."""
    readers = {
        b"zset": lambda key: db.zrange(key, 0, -1),
        b"hash": db.hgetall,
        b"set": db.smembers,
        b"string": db.get,
    }
    return repr({key: readers[db.type(key)](key) for key in db.scan_iter()})


def info(to, **more):
    return json.dumps({"to": to, **more})


def refuse(task_info):
    raise OSError(f"refused {task_info}")


def saved(name, to, **options):
    return Schedule(name, "@yearly", "mail", missed=Skip(), payload={"to": to}, **options)


@pytest.mark.parametrize("way", WAYS, ids=["match", "where"])
def test_the_text_is_in_no_key_even_if_a_running_task_then_fails(make, db, gate, way):
    scheduler = make(history=100)
    scheduler.set_handler("mail", lambda info: None)
    scheduler.set_handler("bad", refuse, retries=0)
    scheduler.set_handler("again", refuse, wait=3600)
    scheduler.set_handler("slow", lambda info: (gate(info), refuse(info)), retries=0)
    for to in (THEIRS, OTHER):
        for name in ("mail", "bad", "again"):
            scheduler.add_task(name, 0, info(to))
            scheduler.add_task(name, 0, info(to, long="x" * 2000))
        scheduler.add_task("bad", 0, f"order-{len(to)}", data={"to": to})
    scheduler.run_tasks()
    for to in (THEIRS, OTHER):
        scheduler.save_schedule(saved(f"report-{len(to)}", to, overlap="skip"))
        scheduler.trigger_schedule(f"report-{len(to)}")
        scheduler.add_tasks(("mail", LATER, info(to, n=n)) for n in range(3))
        scheduler.remove_task("mail", info(to, n=0))
        scheduler.remove_tasks(where={"to": to, "n": 1})
        scheduler.add_task("slow", 0, info(to), data={"copy": to})
    scheduler.enable_listener(concurrency=2, handlers=["slow"])
    gate.entered.wait(2)
    others = everything(db).count(OTHER)

    result = scheduler.forget(**way)
    assert (result.waiting, result.running, result.failed, result.schedules) == (4, 1, 3, 1)
    assert (result.history, result.errors, result.schedules_left) == (11, 0, ())
    assert everything(db).count(OTHER) == others
    gate.open()
    scheduler.shutdown()
    assert THEIRS not in everything(db)
    assert f"order-{len(THEIRS)}" not in everything(db)
    assert scheduler.get_task("slow", info(OTHER)).state == "failed"
    assert [*scheduler.list_actions()][-1].action == "forgot"


@pytest.mark.parametrize("way", WAYS, ids=["match", "where"])
@pytest.mark.parametrize("padding", [0, 500], ids=["own message", "shared text"])
def test_another_task_that_names_them_in_its_error_stays_without_that(
    make, db, atomic, way, padding
):
    def handler(_):
        raise OSError(f"refused {dict(to=THEIRS)} {'x' * padding}\nTry later")  # noqa: C408

    scheduler = make(history=10, atomic_claim=atomic)
    scheduler.set_handler("bad", handler, retries=0)
    scheduler.set_handler("again", handler, wait=3600)
    scheduler.add_tasks([("bad", 0, "batch"), ("again", 0, "batch")])
    scheduler.run_tasks()
    [before] = scheduler.group_failures()
    assert scheduler.forget(**way).errors == 2
    assert THEIRS not in everything(db)
    assert [task.error.splitlines()[-2:] for task in scheduler.list_tasks()] == [
        ["OSError: [forgotten]", "Try later"]
    ] * 2
    assert scheduler.group_failures()[0].id == before.id


def test_an_entry_that_was_cut_goes_if_what_is_left_may_be_theirs(make, db):
    scheduler = make(history=10)
    scheduler.set_handler("mail", lambda info: None)
    cut_within = "x" * 988 + THEIRS
    theirs, other = (json.dumps({"shop": 1, "user": n, "x": "x" * 2000, "z": 1}) for n in (7, 70))
    scheduler.add_tasks(("mail", 0, each) for each in (cut_within, theirs, other))
    scheduler.run_tasks()
    assert scheduler.forget(match=THEIRS).history == 1
    assert scheduler.forget(where={"shop": 1, "user": 7, "z": 1}).history == 1
    assert [each.task_info[:23] for each in scheduler.list_attempts()] == [other[:23]]


def test_a_schedule_in_code_loses_its_last_tick_and_is_reported_if_it_names_them(leased, db):
    leased.declare_handler("mail")
    made = Schedule(
        "made", "@yearly", "mail", missed=Skip(), overlap="skip", payload=lambda _: {"to": THEIRS}
    )
    leased.add_schedule(made)
    leased.trigger_schedule("made")
    assert leased.forget(where={"to": THEIRS}).waiting == 1
    assert THEIRS not in everything(db)
    leased.add_schedule(saved("fixed", THEIRS))
    leased.trigger_schedule("fixed")
    assert leased.forget(match=THEIRS).schedules_left == ("fixed",)
    leased.trigger_schedule("made")
    assert [Tick.parse(task.task_info).schedule_name for task in leased.list_tasks()] == ["made"]


def test_data_that_a_removal_by_node_left_behind_goes(leased, db):
    leased.declare_handler("mail")
    leased.add_task("mail", LATER, "order-1", data={"to": THEIRS})
    db.zrem(KEY, "mail:order-1")
    leased.forget(match=THEIRS)
    assert THEIRS not in everything(db)


def test_a_cancelled_attempt_on_another_worker_records_nothing(make, db, gate):
    worker = make(history=10)
    worker.set_handler("slow", lambda info: (gate(info), refuse(info)))
    worker.add_task("slow", 0, THEIRS)
    worker.enable_listener()
    gate.entered.wait(1)
    assert make().forget(match=THEIRS).running == 1
    gate.open()
    until(lambda: not worker.stats().running)
    worker.shutdown()
    assert THEIRS not in everything(db)


def test_nor_does_it_when_its_settlement_is_sent_twice(make, proxy, db, gate):
    worker, theirs = make(proxy.url, history=10), Gate()
    worker.set_handler("quick", lambda info: None)
    worker.add_task("quick", 0, "so that Redis knows the scripts")
    worker.run_tasks()
    worker.set_handler("slow", lambda info: (theirs if info == THEIRS else gate)(info))
    worker.add_tasks([("slow", 1, THEIRS), ("slow", 2, OTHER)])
    worker.enable_listener(concurrency=2)
    theirs.entered.wait(1)
    gate.entered.wait(1)
    assert make().forget(match=THEIRS).running == 1
    proxy.drop_reply_to(THEIRS.encode())
    theirs.open()
    until(proxy.dropped.is_set)
    gate.open()
    worker.shutdown()
    assert THEIRS not in everything(db)


def test_forget_works_on_fakeredis_and_through_aio(fake):
    fake.declare_handler("mail")
    fake.add_tasks([("mail", LATER, THEIRS), ("mail", LATER, OTHER)])
    assert asyncio.run(fake.aio.forget(match=THEIRS)).waiting == 1
    assert [task.task_info for task in fake.list_tasks()] == [OTHER]


@pytest.mark.parametrize("way", [{}, {"match": ""}, {"match": " "}, {"where": {}}])
def test_forget_needs_something_to_look_for(leased, db, way):
    db.zadd(KEY, {"mail:a b": 0})
    with pytest.raises(InvalidValue):
        leased.forget(**way)
    assert db.zcard(KEY) == 1


def test_an_error_that_the_history_cut_within_the_text_goes(make):
    scheduler = make(history=10)
    scheduler.set_handler("bad", lambda _: refuse("x" * 175 + THEIRS), retries=0)
    scheduler.add_task("bad", 0, "batch")
    scheduler.run_tasks()
    assert next(scheduler.list_attempts()).error.endswith("xada@exam")
    assert scheduler.forget(match=THEIRS).history == 1


@pytest.mark.parametrize("way", WAYS, ids=["match", "where"])
def test_a_bulk_action_whose_filter_names_them_goes(make, db, way):
    scheduler = make(history=10)
    scheduler.declare_handler("mail")
    for conditions in ({"info": info(THEIRS)}, {"match": f'"to": "{THEIRS}"'}):
        scheduler.add_task("mail", LATER, info(THEIRS))
        scheduler.remove_tasks(**conditions)
    assert scheduler.forget(**way).history == 2
    assert THEIRS not in everything(db)


SPELLINGS = [
    lambda text: text,
    lambda text: json.dumps({"who": text}),
    lambda text: json.dumps({"who": f"Dear\n{text}\t"}, ensure_ascii=False),
    lambda text: json.dumps([text]).replace("/", "\\/").replace("<", "\\u003C"),
    lambda text: repr(f"'\"{text}"),
    lambda text: ascii(text),
    lambda text: repr(text.encode()),
]
AWKWARD = ["CORP\\nancy", '27" monitor', "O'Brien", "José 😀", "<a/b>", "two\nlines", "\\\\host\\"]


@pytest.mark.parametrize("text", AWKWARD)
def test_a_text_is_found_and_forgotten_under_one_level_of_escaping(leased, text):
    leased.declare_handler("mail")
    infos = {spell(text) for spell in SPELLINGS}
    leased.add_tasks(("mail", LATER, each) for each in [*infos, "other\\"])
    leased.add_task("mail", LATER, "order", data={"who": text})
    assert {task.task_info for task in leased.list_tasks(match=text)} == {*infos, "order"}
    leased.forget(match=text)
    assert [task.task_info for task in leased.list_tasks()] == ["other\\"]


@pytest.mark.parametrize(
    ("text", "spared"),
    [
        ("user-1", "user-10"),
        ("kim@example.com", "joakim@example.com"),
        ("user-1", '"user-1\\u0030"'),
        ("nancy", '"dear\\nancy"'),
        ("ancy", '"CORP\\\\nancy"'),
        ("José", '"Jos\\u00e9e"'),
    ],
)
def test_only_whole_words_are_forgotten(make, text, spared):
    scheduler = make(history=10)
    scheduler.set_handler("bad", refuse, retries=0)
    scheduler.add_tasks([("bad", 0, spared), ("bad", 0, f"CORP\\{text}.")])
    scheduler.run_tasks()
    assert scheduler.forget(match=text).failed == 1
    assert [task.task_info for task in scheduler.list_tasks()] == [spared]


def test_a_name_that_repr_has_escaped_in_another_tasks_error_goes(make, db):
    def handler(_):
        raise KeyError('no "user" O\'Brien')

    scheduler = make(history=10)
    scheduler.set_handler("bad", handler, retries=0)
    scheduler.add_task("bad", 0, "batch")
    scheduler.run_tasks()
    scheduler.forget(match="O'Brien")
    assert "Brien" not in everything(db)
    assert scheduler.group_failures()[0].error_type == "KeyError"


@pytest.mark.parametrize("asked", [4711, "4711"])
def test_an_id_is_forgotten_as_a_number_or_a_text_and_far_into_an_info(make, db, asked):
    scheduler = make(history=10)
    scheduler.set_handler("mail", lambda info: None)
    for due in (0, LATER):
        scheduler.add_tasks(
            ("mail", due, info(to, pad="x" * 1200, userId=user, due=due))
            for to, user in ((THEIRS, 4711), (THEIRS, "4711"), (OTHER, 47110))
        )
        scheduler.run_tasks()
    result = scheduler.forget(where={"userId": asked})
    assert (result.waiting, result.history) == (2, 2)
    assert THEIRS not in everything(db)


def test_what_a_killed_export_and_a_removal_by_node_leave_behind_goes(leased, db):
    store = leased._store
    leased.declare_handler("mail")
    leased.add_tasks([("mail", LATER, THEIRS), ("mail", LATER, OTHER)])
    Walk(store.link, store.keys, store.queue).__enter__()
    for to in (THEIRS, OTHER):
        leased.move_task("mail", LATER + 1, to)
        db.zadd(store.keys.suspects, {f"RETRY-1:mail:{to}": 1})
    leased.forget(match=THEIRS)
    assert (everything(db).count(THEIRS), everything(db).count(OTHER)) == (0, 3)


def test_an_action_on_other_peoples_tasks_stays_without_their_name(make, db):
    scheduler = make(history=10)
    scheduler.declare_handler("mail")
    scheduler.add_tasks(("mail", LATER, each) for each in ("user-1", "user-10", "x"))
    with acting_as("user-1"):
        scheduler.remove_task("mail", "x")
        scheduler.remove_tasks(match="user-1")
        assert scheduler.forget(match="user-1").history == 2
    assert not re.search(r"user-1\b", everything(db))
    assert [each.by for each in scheduler.list_actions()] == ["[forgotten]"] * 3
    assert [each.count for each in scheduler.list_actions("mail", info="user-10")] == [2]


@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(n, marks=pytest.mark.slow) for n in range(4, 40))]
)
def test_after_random_work_the_word_is_in_no_key(make, db, seed):
    rng = random.Random(seed)
    theirs = ["O'Zork", "CORP\\Zork", '27" Zork', "é/Zork"][seed % 4]
    people = [theirs, theirs.replace("Zork", "Zork2")]

    def name_anyone(_):
        raise rng.choice([KeyError, OSError])(f"{rng.choice(people)} {'x' * rng.choice([0, 300])}")

    def task(due):
        who, name = rng.choice(people), rng.choice(["mail", "bad", "again"])
        fields = {"n": rng.randrange(9), "pad": "x" * rng.choice([0, 1100]), "who": who}
        plain = f"{fields['n']} {who}"
        return rng.choice(
            [
                (name, due, plain),
                (name, due, json.dumps(fields)),
                (name, due, str(rng.random()), fields),
            ]
        )

    def schedule():
        who = rng.choice(people)
        name = rng.choice([f"for {who}", str(rng.random())])
        scheduler.save_schedule(saved(name, who, overlap=rng.choice(["allow", "skip"])))
        for call in rng.sample(["trigger", "pause", "resume", "remove"], 2):
            getattr(scheduler, f"{call}_schedule")(name)

    scheduler = make(history=1000)
    scheduler.set_handler("mail", lambda info: None)
    scheduler.set_handler("bad", name_anyone, retries=0)
    scheduler.set_handler("again", name_anyone, wait=3600)
    store = scheduler._store
    Walk(store.link, store.keys, store.queue).__enter__()  # as a killed export leaves it
    work = [
        schedule,
        scheduler.run_tasks,
        scheduler.run_tasks,
        lambda: scheduler.remove_tasks(rng.choice(["mail", "bad"])),
        lambda: scheduler.remove_tasks(match=rng.choice(people), due_after=LATER),
        lambda: scheduler.remove_tasks(where={"who": rng.choice(people), "n": rng.randrange(9)}),
        lambda: scheduler.retry_failed(error=rng.choice(["KeyError", *people])),
        lambda: scheduler.purge_failed(match="x"),
        lambda: [
            scheduler.purge_failed(group=g.messages[0].id) for g in scheduler.group_failures()
        ],
        lambda: scheduler.remove_task(*task(0)[0:3:2]),
        lambda: db.zpopmax(KEY),  # as Node removes a task
    ]
    for _ in range(25):
        scheduler.add_tasks(task(rng.choice([0, LATER])) for _ in range(3))
        with acting_as(rng.choice(["staff", *people])):
            rng.choice(work)()

    def others():
        return [(each.task_info, each.state) for each in scheduler.list_tasks(match=people[1])]

    before = others()
    assert re.search(r"Zork(?!2)", everything(db))
    scheduler.forget(match=theirs)
    assert re.findall(r"Zork(?!2).{0,80}", everything(db)) == []
    assert others() == before


@pytest.mark.parametrize("letter", ["я", "é", "😀", "\x01"])
def test_a_long_escaped_text_that_differs_only_at_its_end_is_soon_passed_over(leased, letter):
    leased.declare_handler("mail")
    leased.add_task("mail", LATER, info(letter * 80 + "1"))
    assert list(leased.list_tasks(match=letter * 80 + "2")) == []
    assert leased.forget(match=letter * 80 + "1").waiting == 1


def test_an_action_that_changed_only_their_tasks_goes_with_its_filter(make, db):
    scheduler = make(history=10)
    scheduler.declare_handler("mail")
    scheduler.add_task("mail", LATER, info(THEIRS, userId=7))
    scheduler.remove_tasks(match=THEIRS)
    scheduler.forget(where={"userId": 7})
    assert THEIRS not in everything(db)


def test_a_text_of_several_lines_goes_from_other_tasks_errors(make, db):
    address = "Ada Byron\nOckham Park"
    scheduler = make(history=10)
    scheduler.set_handler("bad", lambda _: refuse(address), retries=0)
    scheduler.set_handler("mail", lambda info: None)
    scheduler.add_tasks([("bad", 0, "batch"), ("mail", 0, info("Ockham Park", pad="x" * 2000))])
    scheduler.run_tasks()
    assert scheduler.forget(match=address).errors == 1
    assert (everything(db).count("Byron"), everything(db).count("Ockham")) == (0, 2)
    assert [each.handler_name for each in scheduler.list_attempts()] == ["mail"]


def test_a_text_that_was_pasted_with_blanks_around_it_is_forgotten(make):
    scheduler = make()
    scheduler.declare_handler("mail")
    scheduler.add_task("mail", LATER, info(THEIRS))
    assert scheduler.forget(match=f" {THEIRS}\n").waiting == 1


@pytest.mark.parametrize("others", [{}, {"userId": 8}], ids=["alone", "beside their own"])
def test_an_id_that_is_only_nested_in_a_long_info_is_somebody_elses(make, others):
    scheduler = make(history=10)
    scheduler.set_handler("mail", lambda info: None)
    nested = json.dumps({"invitedBy": {"userId": 7, "pad": "x" * 2000}, **others})
    scheduler.add_task("mail", LATER, nested)
    scheduler.remove_tasks("mail")
    scheduler.add_task("mail", 0, nested)
    scheduler.run_tasks()
    assert scheduler.forget(where={"userId": 7}).total == 0
    assert len([*scheduler.list_attempts(), *scheduler.list_actions(info=nested)]) == 2


@pytest.mark.parametrize(("fields", "found"), [(900, 1), (9000, 0)])
def test_an_id_behind_many_short_fields_leaves_nothing_of_theirs(make, db, fields, found):
    scheduler = make(history=10)
    scheduler.set_handler("mail", lambda info: None)
    theirs = info(THEIRS, **{f"f{n}": 0 for n in range(fields)}, customerId=4711)
    scheduler.add_task("mail", 0, theirs)
    scheduler.run_tasks()
    assert len([*scheduler.list_attempts("mail", info=theirs)]) == 1
    assert scheduler.forget(where={"customerId": 4711}).history == found
    assert THEIRS not in everything(db)


@pytest.mark.parametrize("to", ["a" * 500, "é" + "a" * 500, ["a" * 250, "b" * 250]])
def test_a_long_field_at_the_start_of_a_long_info_is_forgotten(make, to):
    scheduler = make(history=10)
    scheduler.set_handler("mail", lambda info: None)
    scheduler.add_task("mail", 0, json.dumps({"to": to, "pad": "x" * 2000}))
    scheduler.run_tasks()
    assert scheduler.forget(where={"to": to}).history == 1


def test_an_entry_that_was_cut_without_its_fields_is_judged_by_its_start(leased, db):
    for user in (7, 70):
        task = f"mail:{info(OTHER, shop=1, user=user, pad='x' * 2000)}"[:1000]
        db.zadd(leased._store.keys.history, {f'[1,1,"done","w",1,0.5,"","{user:016}"]\n{task}': 1})
    assert leased.forget(where={"shop": 1, "user": 7}).history == 1
