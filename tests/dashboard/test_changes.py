"""A button does what was shown and asked, or nothing."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from antelope_scheduler import Schedule, current_task

from ..support import PAST
from . import FUTURE, USER, fail_tasks, infos, open_app, visit

TASK = "/task?handler=renew&info=a"
BUTTONS = ["Run it now", "Move it"]


def due(queue):
    return queue.get_task("renew", "a").due_at


@pytest.mark.parametrize("button", BUTTONS)
def test_a_renewal_that_ran_meanwhile_is_not_run_for_next_month(queue, see, button):
    queue.set_handler("renew", lambda info: current_task().repeat(FUTURE))
    queue.add_task("renew", PAST, "a")
    screen = see(TASK)
    queue.run_tasks()
    assert "had run or was moved" in screen.press(button, to="2099-01-01").text
    assert due(queue).year == 2100


@pytest.mark.parametrize("button", [*BUTTONS, "Cancel this task"])
@pytest.mark.parametrize("info", ["a", "a" * 5000], ids=["short", "long"])
def test_a_task_that_has_gone_is_not_brought_back(queue, see, button, info):
    queue.add_task("renew", FUTURE, info)
    screen = see("/search").follow("renew")
    queue.remove_task("renew", info)
    assert "already run, or was cancelled" in screen.press(button, to="2099-01-01").text
    assert infos(queue) == []


@pytest.mark.parametrize("button", BUTTONS)
def test_a_task_that_has_started_is_not_queued_again(queue, see, gate, button):
    queue.set_handler("renew", gate)
    queue.add_task("renew", PAST, "a")
    screen = see(TASK)
    queue.enable_listener()
    gate.entered.wait(1)
    assert "was running. This is how" in screen.press(button, to="2099-01-01").text
    assert infos(queue) == []


def test_a_running_task_is_told_that_it_was_cancelled(queue, see, gate):
    queue.set_handler("renew", lambda info: gate(current_task()))
    queue.add_task("renew", PAST, "a")
    queue.enable_listener()
    [task] = gate.entered.wait(1)
    assert "is not interrupted" in see(TASK).press("Cancel this task").text
    assert task.cancelled


def test_cancelling_an_attempt_that_has_ended_spares_the_next_one(queue, see):
    screens = []

    def renew(info):
        if screens:
            with ThreadPoolExecutor() as elsewhere:  # A handler cannot cancel its own attempt.
                screens.append(elsewhere.submit(screens[0].press, "Cancel this task").result())
        else:
            screens.append(see(TASK))
        current_task().repeat(FUTURE)

    queue.set_handler("renew", renew)
    for due_time in (PAST, PAST + 1000):
        queue.add_task("renew", due_time, "a")
        queue.run_tasks()
    assert "Nothing was changed" in screens[1].text and due(queue).year == 2100


def test_a_change_without_the_time_that_was_shown_is_refused(queue, client):
    queue.add_task("renew", FUTURE, "a")
    assert client.post("/task-run?handler=renew&info=a").status_code == 400
    assert due(queue).year == 2100


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("2099-10-25 02:30", "twice or never"),
        ("2099-03-29 02:30", "twice or never"),
        ("2009-01-01 09:00", "has passed"),
        ("01/02/2099", "is not a time"),
        ("", "no time"),
    ],
)
def test_a_doubtful_time_moves_nothing(queue, client, see, typed, cause):
    queue.add_task("renew", FUTURE, "a")
    client.set_cookie("antelope_zone", "Europe/Berlin")
    answer = see(TASK).press("Move it", to=typed)
    assert answer.status == 400 and cause in answer.text
    assert due(queue).year == 2100


def test_a_time_is_read_in_the_zone_in_which_its_form_was_shown(queue, client, see):
    queue.add_task("renew", FUTURE + 0.123, "a")
    client.set_cookie("antelope_zone", "Asia/Tokyo")
    screen = see(TASK)
    client.set_cookie("antelope_zone", "America/Lima")
    assert f"by {USER}" in screen.press("Move it", to=" 2099-01-01t09:00 ").text
    assert due(queue) == datetime(2099, 1, 1, tzinfo=UTC)


@pytest.mark.parametrize(
    ("arguments", "words", "cancelled"),
    [
        ({"q": " 4711 "}, "contains 4711", {0, 1, 2, 3}),
        ({"q": "id = 4711"}, "field id is 4711", {0, 1, 3}),
        ({"q": "id=4711 and n=1"}, "field n is 1", {1}),
        ({"q": "id=4711", "handler": "remind"}, "handler remind", {1}),
        ({"q": "4711", "state": "failed"}, "state failed", {3}),
        ({"after": "2100-01-02", "zone": "UTC"}, "due from Sat 2 Jan 2100", {2}),
        ({"q": '"n=5"'}, "contains n=5", {4}),
    ],
)
def test_cancelling_all_touches_only_what_the_filter_shows(queue, see, arguments, words, cancelled):
    every = ['{"id":4711}', '{"id":4711,"n":1}', '{"id":14711}', '{"id":"4711"}', "url?n=5"]
    fail_tasks(queue, "mail", KeyError(), [every[3]])
    queue.add_tasks([("renew", FUTURE, every[0]), ("remind", FUTURE, every[1])])
    queue.add_tasks([("renew", FUTURE + 10**9, every[2]), ("renew", FUTURE, every[4])])
    question = see("/search", **arguments).follow("Cancel all that match")
    assert words in question.text and len(infos(queue, None)) == 5
    assert (
        f"Cancelled {len(cancelled)} task" in question.press(f"Cancel {len(cancelled)} task").text
    )
    assert set(infos(queue, None)) == {x for n, x in enumerate(every) if n not in cancelled}
    assert [action.by for action in queue.list_actions()] == [USER]


@pytest.mark.parametrize("query", ["", "?q=+&handler=&zone=UTC", "?q=%22+%22", "?mistyped=1"])
def test_there_is_no_cancelling_everything_by_accident(queue, client, query):
    queue.add_task("renew", FUTURE, "a b")
    assert client.post("/cancel" + query).status_code == 400
    assert infos(queue) == ["a b"]


@pytest.mark.parametrize("verb", ["Retry", "Purge"])
def test_a_group_s_action_spares_other_groups_and_later_failures(queue, see, verb):
    fail_tasks(queue, "mail", TimeoutError(), ["a", "b"])
    fail_tasks(queue, "mail", KeyError(), ["other"])
    question = see("/failures").follow(verb + "…")
    fail_tasks(queue, "mail", TimeoutError(), ["later"])
    assert "2 tasks" in question.press(f"{verb} 2 tasks").text
    assert infos(queue, "failed") == ["other", "later"]
    assert infos(queue) == (["a", "b"] if verb == "Retry" else [])
    assert [action.by for action in queue.list_actions()] == [USER]


def test_purging_all_of_a_filtered_list_keeps_to_the_filter(queue, client, see):
    fail_tasks(queue, "mail", TimeoutError(), ["a", "kept"])
    fail_tasks(queue, "hook", KeyError(), ["a"])
    assert client.post("/purge").status_code == 400
    done = see("/failures", q="a").follow("Purge all of these").press("Purge 2 tasks")
    assert "contains a Clear" in done.text
    assert infos(queue, "failed") == ["kept"]


def test_a_period_with_no_unit_retries_nothing(queue, see):
    fail_tasks(queue, "mail", TimeoutError(), ["a"])
    assert "has no unit" in see("/retry").press("Retry 1 task", over="30").text
    assert infos(queue) == []


@pytest.mark.parametrize("button", ["Pause", "Fire a tick now", "Remove this schedule"])
def test_a_schedule_that_has_gone_is_said_to_be_gone(queue, see, button):
    queue.save_schedule(Schedule("s", "@yearly", "renew", missed="skip"))
    screen = see("/schedule?name=s")
    queue.remove_schedule("s")
    assert "no longer existed" in screen.press(button).text
    assert infos(queue) == [] and queue.get_schedule("s") is None


def test_a_tick_that_overlap_drops_is_not_reported_as_fired(queue, see):
    queue.save_schedule(Schedule("s", "@yearly", "renew", missed="skip", overlap="skip"))
    first = see("/schedule?name=s").press("Fire a tick now")
    assert (
        "was triggered once" in first.text and "was skipped" in first.press("Fire a tick now").text
    )


def test_the_page_works_on_fakeredis_and_in_plain_mode(fake):
    fail_tasks(fake, "renew", KeyError(), ["a"])
    fake.save_schedule(Schedule("s", timedelta(days=1), "renew", missed="skip"))
    client = open_app(fake).test_client()
    assert "see what broke" in visit(client, "/").text
    for url in ("/search", "/failures", "/schedules", "/ticks"):
        assert "renew" in visit(client, url).text
    visit(client, TASK).press("Retry it now").press("Move it", to="2099-01-01")
    assert due(fake).year == 2099
