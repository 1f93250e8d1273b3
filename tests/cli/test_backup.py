"""`export` and `import`."""

import json
import math
import random
import struct
import subprocess
import sys

import pytest
from freezegun import freeze_time

from antelope_scheduler import Backfill, Schedule, Skip

from ..store.test_connections import fail_a_snapshot, lose_the_replicas
from ..support import KEY, PATIENCE, fail
from ..support.leases import claim_and_die
from ..support.servers import Server
from .test_commands import NASTY, cli, objects

__all__ = ["cli"]
MIB = 2**20


def test_export_and_import_are_exact(cli, db, tmp_path):
    rng = random.Random(2)
    scores = (struct.unpack("d", rng.randbytes(8))[0] for _ in range(2500))
    members = {rng.randbytes(9): score for score in scores if abs(score) > 1e-300}
    members |= {
        "no colon": 0,
        f"mail:{NASTY}é\u2028": math.inf,
        "RETRY-7:mail:x": -math.inf,
        "a:": 1e12 + 0.1,
    }
    db.zadd(KEY, members)
    before = db.zrange(KEY, 0, -1, withscores=True)
    cli("export", file := str(tmp_path / "backup"))
    assert (tmp_path / "backup").read_text() == cli("export").stdout
    db.flushall()
    cli("import", file)
    assert db.zrange(KEY, 0, -1, withscores=True) == before
    cli("remove", "mail", "x")


def test_a_new_backup_is_private_and_one_that_is_replaced_keeps_its_mode(cli, db, tmp_path):
    db.zadd(KEY, {"mail:x": 1})
    cli("export", str(file := tmp_path / "backup"))
    assert file.stat().st_mode & 0o777 == 0o600
    file.chmod(0o640)
    cli("export", str(file))
    assert file.stat().st_mode & 0o777 == 0o640


def test_a_backup_keeps_an_errors_type_and_place(cli, leased, db):
    def handler(info):
        inner = 'Traceback (most recent call last):\n  File "x.py", line 1, in f\nKeyError: 1'
        chain = "During handling of the above exception, another exception occurred:"
        raise RuntimeError(f"render failed:\n{inner}\n\n{chain}\n\n{inner}")

    leased.set_handler("mail", handler, retries=0)
    leased.add_task("mail", 0, "x")
    leased.run_tasks()
    [before], backup = leased.group_failures(), cli("export").stdout
    db.flushall()
    cli("import", input=backup)
    [after] = leased.group_failures()
    assert (after.error_type, after.raised_at) == ("RuntimeError", before.raised_at)


GOOD = '{"member": "mail:é", "score": 5}'


@pytest.mark.parametrize("form", ["\ufeff{}\n", "{}\r\n\r\n", "\n  \n{}", "\r {} \r"])
def test_import_takes_files_as_people_save_them(cli, db, tmp_path, form):
    (tmp_path / "file").write_bytes(data := form.format(GOOD).encode())
    for source in (str(tmp_path / "file"), "-"):
        db.zadd(KEY, {"mail:é": 9})
        cli("import", source, "--keep-existing", input=data)
        assert db.zscore(KEY, "mail:é") == 9
        cli("import", source, input=data)
        assert db.zrange(KEY, 0, -1, withscores=True) == [("mail:é".encode(), 5)]


@pytest.mark.parametrize(
    ("line", "text"),
    [
        (b"{", "not JSON"),
        (b"[]", 'no "member"'),
        (b'{"member": "a:b"}', '"score" None'),
        (b'{"member": "a:b", "score": NaN}', '"score" nan'),
        (b'{"member": "a:b", "score": true}', '"score" True'),
        (b'{"member_base64": "!", "score": 1}', "base64"),
        (b'{"failed": "a:b", "score": 1, "attempts": 1}', '"error"'),
        (b'{"failed": "a:b", "score": 1, "attempts": -1, "error": ""}', '"attempts" -1'),
        (b'{"schedule": "nightly"}', "a schedule must have"),
        (GOOD.encode("cp1252"), "not UTF-8"),
    ],
)
def test_a_bad_line_is_named_before_anything_is_written(cli, db, line, text):
    errors = cli("import", input=f"{GOOD}\n\n".encode() * 1500 + line, code=2).stderr
    assert "Line 3001" in errors
    assert text in errors
    assert db.keys() == []


