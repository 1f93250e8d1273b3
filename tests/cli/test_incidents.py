"""The commands with which one handles an incident."""

import io
import json
import re
import signal
import subprocess
import sys

import pytest
from freezegun import freeze_time

from antelope_scheduler import InvalidValue, Schedule, Skip

from ..support import KEY, PATIENCE, ROOT, until
from .test_commands import NASTY, cli, objects

__all__ = ["cli"]
LATER = 5 * 10**12


class Terminal(io.BytesIO):
    """Someone who types an answer, and may do something else first."""

    def __init__(self, answer, first=lambda: None):
        super().__init__(answer.encode())
        self._first = first

    def isatty(self):
        return True

    def read1(self, *size):
        self._first()
        self._first = lambda: None
        return super().read1(*size)


def charge(info):
    if info.startswith("t"):
        raise TimeoutError(f"no answer for {info}\nSee https://bank.example/help")
    raise KeyError(info)


@pytest.fixture
def broken(make):
    """Three timeouts and one other failure."""
    scheduler = make(history=100)
    scheduler.set_handler("charge", charge, retries=0)
    scheduler.add_tasks(("charge", n, info) for n, info in enumerate(["t3", "k", "t1", "t2"]))
    scheduler.run_tasks()
    return scheduler


def test_failures_are_summed_up_and_one_kind_is_retried_gradually(cli, broken):
    summary = cli("failed", "summary").stdout
    assert summary.startswith("3 tasks of charge: TimeoutError")
    assert re.findall("1 failed: TimeoutError: no answer for (t.)", summary) == ["t2", "t1", "t3"]
    assert "\n1 task of charge: KeyError" in summary
    assert f"raised at {__file__}:" in summary
    assert objects(cli("failed", "summary", "--json"))[1]["example"]["task_info"] == "k"
    assert "Queued 3 tasks" in cli("failed", "retry", "--error", "timeout", "--over", "3h").stdout
    waiting = [*broken.list_tasks(state="waiting")]
    assert [task.task_info for task in waiting] == ["t3", "t1", "t2"]
    assert (waiting[2].due_at - waiting[0].due_at).total_seconds() == pytest.approx(7200)
    group = re.findall(r"KeyError  \(--group (\w+)", summary)[0]
    assert "Deleted 1 task" in cli("failed", "purge", "--group", group, "--yes").stdout


def test_an_exception_of_several_lines_is_listed_by_its_first(cli, broken):
    assert "\n    TimeoutError: no answer for t1\n" in cli("list", "--info", "t1").stdout
    assert cli("history", "--info", "t1").stdout.endswith("TimeoutError: no answer for t1\n")


def test_forget_asks_and_says_what_it_erased(cli, broken, db):
    broken.add_task("charge", LATER, "order", data={"id": "t1"})
    cli("forget", code=2)
    asked = cli("forget", "--match", "t1", input="n\n", code=1).output
    assert "Erase 1 waiting task, 1 failed task, 1 entry of the history?" in asked
    assert "Erased 1 waiting task." in cli("forget", "--where", "id=t1", input="y\n").output
    assert "Nothing was erased" in cli("forget", "--where", "id=t1", code=1).stderr
    assert broken.stats().failed == 4


def test_data_is_added_and_shown(cli):
    cli("add", "renew", "sub-7", "--data", '{"plan": "pré"}')
    assert '\n    data: {"plan": "pré"}\n' in cli("get", "renew", "sub-7").stdout
    assert objects(cli("list", "--json", "--where", "plan=pré"))[0]["data"] == {"plan": "pré"}
    for bad in ("{plan: 1}", "[1]", "null", '{"a": NaN}', "[" * 100_000):
        assert "data" in cli("add", "renew", "sub-8", "--data", bad, code=2).stderr
    cli("get", "renew", "sub-8", code=1)


@pytest.mark.parametrize(
    ("command", "said"),
    [
        (
            "failed retry --error timeout --over 30m",
            "Would queue 3 tasks again, spread over 30 min",
        ),
        ("failed purge", "Would delete 4 tasks"),
        ("remove charge --all", "Would remove 5 tasks (4 failed)"),
        ("remove --due-after 1h", "Would remove 1 task."),
        ("forget --match t1", "Would erase 1 failed task, 1 entry of the history."),
        ("remove charge later", "Would remove 1 task."),
    ],
)
def test_a_dry_run_changes_nothing(cli, broken, db, command, said):
    broken.add_task("charge", LATER, "later")
    before = {key: db.dump(key) for key in db.keys()}  # noqa: SIM118
    assert said in cli(*command.split(), "--dry-run").stdout
    assert {key: db.dump(key) for key in db.keys()} == before  # noqa: SIM118


def test_retry_asks_on_a_terminal_only(cli, broken):
    asked = cli("failed", "retry", input=Terminal("n\n"), code=1).output
    assert "Queue 4 tasks again, all at once?" in asked
    assert "Queued 3" in cli("failed", "retry", "--match", "t", "-y", input=Terminal("")).output
    broken.run_tasks()
    assert cli("failed", "retry").output == "Queued 4 tasks again.\n"


@pytest.mark.parametrize("command", ["retry", "purge"])
def test_what_fails_while_the_question_stands_is_spared(cli, broken, command):
    def fail_another():
        broken.add_task("charge", 0, "new")
        broken.run_tasks()

    assert " 4 tasks" in cli("failed", command, input=Terminal("y\n", fail_another)).output
    assert [task.task_info for task in broken.list_tasks(state="failed")] == ["new"]


