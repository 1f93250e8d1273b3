"""The helpers for applications' own tests."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest
from freezegun import freeze_time

import antelope_scheduler as s
from antelope_scheduler import testing
from antelope_scheduler.testing import Repeated, advance, advance_async, fake_attempt, on_fakeredis

from ..support import KEY, our_threads


def test_all_is_restored(leased, calls, db):
    leased.set_handler("mail", calls)
    with on_fakeredis(leased):
        leased.add_task("mail", 0, "fake")
        assert leased.run_tasks() == 1
        leased.set_handler("mail", print)
        leased.add_middleware(print)
        leased.add_schedule(s.Schedule("s", "@daily", "mail", missed=s.Skip()))
        leased.enable_listener()
    assert (db.keys(), our_threads()) == ([], [])
    leased.add_task("mail", 0, "real")
    assert db.zcard(KEY) == 1
    leased.run_tasks()
    assert (calls, db.keys()) == (["fake", "real"], [])


def test_each_test_gets_an_empty_queue(pytester):
    pytester.makeconftest('pytest_plugins = ["antelope_scheduler.testing"]')
    pytester.makepyfile("""
        import pytest
        import antelope_scheduler as s
        s.declare_handler("mail")

        @pytest.mark.parametrize("info", "ab")
        def test_add(fake_scheduler, info):
            s.add_task("mail", 0, info)
            assert [task.task_info for task in s.list_tasks()] == [info]
    """)
    pytester.runpytest_subprocess().assert_outcomes(passed=2)


START = datetime(2030, 1, 1, tzinfo=UTC)


@pytest.fixture
def frozen(fake_scheduler):
    with freeze_time(START, real_asyncio=True):
        yield fake_scheduler


def elapsed():
    return (datetime.now(UTC) - START).total_seconds()


def test_a_year_gives_twelve_renewals_each_at_its_time(frozen, calls):
    @s.typed_handler("renew", key="id")
    def renew(id: int, month: int):
        calls((month, elapsed() / 86_400))
        renew.repeat(timedelta(days=30), id, month + 1)

    renew.add(timedelta(days=30), 7, 1)
    assert advance(timedelta(days=365)) == 12
    assert calls == [(month, month * 30) for month in range(1, 13)]
    assert elapsed() == 365 * 86_400


def test_a_task_runs_at_the_very_end_and_not_a_microsecond_early(frozen, calls):
    s.set_handler("job", calls)
    s.add_task("job", timedelta(seconds=1, microseconds=7), "x")
    assert [advance(timedelta(seconds=1, microseconds=6)), advance(0), advance(1e-6)] == [0, 0, 1]


@pytest.mark.parametrize("register", [s.add_schedule, s.save_schedule])
def test_ticks_run_at_their_times_with_no_call_beforehand(frozen, calls, register):
    s.set_handler("digest", lambda info: calls(datetime.now(UTC).isoformat()[5:16]))
    register(s.Schedule("digest", "0 8 1 */3 * Europe/Paris", "digest", missed="skip"))
    register(s.Schedule("late", "@yearly", "digest", missed="skip", delay=90))
    advance(timedelta(days=366))
    assert [at for at in calls if at != "01-01T00:01"] == [
        *("01-01T07:00", "04-01T06:00", "07-01T06:00", "10-01T06:00", "01-01T07:00")
    ]
    assert calls[-2] == "01-01T00:01"


def test_retries_and_follow_ups_run_at_their_times(frozen, calls):
    @s.handler("flaky", retries=3, wait=lambda state: [0, 10, 100][state.attempt_number - 1])
    def flaky(info):
        calls(elapsed())
        raise ConnectionError

    s.set_handler("first", lambda info: s.add_task("flaky", 0, info))
    s.add_task("first", timedelta(seconds=5), "x")
    assert advance(timedelta(days=1)) == 5
    assert calls == [5, 5, 15, 115]
    s.retry_failed()
    with pytest.raises(ConnectionError):
        advance(1, raise_errors=True)


def test_a_rate_is_kept_and_used(frozen, calls):
    s.set_handler("job", lambda info: calls(round(elapsed())), limit=s.Limit(rate=2, per=3600))
    s.add_tasks(("job", 0, str(n)) for n in range(5))
    assert [advance(1), advance(timedelta(days=365))] == [2, 3]
    assert calls == [0, 0, 3600, 3600, 7200]


def test_paused_and_foreign_tasks_do_not_stop_the_clock(frozen, calls):
    s.set_handler("job", calls)
    s.set_handler("paused", calls)
    s.declare_handler("foreign")
    s.pause("paused")
    s.add_tasks([("paused", 0, "p"), ("foreign", 0, "f"), ("job", timedelta(days=9), "j")])
    assert (advance(timedelta(days=365)), calls) == (1, ["j"])


def test_coroutines_can_run_on_the_loop_of_the_test(frozen, calls):
    @s.handler("job")
    async def job(info):
        calls((asyncio.get_running_loop(), elapsed()))

    async def main():
        s.add_task("job", timedelta(seconds=30), "x")
        assert await advance_async(60) == 1
        assert calls == [(asyncio.get_running_loop(), 30)]

    asyncio.run(main())


def test_advance_follows_the_scheduler_that_is_on_fakeredis(frozen, calls):
    with on_fakeredis(s.Scheduler()) as other:
        other.set_handler("job", calls)
        other.add_task("job", timedelta(seconds=1), "x")
        assert [advance(1, frozen), advance(0)] == [0, 1]


def test_advance_leaves_a_real_queue_alone_unless_it_is_named(leased, calls, monkeypatch):
    monkeypatch.setattr(testing, "_IN_USE", [leased])  # It stands for the default scheduler.
    leased.set_handler("renew", calls)
    with freeze_time(real_asyncio=True):
        leased.add_task("renew", timedelta(seconds=1), "customer")
        with pytest.raises(s.SchedulerError, match="fake_scheduler"):
            advance(2)
        with pytest.raises(s.SchedulerError, match="fake_scheduler"):
            asyncio.run(advance_async(2))
        assert calls == []
        assert advance(2, leased) == 1


def test_advance_says_why_it_cannot_move_the_clock(fake_scheduler, monkeypatch):
    monkeypatch.setattr(testing, "_MOST_RUNS_AT_ONE_INSTANT", 3)
    with pytest.raises(s.SchedulerError, match="freeze_time"):
        advance(1)
    s.set_handler("again", lambda info: s.current_task().repeat(0))
    with freeze_time():
        with pytest.raises(s.InvalidValue, match="out of range"):
            advance(timedelta(days=-1))
        s.add_task("again", 0, "x")
        with pytest.raises(s.SchedulerError, match="a delay"):
            advance(1)
        s.remove_task("again", "x")
        s.enable_listener()
        with pytest.raises(s.SchedulerError, match="listener"):
            advance(1)


def test_a_handler_is_called_directly_with_no_redis():
    scheduler, seen = s.Scheduler(), []

    @scheduler.handler("renew", retries=1)
    def renew(info):
        task = s.current_task()
        seen.append((task.task_info, task.data, task.due_at, task.is_last_attempt, task.cancelled))
        if task.data:
            task.repeat(task.due_at + timedelta(days=30), data={"plan": "basic"})

    given = {"due_time": START, "scheduler": scheduler}
    with fake_attempt("renew", "a", data={"plan": "pro"}, attempt=2, **given) as first:
        renew("a")
    with fake_attempt("renew", "b", **given) as second:
        renew("b")
    assert seen == [("a", {"plan": "pro"}, START, True, False), ("b", None, START, False, False)]
    assert first.repeated == Repeated(START + timedelta(days=30), {"plan": "basic"})
    assert (second.repeated, s.current_task()) == (None, None)


def test_a_typed_coroutine_is_called_directly(frozen):
    @s.typed_handler("renew", key="id")
    async def renew(id: int, month: int):
        renew.repeat(START, id, month + 1)
        await renew.aio.add(0, 8, 1)

    with fake_attempt(renew.name, renew.task_info(id=7)) as attempt:
        asyncio.run(renew(7, 1))
    assert attempt.repeated == Repeated(START, {"month": 2})
    assert [task.task_info for task in s.list_tasks()] == ['{"id":8}']
