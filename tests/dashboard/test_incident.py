"""What is failing, with which messages, and how a retry fares: on the page and the command line."""

import json
import re
from datetime import timedelta

import pytest
from click.testing import CliRunner

from antelope_scheduler import Limit, Postpone, Schedule, current_task
from antelope_scheduler.admin import Admin
from antelope_scheduler.admin.filter import Filter
from antelope_scheduler.cli import main

from ..support import PAST, until
from . import FUTURE, fail_tasks, infos, open_app, visit

LONG = "x" * 2000


def retrying(queue, name, error, infos):
    def handler(info):
        raise error

    queue.set_handler(name, handler, retries=3, wait=timedelta(hours=1))
    queue.add_tasks((name, PAST, info) for info in infos)
    queue.run_tasks()


def fates(queue):
    admin = Admin(queue)
    progress = admin.follow(next(admin.latest_retries()))
    return {task.task_info.partition("-")[0]: task.state for task in progress.tasks}


def test_a_message_is_retried_apart_from_one_that_contains_it(queue, see):
    fail_tasks(queue, "hook", OSError("status 50"), ["a", "b"])
    fail_tasks(queue, "hook", OSError("status 503"), ["c"])
    [group] = queue.group_failures()
    counts = [(message.text, message.count) for message in group.messages]
    assert counts == [("OSError: status 50", 2), ("OSError: status 503", 1)]
    assert queue.retry_failed(group=group.messages[0].id) == 2
    assert infos(queue, "failed") == ["c"]
    assert 'group "hook, OSError: status 50"' in see("/search").text
    assert "Follow the retry of 2 tasks" in see("/failures").text


def test_tasks_between_retries_are_failing_now_and_no_purge_takes_them(queue, see):
    queue.add_tasks([("remind", FUTURE, "later"), ("remind", timedelta(minutes=1), "sooner")])
    retrying(queue, "hook", OSError("down"), ["a", "b"])
    failures = see("/failures")
    assert "Still failing. 2 tasks between retries" in failures.text
    assert re.search(r"Last \S+ \((now|\d+ s ago)\)", failures.text)
    assert len(failures.follow("2 tasks between").all("a", "hook")) == 2
    assert queue.group_failures() == []
    [group], _ = Admin(queue).failing(Filter())
    assert queue.remove_tasks(group=group.id) == 0
    queue.enable_listener()
    until(queue.list_workers)
    assert "Tasks are failing" in see("/").text


@pytest.mark.parametrize("padding", ["", LONG], ids=["short", "long"])
def test_each_task_of_a_retry_has_its_true_fate(queue, gate, padding):
    def handler(info):
        if info.startswith("repeats"):
            current_task().repeat(FUTURE)
        elif info.startswith(("fails", "purged", "retries")):
            raise OSError()
        elif info.startswith("runs"):
            gate(info)

    def run(*names, **options):
        queue.set_handler("job", handler, **options)
        for name in names:
            queue.move_task("job", 0, f"{name}-{padding}")
        queue.run_tasks()

    names = ["succeeds", "repeats", "fails", "purged", "retries", "runs", "cancelled", "waits"]
    fail_tasks(queue, "job", OSError(), [f"{name}-{padding}" for name in names])
    queue.retry_failed(over=timedelta(hours=8))
    run("succeeds", "repeats", "fails", "purged", retries=0)
    run("retries", retries=1, wait=timedelta(days=1))
    queue.purge_failed(match="purged")
    queue.remove_task("job", f"cancelled-{padding}")
    queue.move_task("job", 0, f"runs-{padding}")
    queue.enable_listener()
    gate.entered.wait(1)
    expected = ["done", "done", "failed", "failed", "retrying", "running", "unknown", "waiting"]
    assert fates(queue) == dict(zip(names, expected, strict=True))


@pytest.mark.parametrize("padding", ["", LONG], ids=["short", "long"])
def test_a_retried_task_is_followed_through_a_move_but_not_past_a_cancellation(make, padding):
    queue, unrecorded = make(history=100), make()
    names = ["moved", "postponed", "anew", "done anew", "alone", "quietly", "lost"]
    info = {name: f"{name}-{padding}" for name in names}
    fail_tasks(queue, "job", OSError(), info.values())
    queue.retry_failed(over=timedelta(hours=8))
    unrecorded.declare_handler("job")

    @queue.handler("job", wait=timedelta(days=1))
    def job(text):
        if text != info["done anew"]:
            raise Postpone(timedelta(days=9)) if text == info["postponed"] else OSError()

    queue.move_task("job", FUTURE, info["moved"])
    for name in ("postponed", "lost"):
        queue.move_task("job", 0, info[name])
    queue.remove_tasks(match="anew")
    queue.remove_task("job", info["alone"])
    unrecorded.remove_task("job", info["quietly"])
    queue.add_tasks(("job", FUTURE, info[name]) for name in ("anew", "alone", "quietly"))
    queue.add_task("job", 0, info["done anew"])
    queue.run_tasks()
    unrecorded.remove_task("job", info["lost"])
    known = {"moved": "waiting", "postponed": "waiting"}
    assert fates(queue) == dict.fromkeys(names, "unknown") | known


