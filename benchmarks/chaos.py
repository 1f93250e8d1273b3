"""Run tasks while workers are killed and frozen and Redis restarts, and count what was lost."""

import argparse
import random
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path

from antelope_scheduler import Scheduler
from tests.support import now_ms, until
from tests.support.processes import Processes
from tests.support.servers import DURABLE, Server

WORKERS, LEASE = 4, 2
BURST, BURST_GAP = 10_000, 1.2  # so many tasks fall due together, so many seconds apart
WORKER = f"""
    @s.handler("job", retries=1, wait=0.1)
    def job(info):
        n, attempt = int(info.partition(" ")[0]), s.current_task().attempt
        if n % 1000 == 1:
            time.sleep(0.3 if n % 10_000 == 1 else 0.02)
        note(f"{{info}} {{attempt}} {{time.time():.3f}}")
        if n % 10_000 == 2 or (n % 1000 == 3 and attempt == 1):
            raise RuntimeError
    s.Worker(concurrency=2, lease={LEASE}, maintenance_interval=0.2).run()
"""


def unleash(faults, server, processes, workers, start, bursts):
    """Each fault strikes just after a burst has fallen due, when workers hold the most."""
    rng = random.Random(7)
    plan = [(rng.randrange(bursts) * BURST_GAP + rng.uniform(0, 0.1), fault) for fault in faults]
    for at, fault in sorted(plan):
        time.sleep(max(0, start + at - time.time()))
        victim = rng.choice(workers)
        if fault == "restart":
            server.restart()
        elif fault == "freeze":
            victim.send_signal(signal.SIGSTOP)
            threading.Timer(LEASE + 1, victim.send_signal, [signal.SIGCONT]).start()
        else:
            victim.kill()
            victim.wait()
        for index, worker in enumerate(workers):
            if worker.poll() is not None:  # killed, or started while Redis was down
                workers[index] = processes.start(WORKER, stderr=subprocess.DEVNULL)


def run(count, faults):
    with (
        Server(*DURABLE) as server,
        tempfile.TemporaryDirectory() as folder,
        Processes(Path(folder), server.url) as processes,
    ):
        queue = Scheduler(server.url)
        queue.declare_handler("job")
        workers = [processes.start(WORKER, stderr=subprocess.DEVNULL) for _ in range(WORKERS)]
        until(lambda: queue.stats().workers == WORKERS)
        start = now_ms() / 1000 + 1 + count / 100_000
        dues = ((n, start + n // BURST * BURST_GAP) for n in range(count))
        queue.add_tasks(("job", due * 1000, f"{n} {due:.3f}") for n, due in dues)
        unleash(faults, server, processes, workers, start, -(-count // BURST))
        until(lambda: (stats := queue.stats()).waiting + stats.running == 0, timeout=600)
        failed = {int(task.task_info.split()[0]) for task in queue.list_tasks()}
        return judge(count, failed, (line.split() for line in processes.notes()))


def judge(count, failed, notes):
    runs, longest = Counter(), 0
    for n, due, attempt, at in notes:
        runs[int(n), int(attempt)] += 1
        longest = max(longest, float(at) - float(due))

    def succeeded(n):
        return n % 10_000 != 2 and runs[n, 2 if n % 1000 == 3 else 1]

    return {
        "lost": sum(n not in failed and not succeeded(n) for n in range(count)),
        "repeated": sum(runs.values()) - len(runs),
        "failed for losing four leases": sum(n % 10_000 != 2 for n in failed),
        "longest recovery in seconds": round(longest, 1),
    }


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chaos", description=__doc__)
    for name, default in {"tasks": 1_000_000, "kills": 100, "freezes": 20, "restarts": 10}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    given = parser.parse_args()
    faults = ["kill"] * given.kills + ["freeze"] * given.freezes + ["restart"] * given.restarts
    print("With no faults:", calm := run(given.tasks, []), flush=True)
    print("With faults:", stormy := run(given.tasks, faults))
    sys.exit(bool(calm["lost"] or calm["repeated"] or stormy["lost"]))


main()
