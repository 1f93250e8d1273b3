"""Commands on chosen tasks, and what `status`, `workers` and `history` say of a live queue."""

import json
import os
import signal
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest
from freezegun import freeze_time

from antelope_scheduler import Limit, Schedule, Skip

from ..support import KEY, PATIENCE, fail, now_ms, until
from ..support.leases import claim_and_die
from ..support.servers import Server
from .test_commands import cli, objects

__all__ = ["cli"]
LATER = 5e12


def infos(result):
    return [each["task_info"] for each in objects(result)]


def hints(cli):
    return objects(cli("status", "--json"))[0]["hints"]


@pytest.mark.parametrize(
    ("typed", "found"),
    [
        ("id=7", [7, "7", 7.0]),
        (" id = 7 ", [7, "7", 7.0]),
        ('id="7"', ["7"]),
        ("id=007", ["007"]),
        ("id=True", [True]),
        ("id=1e999", ["1e999"]),
        ("id=null", [None]),
        ("id=a=b", ["a=b"]),
        (f"id={2**63}", [2**63, str(2**63)]),
    ],
)
def test_where_finds_a_value_as_json_and_as_text(cli, db, typed, found):
    values = [7, "7", 7.0, 70, "007", True, 1, "1e999", None, "a=b", 2**63, str(2**63), 2**63 + 1]
    db.zadd(KEY, {f"mail:{json.dumps({'id': value})}": n for n, value in enumerate(values)})
    assert infos(cli("list", "--json", "--where", typed)) == [json.dumps({"id": v}) for v in found]
    cli("remove", "mail", "--where", typed, "--yes")
    assert db.zcard(KEY) == len(values) - len(found)


def test_remove_asks_before_it_takes_more_than_one(cli, db):
    tasks = ['mail:{"u":7,"k":1}', 'mail:{"u":7,"k":2}', 'RETRY-1:mail:{"u":"7"}', 'sms:{"u":7}']
    db.zadd(KEY, dict.fromkeys([*tasks, "mail:a", "mail:b"], LATER))
    assert "Remove 3 tasks?" in cli("remove", "mail", "--where", "u=7", input="n\n", code=1).output
    assert cli("remove", "mail", "--where", "u=7", "--where", "k=1").output == "Removed 1 task.\n"
    assert "Removed 2 tasks" in cli("remove", "mail", "--where", "u=7", input="y\n").output
    assert "top-level" in cli("remove", "mail", "--where", "u=7", code=1).stderr
    cli("remove", "mail", "--all", code=1)  # nobody is there to answer
    assert "Removed 2 tasks" in cli("remove", "mail", "--all", "-y").output
    assert db.zrange(KEY, 0, -1) == [b'sms:{"u":7}']


@pytest.mark.parametrize(
    "arguments",
    [
        (),
        ("--match", ""),
        ("--match", "", "--all"),
        ("x", "--all"),
        ("--match", "x", "--all"),
        ("--where", "id"),
        ("--where", "id=1", "--where", "id=2"),
    ],
)
def test_an_unclear_removal_is_refused(cli, db, arguments):
    db.zadd(KEY, {"mail:x": 0})
    cli("remove", "mail", *arguments, "--yes", code=2)
    assert db.zcard(KEY) == 1


@pytest.mark.parametrize("choice", [("x",), ("--match", "x")])
def test_a_running_task_is_shown_and_cancelled(cli, leased, gate, choice):
    leased.set_handler("mail", lambda info: (gate(info), fail(info)))
    leased.add_task("mail", 0, "x")
    leased.enable_listener()
    gate.entered.wait(1)
    [worker] = until(leased.list_workers)
    for command in (["list"], ["get", "mail", "x"]):
        assert f"Z on {worker.id}" in cli(*command).stdout
    assert "running already" in cli("run-now", "mail", "x", code=1).stderr
    output = cli("remove", "mail", *choice).output
    assert output.startswith("Cancelled 1 task ")
    gate.open()
    until(lambda: not leased.stats().running)
    assert [*leased.list_tasks()] == []


def test_get_and_run_now_keep_a_retry_apart_from_the_next_run(cli, db, leased):
    leased.set_handler("mail", fail, wait=3600)
    leased.add_task("mail", 0, "x")
    leased.run_tasks()
    db.zadd(KEY, {"mail:x": LATER})
    assert "\n    RuntimeError: boom\n" in (listed := cli("list").stdout)
    assert "Traceback" not in listed
    assert "Traceback" in cli("get", "mail", "x").stdout
    assert "due now" in cli("run-now", "mail", "x").output
    assert db.zscore(KEY, "RETRY-1:mail:x") <= now_ms()
    assert db.zscore(KEY, "mail:x") == LATER
    assert "due already" in cli("run-now", "mail", "x").output
    assert objects(cli("get", "mail", "x", "--json"))[0]["attempt"] == 2
    for command in ("get", "run-now"):
        assert "No such task" in cli(command, "mail", "y", code=1).stderr