def test_a_retried_task_that_has_run_early_is_shown_when_it_ran(make):
    queue = make(history=10)
    fail_tasks(queue, "job", OSError(), ["first", "second"])
    queue.retry_failed(over=timedelta(days=8))
    queue.move_task("job", timedelta(), "second")
    queue.run_tasks()
    admin = Admin(queue)
    ran = [attempt.started_at for attempt in queue.list_attempts(info="second")][-1]
    assert admin.follow(next(admin.latest_retries())).tasks[1].due_at == ran


def test_a_success_that_the_history_has_lost_is_not_guessed(make):
    queue = make(history=3)
    fail_tasks(queue, "job", OSError(), ["repeats"])
    queue.retry_failed()
    queue.set_handler("job", lambda info: info == "repeats" and current_task().repeat(FUTURE))
    queue.add_tasks(("job", timedelta(), f"other-{n}") for n in range(5))
    queue.run_tasks()
    assert fates(queue) == {"repeats": "unknown"}


def test_the_command_line_tells_the_same_story(queue, server):
    def say(*words):
        return CliRunner().invoke(main, [*words, "--url", server.url]).stdout

    fail_tasks(queue, "mail", OSError("503"), ["a", "b", "c"])
    fail_tasks(queue, "mail", OSError("410"), ["d"])
    retrying(queue, "hook", KeyError("plan"), ["e"])
    summary = say("failed", "summary")
    assert "still failing: 1 task between retries" in summary
    [alone] = re.findall(r"3 failed: OSError: 503  \(--group (\S+)\)", summary)
    say("failed", "retry", "--group", alone, "--over", "3h", "--yes")
    queue.set_handler("mail", print)
    queue.run_tasks()
    assert "under way: 2 waiting, 1 succeeded, 0 failed again; the last is due" in say("history")
    assert json.loads(say("history", "--actions", "--json"))["progress"]["done"] == 1


def test_without_a_history_the_page_says_what_one_would_give(make):
    queue = make()
    fail_tasks(queue, "mail", OSError(), ["a"])
    client = open_app(queue).test_client()
    done = visit(client, "/retry").press("Retry 1 task", over="1h")
    assert "you could follow a retry to its end" in done.text
    assert "you would also see past attempts" in visit(client, "/task?handler=mail&info=a").text


def test_a_task_s_history_has_only_what_is_known_of_it(queue, see):
    fail_tasks(queue, "mail", OSError(), ["a"])
    queue.purge_failed("mail")
    assert "purged" in see("/task?handler=mail&info=a").text
    never = see("/task?handler=mail&info=never").text
    assert "purged" not in never and "Changes are recorded back to" in never


def test_a_failure_is_retried_or_purged_beside_the_next_run(fake):
    client = open_app(fake).test_client()
    for button in ("Retry it now", "Purge this failure"):
        fail_tasks(fake, "renew", OSError(), ["a"])
        fake.add_task("renew", FUTURE, "a")
        visit(client, "/task?handler=renew&info=a").press(button)
        ran = []
        fake.set_handler("renew", ran.append)
        fake.run_tasks()
        assert ran == (["a"] if "Retry" in button else []) and infos(fake, "failed") == []
        assert fake.get_task("renew", "a").due_at.year == 2100


def test_a_notice_never_contradicts_the_task_below_it(queue, see):
    fail_tasks(queue, "renew", OSError(), ["a"])
    answer = see("/task?handler=renew&info=a").press("Retry it now")
    assert "was queued again" in answer.text
    queue.run_tasks()
    later = see(answer.response.request.full_path).text
    assert "queued again" not in later and "has failed again since your retry" in later