@pytest.mark.parametrize(
    ("edit", "text"),
    [
        ({"missed": None}, "has no 'missed'"),
        ({"cron": None}, "has no 'cron'"),
        ({"missed": ["later"]}, '"missed" ["later"] is not like'),
        ({"missed": ["backfill"]}, '"missed" ["backfill"] is not like'),
        ({"missed": ["backfill", "x"]}, "max_backfill"),
        ({"time_zone": "UTC"}, "field 'time_zone' is unknown"),
        ({"end_at": "next week"}, "'end_at' is not a time"),
        ({"end_at": 5}, "'end_at' is not a time"),
    ],
)
def test_a_schedule_that_was_edited_by_hand_is_refused_with_its_fault(cli, db, leased, edit, text):
    leased.declare_handler("job")
    leased.save_schedule(Schedule("nightly", "@daily", "job", missed="coalesce"))
    line = json.loads(cli("export").stdout)
    db.flushall()
    line["definition"] = {k: v for k, v in (line["definition"] | edit).items() if v is not None}
    assert text in cli("import", input=json.dumps(line), code=2).stderr
    assert db.keys() == []


def test_a_failed_export_spares_the_last_one(cli, db, tmp_path):
    (tmp_path / "backup").write_text("precious")
    db.set(KEY, "not a sorted set")
    cli("export", str(tmp_path / "backup"), code=3)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["precious"]


def test_a_backup_has_failed_tasks_and_saved_schedules(cli, db, leased):
    leased.set_handler("mail", fail, retries=0)
    leased.add_task("mail", 0, NASTY)
    leased.run_tasks()
    leased.add_task("mail", 5e12, "later")
    leased.save_schedule(Schedule("yearly", "@yearly", "mail", missed=Skip(), payload={"é": 1}))
    leased.pause_schedule("yearly")
    before, backup = [*leased.list_tasks(), *leased.list_schedules()], cli("export")
    assert [next(iter(line)) for line in objects(backup)] == ["member", "failed", "schedule"]
    db.flushall()
    for _ in range(2):
        assert "1 task (failed: 1, schedules: 1)" in cli("import", input=backup.stdout).stderr
        assert [*leased.list_tasks(), *leased.list_schedules()] == before

    leased.resume_schedule("yearly")
    cli("import", "--keep-existing", input=backup.stdout)
    assert not leased.get_schedule("yearly").paused


@pytest.mark.parametrize("attempts", [2, 2.0, "2"])
def test_a_failed_task_comes_back_however_it_is_spelled(cli, attempts):
    line = {"failed_base64": "bWFpbDr/", "score": 5, "attempts": 2, "error": "é"}
    cli("import", input=json.dumps(line | {"attempts": attempts}))
    assert objects(cli("export")) == [line]


def test_claimed_tasks_are_exported_beside_their_next_runs(cli, db, leased):
    leased.declare_handler("mail")
    db.zadd(KEY, {"mail:alone": 1, "mail:renewed": 2, "RETRY-2:mail:retried": 3})
    assert len(claim_and_die(leased, "mail", 3, lease=60)) == 3
    leased.add_tasks([("mail", 5e12, "renewed"), ("mail", 5e12, "retried")])
    backup = cli("export").stdout
    db.flushall()
    cli("import", input=backup)
    assert dict(db.zrange(KEY, 0, -1, withscores=True)) == {
        b"mail:alone": 1,
        b"RETRY-0:mail:renewed": 2,
        b"RETRY-2:mail:retried": 3,
        b"mail:renewed": 5e12,
        b"mail:retried": 5e12,
    }


