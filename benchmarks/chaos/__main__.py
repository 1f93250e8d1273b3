"""Run, cancel and move tasks while workers die and freeze, and Redis restarts and forgets."""

import argparse
import random
import signal
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import islice
from pathlib import Path

from tests.support import until
from tests.support.processes import Processes

from . import workload as w
from .application import Application
from .host import Host
from .judging import Journal
from .outbox import drill

WORKER_FAULTS = {"kill": 100, "freeze": 20}
REDIS_FAULTS = {"restart": 5, "snapshot": 5, "promotion": 5, "squeeze": 5}
NEVER = (
    "lost",
    "started over 100 ms after removal",
    "beside itself",
    "second turns",
    "over the limit",
    "over a tenant's allowance",
    "shares lost",
    "missed by export",
    "missed by remove_tasks",
    "retried though removed or finished",
    "attempts with the wrong data",
    "keys left",
)


class Run:
    def __init__(self, count, with_data, host, processes):
        self.host, self.processes = host, processes
        self.workers = [self.start_worker() for _ in range(w.WORKERS)]
        self.freezes = []
        self.work = w.Workload(count, with_data, start=time.time() + 3 + count / 50_000)
        self.application = Application(self.work, host, processes.folder)
        self.queue = self.application.queue

    def start_worker(self):
        return self.processes.start(w.WORKER, stderr=subprocess.DEVNULL)

    def play(self, worker_faults, redis_faults):
        self.application.add_all()
        with ThreadPoolExecutor(3) as pool:
            on_redis = pool.submit(self.strike_redis, redis_faults)
            meddling = pool.submit(self.application.meddle, on_redis.done)
            operating = pool.submit(self.application.operate, on_redis.done)
            self.strike_workers(worker_faults)
            while not (meddling.done() and operating.done()):
                self.replace_the_dead()
                time.sleep(0.1)
        for future in (on_redis, meddling, operating):
            future.result()
        self.replace_the_dead()
        return self.judge()

    def strike_workers(self, faults):
        """Each fault comes just after a burst has fallen due, when workers have claimed most."""
        rng = random.Random(7)
        plan = [
            (self.work.due(rng.randrange(self.work.count)) + rng.uniform(0, 0.1), fault)
            for fault in faults
        ]
        for at, fault in sorted(plan):
            time.sleep(max(0, at - time.time()))
            victim = rng.choice(self.workers)
            if fault == "freeze":
                self.freezes.append((victim.pid, time.time()))
                victim.send_signal(signal.SIGSTOP)
                threading.Timer(w.LEASE + 1, victim.send_signal, [signal.SIGCONT]).start()
            else:
                victim.kill()
                victim.wait()
            self.replace_the_dead()

    def replace_the_dead(self):
        for index, worker in enumerate(self.workers):
            if worker.poll() is not None:  # It was killed, or started while Redis was down.
                self.workers[index] = self.start_worker()

    def strike_redis(self, faults):
        random.Random(9).shuffle(faults)
        for index, fault in enumerate(faults):
            at = self.work.start + (self.work.end - self.work.start) * index / len(faults)
            time.sleep(max(w.BURST_GAP, at - time.time()))  # Some work must get done in between.
            getattr(self.host, fault)(self.await_slow_task)
            print(f"{time.time() - self.work.start:4.0f} s: {fault}", file=sys.stderr, flush=True)

    def await_slow_task(self):
        """Its lease is then about to be settled in parts, of which Redis may forget the first."""
        sign = self.processes.folder / "slow-task-began"
        sign.unlink(missing_ok=True)
        with suppress(AssertionError):
            until(sign.exists, timeout=2 * w.BURST_GAP)

    def judge(self):
        queue, application = self.queue, self.application
        chains = [self.work.repeating("renew", n) for n in range(w.CHAINS)]
        chains_lost = sum(queue.get_task(name, info) is None for name, _, info, *_ in chains)
        # A task that the removal of its wave has reached is gone once its lease is.
        time.sleep(w.LEASE + 2)
        waves = [task for wave in application.waves for task in wave]
        survivors = [task for task in waves if queue.get_task(task[0], task[2])]
        (self.processes.folder / "chains-end").touch()
        for name, _, info, *_ in survivors + chains:
            queue.remove_task(name, info)
        self.drain()
        application.mend_failures()
        self.drain()

        numbered = ("job", "limited", "charge", "hook")
        failed = [task for task in queue.list_tasks() if task.handler_name in numbered]
        numbers = {w.number(task.task_info) for task in failed}
        figures = Journal(self.processes.notes(), application, numbers, self.freezes).figures()
        figures["lost"] += chains_lost
        figures["missed by remove_tasks"] = len(survivors)
        figures["shares lost"] = queue._store.views.limits_use(["limited"])["limited"][0]
        figures["shares lost"] += sum(queue._store.views.running_by_value("hook"))
        figures["keys evicted"] = self.host.evicted
        figures |= application.figures
        return figures | self.judge_failures_and_data()

    def judge_failures_and_data(self):
        queue = self.queue
        names = ("flaky", "cancelled", "renew", "swarm")
        stale = [self.describe(task) for name in names for task in queue.list_tasks(name)]
        for name in names:
            queue.retry_failed(name)
        queue.remove_tasks("renew")
        queue.retry_failed()  # The others must still have their data.
        self.drain()
        queue.purge_failed()
        with suppress(AssertionError):
            until(lambda: not self.leftovers())
        notes = self.processes.notes()
        return {
            "retried though removed or finished": stale,
            "attempts with the wrong data": sum(note.startswith("wrong-data") for note in notes),
            "keys left": self.leftovers(),
        }

    def describe(self, task):
        """A task that should be gone, with its last attempts."""
        label = task.task_info.split()[0]
        attempts = [note for note in self.processes.notes() if note.split()[1] == label]
        return task.handler_name, task.task_info, task.state, task.error, attempts[-4:]

    def leftovers(self):
        """The keys that an empty queue should not have."""
        # The last two are those of a walk that an outage has cut off. They lapse after a minute.
        expected = ("workers", "handlers", "walks", "moved")
        names = (key.decode().rpartition("}:")[2] for key in self.host.db.scan_iter())
        return [name for name in names if not name.startswith(expected)]

    def drain(self):
        try:
            until(lambda: (stats := self.queue.stats()).waiting + stats.running == 0, timeout=120)
        except AssertionError:
            left = [*map(self.describe, islice(self.queue.list_tasks(), 3))]
            raise AssertionError(f"the queue does not drain: {left}") from None


