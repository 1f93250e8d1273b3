"""`replace=False` never gives a task a second turn while its first is unfinished."""

from threading import Thread

import pytest

from antelope_scheduler import Abort, Postpone, current_task

from ..support import KEY, PAST, until
from ..support.leases import claim_and_die
from .test_identity import LATER, queue

BOOKED = LATER + 7  # the due time that the second add asks for


def elsewhere(call, *arguments, **options):
    """Make a call from outside the attempt, as a new thread has no current task."""
    thread = Thread(target=call, args=arguments, kwargs=options)
    thread.start()
    thread.join()


def raising(error):
    def end():
        raise error

    return end


def run_once(scheduler, meanwhile, ending):
    @scheduler.handler("charge", wait=86400)
    def charge(info):
        meanwhile()
        ending()

    scheduler.add_task("charge", PAST, "7", data={"n": 1})
    assert scheduler.run_tasks() == 1


def add_again(scheduler):
    elsewhere(scheduler.add_task, "charge", BOOKED, "7", replace=False, data={"n": 2})


@pytest.mark.parametrize(
    ("ending", "member", "data"),
    [
        (raising(RuntimeError()), "RETRY-1:charge:7", {"n": 2}),
        (raising(Postpone(LATER)), "charge:7", {"n": 2}),
        (lambda: current_task().repeat(LATER), "charge:7", {"n": 2}),
        (lambda: current_task().repeat(LATER, data={"n": 3}), "charge:7", {"n": 3}),
    ],
)
def test_the_next_run_goes_when_the_task_is_put_back(leased, db, ending, member, data):
    run_once(leased, lambda: add_again(leased), ending)
    assert [*queue(db)] == [member]
    assert queue(db)[member] != BOOKED
    assert leased.get_task("charge", "7").data == data


@pytest.mark.parametrize("ending", [lambda: None, raising(Abort("no"))])
def test_it_stays_once_the_first_turn_is_finished(leased, db, ending):
    run_once(leased, lambda: add_again(leased), ending)
    assert queue(db) == {"charge:7": BOOKED}


def test_it_stays_if_the_running_attempt_was_removed(leased, db):
    def meanwhile():
        add_again(leased)
        elsewhere(leased.remove_task, "charge", "7")
        add_again(leased)

    run_once(leased, meanwhile, raising(RuntimeError()))
    assert queue(db) == {"charge:7": BOOKED}


@pytest.mark.parametrize("then", ["own add", "same add", "later add", "move", "node"])
def test_any_other_add_or_move_makes_it_permanent(leased, db, then):
    confirm = {
        "own add": lambda: leased.add_task("charge", BOOKED, "7", replace=False),
        "same add": lambda: elsewhere(leased.add_task, "charge", BOOKED, "7"),
        "later add": lambda: elsewhere(leased.add_task, "charge", LATER, "7", replace="later"),
        "move": lambda: elsewhere(leased.move_task, "charge", BOOKED, "7"),
        "node": lambda: db.zadd(KEY, {"charge:7": BOOKED + 1}),
    }[then]
    run_once(leased, lambda: (add_again(leased), confirm()), raising(RuntimeError()))
    assert [*queue(db)] == ["RETRY-1:charge:7", "charge:7"]


@pytest.mark.parametrize("how", ["add_task", "add_tasks"])
def test_a_tasks_add_of_itself_is_never_dropped(leased, db, how):
    def add_itself():
        if how == "add_task":
            leased.add_task("charge", BOOKED, "7", replace=False)
        else:
            leased.add_tasks([("charge", BOOKED, "7")], replace=False)

    run_once(leased, add_itself, raising(RuntimeError()))
    assert [*queue(db)] == ["RETRY-1:charge:7", "charge:7"]


@pytest.mark.parametrize("count", [1, 50], ids=["records", "bulk"])
def test_a_script_that_was_killed_does_its_work_once(leased, calls, db, count):
    @leased.handler("water")
    def water(plant):
        calls(plant)
        current_task().repeat(LATER)

    tasks = [("water", PAST, str(n)) for n in range(count)]
    leased.add_tasks(tasks)
    claim_and_die(leased, "water", count)
    leased.add_tasks(((name, 0, info) for name, _, info in tasks), replace=False)
    until(leased.run_tasks)
    leased.run_tasks()
    assert len(calls) == count
    assert queue(db) == {f"water:{n}": LATER for n in range(count)}


def test_an_interrupted_run_that_waits_counts_as_the_first_turn(scheduler, db):
    scheduler.declare_handler("charge")
    db.zadd(KEY, {"RETRY-0:charge:7": LATER})
    assert not scheduler.add_task("charge", BOOKED, "7", replace=False)
    assert queue(db) == {"RETRY-0:charge:7": LATER}
