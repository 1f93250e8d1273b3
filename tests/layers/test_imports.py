"""The command line and the page use only the public names, `admin/` and `model/`."""

import ast
from importlib.util import resolve_name

import pytest

import antelope_scheduler

from ..support import ROOT

PACKAGE = ROOT / "antelope_scheduler"
ALLOWED = {"admin", "model", "cli", "dashboard", "monitoring"}
PUBLIC = {*antelope_scheduler.__all__, "__version__"}
# These make a scheduler or start a worker. They too may not read or change the queue themselves.
SETTING_UP = {"cli/common.py", "cli/loading.py", "cli/worker.py"}


def trespasses(file):
    layer = file.relative_to(PACKAGE).parts[0]
    sets_up = file.relative_to(PACKAGE).as_posix() in SETTING_UP
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Attribute) and node.attr.startswith("_"):
            is_own = isinstance(node.value, ast.Name) and node.value.id == "self"
            if node.attr == "_store" or not (sets_up or is_own or node.attr.endswith("__")):
                yield f"{file.name}:{node.lineno} .{node.attr}"
        if isinstance(node, ast.ImportFrom) and node.level and not sets_up:
            module = resolve_name("." * node.level + (node.module or ""), f"top.{layer}")
            for name in (alias.name for alias in node.names):
                if f"{module}.{name}".split(".")[1] not in ALLOWED and name not in PUBLIC:
                    yield f"{file.name}:{node.lineno} {module}.{name}"


@pytest.mark.parametrize("layer", ["cli", "dashboard"])
def test_a_front_end_keeps_to_the_interface(layer):
    files = [*(PACKAGE / layer).glob("*.py")]
    assert len(files) > 5
    assert [each for file in files for each in trespasses(file)] == []