def run(count, with_data, worker_faults=(), redis_faults=()):
    with (
        tempfile.TemporaryDirectory() as folder,
        Host(Path(folder)) as host,
        Processes(Path(folder), host.url) as processes,
    ):
        return Run(count, with_data, host, processes).play(worker_faults, [*redis_faults])


def report(title, figures, never):
    """Returns a line for each figure that should have been none."""
    broken = [name for name in never if figures[name]]
    print(title)
    for name, figure in figures.items():
        print(f"  {name}: {figure}{'  <-- must be none' if name in broken else ''}", flush=True)
    return [f"{title}: {name}: {figures[name]}" for name in broken]


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chaos", description=__doc__)
    parser.add_argument("--tasks", type=int, default=1_000_000)
    for fault, default in (WORKER_FAULTS | REDIS_FAULTS).items():
        parser.add_argument(f"--{fault}s", dest=fault, metavar="N", type=int, default=default)
    parser.add_argument("--no-data", action="store_true", help="give no task any data")
    parser.add_argument("--outbox-rounds", type=int, default=20, help="0 needs no PostgreSQL")
    given = parser.parse_args()

    def chosen(faults):
        return [fault for fault in faults for _ in range(getattr(given, fault))]

    calm = run(max(2 * w.BURST, given.tasks // 10), not given.no_data)
    faults = report("With no faults, and a tenth of the tasks", calm, (*NEVER, "repeated"))
    stormy = run(given.tasks, not given.no_data, chosen(WORKER_FAULTS), chosen(REDIS_FAULTS))
    faults += report("With faults", stormy, NEVER)
    if given.outbox_rounds:
        faults += report("Django's outbox", drill.run(given.outbox_rounds), drill.NEVER)
    if faults:
        sys.exit("\n".join(faults))


main()
