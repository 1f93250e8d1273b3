"""A project's tests never reach its real queue, however they are started."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from ..support.postgres import Postgres
from ..support.servers import Server

pytestmark = pytest.mark.slow
PROJECT = Path(__file__).parent / "isolated"
KEY = "SchedulerUtil.Tasks"
MANAGE = ("-m", "django", "test", "shop.test_cases")
ONE_TEST = "shop.test_cases.Plain.test_only_its_own_tasks_run"
SPAWNING = """
import multiprocessing
from django.core.management import execute_from_command_line
multiprocessing.set_start_method("spawn")
execute_from_command_line(["runtests.py", "test", "shop.test_cases", "--parallel", "2"])
"""
SCRIPT = """
import django
django.setup()
import antelope_scheduler
assert len(list(antelope_scheduler.list_tasks())) == 1  # No test is in sight yet.
antelope_scheduler.shutdown()
"""
RUNNER = """
from django.test.runner import DiscoverRunner
raise SystemExit(DiscoverRunner().run_tests([{!r}]))
"""


@pytest.fixture
def other():
    with Server() as server:
        yield server


@pytest.fixture
def run(processes, server, other):
    """Runs Python in the project. Its real queue has one task, which must stay as it is."""
    server.db.zadd(KEY, {"plain:real": 0})
    processes.env |= {"DJANGO_SETTINGS_MODULE": "settings", "OTHER_URL": other.url}
    processes.env["PYTHONDONTWRITEBYTECODE"] = "1"

    def run(*arguments, code=0, **environment):
        process = processes.spawn(
            [sys.executable, *arguments],
            cwd=PROJECT,
            env=processes.env | environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        output = process.communicate(timeout=100)[0]
        assert process.returncode == code, output
        assert server.db.keys() == [KEY.encode()]
        assert server.db.zrange(KEY, 0, -1) == [b"plain:real"]
        return output

    return run


@pytest.mark.parametrize(
    "arguments",
    [MANAGE, ("-c", SPAWNING), ("-m", "pytest")],
    ids=["django", "spawned", "pytest"],
)
def test_no_runner_connects_to_the_real_server(run, server, other, arguments):
    before = server.db.info("stats")["total_connections_received"]
    run(*arguments, ADDS_AT_START="1")
    assert server.db.info("stats")["total_connections_received"] == before
    assert {b"plain:overridden", b"plain:configured"} < set(other.db.zrange(KEY, 0, -1))


def test_a_server_that_the_project_names_only_in_its_urls_is_real_too(run, other):
    run("-m", "django", "test", ONE_TEST, URL_IN_URLS=other.url)
    assert "cmdstat_zadd" not in other.db.info("commandstats")


def test_parallel_tests_on_postgresql(run):
    with Postgres() as postgres:
        run(*MANAGE, "--parallel", "2", DATABASE=json.dumps(postgres.database), ADDS_AT_START="1")


def test_a_script_that_starts_django_first_and_a_runner_later(run):
    run("-c", SCRIPT + RUNNER.format("shop.test_cases"))


def test_a_command_can_be_the_first_call_of_such_a_script(run):
    listing = """
from django.core.management import call_command
from django.test.utils import setup_test_environment
setup_test_environment()
call_command("scheduler", "list", "--json")
"""
    assert "real" not in run("-c", SCRIPT + listing)


def test_a_program_that_only_looks_like_a_test_keeps_its_queue(run):
    run("-c", "import django.test, pytest_django, unittest" + SCRIPT, "test")


def test_the_server_for_tests_is_used_and_never_emptied(run, other):
    more = json.dumps({"TEST": {"URL": other.url, "key": "tests"}})
    output = run("-m", "django", "test", ONE_TEST, MORE=more, ADDS_AT_START="1", code=1)
    assert "['from models.py', 'from tasks.py']" in output  # The test expects an empty queue.
    assert other.db.zcard("tests") == 2


def test_without_fakeredis_only_a_call_fails(run):
    program = """
import sys
sys.modules["fakeredis"] = None
from django.core.management import execute_from_command_line
execute_from_command_line(["manage.py", "test", *sys.argv[1:]])
"""
    assert "needs the `testing` extra" in run("-c", program, ONE_TEST, code=1)
    assert "Ran 1 test" in run("-c", program, "shop.test_cases.WithoutTheQueue")
