"""Looking into a very large queue: the calls behind `status`, `list` and the web page."""

import traceback
from datetime import timedelta
from itertools import islice

import antelope_scheduler as s
from antelope_scheduler.admin import Admin
from antelope_scheduler.admin.filter import Filter
from antelope_scheduler.store.queue import Failure, Saved

from .harness import main, now_ms, scaled, timed
from .meters import db, peak_megabytes, slowest_call
from .ours import many_infos

KEY = "SchedulerUtil.Tasks"
ZONES = ("UTC", "Europe/Paris", "America/New_York", "Asia/Tokyo", "Australia/Sydney")
HANDLERS = ("job", "mail", "renew")


def _add_waiting(count, start, data=lambda n: ()):
    for name in HANDLERS:
        s.declare_handler(name)
    infos = enumerate(many_infos(count))
    s.add_tasks((HANDLERS[n % 3], start + n * 2500.5, info, *data(n)) for n, info in infos)


def _traceback(kind, message):
    def call(depth):
        if depth:
            return eval("\n" * depth + "call(depth - 1)", {"call": call, "depth": depth})
        raise kind(message)

    try:
        call(8)
    except kind as error:
        return "".join(traceback.format_exception(error))


def _add_failed(count):
    """Each message names its task, as real ones do."""
    texts = [_traceback(kind, "no answer for user NUMBER") for kind in (TimeoutError, KeyError)]
    failures = (
        Failure(now_ms(), f"charge:{info}".encode(), 4, texts[n % 2].replace("NUMBER", str(n)))
        for n, info in enumerate(many_infos(count))
    )
    while some := list(islice(failures, 200)):
        saved = [Saved(failure.task, (), failure) for failure in some]
        s.default_scheduler._store.queue.restore([saved], replace=True)


def _add_schedules(count):
    for n in range(count):
        cron, options = f"{n % 4 * 15} {n % 24} * * *", {"timezone": ZONES[n % 5]}
        payload = {"userId": n}
        s.save_schedule(
            s.Schedule(f"d{n}", cron, "mail", missed=s.Skip(), payload=payload, **options)
        )


def _best(work):
    return min(timed(work) for _ in range(3))


def _bare_read(*keys):
    for key in keys:
        for rank in range(0, db.zcard(key), 1000):
            db.zrange(key, rank, rank + 999)


def _search(expected, **conditions):
    def work():
        assert sum(1 for _ in s.list_tasks(**conditions)) == expected

    return _best(work)


def fill_large_queue():
    """Returns the first due time."""
    start = now_ms() - 3_600_000
    _add_waiting(scaled(1_000_000), start)
    _add_failed(scaled(100_000))
    _add_schedules(scaled(100_000))
    return start


def large():
    waiting, start = scaled(1_000_000), fill_large_queue()
    store, figures = s.default_scheduler._store, {}
    admin = Admin(s.default_scheduler)
    first_pages = [
        *(
            lambda state=state: admin.page(Filter(state=state))
            for state in (None, "running", "failed")
        ),
        lambda: admin.page(Filter(match="found nowhere")),
        lambda: admin.page(Filter(), "schedules"),
        lambda: admin.page(Filter(match="found nowhere"), "schedules"),
        lambda: list(islice(s.list_ticks(timedelta(), timedelta(days=7)), 50)),
    ]

    def look():
        figures["overview"] = timed(admin.overview)
        figures["first_page"] = max(map(timed, first_pages))
        week = timedelta(), timedelta(days=7)
        figures["rare_ticks"] = timed(lambda: list(s.list_ticks(*week, "rare")))
        figures["groups"] = timed(s.group_failures)
        figures["zrange"] = _best(lambda: _bare_read(KEY, store.keys.failures))
        figures["match"] = _search(2, match='"userId":7,')
        figures["where"] = _search(2, where={"userId": 7})
        figures["handler"] = _search(0, handler_name="rare")
        figures["error"] = _search(0, error="found nowhere")
        middle, count = start + waiting // 2 * 2500.5, min(1000, waiting // 2)
        sent = db.info("stats")["total_net_output_bytes"]
        times = {"due_after": middle - 1, "due_before": middle + count * 2500.5 - 1}
        figures["due_range"] = _search(count, **times)
        figures["due_range_read"] = (db.info("stats")["total_net_output_bytes"] - sent) / 3e6

    def change():
        figures["forget"] = timed(lambda: s.forget(where={"userId": 7}))
        figures["retry"] = timed(lambda: s.retry_failed(over=timedelta(minutes=30)))

    before = peak_megabytes()
    figures["slowest"] = slowest_call(look)
    figures["memory"] = peak_megabytes() - before
    figures["slowest_change"] = slowest_call(change)
    return figures


def with_data():
    _add_waiting(scaled(1_000_000), now_ms(), lambda n: [{"order": n, "note": "x" * 100}])
    return {"zrange": _best(lambda: _bare_read(KEY)), "where": _search(1, where={"order": 7})}


if __name__ == "__main__":
    main(globals())
