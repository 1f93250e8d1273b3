"""The rows that handlers write."""

from datetime import timedelta
from functools import partial

import pytest
from helpers import LATER, on_another_thread

import antelope_scheduler as s
from antelope_scheduler.django.outbox import atomic
from antelope_scheduler.django.outbox.delivery import OUTBOX
from tests.support import PAST, Calls


def test_a_row_has_its_writers_attempt(server, monkeypatch):
    """A handler's removal of its own task spares its attempt. Another's removal does not."""
    monkeypatch.setattr(OUTBOX, "after_commit", lambda: None)

    def cancel(info):
        with atomic():
            s.remove_task("self", info)

    @s.handler("self")
    def handler(info):
        if info == "by itself":
            cancel(info)
            on_another_thread(OUTBOX.deliver)
        else:
            on_another_thread(partial(cancel, info))
            OUTBOX.deliver()
        s.current_task().repeat(LATER)

    s.add_tasks([("self", PAST, "by itself"), ("self", PAST, "by another")])
    s.run_tasks(raise_errors=True)
    assert [task.task_info for task in s.list_tasks()] == ["by itself"]


@pytest.mark.parametrize("replace", [False, True])
@pytest.mark.parametrize("is_late", [False, True])
def test_a_tasks_add_of_itself_is_kept_beside_its_retry(server, monkeypatch, replace, is_late):
    if is_late:  # The retry gets to Redis first, as it can after an outage.
        monkeypatch.setattr(OUTBOX, "after_commit", lambda: None)

    @s.handler("self", wait=3600)
    def handler(info):
        with atomic():
            s.add_task("self", LATER, info, replace=replace)
        raise KeyError

    s.add_task("self", PAST, "a")
    s.run_tasks()
    OUTBOX.deliver()
    assert s.stats().waiting == 2


def test_a_handler_can_move_and_cancel_its_claimed_neighbours(server):
    ran = Calls()

    @s.handler("chain")
    def handler(info):
        ran(info)
        if info == "100":
            with atomic():
                s.move_task("chain", LATER, "101")
                s.remove_task("chain", "102")

    s.add_tasks([("chain", PAST + n, str(n)) for n in range(200)])
    s.run_tasks(raise_errors=True)
    assert len(ran) == 198 and [task.task_info for task in s.list_tasks()] == ["101"]


@pytest.mark.parametrize("listens", [False, True])
@pytest.mark.parametrize("outcome", ["repeat", "postpone"])
def test_an_outcome_waits_for_the_rows_that_its_commit_left_behind(
    server, monkeypatch, outcome, listens
):
    monkeypatch.setattr(OUTBOX, "_deliver_quickly", lambda: False)
    soon, ran = LATER - timedelta(days=1), Calls()

    @s.handler("self")
    def handler(info):
        with atomic():
            if outcome == "repeat":
                s.remove_task("self", info)
            else:
                s.add_task("self", LATER, info)
        ran(info)
        if outcome == "postpone":
            raise s.Postpone(soon)
        s.current_task().repeat(soon)

    s.add_task("self", PAST, "a")
    if listens:
        s.enable_listener(poll_interval=60)
        ran.wait(1)
        s.shutdown()
    else:
        s.run_tasks()
    OUTBOX.deliver()
    assert soon in [task.due_at for task in s.list_tasks()]


def test_no_outcome_waits_for_rows_that_could_not_undo_it(server, monkeypatch):
    """On a full Redis every commit leaves its rows behind, and only the workers can make room."""
    monkeypatch.setattr(OUTBOX, "_deliver_quickly", lambda: False)
    missed_at = OUTBOX.missed_at

    @s.handler("parent")
    @atomic
    def add_another(info):
        s.add_task("note", LATER, info)

    add_another("by a request")
    s.add_task("parent", PAST, "by a handler")
    assert s.run_tasks(raise_errors=True) == 1 and OUTBOX.missed_at == missed_at
