"""Run us, the baselines and the peers in interleaved rounds, on a Redis of their own.

A run of every case at the full scale writes RESULTS.md and the chart. Any other only prints.
"""

import argparse
import re
import shlex
import sys
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

from tests.support import ROOT
from tests.support.servers import Server

from . import cases, report

RESULTS = ROOT / "benchmarks/RESULTS.md"
CHART = ROOT / "docs/performance.svg"
# These only watch a worker that sleeps, so they run once, beside the others.
BESIDE = ("idle.idle", "idle.idle_commands", "idle.idle_month", "schedules.idle_in_code")
START_UP = 3  # seconds, until they sleep


def parse_options():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("--rounds", type=int, default=5)
    add("--only", default="", help="a pattern for the cases to run, such as 'drain$'")
    add("--skip", help="a pattern for cases to leave out, which the page then names")
    add("--brief", action="store_true", help="after the first round, run only the headline cases")
    add("--minutes", type=float, help="after the first round, start no case past this time")
    add("--scale", type=float, default=1, help="a factor on the amount of work")
    add("--no-peers", action="store_true", help="needs no Node and no downloads")
    add("--list", action="store_true", help="name the chosen cases, and run none")
    return parser.parse_args()


class Run:
    def __init__(self, scale):
        self.scale = scale
        self.rounds = defaultdict(list)  # each figure's value in each round
        self.failed = []

    def measure(self, case, server):
        began = time.monotonic()
        figures = cases.run(case, server, self.scale)
        if figures is None:
            self.failed.append(case)
        for name, value in (figures or {}).items():
            self.rounds[name].append(value)
        shown = ", ".join(map(report.number, figures.values())) if figures else "FAILED"
        print(f"{time.monotonic() - began:5.1f} s  {case}: {shown}", file=sys.stderr)

    def measure_apart(self, case):
        with Server(tcp=True) as server:
            self.measure(case, server)


def in_order(chosen, options):
    """The cases of every round. The first round is always whole."""
    deadline = time.monotonic() + 60 * (options.minutes or float("inf"))
    yield from chosen
    repeated = cases.chosen(cases.HEADLINES) if options.brief else chosen
    for case in [case for case in chosen if case in repeated] * (options.rounds - 1):
        if time.monotonic() < deadline:
            yield case


def main():
    options = parse_options()
    wanted = [c for c in cases.chosen(options.only) if not (options.no_peers and cases.is_peer(c))]
    skipped = [case for case in wanted if options.skip and re.search(options.skip, case)]
    chosen = [case for case in wanted if case not in skipped]
    if not chosen:
        sys.exit("No case is chosen; --list alone names them all")
    if options.list:
        print(*chosen, sep="\n")
        return
    with_peers = any(map(cases.is_peer, chosen))
    if with_peers:
        cases.install_peers()

    run = Run(options.scale)
    with Server(tcp=True) as server, ThreadPoolExecutor() as pool:
        beside = [case for case in chosen if case in BESIDE]
        apart = pool.map(run.measure_apart, beside)
        time.sleep(START_UP if beside else 0)
        for case in in_order([case for case in chosen if case not in BESIDE], options):
            if case not in run.failed:
                run.measure(case, server)
        list(apart)  # This raises their errors.
        setting = report.setting(server, with_peers)

    page = report.page(shlex.join(sys.argv[1:]), setting, run.rounds, skipped, run.failed)
    print(page)
    if not (options.only or options.no_peers) and options.scale == 1:
        RESULTS.write_text(page)
        CHART.write_text(report.chart(run.rounds))
    if run.failed:
        sys.exit(f"These cases failed: {', '.join(run.failed)}")


if __name__ == "__main__":
    main()
