"""Whatever users have stored is shown as text, and can be acted on."""

from datetime import UTC, datetime

import pytest

from antelope_scheduler import Limit, Schedule, acting_as

from ..support import KEY, until
from . import FUTURE, fail_tasks, infos, open_app, visit

MARKUP = "\"'><marquee onclick=x>{{7*7}}&amp;#?"


def crawl(client, urls):
    """One screen for each route and set of argument names that links lead to."""
    seen, urls = set(), list(urls)
    while urls:
        screen = visit(client, urls.pop())
        yield screen
        for url in (screen.url(link["href"]) for link in screen.all("a") if link["href"][0] != "#"):
            kind = (url.partition("?")[0], url.count("&"), len(url) // 20)
            if kind not in seen and "zone" not in kind[0]:
                seen.add(kind)
                urls.append(url)


def test_markup_in_any_field_stays_text(make):
    queue = make(history=100, key=MARKUP)
    error = type("Refused", (Exception,), {})(MARKUP)
    fail_tasks(queue, MARKUP, error, [MARKUP, MARKUP + "2"])
    queue.add_task(MARKUP, FUTURE, MARKUP + "3", data={MARKUP: MARKUP})
    queue.save_schedule(Schedule(MARKUP, "0 0 1 1 *", MARKUP, missed="skip", payload=MARKUP))
    with acting_as(MARKUP):
        queue.purge_failed(match=MARKUP + "2")
    queue.set_handler(MARKUP, print, limit=Limit(MARKUP, concurrency=1))
    queue.pause(MARKUP)
    queue.enable_listener()
    until(queue.list_workers)
    client = open_app(queue, authorize=lambda request: MARKUP).test_client()
    typed = ("q", "handler", "state", "error", "group", "after", "name", "outcome", "cursor")
    screens = [*crawl(client, ["/", "/ticks?before=2100-01-01"])]
    for url in ("/search", "/failures", "/cancel", "/retry", "/schedules", "/schedule", "/zone"):
        screens += [visit(client, url, **{name: MARKUP}) for name in typed]

    paths = {screen.response.request.path for screen in screens if MARKUP in screen.text}
    assert paths >= {"/", "/search", "/task", "/failures", "/purge", "/schedule", "/ticks"}
    for screen in screens:
        assert screen.status in (200, 400)
        assert not [
            each for each in screen.elements if each["tag"] == "marquee" or "onclick" in each
        ]


def test_an_info_that_is_not_utf_8_is_shown_and_can_be_changed(queue, db, see):
    db.zadd(KEY, {b"renew:caf\xe9": FUTURE, b"renew:caf\xe8": FUTURE})
    task = see("/search").follow(r"caf\xe9")
    assert r"caf\xe9" in task.text
    task = task.press("Move it", to="2099-01-01 00:00")
    assert db.zscore(KEY, b"renew:caf\xe9") < FUTURE
    assert "Cancelled th" in task.press("Cancel this task").text
    assert db.zrange(KEY, 0, -1, withscores=True) == [(b"renew:caf\xe8", FUTURE)]


def test_members_that_other_programs_wrote_break_no_screen(db, client):
    db.zadd(KEY, {b"no colon": 5, b"\xff:x": -5, b"a:never": "inf", b":": 253_402_300_799_000})
    client.set_cookie("antelope_zone", "Asia/Tokyo")
    screens = [*crawl(client, ["/"])]
    assert [screen.response.request.url for screen in screens if screen.status != 200] == []
    assert "/task" in {screen.response.request.path for screen in screens}


def test_a_long_member_that_is_no_task_can_be_unfolded(db, see):
    db.zadd(KEY, {"x" * 500 + MARKUP: FUTURE})
    screen = see("/search")
    assert screen.all("details") and MARKUP in screen.text and not screen.all("marquee")


@pytest.mark.slow
def test_a_16_mib_info_is_cut_has_a_short_url_and_can_be_cancelled(queue, client, see):
    start = "x" * (16 * 2**20 - 1)
    queue.add_tasks([("renew", FUTURE, start + "1"), ("renew", FUTURE, start + "2")])
    found = see("/search")
    url = found.all("a", "xxx")[1]["href"]
    task = see(found.url(url))
    assert len(url) < 500
    assert len(found.response.data) < 50_000 and len(task.response.data) < 50_000
    whole = client.get(task.url(task.all("a", "Show all 16,777,216")[0]["href"]))
    assert f"<pre>{start}2</pre>" in whole.text and "data-refresh" not in whole.text
    assert "Cancelled th" in task.press("Cancel this task").text
    assert [info[-1] for info in infos(queue)] == ["1"]


def test_the_url_of_a_long_task_outlasts_a_move(queue, see):
    queue.add_task("renew", FUTURE, "é" * 2000)
    task = see("/search").follow("ééé").press("Move it", to="2099-01-01 00:00")
    assert "was moved to" in task.text and "1 Jan 2099" in task.text


@pytest.mark.parametrize("info", ["", " a\r\nb ", "a+b%20&c=d#e", "\x00\u202e", "../x"])
def test_any_info_survives_its_link_and_its_form(queue, see, info):
    queue.add_tasks([("renew", FUTURE, info), ("renew", FUTURE + 1, "other")])
    assert "Cancelled th" in see("/search").follow("renew").press("Cancel this task").text
    assert infos(queue) == ["other"]


def test_big_integers_are_exact(queue, see):
    big = 2**64 + 1
    queue.add_task("renew", FUTURE, f'{{"id":{big}}}', data={"order": big + 2})
    queue.add_task("renew", FUTURE, f'{{"id":{big + 1}}}')
    found = see("/search", q=f"id={big}")
    assert str(big + 1) not in found.text
    task = found.follow("renew")
    assert f'{{"id":{big}}}' in task.text and f'"order": {big + 2}' in task.text


def test_long_data_and_payloads_are_cut_with_a_link_to_the_rest(queue, see):
    long = {"text": "x" * 20_000 + "end"}
    queue.add_task("renew", FUTURE, "a", data=long)
    start = datetime(2100, 1, 1, tzinfo=UTC)
    queue.save_schedule(
        Schedule("s", "@daily", "renew", missed="skip", payload=long, start_at=start)
    )
    for screen in (see("/task?handler=renew&info=a"), see("/schedule?name=s")):
        assert "xend" not in screen.text
        assert "xend" in screen.follow("Show all").text


def test_the_links_of_a_screen_outlast_a_refused_move(queue, see):
    queue.add_task("renew", FUTURE, "a", data={"text": "x" * 20_000 + "end"})
    refused = see("/task?handler=renew&info=a").press("Move it", to="2001-01-01")
    assert refused.status == 400 and "xend" in refused.follow("Show all").text