def test_run_now_wakes_a_worker(cli, leased, calls):
    leased.set_handler("mail", calls)
    leased.add_tasks([("mail", 0, "first"), ("mail", LATER, "x")])
    leased.enable_listener(poll_interval=600)
    calls.wait(1)
    cli("run-now", "mail", "x")
    assert calls.wait(2) == ["first", "x"]


@pytest.mark.parametrize(
    ("how", "moves"),
    [("always", [1, 1]), ("never", [0, 0]), ("Earlier", [1, 0]), ("later", [0, 1])],
)
def test_add_moves_a_task_only_as_told(cli, db, how, moves):
    for delay, moved in zip(("1h", "3h"), moves, strict=True):
        db.zadd(KEY, {"mail:x": (due := round(now_ms()) + 7_200_000)})
        output = cli("add", "mail", "x", "--in", delay, "--replace", how).output
        assert ("Moved" in output) == (db.zscore(KEY, "mail:x") != due) == moved


def test_failed_tasks_are_chosen_by_field_info_and_age(cli, leased):
    ages = {"user-1": 0, "user-10": 0, '{"id":"7"}': 0, "old": 8, "recent": 6}
    lines = (
        {"failed": f"mail:{info}", "score": now_ms() - days * 864e5, "attempts": 1, "error": ""}
        for info, days in ages.items()
    )
    cli("import", input="\n".join(map(json.dumps, lines)))
    assert infos(cli("failed", "show", "--info", "user-1", "--json")) == ["user-1"]
    cli("failed", "retry", "--where", "id=7")
    assert "first attempt" in cli("run-now", "mail", "user-1").output
    assert "Delete 1 task " in cli("failed", "purge", "--older-than", "1w", input="y\n").output
    assert infos(cli("list", "--state", "waiting", "--json")) == ['{"id":"7"}', "user-1"]
    assert infos(cli("failed", "show", "--json")) == ["recent", "user-10"]


def test_one_handler_is_paused_and_resumed(cli, leased, calls):
    for name in ("mail", "sms"):
        leased.set_handler(name, calls)
        leased.add_task(name, 0, name)
    cli("pause", "mail")
    leased.run_tasks()
    assert calls == ["sms"]
    assert "mail (1 due)" in hints(cli)["paused_handlers"]
    assert "Still paused" in cli("resume").stderr
    cli("pause")
    assert "whole queue is still paused" in cli("resume", "mail").stderr
    cli("resume")
    leased.run_tasks()
    assert calls == ["sms", "mail"]


def test_status_shows_limits_and_how_long_a_backlog_takes(cli, leased, calls, gate):
    for name in ("mail", "sms"):
        leased.set_handler(name, calls, limit=Limit("api", rate=2, per=600))
        leased.add_tasks((name, due, f"{due}{n}") for due in (0, LATER) for n in range(11))
    leased.set_handler("pdf", gate, limit=Limit(concurrency=1))
    leased.set_handler("idle", calls, limit=Limit(rate=5))
    leased.add_tasks(("pdf", 0, info) for info in "ab")
    leased.enable_listener(concurrency=3)
    calls.wait(2), gate.entered.wait(1), until(leased.list_workers)
    shown = " ".join(cli("status").stdout.split())
    limits = objects(cli("status", "--json"))[0]["limits"]
    gate.open()
    assert "api (on mail, sms) is reached: 2 of 2 starts in 600 s. 20 tasks due" in shown
    assert "which will take about 100 min" in shown
    assert "pdf (on pdf) is reached: 1 of 1 running. 1 task due." in shown
    assert {use["limit"]["name"]: use["reached"] for use in limits} == {
        "api": True,
        "pdf": True,
        "idle": False,
    }


def test_status_names_trimming_suspects_and_a_cursor_ahead(cli, db, make):
    scheduler = make(max_failed=0)
    scheduler.set_handler("mail", fail, retries=0)
    scheduler.add_task("mail", 0, "x")
    scheduler.run_tasks()
    scheduler.add_task("mail", 0, "killer")
    for _ in range(3):
        claim_and_die(scheduler, "mail", 1)
        until(scheduler._store.recover)
    hourly = Schedule("hourly", "@hourly", "mail", missed=Skip())
    with freeze_time(datetime.now(UTC) + timedelta(days=2)):
        scheduler.materialize_due(hourly)
    found = hints(cli)
    assert "1 task" in found["trimmed"]
    assert "1 task" in found["suspects"]
    assert "hourly" in found["cursors_ahead"]


