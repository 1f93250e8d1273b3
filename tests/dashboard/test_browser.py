"""The work of each screen, in Chromium. All of it happens behind a path prefix."""

import socket
import threading
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest
import uvicorn
from a2wsgi import WSGIMiddleware
from fastapi import FastAPI
from flask import Flask
from playwright.sync_api import expect

from antelope_scheduler import Schedule, current_task, stringify
from antelope_scheduler.dashboard import timeline
from antelope_scheduler.dashboard.access import by_token

from . import FUTURE, USER, fail_tasks, infos, open_app
from .conftest import LAN, in_flask, serving

pytestmark = pytest.mark.slow

CUSTOMER = stringify({"customer": 4711})


def behind_a_proxy(app):
    """It strips its prefix, and says nothing of it."""

    def proxy(environ, start_response):
        assert environ["PATH_INFO"].startswith("/ops/queue/")
        path = environ["PATH_INFO"].removeprefix("/ops/queue")
        return app(environ | {"PATH_INFO": path}, start_response)

    return serving(proxy)


@contextmanager
def in_fastapi(app):
    host = FastAPI()
    host.mount("/ops/queue", WSGIMiddleware(app))
    server = uvicorn.Server(uvicorn.Config(host, log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield listener.getsockname()[1]
        finally:
            server.should_exit = True
            thread.join()


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def answer(page, question, name):
    page.get_by_text(question + "…").click()
    press(page, name)


def says(page, words):
    expect(page.get_by_text(words).first).to_be_visible()


@pytest.mark.parametrize(
    ("mount", "host"), [(in_flask, LAN), (in_fastapi, "127.0.0.1"), (behind_a_proxy, LAN)]
)
def test_it_works_behind_a_prefix(queue, browse, mount, host):
    queue.add_task("renew", FUTURE, CUSTOMER)
    page = browse("search?token=right", open_app(queue, authorize=by_token("right")), mount, host)
    assert page.url.endswith("/ops/queue/search")
    assert {cookie["path"] for cookie in page.context.cookies()} == {"/ops/queue"}
    expect(page.locator("main")).to_have_css("display", "flex")
    page.get_by_role("link", name=CUSTOMER).click()
    answer(page, "Cancel", "Cancel this task")
    says(page, "Cancelled th")
    assert infos(queue) == []


@pytest.mark.parametrize("host", ["127.0.0.1", LAN])
def test_a_form_on_another_origin_changes_nothing(queue, browse, host):
    page, other = browse(host=host), Flask(__name__)
    form = f'<form method="post" action="{page.url}pause"><button>Send</button></form>'
    other.get("/")(lambda: form)
    with serving(other) as port:
        page.goto(f"http://{host}:{port}/")
        press(page, "Send")
        says(page, "came from another site")
    assert not queue.stats().paused


def test_the_overview_pauses_and_resumes(queue, browse):
    queue.add_task("renew", FUTURE, "a")
    page = browse()
    press(page, "Pause renew")
    says(page, "“renew” is paused")
    assert queue.stats().paused_handlers == {"renew"}
    press(page, "Resume renew")
    answer(page, "Pause the queue", "Pause every handler")
    says(page, "The queue is paused")
    assert queue.stats().paused and not queue.stats().paused_handlers
    press(page, "Resume the queue")
    says(page, "was resumed.")
    assert not queue.stats().paused


def test_refreshing_never_disturbs_a_question(queue, browse):
    page = browse()
    waiting, question = page.locator(".tile b").first, page.get_by_text("No task starts until")
    page.get_by_text("Pause the queue…").click()
    page.mouse.move(0, 0)
    queue.add_task("renew", FUTURE, "a")
    page.clock.run_for(6000)
    page.evaluate("fetch('./').then(response => response.text())")  # A refresh would end first.
    assert question.is_visible() and waiting.inner_text() == "0"
    page.get_by_role("heading", level=1).click()
    page.clock.run_for(6000)
    expect(waiting).to_have_text("1")


@pytest.mark.parametrize("use", ["a list of choices", "half a date", "a scrolled text"])
def test_refreshing_waits_for_what_fires_no_input_event(queue, browse, use):
    queue.add_task("renew", FUTURE, "a", data={"lines": [*range(200)]})
    page = browse("task?handler=renew&info=a" if use == "a scrolled text" else "search")
    if use == "a list of choices":
        page.get_by_label("State").focus()
    elif use == "half a date":
        page.get_by_label("Due from").press_sequentially("01")
        page.get_by_label("Due from").blur()
    else:  # A finger scrolls with no hover and no focus.
        page.locator("pre").last.evaluate("text => text.scrollTop = 100")
    page.clock.run_for(6000)
    says(page, "Not refreshed while you are using it")


def test_cancel_names_the_run_that_a_refresh_has_brought(queue, browse):
    queue.set_handler("renew", lambda info: current_task().repeat(FUTURE))
    queue.add_task("renew", timedelta(), "a")
    page = browse("task?handler=renew&info=a")
    queue.run_tasks()
    page.clock.run_for(6000)
    expect(page.locator(".facts")).to_contain_text("2100")
    page.get_by_text("Cancel…").click()
    says(page, "The run due Fri 1 Jan 2100, 01:00:00 will not happen")


def test_the_page_outlasts_an_outage(make, own, browse):
    page = browse(app=open_app(make(own.url)))
    own.kill()
    page.clock.run_for(6000)
    says(page, "Cannot reach Redis. Trying again. This is how it stood at")
    page.goto("failures")
    says(page, "Cannot reach Redis")
    own.start()
    page.clock.run_for(6000)
    says(page, "No task lies failed")


def test_a_search_gives_one_timeline_and_cancels_what_matches(queue, browse):
    queue.set_handler("welcome", lambda info: None)
    queue.add_task("welcome", 0, CUSTOMER)
    queue.run_tasks()
    fail_tasks(queue, "mail", TimeoutError("no answer"), [CUSTOMER])
    queue.add_tasks([("renew", FUTURE, CUSTOMER), ("renew", FUTURE, '{"customer":14711}')])
    queue.save_schedule(
        Schedule("s", "@yearly", "remind", missed="skip", payload={"customer": 4711})
    )
    page = browse("search")
    page.get_by_role("searchbox").fill("customer=4711")
    page.keyboard.press("Enter")
    badges = page.locator(".timeline .badge")
    expect(badges).to_have_text(["done", "attempt failed", "failed", "schedule", "waiting"])

    page.get_by_label("Due from").fill("2100-01-01T01:00")
    press(page, "Search")
    expect(badges).to_have_text(["waiting"])
    page.get_by_role("link", name="Cancel all that match").click()
    says(page, "due from Fri 1 Jan 2100, 01:00:00")
    press(page, "Cancel 1 task")
    says(page, "Cancelled 1 task that")
    assert infos(queue, None) == ['{"customer":14711}', CUSTOMER]


def test_a_long_search_shows_that_it_is_working_and_goes_on(queue, browse, gate, monkeypatch):
    monkeypatch.setattr(timeline, "_SECONDS", 0)  # Each request ends after one read.
    queue.add_tasks(("renew", FUTURE + n, str(n).zfill(100)) for n in range(10**6, 10**6 + 5000))
    queue.add_task("renew", FUTURE * 2, "needle")

    def authorize(request):
        if "cursor" in request.args:
            gate(request.url)
        return USER

    page = browse("search?q=needle", open_app(queue, authorize=authorize))
    says(page, "Searching. Looked at")
    expect(page.get_by_text("Nothing matches")).to_be_hidden()
    gate.open()
    expect(page.get_by_role("link", name="renew needle")).to_be_visible()
    expect(page.get_by_text("Searching.")).to_be_hidden()
    page.goto("search?q=absent")
    says(page, "Nothing matches")


def test_more_rows_are_merged_in_order(queue, browse):
    queue.add_tasks(("renew", timedelta(minutes=n + 1), str(n)) for n in range(15))
    queue.save_schedule(Schedule("last", "@yearly", "renew", missed="skip", delay=1))
    page = browse("search")
    says(page, "only some of what there is")
    page.get_by_role("link", name="More waiting tasks").click()
    expect(page.locator(".what a code")).to_have_text([*map(str, range(15)), "last"])
    expect(page.get_by_text("only some of what there is")).to_be_hidden()


def test_a_task_is_moved_and_run_in_a_zone_that_can_be_changed(queue, browse):
    queue.add_task("renew", FUTURE, "a", data={"plan": "pro"})
    page = browse("task?handler=renew&info=a")
    says(page, '"plan": "pro"')
    expect(page.locator(".facts")).to_contain_text("1 Jan 2100, 01:00:00")
    page.get_by_text("Times in Europe/Berlin").click()
    page.get_by_label("Show times in").fill("tokyo")
    press(page, "Use this zone")
    expect(page.locator(".facts")).to_contain_text("1 Jan 2100, 09:00:00")

    page.get_by_text("Move…").click()
    page.get_by_label("New due time, in Asia/Tokyo").fill("2099-06-01T09:00")
    press(page, "Move it")
    says(page, f"by {USER}")
    assert queue.get_task("renew", "a").due_at == datetime(2099, 6, 1, tzinfo=UTC)
    answer(page, "Run now", "Run it now")
    says(page, "was made due now.")
    assert queue.stats().due == 1


def test_a_group_of_failures_is_retried_over_a_period_and_another_purged(queue, browse):
    fail_tasks(queue, "mail", TimeoutError("no answer"), ["a", "b", "c"])
    fail_tasks(queue, "mail", KeyError("plan"), ["d"])
    page = browse("failures")
    expect(page.locator("article h2")).to_have_text(["TimeoutError in mail", "KeyError in mail"])
    page.get_by_role("link", name="Latest traceback").first.click()
    says(page, "Traceback (most recent call last)")
    page.go_back()
    page.get_by_role("link", name="Retry…").first.click()
    page.get_by_label("Spread them over").fill("30m")
    press(page, "Retry 3 tasks")
    says(page, "You started a retry of 3 tasks of “mail, TimeoutError”")
    dues = [task.due_at for task in queue.list_tasks(state="waiting")]
    assert [round((b - a).total_seconds()) for a, b in pairwise(dues)] == [600, 600]
    page.get_by_role("link", name="Purge…").click()
    press(page, "Purge 1 task")
    says(page, "No task lies failed")


def test_a_schedule_is_shown_in_its_zone_and_controlled(queue, browse):
    queue.save_schedule(Schedule("s", "30 8 1 6 *", "renew", missed="skip", timezone="Asia/Tokyo"))
    page = browse("schedules")
    for words in ("At 08:30", "08:30:00", "Asia/Tokyo"):
        says(page, words)
    press(page, "Pause s")
    says(page, "None while paused")
    assert queue.get_schedule("s").paused
    press(page, "Resume s")
    says(page, "was resumed.")
    answer(page, "Trigger", "Fire a tick now")
    says(page, "was triggered once")
    assert queue.stats().due == 1 and not queue.get_schedule("s").paused
    answer(page, "Remove", "Remove this schedule")
    says(page, "There are no schedules")
    assert queue.get_schedule("s") is None


def test_the_keyboard_is_enough(queue, browse):
    queue.add_task("renew", FUTURE, "a")
    page = browse("task?handler=renew&info=a")
    for key in ("Tab", "Enter", "Tab", "Enter"):  # Skip to the content, and open "Run now".
        page.keyboard.press(key)
    says(page, "It runs now")
    page.keyboard.press("Escape")
    expect(page.get_by_text("It runs now")).to_be_hidden()
    for key in ("Enter", "Tab", "Enter"):
        page.keyboard.press(key)
    says(page, "was made due now.")


def test_no_screen_is_wider_than_a_phone_or_asks_another_host(queue, browse):
    long = "x" * 250
    fail_tasks(queue, long, KeyError(long), [long])
    queue.add_tasks([(long, FUTURE, "a"), ("renew", timedelta(hours=2), "a")])
    queue.save_schedule(Schedule(long, "@daily", long, missed="skip", payload=long))
    page, asked = browse(viewport={"width": 360, "height": 700}, color_scheme="dark"), []
    base = page.url
    page.on("request", lambda request: asked.append(request.url))
    lists = ["", "search", "failures", "schedules", "ticks", "retry", "zone", f"cancel?q={long}"]
    for path in [*lists, f"task?handler={long}&info={long}", f"schedule?name={long}"]:
        page.goto(path)
        assert page.evaluate("document.documentElement.scrollWidth") == 360, path
    assert all(url.startswith(base) for url in asked)
    expect(page.locator("body")).to_have_css("background-color", "rgb(16, 19, 24)")
