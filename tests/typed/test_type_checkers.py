"""What mypy and pyright make of programs that use the library."""

import json
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from ..support import ROOT

pytestmark = pytest.mark.slow

# The lines that end in "wrong" must be refused, and no others.
PROGRAM = """
from datetime import timedelta
from decimal import Decimal
from typing import assert_type

import antelope_scheduler as s

@s.typed_handler("renew", key="subscription_id", retries=8)
def renew(subscription_id: int, amount: Decimal, note: str = "") -> int:
    renew.repeat(timedelta(days=30), subscription_id, amount)
    renew.repeat(timedelta(days=30), subscription_id, note)  # wrong
    s.current_task().repeat(timedelta(days=30))
    s.current_task().repeat("soon")  # wrong
    s.current_task().again()  # wrong
    return 1

@s.Scheduler().declare_typed_handler("mail", key=("to", "due_time"))
async def mail(to: str, due_time: str) -> None: ...

async def main() -> None:
    if s.current_task() is None:
        print("outside a handler")
    assert_type(renew(7, Decimal(1)), int)
    assert_type(renew.add(0, subscription_id=7, amount=Decimal(1)), bool)
    assert_type(await renew.using(data={"a": 1}).aio.add(0, 7, Decimal(1)), bool)
    assert_type(renew.get(subscription_id=7), s.TaskRecord | None)
    s.add_tasks([renew.as_task(0, 7, Decimal(1))])
    mail.add(0, to="a", due_time="b")
    await mail("a", "b")
    renew.add(0, subscription_id="7", amount=Decimal(1))  # wrong
    renew.add(0, subscription_id=7)  # wrong
    renew.add(0, 7, Decimal(1), noet="")  # wrong
    renew.add("soon", 7, Decimal(1))  # wrong
    renew.using(replace="earlier").add(0, 7, 9.9)  # wrong
    renew.using(replace="sooner")  # wrong
    await renew.aio.add(0, 7, 9.9)  # wrong
    mail.add(0, to=7, due_time="b")  # wrong
    renew("7", Decimal(1))  # wrong
    s.typed_handler("keyless")  # wrong
"""
WRONG = {number for number, line in enumerate(PROGRAM.split("\n"), 1) if line.endswith("# wrong")}

# These are the functions that the recipes leave to the reader.
READERS_OWN = """
import datetime as _datetime, decimal as _decimal, sqlite3 as _sqlite3

def charge(subscription_id: str) -> _datetime.datetime: raise NotImplementedError
def take_payment(amount: _decimal.Decimal, idempotency_key: str) -> None: ...
def send_status(order_id: str, status: str) -> None: ...
def send_welcome(user_id: int, language: str) -> None: ...
def send_text(user_id: int, text: str) -> None: ...
def send_receipt(order_id: int, address: str) -> None: ...
def send_mail(info: str) -> None: ...
def send_reminder(meeting_id: str) -> None: ...
def raise_alarm(device_id: str) -> None: ...
def build_export(info: str) -> None: ...
def partner_url() -> str: raise NotImplementedError
def build_index(document_id: str) -> None: ...
def send_digest(info: str) -> None: ...
def suspend(invoice_id: str) -> None: ...
class Declined(Exception): ...
def connect() -> _sqlite3.Connection: raise NotImplementedError
"""


def output_of(*command):
    """It runs in the checkout, so that the checker finds the library there."""
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout


@pytest.fixture(scope="module")
def mypy(tmp_path_factory):
    cache = tmp_path_factory.mktemp("mypy")
    command = [sys.executable, "-m", "mypy", "--strict", "--warn-unreachable", "--cache-dir", cache]
    return lambda *files: output_of(*command, "--follow-imports=silent", *files)


@pytest.fixture
def program(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    return tmp_path / "program.py"


def test_mypy_refuses_wrong_arguments(mypy, program):
    output = mypy(program)
    assert set(map(int, re.findall(r"program\.py:(\d+): error", output))) == WRONG, output


@pytest.mark.skipif(not shutil.which("node"), reason="needs Node")
def test_pyright_refuses_wrong_arguments(program):
    # The package's own command asks the network for a newer version, so this runs what it bundles.
    pyright = Path(find_spec("pyright").origin).parent / "dist/index.js"
    output = output_of("node", pyright, "--outputjson", "--pythonpath", sys.executable, program)
    found = json.loads(output)["generalDiagnostics"]
    assert {each["range"]["start"]["line"] + 1 for each in found} == WRONG, output


def test_every_recipe_passes_mypy(mypy, tmp_path):
    recipes = re.findall(r"```python\n(.*?)```", (ROOT / "docs/recipes.md").read_text(), re.S)
    for number, recipe in enumerate(recipes):
        (tmp_path / f"recipe_{number}.py").write_text(recipe + READERS_OWN)
    output = mypy(*tmp_path.glob("*.py"))
    assert output == f"Success: no issues found in {len(recipes)} source files\n"