def test_the_purge_question_names_the_cut_off(cli, broken):
    with freeze_time("2040-01-01 12:00"):
        asked = cli("failed", "purge", "--older-than", "6m", input="n\n", code=1).output
    assert "Delete 4 tasks that failed before 2040-01-01 11:54:00Z (6 min ago)?" in asked


@pytest.mark.parametrize(
    ("command", "said"),
    [
        ("failed purge -y --older-than 30", "no unit"),
        ("failed purge -y --older-than 6M", "months"),
        ("failed purge -y --older-than 1d6M", "months"),
        ("failed purge -y --older-than 6mo", "months"),
        ("failed retry --over 30", "no unit"),
        ("add charge x --in 1M", "months"),
        ("list --due-before 2", "no unit"),
        ("list --where code>=500", "operator >="),
        ("remove --state done", "nothing to remove"),
        ("remove --all", "no condition"),
        ("remove --error=", "empty"),
        ("move charge t1", "--in or --at"),
    ],
)
def test_what_could_mean_two_things_is_refused(cli, broken, command, said):
    assert said in cli(*command.split(), code=2).stderr
    assert (broken.stats().failed, broken.stats().waiting) == (4, 0)


def test_an_interval_with_a_lone_capital_m_is_refused():
    with pytest.raises(InvalidValue, match="months"):
        Schedule("r", "@every 1M", "mail", missed=Skip())
    for cron, words in (("@EVERY 1H30M", "Every 90 minutes"), ("@every 5 MIN", "Every 5 minutes")):
        assert Schedule("r", cron, "mail", missed=Skip()).times.in_words() == words


def test_where_takes_quotes_and_spaces(cli, db):
    db.zadd(KEY, {'mail:{"status":"error"}': 0, 'mail:{"status":"done"}': 0})
    assert len(objects(cli("list", "--json", "--where", "status = 'error'"))) == 1


def test_move_never_creates_a_task_and_the_history_says_who_moved_it(cli, broken, db):
    db.zadd(KEY, {"RETRY-2:charge:x": LATER})
    assert "Moved" in cli("move", "charge", "x", "--at", "2040-01-01T00:00Z").output
    assert db.zrange(KEY, 0, -1, withscores=True) == [(b"RETRY-2:charge:x", 2208988800000)]
    assert "No such task" in cli("move", "charge", "y", "--in", "1h", code=1).stderr
    assert "run-now" in cli("move", "charge", "k", "--in", "1h", code=1).stderr
    cli("failed", "retry", "--match", "t")
    shown = cli("history").stdout
    assert re.search(
        r"\nmoved .* charge +x\n    by .+:\d+, to 2040-01-01 00:00:00Z\nretried", shown
    )
    assert '3 tasks (match "t")' in shown
    assert {each["state"] for each in objects(cli("history", "--json"))} == {"failed"}
    assert [each["count"] for each in objects(cli("history", "--json", "--actions"))] == [1, 3]


@freeze_time("2030-01-04 12:00")
def test_upcoming_has_ticks_and_tasks_in_order(cli):
    cli("schedules", "save", "digest", "0 9 * * *", "mail", "--missed", "skip")
    cli("add", "remind", NASTY, "--at", "2030-01-05T10:00Z")
    cli("add", "remind", "monday", "--at", "2030-01-07T00:00Z")
    weekend = "upcoming", "--from", "2030-01-05T00:00Z", "--until", "2030-01-07T00:00Z"
    assert [(each["at"][8:13], each["kind"]) for each in objects(cli(*weekend, "--json"))] == [
        ("05T09", "tick"),
        ("05T10", "task"),
        ("06T09", "tick"),
    ]
    assert "\x1b" not in cli(*weekend).stdout
    assert cli("upcoming", "--ticks").stdout.endswith("09:00:00Z  tick  mail              digest\n")
    assert "Nothing" in cli("upcoming", "--until", "1h").stderr
    cli("upcoming", "--from", "2d", "--until", "1d", code=2)


def test_status_counts_ticks_and_names_what_no_worker_will_handle(cli, leased, calls):
    leased.set_handler("mail", calls)
    leased.enable_listener()
    until(leased.list_workers)
    cli("schedules", "save", "digest", "@every 1d", "mail", "--missed", "skip")
    assert re.search(r"in a week +0 +6 ", cli("status").stdout)
    cli("add", "mail", "x", "--in", "1d")
    cli("add", "mial", "x", "--in", "1d")
    [status] = objects(cli("status", "--json"))
    assert status["hints"]["unhandled_later"].endswith("handles: mial (1).")
    assert sum(status["ticks_when"].values()) == 7


@pytest.mark.slow
def test_watch_waits_while_redis_restarts(own, processes):
    command = [sys.executable, "-m", "antelope_scheduler", "status", "--watch", "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    watcher = processes.spawn([*command, "--url", own.url], **pipes)
    assert json.loads(watcher.stdout.readline())["waiting"] == 0
    own.kill()
    until(lambda: "waiting for it" in watcher.stdout.readline() or watcher.poll())
    own.start()
    own.db.zadd(KEY, {"mail:x": 0})
    until(lambda: '"waiting": 1' in watcher.stdout.readline())
    watcher.send_signal(signal.SIGINT)
    assert watcher.wait(PATIENCE) == 0


@pytest.mark.slow
def test_mypy_refuses_a_mistyped_state_or_condition(tmp_path):
    calls = ['state="failed", error="x"', 'state="faild"', 'mtach="x"']
    lines = ["import antelope_scheduler as s", *(f"s.list_tasks({each})" for each in calls)]
    (program := tmp_path / "program.py").write_text("\n".join(lines))
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", program]
    output = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    assert re.findall(r"program.py:(\d+): error", output) == ["3", "4"]
