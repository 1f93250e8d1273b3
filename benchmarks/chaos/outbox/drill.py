"""Sign customers up, move and cancel them, while the site, the workers and the servers fail."""

import itertools
import json
import os
import random
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from http.client import HTTPException
from pathlib import Path

from antelope_scheduler import Scheduler
from tests.support import KEY, ROOT, http, now_ms, until
from tests.support.postgres import Postgres
from tests.support.processes import Processes
from tests.support.servers import DURABLE, Server

NEVER = (
    "renewals that differ from the database",
    "schedules that differ from the database",
    "committed but never run",
    "rolled back but run",
    "cancelled in an outage but started after it",
    "requests that failed in an outage",
    "delivered twice",
)
FAR = 4 * 10**12  # a due time in 2096
SITES, WORKERS, CLIENTS = 3, 2, 3
PATIENCE = 90
OPEN_TRANSACTIONS = "SELECT pid FROM pg_stat_activity WHERE backend_xid IS NOT NULL"


class Drill(ExitStack):
    def __enter__(self):
        super().__enter__()
        with ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            self.redis = stack.enter_context(Server(*DURABLE))
            self.postgres = stack.enter_context(Postgres())
            self.listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            self.processes = stack.enter_context(Processes(folder, self.redis.url))
            self.push(stack.pop_all())
        self.processes.env |= {
            "DATABASE": json.dumps(self.postgres.database),
            "DJANGO_SETTINGS_MODULE": f"{__package__}.shop.settings",
        }
        self.queue = Scheduler(self.redis.url)
        self.callback(self.queue.shutdown)
        self.numbers = itertools.count(1)
        self.figures = dict.fromkeys(NEVER, 0)
        return self

    def start(self, *command, **options):
        """In a group of its own, so that a signal reaches gunicorn's worker too."""
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        arguments = [sys.executable, "-m", *command]
        process = self.processes.spawn(arguments, cwd=ROOT, process_group=0, **quiet, **options)
        self.callback(strike, process, signal.SIGKILL)
        return process

    def start_site(self):
        handle = self.listener.fileno()
        options = ("--preload", "--bind", f"fd://{handle}", "--timeout", "0")
        home = {"HOME": str(self.processes.folder)}
        application = "django.core.wsgi:get_wsgi_application()"
        env = self.processes.env | home
        return self.start("gunicorn", application, *options, pass_fds=[handle], env=env)

    def start_worker(self):
        return self.start("django", "scheduler", "worker", "--lease", "2", "--concurrency", "2")

    def request(self, action, number, due=FAR, ending="commit"):
        """Returns whether it was answered with a 200."""
        with suppress(OSError, HTTPException):
            port = self.listener.getsockname()[1]
            return http(port, f"/{action}/{number}/{int(due)}/{ending}", "POST")[0] == 200
        return False

    def play(self, rounds):
        assert self.start("django", "migrate", "--run-syncdb").wait(PATIENCE) == 0
        self.sites = [self.start_site() for _ in range(SITES)]
        self.kill_a_deliverer()
        self.workers = [self.start_worker() for _ in range(WORKERS)]
        until(lambda: len(self.queue.list_workers()) == WORKERS, PATIENCE)
        self.cancel_in_outage(frozen(self.redis.process))
        self.cancel_in_outage(self.redis_killed())
        self.storm(rounds)
        self.settle()
        return self.figures | self.compare()

    def kill_a_deliverer(self):
        """No worker runs yet, so its rows are left for the next request to send again."""
        for _ in range(20):  # On a busy machine, it may give up on Redis before it can die.
            number = next(self.numbers)
            has_died = not self.request("sign-up", number, ending="die")
            if has_died and self.redis.db.zrem(KEY, f"renew:{number}"):  # as if it had run
                break
        else:
            raise AssertionError("no deliverer died")
        assert self.rows()
        until(lambda: self.request("sign-up", next(self.numbers)) and not self.rows(), PATIENCE)
        self.figures["delivered twice"] = int(bool(self.queue.get_task("renew", str(number))))
        assert self.request("cancel", number)

    @contextmanager
    def redis_killed(self):
        self.redis.kill()
        yield
        self.redis.start()

    def cancel_in_outage(self, outage):
        """The renewals fall due in the outage, and all but the last are cancelled in it."""
        *cancelled, kept = numbers = [next(self.numbers) for _ in range(12)]
        first_due = now_ms() + 1500
        for index, number in enumerate(numbers):
            assert self.request("sign-up", number, first_due + 50 * index)
        until(lambda: not self.rows(), PATIENCE)
        time.sleep(max(0, first_due - 50 - now_ms()) / 1000)
        with outage:
            answers = [self.request("cancel", number) for number in cancelled]
            answers.append(self.request("sign-up", next(self.numbers)))
            time.sleep(2)
            ended_at = time.time()
        until(lambda: kept in self.runs()["renew"], PATIENCE)
        assert self.request("cancel", kept)
        self.settle()
        starts = [self.runs()["renew"].get(number, 0) for number in cancelled]
        late = sum(start > ended_at for start in starts)
        self.figures["cancelled in an outage but started after it"] += late
        self.figures["requests that failed in an outage"] += answers.count(False)

    def storm(self, rounds):
        rng, is_over = random.Random(1), threading.Event()
        self.first_in_storm = self.latest = next(self.numbers)
        faults = [
            lambda: self.replace(self.sites, rng, self.start_site),
            lambda: self.replace(self.workers, rng, self.start_worker),
            lambda: lasting(frozen(rng.choice(self.sites), whole_group=True), 0.5),
            lambda: lasting(frozen(rng.choice(self.workers)), rng.uniform(0.5, 2.5)),
            lambda: lasting(frozen(self.redis.process), 1),
            lambda: lasting(self.redis_killed(), 0.3),
            self.postgres.restart,
        ]
        with ThreadPoolExecutor(CLIENTS) as pool:
            clients = [pool.submit(self.use_site, seed, is_over) for seed in range(CLIENTS)]
            try:
                for _ in range(rounds):
                    for fault in rng.sample(faults, len(faults)):
                        time.sleep(rng.uniform(0.1, 0.4))
                        fault()
                        self.replace_the_dead()
            finally:
                is_over.set()
        self.figures["requests answered"] = sum(client.result() for client in clients)

    def use_site(self, seed, is_over):
        """The clients meet on the same few customers, so the order of their commits matters."""
        rng, answered = random.Random(seed), 0
        while not is_over.wait(0.005):
            action = rng.choice(["sign-up", "sign-up", "move", "move", "move", "cancel"])
            if action == "sign-up":
                number = self.latest = next(self.numbers)
            else:
                number = max(self.first_in_storm, self.latest - rng.randrange(3))
            ending = rng.choices(["commit", "roll-back", "die"], [84, 15, 1])[0]
            answered += self.request(action, number, FAR + 1000 * rng.randrange(10**6), ending)
        return answered

    def replace(self, processes, rng, start):
        index = rng.randrange(len(processes))
        strike(processes[index], signal.SIGKILL)
        processes[index] = start()

    def replace_the_dead(self):
        """A worker that starts while a server is down exits."""
        self.workers = [
            each if each.poll() is None else self.start_worker() for each in self.workers
        ]

    def settle(self):
        def is_settled():
            self.replace_the_dead()
            time.sleep(0.05)
            if self.postgres.query(OPEN_TRANSACTIONS):  # A dead site's commit may be on its way.
                return False
            return not self.rows() and not ((stats := self.queue.stats()).due or stats.running)

        until(is_settled, PATIENCE)

    def rows(self):
        return self.postgres.query("SELECT COUNT(*) FROM antelope_scheduler_outbox")[0][0]

    def runs(self):
        """For each handler, when each customer's task last started."""
        runs = defaultdict(dict)
        for what, number, at in map(str.split, self.processes.notes()):
            runs[what][int(number)] = float(at)
        return runs

    def compare(self):
        customers = dict(self.postgres.query("SELECT id, renews_at FROM shop_customer"))
        active = {number: due for number, due in customers.items() if due}
        renewals = {
            (int(task.task_info), round(task.due_at.timestamp() * 1000))
            for task in self.queue.list_tasks("renew", state="waiting")
        }
        schedules = {int(schedule.name) for schedule in self.queue.list_schedules()}
        welcomed = self.runs()["welcome"].keys()
        return {
            "renewals that differ from the database": len(renewals ^ active.items()),
            "schedules that differ from the database": len(schedules ^ active.keys()),
            "committed but never run": len(customers.keys() - welcomed),
            "rolled back but run": len(welcomed - customers.keys()),
            "customers": len(customers),
            "of them, cancelled": len(customers) - len(active),
        }


def strike(process, number):
    if process.poll() is None:  # Until it has been waited for, no other process can have its id.
        os.killpg(process.pid, number)


@contextmanager
def frozen(process, whole_group=False):
    send = (lambda number: strike(process, number)) if whole_group else process.send_signal
    send(signal.SIGSTOP)
    try:
        yield
    finally:
        send(signal.SIGCONT)


def lasting(fault, seconds):
    with fault:
        time.sleep(seconds)


def run(rounds):
    """In each round, each fault comes once. Returns the figures."""
    with Drill() as drill:
        return drill.play(rounds)