def test_a_subscriber_is_no_worry_while_node_is_parked(cli, db):
    with db.pubsub() as node:
        node.subscribe("SchedulerUtil")
        node.get_message(timeout=PATIENCE)
        assert "`takeover`" in hints(cli)["node_listener"]
        db.zadd(KEY, {"": -1})
        assert [*hints(cli)] == ["node_parked"]


@pytest.mark.slow
def test_workers_are_listed_with_their_overdue_handlers(cli, leased, gate):
    assert "No Python worker" in cli("workers").stderr
    leased.set_handler("mail", gate, timeout=0.01, limit=Limit(rate=5))
    leased.add_task("mail", 0, "x")
    leased.enable_listener(concurrency=2, maintenance_interval=0.05)
    assert "mail on " in until(lambda: hints(cli).get("overdue"))
    shown, [fields] = cli("workers").stdout, objects(cli("workers", "--json"))
    gate.open()
    assert f"pid {os.getpid()}" in shown
    assert "past their timeout: mail" in shown
    assert (fields["concurrency"], fields["limits"]["mail"]["rate"]) == (2, 5)


def test_history(cli, make):
    for command in (["history"], ["list", "--state", "done"]):
        assert "configure(history=N)" in cli(*command).stderr
    scheduler = make(history=10)
    scheduler.set_handler("mail", lambda info: info == "good" or fail(info), retries=0)
    scheduler.add_tasks([("mail", 0, "bad"), ("mail", 1, "good")])
    scheduler.run_tasks()
    assert {each["state"] for each in objects(cli("history", "--json"))} == {"failed", "done"}
    assert "RuntimeError: boom" in cli("history", "--info", "bad").stdout
    assert " late, took " in cli("history").stdout
    assert infos(cli("list", "--state", "done", "--json")) == ["good"]
    assert cli("history", "--handler", "other").stderr == "No tasks.\n"


@pytest.mark.slow
def test_watch_repeats_until_ctrl_c(db, processes):
    command = [sys.executable, "-m", "antelope_scheduler", "status", "--watch", "--json"]
    watcher = processes.spawn(command, stdout=subprocess.PIPE)
    assert json.loads(watcher.stdout.readline())["waiting"] == 0
    db.zadd(KEY, {"mail:x": 0})
    until(lambda: json.loads(watcher.stdout.readline())["waiting"])
    watcher.send_signal(signal.SIGINT)
    assert watcher.wait(PATIENCE) == 0


@pytest.mark.parametrize(
    "config",
    [
        ['rename-command EVAL ""', 'rename-command EVALSHA ""'],
        ["user default on nopass ~* &* +@all -@scripting"],
    ],
)
def test_the_commands_need_no_lua(cli, config):
    with Server(*config) as server:

        def run(command, **options):
            return cli(*command.split(), "--url", server.url, **options).stdout

        run("import", input='{"failed": "mail:y", "score": 1, "attempts": 1, "error": ""}')
        run("schedules save nightly @daily mail --missed skip")
        for command in ("add mail x --in 1h", "run-now mail x", "get mail x", "pause mail"):
            run(command)
        for command in ("status", "workers", "history", "resume mail", "failed retry"):
            run(command)
        backup = run("export")
        assert "Removed 2 tasks" in run("remove mail --all --yes")
        run("import", input=backup)
        assert run("list").count("waiting") == 2


def test_without_lua_the_claimed_tasks_are_said_to_be_out_of_reach(cli, make):
    with Server("user ops on >pw ~* &* +@all -@scripting", tcp=True) as server:
        server.db.zadd(KEY, {"mail:x": 0, "mail:y": LATER})
        claim_and_die(make(server.url), "mail", 1, lease=60)
        url = server.url.replace("//", "//ops:pw@")
        for command, code, verb in (
            ("list", 0, "listed"),
            ("export", 0, "exported"),
            ("get mail x", 1, "seen"),
            ("remove mail x", 1, "cancelled"),
            ("remove mail --all", 0, "cancelled"),
        ):
            errors = cli(*command.split(), "--url", url, code=code).stderr
            assert f"Workers hold 1 task, which cannot be {verb}" in errors


def test_every_change_from_the_command_line_is_in_the_history(cli, make):
    worker = make(history=10)
    worker.set_handler("mail", lambda info: None)
    worker.add_task("mail", 0, "so that the queue has a history")
    worker.run_tasks()
    cli("pause", "mail"), cli("resume", "mail")
    cli("schedules", "save", "digest", "@daily", "mail", "--missed", "skip")
    cli("schedules", "remove", "digest")
    done = [each.action for each in worker.list_actions()]
    assert done == ["paused", "resumed", "saved", "removed"]