def test_a_bulk_action_asks_again_when_its_tasks_have_changed(queue, see):
    queue.set_handler("renew", lambda info: current_task().repeat(FUTURE))
    queue.add_task("renew", PAST, "a")
    question = see("/cancel", handler="renew")
    queue.run_tasks()
    again = question.press("Cancel 1 task")
    assert again.status == 409 and infos(queue) == ["a"]
    queue.add_task("renew", FUTURE, "b")
    assert again.press("Cancel 1 task").status == 409
    assert "Cancelled 2 tasks" in again.press("Cancel 1 task", anyway="on").text

    fail_tasks(queue, "mail", OSError(), ["a", "b"])
    question = see("/purge")
    queue.retry_failed(info="a")
    assert question.press("Purge 2 tasks").status == 409 and infos(queue, "failed") == ["b"]


@pytest.mark.parametrize("button", ["Pause", "Fire a tick now", "Remove this schedule"])
def test_a_schedule_that_was_saved_anew_is_left_alone(queue, see, button):
    queue.save_schedule(Schedule("s", "@yearly", "renew", missed="skip", payload=1))
    screen = see("/schedule?name=s")
    queue.save_schedule(Schedule("s", "@yearly", "renew", missed="skip", payload=2))
    assert "Nothing was changed" in screen.press(button).text
    assert not queue.get_schedule("s").paused and infos(queue) == []


def test_a_stale_resume_ends_no_hold(queue, see):
    def banned(info):
        raise Postpone(timedelta(hours=1), hold_limit=True)

    queue.set_handler("hook", banned, limit=Limit(concurrency=1, by="tenant"))
    queue.add_task("hook", PAST, '{"tenant":7}')
    queue.run_tasks()
    queue.pause("hook")
    screen = see("/")
    queue.resume("hook")
    answer = screen.press("Resume").text
    assert "Nothing was changed" in answer and 'is on hold for {"tenant":7}' in answer


@pytest.mark.parametrize(
    ("arguments", "offer"),
    [
        ({"q": "who='Kim Lee'"}, None),
        ({"q": "who=“Kim Lee”"}, None),
        ({"q": "who=Kim Lee"}, 'who="Kim Lee"'),
        ({"q": "customer: 7"}, "customer=7"),
        ({"q": '{"customer": 7}'}, "customer=7"),
        ({"q": "send_receipt"}, "shop.send_receipt"),
        ({"handler": "Receipt"}, "shop.send_receipt"),
    ],
)
def test_a_search_as_people_type_it_finds_the_task_or_offers_a_way(queue, see, arguments, offer):
    fail_tasks(queue, "shop.send_receipt", OSError(), ['{"who":"Kim Lee","customer":7}'])
    for url in ("/search", "/failures"):
        screen = see(url, **arguments)
        assert "OSError" in (screen.follow(offer) if offer else screen).text


def test_forget_reaches_a_message_by_which_an_action_names_its_group(queue):
    fail_tasks(queue, "mail", OSError("kim@example.com bounced"), ["a"])
    queue.purge_failed(group=queue.group_failures()[0].messages[0].id)
    assert "kim@" in next(queue.list_actions()).filter
    queue.forget(match="kim@example.com")
    assert "kim@" not in str([*queue.list_actions()])


def test_the_question_before_a_retry_lists_no_task_that_it_leaves_out(queue, see):
    fail_tasks(queue, "hook", OSError("down"), ["booked-again", "only-failed"])
    queue.add_task("hook", FUTURE, "booked-again")
    text = see("/retry").text
    assert "Retry 1 failed task?" in text and "only-failed" in text
    assert "booked-again" not in text
    assert "booked-again" in see("/purge").text


def test_the_form_of_the_ticks_has_no_end_that_a_later_start_would_pass(client):
    assert 'name="before" value=""' in client.get("/ticks").text
    assert 'name="before" value="2090-' in client.get("/ticks?before=2090-01-02").text


@pytest.mark.parametrize(
    "url", ["/task?digest=1&due=0001-01-01", "/retry?failed_before=0001-01-01T00:00%2B23:00"]
)
def test_a_time_at_the_start_of_the_calendar_gets_a_message(client, url):
    assert "out of range" in client.get(url).text


def test_what_forget_erased_from_the_history_is_not_counted_as_tasks(queue, see):
    fail_tasks(queue, "hook", OSError("down"), ["kim"])
    queue.forget(match="kim")
    assert "2 records about somebody" in see("/search").text


def test_a_retry_follows_a_task_of_whose_info_the_history_keeps_nothing(queue):
    fail_tasks(queue, "hook", OSError("down"), [json.dumps(dict.fromkeys(range(9000), 0))])
    queue.retry_failed()
    queue.set_handler("hook", lambda info: None)
    queue.run_tasks()
    assert fates(queue) == {"...": "done"}