def test_the_parking_is_neither_exported_nor_imported(cli, db):
    cli("import", input='{"member": "", "score": -1}\n{"member_base64": "", "score": -1}')
    assert db.keys() == []
    db.zadd(KEY, {"": -1})
    assert cli("export").stdout == ""


@pytest.mark.slow
def test_the_largest_info_comes_back_and_a_larger_is_refused(cli, db):
    db.zadd(KEY, {(largest := b"RETRY-1:mail:" + b"\1" * 16 * MIB): 0})
    backup = cli("export").stdout
    db.flushall()
    cli("import", input=backup)
    assert db.zrem(KEY, largest)

    db.zadd(KEY, {"mail:small": 0, "mail:" + "x" * (16 * MIB + 1): 1})
    assert "Line 2: `import` refuses" in (exported := cli("export")).stderr
    db.flushall()
    assert "Line 2: it is too large" in cli("import", input=exported.stdout, code=2).stderr
    assert db.keys() == []


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs a cap on memory")
def test_an_endless_line_is_refused_within_512_mb(processes):
    script = 'ulimit -d 500000; (echo; cat /dev/zero) | "$0" -m antelope_scheduler import'
    process = processes.spawn(["sh", "-c", script, sys.executable], stderr=subprocess.PIPE)
    assert "Line 2: it is too large" in process.communicate(timeout=PATIENCE)[1]
    assert process.returncode == 2


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_large_tasks_behind_small_ones_take_little_memory(db, processes):
    db.zadd(KEY, {f"mail:{n}": n for n in range(700)})
    for n in range(50):
        db.zadd(KEY, {f"mail:{n}" + "x" * 4 * MIB: 1000 + n})
    for arguments in (["status"], ["list"], ["export", "backup"], ["import", "backup"]):
        program = f"""
            from antelope_scheduler.cli import main
            main({arguments}, standalone_mode=False)
            note(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
        """
        assert processes.start(program, stdout=subprocess.DEVNULL).wait(PATIENCE) == 0
        assert int(processes.notes()[-1]) < 150_000, arguments


def test_a_cancelled_task_that_a_worker_holds_is_not_exported(cli, leased):
    leased.declare_handler("mail")
    leased.add_tasks([("mail", 0, "kept"), ("mail", 1, "cancelled")])
    claim_and_die(leased, "mail", 2, lease=600)
    leased.remove_task("mail", "cancelled")
    assert [line["member"] for line in objects(cli("export"))] == ["mail:kept"]


def test_a_private_backup_stays_private(cli, tmp_path):
    (file := tmp_path / "backup").touch(0o600)
    cli("export", str(file))
    assert file.stat().st_mode & 0o777 == 0o600


def test_restoring_a_schedule_does_not_make_up_for_a_pause(cli, leased):
    leased.set_handler("job", lambda info: None)
    with freeze_time("2030-01-01 00:30") as clock:
        leased.save_schedule(Schedule("s", "@hourly", "job", missed=Backfill(9)))
        backup = cli("export").stdout
        for hours, step in [(1, leased.pause_schedule), (4, leased.resume_schedule)]:
            clock.tick(hours * 3600)
            leased.run_tasks()
            step("s")
        leased.run_tasks()
        cli("import", input=backup)
        assert leased.run_tasks() == 0


def lines_of(*objects):
    return "\n".join(map(json.dumps, objects))


def test_data_comes_back_for_tasks_in_every_state(cli, db, leased):
    leased.set_handler("mail", fail, retries=0)
    leased.add_task("mail", 0, "failed", data={"n": 0, "text": NASTY, "big": 10**30})
    leased.run_tasks()
    leased.add_tasks([("mail", 1, "claimed", {"n": 1}), ("mail", 5e12, "waiting", {})])
    claim_and_die(leased, "mail", 1, lease=600)
    before, backup = db.hgetall(leased._store.keys.data), cli("export").stdout
    db.flushall()
    cli("import", input=backup)
    assert (len(before), db.hgetall(leased._store.keys.data)) == (3, before)


