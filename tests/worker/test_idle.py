"""An idle worker talks only as often as its options say, and still hears of all that is new."""

import re
import time
from datetime import timedelta

import pytest

from antelope_scheduler import Schedule, Skip

from ..support import KEY, until

NO_POLLING = {"poll_interval": 600, "maintenance_interval": 600}


def commands_within(proxy, seconds):
    sent = []
    proxy.before_request = lambda data: sent.extend(re.findall(rb"\*\d+\r\n\$\d+\r\n(\w+)", data))
    time.sleep(seconds)
    return sent


@pytest.mark.slow
@pytest.mark.parametrize(("options", "most"), [({}, 12), (NO_POLLING, 0)], ids=["default", "rare"])
def test_an_idle_worker_sends_only_its_polls(make, proxy, options, most):
    scheduler = make(proxy.url)
    scheduler.set_handler("mail", print)
    scheduler.add_schedule(Schedule("in code", "0 0 29 2 *", "mail", missed=Skip()))
    scheduler.save_schedule(Schedule("saved", "0 0 29 2 *", "mail", missed=Skip()))
    scheduler.enable_listener(**options)
    until(lambda: len(commands_within(proxy, 0.7)) <= min(most, 1))
    sent = commands_within(proxy, 11.5)  # The roster's entry is renewed within 10.
    assert len(sent) <= most
    assert set(sent) <= {b"EVALSHA"}
    assert scheduler.stats().workers == 1


@pytest.mark.parametrize(
    "handlers",
    [["mail"], pytest.param([], marks=pytest.mark.slow)],
    ids=["runs tasks", "only queues ticks"],
)
def test_a_schedule_that_is_saved_elsewhere_fires_with_no_polling(scheduler, make, db, handlers):
    scheduler.set_handler("mail", print)
    scheduler.enable_listener(handlers=handlers, **NO_POLLING)
    elsewhere = make()
    elsewhere.declare_handler("other")
    elsewhere.save_schedule(Schedule("each second", "* * * * * *", "other", missed=Skip()))
    until(lambda: db.zcard(KEY) >= 2)


def test_a_new_handler_reaches_the_roster_with_no_polling(scheduler):
    scheduler.enable_listener(**NO_POLLING)
    [worker] = scheduler.list_workers()
    scheduler.set_handler("mail", print)
    until(lambda: [list(each.handlers) for each in scheduler.list_workers()] == [["mail"]])
    assert [each.id for each in scheduler.list_workers()] == [worker.id]


@pytest.mark.slow
def test_with_rare_polls_a_dead_subscription_is_found_by_a_ping(make, proxy, db):
    scheduler = make(proxy.url)
    scheduler.enable_listener(poll_interval=timedelta(seconds=5))
    proxy.swallow(lambda link: link.subscribed)
    [before] = db.client_list("pubsub")
    until(lambda: {client["id"] for client in db.client_list("pubsub")} - {before["id"]})
    scheduler.shutdown()


@pytest.mark.slow
def test_a_schedule_that_was_saved_while_the_worker_was_not_listening_fires(make, proxy, db):
    scheduler, elsewhere = make(proxy.url), make()
    scheduler.enable_listener(**NO_POLLING)
    until(lambda: not commands_within(proxy, 0.6))
    proxy.swallow(lambda link: link.subscribed)
    elsewhere.declare_handler("other")
    elsewhere.save_schedule(Schedule("each second", "* * * * * *", "other", missed=Skip()))
    db.client_kill_filter(_type="pubsub")
    until(lambda: db.zcard(KEY), timeout=10)
    assert scheduler.shutdown()
