"""What an application and its operator do to the queue while the faults strike.

Redis may forget an add or a removal, and that is no fault of ours. So each change that a lapse may
have undone is made again, and the tasks are judged by the last time that it was made.
"""

import json
import random
import re
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from functools import partial
from itertools import count

import redis

from antelope_scheduler import Scheduler
from tests.support import KEY, until

from . import workload as w

SWARM = 100  # tasks in a wave


class Application:
    def __init__(self, work, host, folder):
        self.work, self.host, self.folder = work, host, folder
        self.queue = Scheduler(host.url)
        for name in w.NAMES:
            self.queue.declare_handler(name)
        self.removed_at, self.moved_to, self.waves = {}, {}, []
        self.figures = Counter()
        self._made = []  # the changes that Redis is not yet sure to keep, with their times
        self._mended = set()

    def add_all(self):
        self.queue.add_tasks(map(self.work.task, range(self.work.count)))
        self.queue.add_tasks(self.work.repeating("renew", n) for n in range(w.CHAINS))

    def meddle(self, faults_are_over):
        """Cancel and move tasks around their due times, also while dead workers have them."""
        rng, lapses_seen, next_mending = random.Random(8), 0, 0
        actions = {w.CANCELLED: self._cancel, w.MOVED: self._move, w.UNWANTED: self._drop_as_node}
        plan = [
            (self.work.due(n) + rng.uniform(-0.02, rng.choice([0.1, w.LEASE])), n)
            for n in self.work.of_kind(*actions)
        ]
        plan.sort(reverse=True)
        while plan or not faults_are_over() or lapses_seen < len(self.host.lapses):
            if plan and plan[-1][0] <= time.time():
                n = plan.pop()[1]
                self._make(partial(actions[n % 1000], n))
            elif self.host.lapses[lapses_seen:] and self.host.lapses[lapses_seen][1] < time.time():
                lapses_seen += 1
                self._make_again()
            elif next_mending <= time.time():
                self.mend_failures()
                next_mending = time.time() + 0.5
            else:
                time.sleep(0.002)

    def _make(self, change):
        began = time.time()
        persist(change)
        self._made.append((began, time.time(), change))

    def _make_again(self):
        made, self._made = self._made, []
        for began, ended, change in made:
            if self.host.may_have_forgotten(began, ended):
                self._make(change)
        # The odd chains book their next run with an add, which may have been forgotten too.
        for n in range(1, w.CHAINS, 2):
            self._make(partial(self.queue.add_tasks, [self.work.repeating("renew", n)]))

    def _cancel(self, n):
        name, _, info, *_ = self.work.task(n)
        self.queue.remove_task(name, info)
        self.removed_at[n] = time.time()

    def _move(self, n):
        name, _, *rest = self.work.task(n)
        self.moved_to[n] = round(time.time() + 1, 3)
        self.queue.add_tasks([(name, self.moved_to[n] * 1000, *rest)])

    def _drop_as_node(self, n):
        self.host.db.zrem(KEY, "job:" + self.work.task(n)[2])

    def mend_failures(self):
        """Deal once with each flaky task that has failed. No record of it may then be left."""
        for task in persist(lambda: [*self.queue.list_tasks("flaky", state="failed")]):
            n = w.number(task.task_info)
            if n not in self._mended:
                self._make(partial(self._cancel if n % 1000 == w.REVOKED else self._redeem, n))
                self._mended.add(n)

    def _redeem(self, n):
        name, _, info, *data = self.work.task(n)
        (self.folder / f"mended-{n}").touch()
        due = (time.time() + 0.05) * 1000
        # Node's add brings no data, so it is right only the first time, while the task lies failed.
        as_node = n // 1000 % 2 and n not in self._mended
        self._mended.add(n)
        if as_node:
            self.host.db.zadd(KEY, {f"{name}:{info}": due})
        else:
            self.queue.add_tasks([(name, due, info, *data)])

    def operate(self, faults_are_over):
        """Add a wave of tasks that keep repeating, export the queue, and remove the wave."""
        time.sleep(max(0, self.work.start - time.time()))
        for wave in count():
            tasks = [self.work.repeating("swarm", f"wave{wave}.{n}") for n in range(SWARM)]
            self.waves.append(tasks)
            self._until_sure(partial(self.queue.add_tasks, tasks))
            is_calm = faults_are_over()
            self._export(tasks, must_succeed=is_calm)
            self._until_sure(partial(self.queue.remove_tasks, "swarm", match=f"wave{wave}."))
            self.figures["removals of a wave"] += 1
            if is_calm and time.time() > self.work.end:
                return
            time.sleep(1)

    def _until_sure(self, change):
        while True:
            began = time.time()
            persist(change)
            if not self.host.may_have_forgotten(began, time.time()):
                return

    def _export(self, wave, must_succeed):
        """An export may fail in an outage. One that succeeds has every task that outlasted it."""
        backup = self.folder / "backup"
        command = [sys.executable, "-m", "antelope_scheduler", "export", "--url", self.host.url]
        with backup.open("w") as file:
            export = subprocess.run(command, stdout=file, stderr=subprocess.PIPE, text=True)
        if export.returncode:
            assert not must_succeed, export.stderr
            self.figures["exports that failed"] += 1
            return
        ended = time.time()
        lasting = [*wave, *(self.work.repeating("renew", n) for n in range(0, w.CHAINS, 2))]
        lasting += (
            self.work.task(n)
            for n in range(self.work.count)
            if n % 10_000 == w.DOOMED or (self.work.due(n) > ended + 0.1)
        )
        missing = {f"{name}:{info}" for name, _, info, *_ in lasting}
        with backup.open() as file:
            for line in map(json.loads, file):
                missing.discard(re.sub(r"^RETRY-\d+:", "", line.get("member") or line["failed"]))
        self.figures["exports"] += 1
        self.figures["missed by export"] += len(missing)


def persist(call):
    """Call it until Redis is there, and has room."""

    def attempt():
        with suppress(redis.ConnectionError, redis.TimeoutError, redis.OutOfMemoryError):
            return [call()]
        time.sleep(0.05)
        return None

    return until(attempt, timeout=120)[0]
