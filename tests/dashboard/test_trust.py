"""In Chromium: the page says only what it knows, and no slip of a finger is final."""

from datetime import UTC, datetime, timedelta

import pytest
from playwright.sync_api import expect

from antelope_scheduler import Schedule, current_task, stringify
from antelope_scheduler.dashboard.access import by_token

from ..support import PAST, until
from . import FUTURE, fail_tasks, infos, open_app

pytestmark = pytest.mark.slow

TASK = "task?handler=renew&info=a"


class Hand:
    """Works the page in one way: with a finger on a phone, or with the keyboard."""

    def __init__(self, browse, has_touch):
        self._browse, self.has_touch = browse, has_touch

    def open(self, path="", app=None):
        phone = {"viewport": {"width": 390, "height": 700}, "has_touch": True, "is_mobile": True}
        self.page = self._browse(path, app, **(phone if self.has_touch else {}))
        return self.page

    def use(self, name, within=None):
        controls = (within or self.page).locator("a:visible, button:visible, summary:visible")
        control = controls.filter(has_text=name).first
        if self.has_touch:
            control.tap()
        else:
            control.press("Enter")

    def sees(self, words):
        expect(self.page.get_by_text(words).locator("visible=true").first).to_be_visible()

    def refresh(self):
        """Let time pass until the page has asked again."""
        asked = []
        self.page.once("response", asked.append)
        until(lambda: self.page.clock.run_for(3000) or asked)


@pytest.fixture(params=[True, False], ids=["touch", "keyboard"])
def hand(request, browse):
    return Hand(browse, request.param)


@pytest.fixture
def finger(browse):
    return Hand(browse, True)


def yearly(name, **options):
    return Schedule(name, "@yearly", "renew", missed="skip", **options)


