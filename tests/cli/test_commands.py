"""The commands that need no application code."""

import json
import math
import subprocess
import sys
from datetime import UTC, datetime

import pytest
from click.testing import CliRunner
from freezegun import freeze_time

from antelope_scheduler import Schedule, Skip, TaskRecord, __version__
from antelope_scheduler.cli import main
from antelope_scheduler.cli.text import print_json, task_line

from ..support import KEY, PATIENCE, fail, now_ms, until
from ..support.servers import Server

NASTY = "[bold red]x[/] :smile: \x1b[2J\x07\x9b\n*?[a]"
ESCAPED = r"[bold red]x[/] :smile: \x1b[2J\x07\x9b\n*?[a]"


@pytest.fixture
def cli(server):
    def cli(*arguments, code=0, **options):
        result = CliRunner().invoke(
            main, arguments, env={"REDIS_URL": server.url}, catch_exceptions=False, **options
        )
        assert result.exit_code == code, result.output
        return result

    return cli


def objects(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_version_and_connection_options_on_either_side(cli, server, db):
    assert __version__ in cli("--version").output
    cli("--key", "before", "add", "mail", "x")
    cli("add", "mail", "x", "--key", "after", "--url", server.url)
    assert sorted(db.keys()) == [b"after", b"before"]


@pytest.mark.parametrize(
    ("option", "seconds"),
    [
        ((), 0),
        *((("--in", text), 600) for text in ("10m", " 10 MIN ", "600", "9m60s", "10 minutes")),
        *((("--in", text), 5400) for text in ("1.5h", "1h 30m", "1 hour, 30 min")),
        *(
            (("--at", text), 3600)
            for text in (
                "2027-01-01T02:00+01:00",
                "2027-01-01 02:00:00 +0100",
                "2027-01-01t01:00:00.000z",
                "2027-01-01 01:00 UTC\n",
            )
        ),
    ],
)
def test_add(cli, db, option, seconds):
    with freeze_time("2027-01-01"):
        cli("add", "mail", "x", *option)
        assert db.zscore(KEY, "mail:x") == now_ms() + seconds * 1000


@pytest.mark.parametrize(
    ("arguments", "text"),
    [
        (("mail", "x", "--in", "soon"), "not a duration"),
        (("mail", "x", "--in", "1 month"), "not a duration"),
        (("mail", "x", "--in", "-5m"), "not a duration"),
        (("mail", "x", "--in", "1,5h"), "not a duration"),
        (("mail", "x", "--at", "2027-01-01T02:00"), "no UTC offset"),
        (("mail", "x", "--at", "01/02/2027"), "not an ISO 8601 time"),
        (("mail", "x", "--at", "2027-01-01T02:00Z", "--in", "0"), "either"),
        (("a:b", "x"), "may not contain"),
    ],
)
def test_bad_add(cli, db, arguments, text):
    assert text in cli("add", *arguments, code=2).stderr
    assert db.keys() == []


def test_remove_pause_and_resume(cli, db):
    db.zadd(KEY, {"RETRY-1:mail:x": 0})
    cli("remove", "mail", "x")
    assert "match exactly" in cli("remove", "mail", "x", code=1).stderr
    cli("pause")
    assert "paused" in cli("status").output
    cli("resume")
    assert db.keys() == []


def test_task_text_is_shown_and_matched_as_text(cli, db):
    name = "[red]\x1b]0;x\x07"
    db.zadd(KEY, {f"{name}:{NASTY}": 1000, "mail:xa": 2000})
    assert cli("list", "--match", "*?[a]").stdout.splitlines()[1].endswith(ESCAPED)
    listed = cli("list", "--json", "--handler", name, "--state", "WAITING")
    assert listed.stdout.rstrip().isprintable()
    assert objects(listed) == [
        {
            "handler_name": name,
            "task_info": NASTY,
            "state": "waiting",
            "attempt": 1,
            "due_at": "1970-01-01T00:00:01.000Z",
            "error": None,
            "failed_at": None,
            "worker": None,
            "started_at": None,
            "duration": None,
            "lateness": None,
            "data": None,
        }
    ]
    assert cli("status").stdout.count(r"[red]\x1b]0;x\x07") == 2


def test_failed(cli, leased):
    leased.set_handler("mail", fail, retries=0)
    leased.add_tasks(("mail", 0, info) for info in ("one", "two", "three"))
    leased.run_tasks()
    assert cli("failed", "show").stdout.count("RuntimeError: boom") == 3
    assert "1 task again" in cli("failed", "retry", "--match", "one").output
    assert "Delete 2 tasks" in cli("failed", "purge", input="n\n", code=1).output
    cli("failed", "purge", "--match", "two", input="y\n")
    assert [each["task_info"] for each in objects(cli("failed", "show", "--json"))] == ["three"]
    cli("failed", "purge", "--yes")
    assert [task.task_info for task in leased.list_tasks()] == ["one"]


def test_status_and_its_hints(cli, db, leased, calls):
    db.zadd("app:" + KEY, {"mail:x": 0})
    assert f"app:{KEY}" in objects(cli("status", "--json"))[0]["hints"]["prefixed_key"]
    for command in ("export", "list", "pause", "resume"):
        assert f"Did you mean --key app:{KEY}?" in cli(command).stderr

    db.zadd(KEY, {"other:x": now_ms() - 5000, "mail:x": now_ms() + 600_000, "mail:y": math.inf})
    leased.set_handler("mail", calls)
    leased.enable_listener()
    until(lambda: leased.stats().workers)
    with db.pubsub() as node:
        node.subscribe("SchedulerUtil")
        node.get_message(timeout=PATIENCE)
        [report] = objects(cli("status", "--json"))
    assert (report["waiting"], report["due"], report["sampled"]) == (3, 1, False)
    assert report["oldest_due_age"] >= 5
    assert report["by_handler"] == {"mail": 2, "other": 1}
    assert list(report["due_when"].values()) == [1, 0, 1, 0, 0, 1]
    assert set(report["hints"]) == {"unhandled", "node_listener"}
    assert report["hints"]["unhandled"].endswith(": other.")
    assert "no running Python worker" in cli("add", "mial", "x").stderr


def test_status_takes_no_age_from_a_task_that_was_added_as_due_now(cli, db):
    db.zadd(KEY, {"mail:now": 0})
    assert "oldest" not in cli("status").stdout
    db.zadd(KEY, {"": now_ms() - 9 * 86_400_000, "mail:late": now_ms() - 3 * 86_400_000})
    assert "oldest 3" in cli("status").stdout


def test_a_large_queue_is_sampled_and_a_listing_ends_quietly_in_head(cli, db, processes):
    db.zadd(KEY, {f"{'abbb'[n % 4]}:{n}": 5e12 for n in range(40_000)} | {"rare:x": 0})
    assert "estimated from a sample" in cli("status").stdout
    [report] = objects(cli("status", "--json"))
    assert report["by_handler"]["b"] == pytest.approx(30_000, rel=0.2)
    assert "rare" in report["hints"]["unhandled"]
    for command in ("list", "export"):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = processes.spawn([sys.executable, "-m", "antelope_scheduler", command], **pipes)
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == ("", 0)


def test_schedules(cli, leased):
    leased.declare_handler("job")
    nightly = Schedule("nightly", "30 2 * * *", "job", missed=Skip(), timezone="Europe/Paris")
    leased.materialize_due(nightly, datetime(2027, 1, 1, tzinfo=UTC))
    with freeze_time("2027-01-02"):
        shown, [fields] = cli("schedules").stdout, objects(cli("schedules", "--json"))
    assert "At 02:30 every day, Europe/Paris" in shown
    assert "2027-01-02 02:30:00+01:00" in shown
    assert fields["next_ticks"] == [f"2027-01-0{day}T01:30:00.000Z" for day in (2, 3, 4)]
    assert fields["behind_since"] == "2027-01-01T01:30:00.000Z"


def test_trouble_with_redis_is_named_without_the_password(cli, db):
    db.set(KEY, "not a sorted set")
    with Server(tcp=True) as locked:
        locked.db.config_set("requirepass", "right")
        url = locked.url.replace("//", "//:hunter2@")
        outputs = [cli("status", "--url", url, code=3).output]
    outputs.append(cli("list", "--url", url, code=3).output)
    outputs.append(cli("add", "mail", "x", code=3).output)
    outputs.append(cli("status", "--url", "http://:hunter2@127.0.0.1", code=2).output)
    causes = ["user name or password", "Cannot reach Redis", "another type", "not a Redis URL"]
    for output, cause in zip(outputs, causes, strict=True):
        assert cause in output
        assert "hunter2" not in output


def test_output_that_cannot_take_the_text(db, processes):
    db.zadd(KEY, {"mail:日": 0})
    command = [sys.executable, "-m", "antelope_scheduler", "list"]
    env = processes.env | {"PYTHONIOENCODING": "cp1252"}
    assert subprocess.check_output(command, env=env).endswith(b"\\u65e5\n")
    with open(processes.journal) as read_only:
        result = subprocess.run(command, env=env, stdout=read_only, stderr=subprocess.PIPE)
    assert (result.returncode, b"Traceback" in result.stderr) == (2, False)


def test_commands_say_what_they_did(cli):
    save = ("schedules", "save", "s", "@daily", "job", "--missed", "skip", "--overlap", "skip")
    for command, text in [
        (("add", "mail", "x"), "Added"),
        (("add", "mail", "x", "--in", "1h"), "Moved"),
        (("resume", "mail"), "not paused"),
        ((*save, "--timezone", "Asia/Tokyo"), "saved"),
        (save, "changing: timezone."),
        (("schedules", "trigger", "s"), "Triggered"),
        (("schedules", "trigger", "s"), "Skipped"),
    ]:
        assert text in cli(*command).output
    assert "after `list`" in cli("schedules", "--json", "list", code=2).output


def test_purge_deletes_no_more_than_was_agreed_to(cli, leased, monkeypatch):
    def fail_one(*_, **__):
        leased.add_task("mail", 0, str(leased.stats().failed))
        leased.run_tasks()

    leased.set_handler("mail", fail, retries=0)
    fail_one()
    monkeypatch.setattr("click.confirm", fail_one)
    cli("failed", "purge")
    assert [task.task_info for task in leased.list_tasks()] == ["1"]


@pytest.mark.parametrize("is_full", [False, True])
def test_a_tasks_json_line_has_every_field_of_its_record(capsys, is_full):
    times = [datetime(2030, 1, day, tzinfo=UTC) for day in (1, 2, 3)]
    full = 2, times[0], "é\n", times[1], "w", times[2], 0.0, 1.5, {"a": ['"', None]}
    record = TaskRecord('m"', "\udcff", "failed", *(full if is_full else (None, None)))
    print_json(record)
    assert task_line(record) == capsys.readouterr().out
