"""Choosing cases, and running one. A case is named `contender.case`, such as `ours.drain`."""

import json
import os
import re
import subprocess
import sys
from contextlib import ExitStack

import pytest

from tests.support import ROOT
from tests.support.postgres import Postgres

from .rows import COMPARED, PEERS, SECTIONS

PEER_FOLDER = ROOT / "benchmarks/peers"
PEER_PYTHON = ROOT / ".venv-peers/bin/python"
_ON_POSTGRES = ("outbox", "procrastinate")
# A pattern for the cases whose figures the manual leads with.
HEADLINES = (
    r"^(ours\.(drain|drain_500|drain_async|drain_history|lateness|add|add_many|aio_add\w*)"
    r"|with_data\.(drain|typed_drain|typed_add|typed_aio_add)|in_django\.(enqueue|drain))$"
)


def is_peer(case):
    return any(PEER_FOLDER.glob(f"with_{case.partition('.')[0]}.*"))


def chosen(pattern=""):
    """The cases that match, and those that they are compared with, which follow each other."""
    groups = [[row.figure, row.versus] for rows in SECTIONS.values() for row in rows]
    groups += [[f"{who}.{figure}" for who in ("ours", *PEERS)] for _, figure, _ in COMPARED]
    cases = set()
    for group in groups:
        first, *others = (".".join(figure.split(".")[:2]) for figure in group if figure)
        if re.search(pattern, first):
            cases.update([first, *others])
    return sorted(cases, key=lambda case: case.split(".")[::-1])


def run(case, server, scale, root=ROOT):
    """The figures by name, from a fresh process in the tree at `root`. None if the case fails."""
    contender, name = case.split(".")
    if (script := PEER_FOLDER / f"with_{contender}.js").exists():
        command = ["node", script]
    elif is_peer(case):
        command = [PEER_PYTHON, "-m", f"benchmarks.peers.with_{contender}"]
    else:
        command = [sys.executable, "-m", f"benchmarks.{contender}"]
    server.db.flushall()
    settings = {"REDIS_URL": server.url, "BENCHMARK_SCALE": str(scale), "PYTHONPATH": str(root)}
    with ExitStack() as stack:
        if contender in _ON_POSTGRES:
            try:
                settings["DATABASE"] = json.dumps(
                    stack.enter_context(Postgres("fsync=on")).database
                )
            except pytest.skip.Exception as missing:
                print(f"{case} {missing}", file=sys.stderr)
                return None
        result = subprocess.run(
            [*command, name], env=os.environ | settings, cwd=root, stdout=subprocess.PIPE
        )
    if result.returncode:
        return None
    return {f"{case}.{part}".rstrip("."): x for part, x in json.loads(result.stdout).items()}


def install_peers():
    if not PEER_PYTHON.exists():
        subprocess.run([sys.executable, "-m", "venv", PEER_PYTHON.parents[1]], check=True)
    pip = [PEER_PYTHON, "-m", "pip", "install", "-qr", PEER_FOLDER / "requirements.txt"]
    subprocess.run(pip, check=True)
    subprocess.run(["npm", "install", "--silent"], cwd=PEER_FOLDER, check=True)
