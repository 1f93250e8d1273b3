"""The tasks of a chaos run, and the worker that runs them."""

import json
import re
from dataclasses import dataclass

WORKERS = 4
LEASE = 2  # seconds
LIMIT = 2  # the concurrency of the limited handler
TENANTS, HOLD = 4, 0.5  # A hold lasts so many seconds, which is less than a lease.
CHAINS = 4  # tasks that renew themselves: the even ones by `repeat`, the odd ones by `add_task`
BURST, BURST_GAP = 10_000, 1.8  # So many tasks fall due together, so many seconds apart.
FAR_OFF = 5e12
DUPLICATES_DUE = 1e12  # An attempt with this due time is one that a duplicate add has booked.

# A task's number modulo 1,000 gives its kind.
SLOWISH = 1  # takes 20 ms
RETRIED = 3  # fails once
CANCELLED = 4  # fails until it is removed
MOVED = 5
LIMITED = 6
REVOKED = 7  # fails for good, and is then removed
REDEEMED = 8  # fails for good, and is then added again and succeeds
UNWANTED = 9  # is far off, and is removed as Node removes
DUPLICATED = 10  # is added again with `replace=False` while it runs, and then fails once
HOOKS = (11, 12, 13)  # belong to tenants, each of which may run one at a time
# And modulo 10,000:
BANNED = 11  # holds its tenant's allowance once
DOOMED = 2  # fails for good
SLOW = (5500, 5501)  # take 300 ms each, and so block both slots in the middle of a large batch

HANDLERS = {CANCELLED: "cancelled", LIMITED: "limited", REVOKED: "flaky", REDEEMED: "flaky"}
HANDLERS |= {DUPLICATED: "charge"} | dict.fromkeys(HOOKS, "hook")
NAMES = ("job", "cancelled", "limited", "flaky", "charge", "hook", "renew", "swarm")


@dataclass
class Workload:
    """Times are Unix seconds. An info is a task's number, its due time, and whether it has data."""

    count: int
    with_data: bool
    start: float

    @property
    def end(self):
        return self.due(self.count - 1) + BURST_GAP

    def due(self, n):
        return self.start + n // BURST * BURST_GAP

    def of_kind(self, *kinds):
        """Their numbers."""
        return sorted(n for kind in kinds for n in range(kind, self.count, 1000))

    def task(self, n):
        """As `add_tasks` takes it. Every other burst has no data, so that it gets bulk leases."""
        has_data = self.with_data and n // BURST % 2 == 1 and n % 1000 < 100
        info = f"{n} {self.due(n):.3f} {has_data:d}"
        if n % 1000 in HOOKS:
            info = json.dumps({"info": info, "tenant": tenant(n)})
        due = FAR_OFF if n % 1000 == UNWANTED else self.due(n) * 1000
        return self._item(HANDLERS.get(n % 1000, "job"), due, info)

    def repeating(self, handler_name, label):
        return self._item(handler_name, self.start * 1000, f"{label} - {self.with_data:d}")

    def _item(self, handler_name, due, info):
        task = (handler_name, due, info)
        return (*task, {"of": info}) if info.endswith("1") else task


def number(info):
    return int(re.search(r"\d+", info)[0])


def tenant(n):
    return n // 1000 % TENANTS


WORKER = f"""
    import json, random
    from contextvars import Context
    from datetime import timedelta
    from pathlib import Path

    def check_data(info):
        expected = {{"of": info}} if info.endswith("1") else None
        if getattr(s.current_task(), "data", None) != expected:
            note(f"wrong-data {{info}}")

    def timed(kind, info, work):
        check_data(info)
        began = time.time()
        try:
            work()
        finally:
            note(f"{{kind}} {{info.split()[0]}} {{began:.4f}} {{time.time():.4f}} {{os.getpid()}}")

    @s.handler("job", retries=1, wait=0.1)
    def job(info):
        check_data(info)
        n, attempt = int(info.partition(" ")[0]), s.current_task().attempt
        if n % 10_000 in {SLOW}:
            Path("slow-task-began").touch()
            time.sleep(0.3)
        elif n % 1000 == {SLOWISH}:
            time.sleep(0.02)
        note(f"job {{n}} {{attempt}} {{time.time():.3f}}")
        if n % 10_000 == {DOOMED} or (n % 1000 == {RETRIED} and attempt == 1):
            raise RuntimeError

    @s.handler("cancelled", retries=10_000, wait=0.2)
    def cancelled(info):
        timed("cancelled", info, lambda: 1 / 0)

    @s.handler("limited", limit=s.Limit(concurrency={LIMIT}))
    def limited(info):
        timed("limited", info, lambda: time.sleep(0.01))

    @s.handler("hook", limit=s.Limit(concurrency=1, by="tenant"))
    def hook(text):
        n, due, _ = json.loads(text)["info"].split()
        is_first_run = s.current_task().due_at.timestamp() < float(due) + 0.01
        if int(n) % 10_000 == {BANNED} and is_first_run:
            now = time.time()
            note(f"hold {{n}} {{now:.4f}} {{now + {HOLD}:.4f}} {{os.getpid()}}")
            raise s.Postpone(timedelta(seconds={HOLD}), hold_limit=True)
        timed("hook", f"{{n}} - 0", lambda: time.sleep(0.01))

    @s.handler("flaky", retries=0)
    def flaky(info):
        is_first_run = s.current_task().due_at.timestamp() < float(info.split()[1]) + 0.01
        timed("failed" if is_first_run else "redeemed", info, lambda: None)
        # If Redis forgets the failure, the first run is repeated, perhaps after the second one.
        if is_first_run and not Path(f"mended-{{info.split()[0]}}").exists():
            raise RuntimeError

    @s.handler("charge", retries=10_000, wait=0.2)
    def charge(info):
        def deliver_again_and_fail():  # An empty context is outside the attempt.
            data = {{"of": info}} if info.endswith("1") else None
            Context().run(s.add_task, "charge", {DUPLICATES_DUE}, info, replace=False, data=data)
            time.sleep(0.005)
            raise RuntimeError
        task = s.current_task()
        if task.attempt > 1:
            timed("charged", info, lambda: None)
        elif task.due_at.timestamp() * 1000 == {DUPLICATES_DUE}:
            timed("second-turn", info, lambda: None)
        else:
            timed("duplicated", info, deliver_again_and_fail)

    @s.handler("renew", retries=10_000, wait=0.2)
    def renew(info):
        def book_and_work():  # The next run often falls due before this one ends.
            delay = timedelta(seconds=random.choice([0.005, 0.2]))
            if int(info[0]) % 2 == 0:
                s.current_task().repeat(delay)
            elif not Path("chains-end").exists():  # An add would undo the removal at the end.
                s.add_task("renew", delay, info)
            time.sleep(0.02)
        timed("renew", info, book_and_work)

    @s.handler("swarm")
    def swarm(info):
        check_data(info)
        s.current_task().repeat(timedelta(seconds=random.uniform(0, 0.3)))

    s.Worker(concurrency=2, lease={LEASE}, maintenance_interval=0.2).run()
"""