def centre(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def tally(page):
    return page.locator(".tile")


def test_an_incident_reads_as_one_story(queue, hand):
    answers = {}

    def deliver(info):
        if answers[info]:
            raise ConnectionError(answers[info])

    def add(answer, names, retries=0):
        queue.set_handler("hook", deliver, retries=retries, wait=timedelta(hours=1))
        answers.update(dict.fromkeys(names, answer))
        queue.add_tasks(("hook", PAST, name) for name in names)
        queue.run_tasks()

    add("503 Unavailable", [f"down-{n}" for n in range(120)])
    add("410 Gone", ["gone-1", "gone-2", "gone-3"])
    add("503 Unavailable", ["again-1", "again-2"], retries=1)
    page = hand.open("failures")
    messages = page.locator(".messages li")
    expect(messages).to_contain_text(["503 Unavailable 120 failed", "410 Gone 3 failed"])
    hand.sees("Still failing. 2 tasks between retries")
    expect(page.locator("article")).to_be_in_viewport()

    hand.use("Purge…", messages.last)
    hand.sees("hook, ConnectionError: 410 Gone")
    hand.use("Purge 3 tasks")
    hand.sees("Purged 3 tasks of “hook, ConnectionError: 410 Gone”")
    hand.use("Retry…")
    page.get_by_label("Spread them over").fill("10")
    hand.use("Retry 120 tasks")
    hand.sees("has no unit")
    expect(page.get_by_label("Spread them over")).to_have_value("10")
    page.get_by_label("Spread them over").fill("10h")
    hand.use("Retry 120 tasks")
    hand.use("Follow this retry")
    hand.sees("The last task that waits is due at")
    expect(tally(page)).to_have_text(["Waiting 120", "Succeeded 0", "Failed again 0"])

    queue.set_handler("hook", deliver, retries=0)
    answers.update({f"down-{n}": None for n in range(2, 120)})
    for n in range(120):
        queue.move_task("hook", 0, f"down-{n}")
    queue.run_tasks()
    hand.refresh()
    expect(tally(page)).to_have_text(["Waiting 0", "Succeeded 118", "Failed again 2"])
    hand.sees("This retry is over")
    hand.use("Failed again")
    expect(page.locator(".what a code")).to_have_text(["down-0", "down-1"])


def test_a_failure_and_a_next_run_are_each_acted_on_alone(queue, hand):
    fail_tasks(queue, "renew", RuntimeError("declined\n" + "detail\n" * 80 + "the end"), ["a"])
    queue.add_task("renew", FUTURE, "a")
    page = hand.open(TASK)
    hand.sees("RuntimeError: declined")
    assert page.locator("pre").first.evaluate(
        "pre => pre.scrollHeight > pre.clientHeight && "
        "pre.firstChild.getBoundingClientRect().bottom <= pre.getBoundingClientRect().bottom"
    )
    hand.use("Cancel…")
    hand.use("Cancel this task")
    hand.sees("What is shown below stays")
    assert (infos(queue), infos(queue, "failed")) == ([], ["a"])
    expect(page.locator(".history .badge").last).to_have_text("cancelled")


def test_cancel_is_refused_once_the_renewal_has_run(queue, hand):
    queue.set_handler("renew", lambda info: current_task().repeat(FUTURE))
    queue.add_task("renew", PAST, "a")
    hand.open(TASK)
    hand.use("Cancel…")
    queue.run_tasks()
    hand.use("Cancel this task")
    hand.sees("Nothing was changed")
    hand.sees("1 Jan 2100")
    assert infos(queue) == ["a"]


@pytest.mark.parametrize("label", ["Remove…", "Trigger…"])
def test_a_second_tap_never_lands_on_the_answer(queue, finger, label):
    for n in range(12):
        queue.save_schedule(yearly(f"plan-{n:02}"))
    page = finger.open("schedules")
    opener = page.get_by_text(label).nth(6)
    for height in (30, 120, 330, 370, 560, 620, 665):
        page.evaluate("by => scrollBy(0, by)", centre(opener)[1] - height)
        spot = centre(opener)
        page.touchscreen.tap(*spot)
        sheet = page.locator(".question[open] form").bounding_box()
        assert not sheet["y"] <= spot[1] <= sheet["y"] + sheet["height"]
        page.touchscreen.tap(*spot)
        expect(page.locator(".question[open]")).to_have_count(0)
    assert len([*queue.list_schedules()]) == 12 and infos(queue) == []


def test_what_a_tap_brings_up_ignores_taps_at_first(queue, browse):
    queue.add_task("renew", FUTURE, "a")
    page = browse(TASK)
    clock = page.context.new_cdp_session(page)
    clock.send("Animation.setPlaybackRate", {"playbackRate": 0})  # That moment then lasts.
    page.get_by_text("Cancel…").click()
    button = page.get_by_role("button", name="Cancel this task")
    page.mouse.click(*centre(button))
    page.goto("cancel?q=a")
    page.mouse.click(*centre(page.get_by_role("button", name="Cancel 1 task")))
    page.goto("search")
    assert infos(queue) == ["a"]


def test_a_question_has_a_way_out_after_which_an_outage_shows(make, own, hand):
    queue = make(own.url)
    queue.set_handler("renew", print)
    queue.enable_listener()
    until(queue.list_workers)
    page = hand.open(app=open_app(queue))
    hand.sees("Keeping up")
    hand.use("Pause the queue…")
    hand.refresh()
    hand.sees("Not refreshed while you are using it")
    hand.use("Go back")
    hand.refresh()
    expect(page.locator("#stale")).to_be_hidden()
    if not hand.has_touch:
        expect(page.get_by_text("Pause the queue…")).to_be_focused()
        page.get_by_text("Pause the queue…").hover()
    own.kill()
    hand.refresh()
    hand.sees("Cannot reach Redis")
    grey = page.locator("footer").evaluate("footer => getComputedStyle(footer).color")
    expect(page.locator(".verdict")).to_have_css("color", grey)
    own.start()


def test_a_server_that_hangs_shows_before_it_answers(browse):
    page = browse()
    page.route("**/ops/queue/", lambda route: None)
    page.clock.run_for(11_000)
    expect(page.get_by_text("No answer yet")).to_be_visible()


def test_the_overview_says_what_fills_the_workers_and_what_it_cannot_know(queue, finger, gate):
    queue.set_handler("report", gate)
    queue.set_handler("renew", print)
    queue.add_tasks(("report", 0, str(n)) for n in range(30))
    queue.enable_listener(concurrency=2)
    gate.entered.wait(2)
    until(lambda: queue.stats().running == 2)
    page = finger.open()
    expect(page.locator(".verdict")).to_have_text("28 tasks due, for an unknown time")
    queue.add_task("renew", timedelta(minutes=-5), "a")
    finger.refresh()
    finger.sees("Running 5 min behind")
    expect(page.locator(".reasons")).to_contain_text("The workers are full")
    finger.use("2 tasks of report")
    expect(page.locator(".timeline .badge")).to_have_text(["running", "running"])


def test_a_change_keeps_the_place_and_its_notice_stays_true(queue, hand):
    for n in range(30):
        queue.declare_handler(f"job-{n:02}")
        queue.add_task(f"job-{n:02}", FUTURE, "a")
    page = hand.open()
    row = page.locator('[data-name="job-25"]')
    row.scroll_into_view_if_needed()
    top = row.bounding_box()["y"]
    hand.use("Pause", row)
    notice = page.locator(".notice")
    expect(notice).to_contain_text("The handler “job-25” is paused")
    expect(notice).to_be_in_viewport()
    expect(row.get_by_role("button", name="Resume")).to_be_focused()
    assert row.bounding_box()["y"] == pytest.approx(top, abs=2)
    queue.resume("job-25")
    hand.refresh()
    expect(notice).to_contain_text("“job-25” has been resumed since")
    expect(row.get_by_role("button", name="Pause")).to_be_focused()


def test_cancelling_a_customer_leads_to_their_tasks_and_their_schedule(queue, hand):
    queue.add_tasks(("remind", FUTURE, stringify({"customer": n})) for n in (7, 8))
    queue.save_schedule(yearly("digest", payload={"customer": 7}))
    page = hand.open("search")
    page.get_by_role("searchbox").fill("customer: 7")
    hand.use("Search", page.get_by_role("search"))
    hand.use("customer=7")
    hand.use("Cancel all that match")
    warning = page.locator(".note", has_text="These schedules match too")
    expect(warning.get_by_role("link")).to_have_text("digest")
    hand.use("Cancel 1 task")
    hand.sees("Cancelled 1 task")
    expect(warning.get_by_role("link")).to_have_text("digest")
    hand.use("See which")
    expect(page.locator(".timeline")).to_contain_text("1 Jan 2100")
    expect(page.locator(".what a code")).to_have_text(['{"customer":7}'])


def test_a_trigger_leads_to_its_tick(queue, hand):
    queue.set_handler("renew", print)
    queue.save_schedule(yearly("plan", delay=90, jitter=timedelta(minutes=5)))
    queue.trigger_schedule("plan")
    queue.run_tasks()
    page = hand.open("schedule?name=plan")
    expect(page.locator(".facts")).to_contain_text("Delay1 min 30 s")
    expect(page.locator(".facts")).to_contain_text("Jitterup to 5 min")
    expect(page.locator(".history .badge").last).to_have_text("done")
    hand.use("Trigger…")
    hand.use("Fire a tick now")
    hand.use("Follow this tick")
    expect(page.locator(".timeline .badge:not(.action)")).to_have_text(["waiting"])
    queue.run_tasks()
    hand.refresh()
    expect(page.locator(".timeline .badge:not(.action)")).to_have_text(["done"])


def test_a_move_into_the_past_is_refused_and_keeps_what_was_typed(queue, hand):
    queue.add_task("renew", FUTURE, "a")
    page = hand.open(TASK)
    hand.use("Times in")
    page.get_by_label("Show times in").fill("reykjavik")
    hand.use("Use this zone")
    hand.use("Move…")
    typed = f"{datetime.now(UTC) - timedelta(minutes=3):%Y-%m-%dT%H:%M}"
    page.get_by_label("New due time").fill(typed)
    hand.use("Move it")
    hand.sees("has passed")
    expect(page.get_by_label("New due time")).to_have_value(typed)
    hand.use("Go back")
    assert queue.get_task("renew", "a").due_at.year == 2100


def test_a_token_works_as_printed_and_a_wrong_address_has_a_way_back(queue, finger):
    page = finger.open("?token=a+b/c&d==", open_app(queue, authorize=by_token("a+b/c&d==")))
    page.goto("no/such/screen")
    expect(page.locator("main")).to_have_css("display", "flex")
    finger.use("Go to the overview")
    finger.sees("No worker is running")