def test_import_replaces_all_of_a_tasks_members_and_its_data(cli, db, leased):
    leased.declare_handler("mail")
    leased.add_tasks([("mail", 1, "x", {"old": 1}), ("mail", 1, "y", {"old": 1})])
    db.zadd(KEY, {"RETRY-1:mail:x": 2, "RETRY-3:mail:y": 2})
    between = ({"member": f"other:{n}", "score": 9} for n in range(600))
    backup = lines_of(
        {"member": "RETRY-2:mail:x", "score": 3, "data": {"new": 1}},
        {"member": "RETRY-1:mail:y", "score": 4},
        *between,
        {"member": "mail:x", "score": 5, "data": {"new": 1}},
    )
    cli("import", input=backup)
    assert db.zrangebyscore(KEY, 0, 8) == [b"RETRY-2:mail:x", b"RETRY-1:mail:y", b"mail:x"]
    assert db.hgetall(leased._store.keys.data) == {b"mail:x": b'{"new":1}'}


def test_keep_existing_leaves_a_task_whose_retry_waits_or_that_runs(cli, db, leased):
    db.zadd(KEY, {"mail:running": 1, "RETRY-1:mail:x": 2})
    claim_and_die(leased, "mail", 1, lease=600)
    backup = lines_of({"member": "mail:x", "score": 5}, {"member": "mail:running", "score": 5})
    cli("import", "--keep-existing", input=backup)
    assert db.zrange(KEY, 0, -1) == [b"RETRY-1:mail:x"]


def test_a_failed_line_never_overwrites_a_live_tasks_data(cli, db, leased):
    leased.declare_handler("mail")
    leased.add_task("mail", 5e12, "x", data={"n": "live"})
    failed = {"failed": "mail:x", "score": 5, "attempts": 1, "error": "", "data": {"n": "old"}}
    cli("import", input=lines_of(failed))
    assert (leased.stats().failed, db.hvals(leased._store.keys.data)) == (1, [b'{"n":"live"}'])


def test_bad_data_in_a_line_is_named(cli, db):
    backup = lines_of({"member": "mail:x", "score": 5, "data": [1]})
    assert "Line 1: data is a list" in cli("import", input=backup, code=2).stderr


def test_an_empty_queue_replaces_a_backup_only_by_force(cli, tmp_path):
    (file := tmp_path / "backup").write_text("precious")
    assert "check --key" in cli("export", str(file), "--key", "mistyped", code=2).stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["precious"]
    cli("export", str(file), "--force")
    assert file.read_text() == ""


def test_a_dry_run_of_import_stores_nothing(cli, db):
    assert "Would import 1 task" in cli("import", "--dry-run", input=GOOD).stdout
    assert db.keys() == []


def become_a_replica(server):
    server.db.replicaof("127.0.0.1", server.port)  # of itself, so no other server is involved


def forbid_writes(server):
    server.db.execute_command("ACL SETUSER default -@write")


@pytest.mark.parametrize(
    "spoil", [fail_a_snapshot, lose_the_replicas, become_a_replica, forbid_writes]
)
def test_a_server_that_takes_no_writes_can_be_exported(cli, make, spoil):
    with Server(tcp=True) as server:
        scheduler = make(server.url)
        scheduler.set_handler("mail", fail, retries=0)
        scheduler.add_task("mail", 0, "failed")
        scheduler.run_tasks()
        scheduler.add_tasks([("mail", 1, "claimed", {"n": 1}), ("mail", 2, "waiting")])
        claim_and_die(scheduler, "mail", 1, lease=600)
        whole = cli("export", "--url", server.url)
        spoil(server)
        result = cli("export", "--url", server.url)
    assert (len(objects(result)), objects(result)) == (3, objects(whole))
    assert "no writes" in result.stderr
    assert "no writes" not in whole.stderr
