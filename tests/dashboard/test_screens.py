"""What the screens say."""

from datetime import UTC, datetime, timedelta

import pytest

from antelope_scheduler import Schedule

from ..support import PAST, until
from . import FUTURE, fail_tasks, open_app, visit

EMPTY = {
    "/": "Nothing is waiting",
    "/search": "The queue is empty",
    "/failures": "No task lies failed",
    "/schedules": "There are no schedules",
    "/ticks": "Nothing fires",
    "/task?handler=a&info=b": "is not waiting, running or failed",
    "/schedule?name=a": "no such schedule",
    "/retry": "nothing to retry",
    "/cancel?q=a": "nothing to cancel",
}


def test_every_screen_says_when_it_has_nothing_to_show(see):
    for url, words in EMPTY.items():
        assert words in see(url).text


def test_every_screen_says_plainly_that_redis_is_away(make, tmp_path):
    client = open_app(make(f"unix://:secret@{tmp_path}/gone")).test_client()
    for url in EMPTY:
        screen = visit(client, url)
        assert screen.status == 503 and "Cannot reach Redis" in screen.text
        assert "secret" not in screen.text and "gone" not in screen.text
    assert "may have been made" in client.post("/pause").text


def test_a_task_that_was_added_as_due_now_does_not_put_the_queue_decades_behind(queue, see):
    queue.set_handler("remind", print)
    queue.enable_listener()
    until(queue.list_workers)
    queue.add_task("renew", 0, "now")
    text = see("/").text
    assert "added as due now" in text and "years" not in text
    queue.add_task("renew", timedelta(hours=-3), "late")
    assert "Running 3 h behind" in see("/").text


def test_the_overview_says_whether_the_queue_keeps_up_and_why_not(queue, see):
    queue.add_task("renew", PAST, "a")
    assert "No worker is running" in see("/").text
    queue.set_handler("remind", print)
    queue.enable_listener()
    until(queue.list_workers)
    text = see("/").text
    assert "years behind" in text and "No Python worker handles “renew”" in text
    queue.remove_task("renew", "a")
    assert "Keeping up" in see("/").text


def test_the_overview_says_when_it_uses_a_sample(queue, see):
    queue.add_task("renew", FUTURE, "a")
    assert "sample" not in see("/").text
    queue.add_tasks(("renew", FUTURE, str(n)) for n in range(20_001))
    assert "estimated from a sample" in see("/").text


def test_the_chart_leads_to_the_tasks_and_ticks_that_it_counts(queue, see):
    queue.add_tasks(("renew", timedelta(hours=2), f"soon {n}") for n in range(7))
    queue.add_task("renew", FUTURE, "late")
    start = datetime.now(UTC) + timedelta(days=2)
    end = start + timedelta(hours=8.5)
    queue.save_schedule(
        Schedule("s", "@every 1h", "renew", missed="skip", start_at=start, end_at=end)
    )
    overview = see("/")
    assert len(overview.follow("7").all("a", "renew")) == 7
    assert len(overview.follow("9").all("a", "renew")) == 9


def test_every_row_can_be_reached_by_links_alone(queue, see):
    queue.add_tasks(("renew", FUTURE, f"task-{n}") for n in range(100))
    for n in range(60):
        queue.save_schedule(Schedule(f"plan-{n}", "@yearly", "renew", missed="skip"))
    for url, more, name, count in [
        ("/search", "More waiting tasks", "task-", 100),
        ("/schedules", "More schedules", "plan-", 60),
    ]:
        screens = [see(url)]
        while screens[-1].all("a", more):
            screens.append(screens[-1].follow(more))
        found = [link["text"] for screen in screens for link in screen.all("a", name)]
        assert len(screens) > 1 and len(found) == len(set(found)) == count


def test_smaller_groups_of_failures_are_on_a_further_page(queue, see):
    for n in range(51):
        fail_tasks(queue, f"handler-{n}", KeyError(), ["a"])
    first = see("/failures")
    assert len(first.all("article")) == 50
    assert len(first.follow("Smaller groups").all("article")) == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"after": "soon"}, "is not a time"),
        ({"after": "2100-01-02", "before": "2100-01-01"}, "swap them"),
        ({"after": "2100-01-02", "zone": "../Mars"}, "is unknown"),
        ({"in": "waiting", "cursor": "x"}, "start again"),
    ],
)
def test_a_bad_search_is_explained_and_keeps_what_was_typed(see, arguments, cause):
    screen = see("/search", q="4711", **arguments)
    assert screen.status == 400 and cause in screen.text
    values = {field["name"]: field["value"] for field in screen.all("input")}
    assert (values["q"], values["after"]) == ("4711", arguments.get("after", ""))


@pytest.mark.parametrize("others", [0, 30])
def test_every_tick_of_a_crowded_moment_is_reached_once(queue, see, others):
    start = datetime(2100, 1, 1, tzinfo=UTC)
    for n in range(230 + others):
        cron = "0 9 1 1 *" if n < 230 else f"0 {n % 2 * 12} 1 1 *"
        queue.save_schedule(Schedule(f"plan-{n}", cron, "renew", missed="skip", start_at=start))
    screens = [see("/ticks", after="2099-12-31")]
    while more := screens[-1].all("a", "More ticks") or screens[-1].all("a", "Later ticks"):
        screens.append(screens[-1].follow(more[0]["text"]))
    found = [link["text"] for screen in screens for link in screen.all("a", "plan-")]
    assert len(found) == len(set(found)) == 230 + others


def test_ticks_with_no_end_are_shown_for_a_week(queue, see):
    queue.save_schedule(Schedule("plan", "@daily", "renew", missed="skip"))
    assert len(see("/ticks", after="2100-01-01 12:00").all("a", "plan")) == 7


@pytest.mark.parametrize("time", ["9999-12-31T23:59", "9999-12-28", "0001-01-01T00:00"])
@pytest.mark.parametrize("zone", ["Asia/Tokyo", "America/Lima"])
def test_a_time_at_the_end_of_the_calendar_breaks_no_screen(queue, see, time, zone):
    queue.save_schedule(Schedule("plan", "@daily", "renew", missed="skip"))
    for field in ("after", "before"):
        assert "choose a time then" in see("/ticks", zone=zone, **{field: time}).text
        for url in ("/search", "/cancel", "/failures", "/retry"):
            assert see(url, zone=zone, **{field: time}).status in (200, 400)


def test_a_screen_refreshes_unless_that_would_disturb_it_or_search_anew(queue, see):
    def refreshes(url):
        return "data-refresh" in see(url).all("main")[0]

    queue.add_tasks(("renew", FUTURE, f"task-{n}") for n in range(100))
    for url in ("/", "/search?q=task-99", "/task?handler=renew&info=task-1", "/schedules"):
        assert refreshes(url), url
    for url in ("/search", "/search?after=soon", "/cancel?q=task", "/zone", "/ticks", "/typo"):
        assert not refreshes(url), url
    assert refreshes("/search?outcome=cancel")
