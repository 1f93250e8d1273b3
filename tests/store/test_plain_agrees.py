"""Random calls give the same answers and leave the same queue in plain mode as with Lua.

The modes differ only about tasks that are running, and no call here is made while one is.
"""

import random

import pytest

from antelope_scheduler import Abort, Postpone, current_task

from ..support import PAST

LATER = 5 * 10**12
NAMES = ("job", "job", "other", "foreign")


class Side:
    def __init__(self, make, db, key, atomic):
        self.db, self.key, self.ran = db, key, []
        self.scheduler = make(key=key, atomic_claim=atomic)
        self.with_lua = make(key=key)
        self.endings = {}
        for name in ("job", "other"):
            self.scheduler.set_handler(name, self.handle, retries=4, wait=86400)
            self.with_lua.declare_handler(name)
        self.scheduler.declare_handler("foreign")
        self.with_lua.declare_handler("foreign")

    def handle(self, info):
        task = current_task()
        self.ran.append((task.handler_name, info, task.attempt, task.data))
        ending = self.endings[info]
        if ending == "repeat":
            task.repeat(LATER + 50)
        elif ending:
            raise {"retry": KeyError(), "abort": Abort("no"), "postpone": Postpone(LATER)}[ending]

    def act(self, seed):
        rng, s = random.Random(seed), self.scheduler
        name, info = rng.choice(NAMES), rng.choice("abc")
        due = rng.choice([PAST, LATER]) + rng.randrange(4)
        replace = rng.choice([True, False, "earlier", "later"])
        self.endings = {
            each: rng.choice([None, "repeat", "retry", "abort", "postpone"]) for each in "abc"
        }
        many = [(name, due + rng.randrange(3), rng.choice("abc")) for _ in range(4)]
        retry = f"RETRY-{rng.randrange(4)}:{name}:{info}"
        calls = {
            "add_task": lambda: s.add_task(name, due, info, replace=replace),
            "add_tasks": lambda: s.add_tasks(many, replace=replace),
            "add with data": lambda: self.with_lua.add_task(name, due, info, data={"n": seed}),
            "add a retry as Node": lambda: self.db.zadd(self.key, {retry: due}),
            "move_task": lambda: s.move_task(name, due, info),
            "remove_task": lambda: s.remove_task(name, info, include_retries=rng.random() < 0.5),
            "remove_tasks": lambda: s.remove_tasks(name, match=info),
            "remove by state": lambda: s.remove_tasks(name, state="waiting", due_before=due),
            "retry_failed": lambda: s.retry_failed(name),
            "purge_failed": lambda: s.purge_failed(name),
            "pause": lambda: s.pause(name),
            "resume": lambda: s.resume(name),
            "run_tasks": s.run_tasks,
        }
        [what] = rng.choices([*calls], [4, 2, 2, 2, 3, 1, 1, 1, 1, 1, 0.5, 1, 5])
        answer = calls[what]()
        # These are due by the clock, which would put them in any order.
        for member in self.db.zrangebyscore(self.key, PAST + 10**6, LATER - 1):
            self.db.zadd(self.key, {member: LATER + 100})
        return what, answer

    def state(self):
        tasks = [
            (t.state, t.handler_name, t.task_info, t.attempt, t.data, (t.error or "")[-9:])
            for t in self.scheduler.list_tasks()
        ]
        stats = self.scheduler.stats()
        return (
            sorted(self.ran, key=repr),  # With Lua, a task that is due twice lets others pass.
            self.db.zrange(self.key, 0, -1, withscores=True),
            sorted(tasks, key=repr),
            self.db.hgetall(f"{{{self.key}}}:data"),
            (stats.waiting, stats.due, stats.running, stats.failed),
        )


@pytest.mark.parametrize("seeds", [range(4), pytest.param(range(4, 60), marks=pytest.mark.slow)])
def test_plain_mode_agrees_with_lua(make, db, caplog, seeds):
    caplog.set_level("CRITICAL")
    attempts = 0
    for seed in seeds:
        lua, plain = Side(make, db, f"lua{seed}", True), Side(make, db, f"plain{seed}", False)
        for step in range(seed * 100, seed * 100 + 50):
            what, answer = lua.act(step)
            assert plain.act(step) == (what, answer), (step, what)
            assert plain.state() == lua.state(), (step, what)
        attempts += len(lua.ran)
    assert attempts > 2 * len(seeds)
