"""Run cases on this tree and on an earlier commit in turn, and print the ratio of their medians.

The earlier commit runs its own version of each case, as that fits its internals.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from statistics import median

from tests.support import ROOT
from tests.support.servers import Server

from . import cases
from .report import number


def unpack(commit, folder):
    """That commit's library and benchmarks, and those of ours that it lacks."""
    archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
    subprocess.run(["tar", "x"], input=archive, cwd=folder, check=True)
    for module in (ROOT / "benchmarks").glob("*.py"):
        if not os.path.exists(theirs := os.path.join(folder, "benchmarks", module.name)):
            shutil.copy(module, theirs)


def compare(case, server, earlier, options):
    """Print the case's rows. Returns whether it ran on this tree."""
    values = {earlier: defaultdict(list), ROOT: defaultdict(list)}
    for root in [ROOT, earlier] * options.rounds:
        figures = cases.run(case, server, options.scale, root)
        if figures is None:
            print(f"| {case} | {'| failed' if root == ROOT else 'cannot run |'} | |", flush=True)
            return root != ROOT
        for name, value in figures.items():
            values[root][name].append(value)
    for name in filter(values[earlier].__contains__, values[ROOT]):
        old, new = median(values[earlier][name]), median(values[ROOT][name])
        ratio = f"{new / old:.2f}x" if old else ""
        print(f"| {name} | {number(old)} | {number(new)} | {ratio} |", flush=True)
    return True


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.against", description=__doc__)
    parser.add_argument("commit")
    parser.add_argument(
        "cases",
        nargs="*",
        default=[cases.HEADLINES],
        help="names or patterns, such as ours.drain or 'ours.*'; by default, the headline cases",
    )
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--scale", type=float, default=1, help="a factor on the amount of work")
    options = parser.parse_args()
    ours, chosen = [case for case in cases.chosen() if not cases.is_peer(case)], []
    for pattern in options.cases:
        matching = [case for case in ours if re.fullmatch(pattern, case)]
        if not matching:
            parser.error(f"no case is named {pattern}; see python -m benchmarks --list")
        chosen += matching
    print("| Figure | Before | Now | Ratio |\n| --- | --- | --- | --- |")
    with Server(tcp=True) as server, tempfile.TemporaryDirectory() as earlier:
        unpack(options.commit, earlier)
        has_run = [compare(case, server, earlier, options) for case in chosen]
    sys.exit(not all(has_run))


if __name__ == "__main__":
    main()
