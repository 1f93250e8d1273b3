"""The outbox in a real project, on each database. Its cases run in a process of their own."""

import json
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest

from benchmarks.chaos.outbox import drill

from ..support.postgres import Postgres

pytestmark = pytest.mark.slow
PROJECT = Path(__file__).parent / "outbox"


@pytest.mark.parametrize("kind", ["postgresql", "sqlite"])
def test_the_cases_pass(processes, kind):
    with Postgres() if kind == "postgresql" else nullcontext() as postgres:
        environment = {"SCRATCH": str(processes.folder), "PYTHONDONTWRITEBYTECODE": "1"}
        if postgres:
            environment["DATABASE"] = json.dumps(postgres.database)
        process = processes.spawn(
            [sys.executable, "-m", "pytest", "-q", "--tb=short", PROJECT],
            env=processes.env | environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        output = process.communicate(timeout=110)[0]
    assert process.returncode == 0, output


@pytest.mark.timeout(300)
def test_the_queue_agrees_with_the_database_whatever_is_killed_or_frozen():
    figures = drill.run(rounds=1)
    assert [name for name in drill.NEVER if figures[name]] == [], figures
