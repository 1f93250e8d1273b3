"""`on_failure`: being told that a task has failed for good."""

import asyncio
from contextvars import Context
from dataclasses import replace

import pytest

from antelope_scheduler import Abort, InvalidType, InvalidValue, Postpone, current_task

from ..support import PAST, fail, our_threads, until
from ..support.leases import claim_and_die


def test_it_gets_the_record_once_that_is_in_the_failed_set(scheduler):
    seen = []

    @scheduler.on_failure
    def alert(record):
        seen.append((record, scheduler.get_task(record.handler_name, record.task_info)))

    scheduler.set_handler("mail", fail, retries=1, wait=0)
    scheduler.add_task("mail", 0, "a:b")
    scheduler.run_tasks()
    assert seen == []
    scheduler.run_tasks()
    [(given, stored)] = seen
    assert (given.state, given.attempt, given.task_info) == ("failed", 2, "a:b")
    assert given == replace(stored, data=None)
    assert our_threads() == []


def test_only_a_failure_for_good_is_told_and_with_its_data(leased, calls):
    @leased.handler("mail", retries=0)
    def send(info):
        if info == "postponed":
            raise Postpone(5 * 10**12)
        if info == "removed":
            Context().run(leased.remove_task, "mail", info)  # As if from outside the attempt.
        if info != "done":
            raise Abort("no such customer")

    leased.on_failure(calls)
    infos = ["done", "postponed", "removed", "aborted"]
    leased.add_tasks(("mail", PAST + n, info, {"n": n}) for n, info in enumerate(infos))
    leased.run_tasks()
    assert [(record.task_info, record.data) for record in calls] == [("aborted", {"n": 3})]


@pytest.mark.parametrize("start", ["run_tasks", "enable_listener"])
def test_a_task_that_kills_its_workers_is_told_too(leased, calls, db, start):
    leased.set_handler("job", print)
    leased.on_failure(calls)
    leased.add_task("job", 0, "killer", data={"n": 1})
    db.zadd(leased._store.keys.suspects, {"job:killer": 3})
    assert claim_and_die(leased, "job", 1) == [b"job:killer"]
    until(lambda: getattr(leased, start)() or calls)
    [record] = calls
    assert (record.task_info, record.data) == ("killer", {"n": 1})
    assert "each of 4 deliveries" in record.error


def test_a_slow_or_broken_function_holds_up_no_task_and_no_other(leased, gate, calls, caplog):
    async def coroutine(record):
        await asyncio.sleep(0)
        calls(record.task_info)

    leased.on_failure(gate)
    leased.on_failure(fail)
    leased.on_failure(coroutine)
    leased.set_handler("mail", fail, retries=0)
    leased.add_tasks(("mail", PAST + n, str(n)) for n in range(3))
    leased.enable_listener()
    until(lambda: leased.stats().failed == 3)
    gate.open()
    assert leased.shutdown()
    assert calls == ["0", "1", "2"]
    assert caplog.messages.count("A function given to on_failure has failed") == 3


def test_it_may_shut_the_worker_down(leased, calls):
    leased.on_failure(lambda record: calls(leased.shutdown()))
    leased.set_handler("mail", fail, retries=0)
    leased.add_task("mail", 0, "x")
    leased.enable_listener(drain_timeout=600)
    assert calls.wait(1) == [True]


@pytest.mark.parametrize("function", ["alert", lambda: None])
def test_what_cannot_take_a_record_is_refused(leased, function):
    with pytest.raises(InvalidType, match=r"on_failure.*the task's record"):
        leased.on_failure(function)


def test_plain_mode_refuses_to_repeat_with_data(make):
    scheduler = make(atomic_claim=False)
    scheduler.set_handler("mail", lambda _: current_task().repeat(PAST, data={}))
    scheduler.add_task("mail", 0, "x")
    with pytest.raises(InvalidValue, match="data needs Lua"):
        scheduler.run_tasks(raise_errors=True)


def test_a_coroutine_whose_loop_has_closed_does_not_hold_up_the_drain(leased):
    loop, has_begun = asyncio.new_event_loop(), asyncio.Event()
    loop.set_exception_handler(lambda *_: None)  # It would report the tasks that it is closed on.

    @leased.on_failure
    async def alert(record):
        has_begun.set()
        await asyncio.Event().wait()

    async def main():
        await leased.aio.enable_listener(drain_timeout=600)
        await has_begun.wait()

    leased.set_handler("mail", fail, retries=0)
    leased.add_task("mail", 0, "x")
    loop.run_until_complete(main())
    loop.close()
    until(lambda: not our_threads(), timeout=10)


def test_calls_that_a_drain_cannot_wait_for_are_logged(leased, gate, caplog):
    leased.on_failure(gate)
    leased.set_handler("mail", fail, retries=0)
    leased.add_tasks([("mail", 0, "a"), ("mail", 0, "b")])
    leased.enable_listener()
    until(lambda: leased.stats().failed == 2)
    leased.shutdown(0.1)
    assert "Stopping while on_failure is 2 failures behind, so it may miss them" in caplog.messages


def test_a_task_that_another_process_has_just_removed_is_not_told(leased, calls, monkeypatch):
    @leased.handler("mail", retries=0)
    def send(info):
        Context().run(leased.remove_task, "mail", info)
        raise RuntimeError

    # Then the worker hears of the removal no sooner than it would from another process.
    monkeypatch.setattr("antelope_scheduler.worker.batch.Batch.withdraw", lambda *_: False)
    leased.on_failure(calls)
    leased.add_task("mail", 0, "x")
    assert (leased.run_tasks(), leased.stats().failed, calls) == (1, 0, [])


def test_the_backlog_is_bounded_in_bytes(leased, gate, caplog, monkeypatch):
    monkeypatch.setattr("antelope_scheduler.worker.services.records._MOST_BYTES", 250_000)
    leased.set_handler("mail", fail, retries=0)
    leased.on_failure(lambda record: gate(record.task_info))
    for n in range(6):
        leased.add_task("mail", n, str(n), data={"text": "x" * 100_000})
    leased.enable_listener()
    until(lambda: "on_failure is 3 failures behind, so it will miss some" in caplog.messages)
    until(lambda: leased.stats().failed == 6)
    gate.open()
    gate.entered.wait(3)
    leased.add_task("mail", 0, "later", data={"text": "x" * 100_000})
    until(lambda: "later" in gate.entered)
