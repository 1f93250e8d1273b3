"""The leased store against a simple model of a task's identity, on a real server."""

import json
from collections import Counter
from copy import copy
from dataclasses import dataclass
from functools import cache

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from antelope_scheduler import Limit
from antelope_scheduler.model import data as task_data
from antelope_scheduler.model import outcomes, wire
from antelope_scheduler.model.outcomes import DONE, INTERRUPTED, UNSTARTED, Outcome
from antelope_scheduler.store import scripts
from antelope_scheduler.store.bookmarks import FRONT, MAIN, Plan, Stretch
from antelope_scheduler.store.lanes import Lanes
from antelope_scheduler.store.leases import Lease, Request, new_id, ticket
from antelope_scheduler.store.queue import Change

from ..support import KEY

NOW, LIMIT, SLOTS = 5, 2, 50
HANDLERS = ("ours", "limited", "theirs", "hook")
# Of the model's fields, these stand for what Redis has.
IN_REDIS = ("waiting", "claimed", "failed", "data", "paused", "starts", "holds", "put_back")
FAR_OFF = 4e12
PUTS_BACK = ("retry", "repeat", "postponed", "interrupted")
RUNNING = None  # the settlement says nothing of such a task
names = st.sampled_from(["ours", "ours", "ours", "limited", "theirs"])
infos = st.sampled_from("012")
scores = st.integers(0, 7).map(lambda n: n + 0.1)
index = st.integers(0, 99)
data = st.sampled_from([None, {"n": 1}, {"n": 2}])
endings = st.sampled_from(
    [
        *(DONE, UNSTARTED, INTERRUPTED, RUNNING, outcomes.failed(1, 1, "E")),
        *(outcomes.retry(1, 3.1, "E"), outcomes.retry(5, 7.1, "E"), outcomes.repeated(4.1)),
        Outcome("postponed", "postponed", 2.1),
        outcomes.repeated(6.1, b'{"n":3}'),
    ]
)


@dataclass
class Claim:
    lease: Lease
    index: int
    member: bytes
    score: float
    crashes: int
    change: str = ""
    former_data: tuple = ()  # has the data from before the first add that was "kept"
    tentative: float | None = None  # the due time of a next run that only `replace=False` booked


def tenant_of(member):
    """None for a task whose limit has no `by`."""
    _, name, info = wire.split(member)
    return str(json.loads(info).get("t")) if name == b"hook" else None


def moves(replace, former, score):
    return {True: True, False: False, "earlier": score < former, "later": score > former}[replace]


class Machine(RuleBasedStateMachine):
    def __init__(self, scheduler, db):
        super().__init__()
        db.flushall()
        self.db, self.scheduler, self.store = db, scheduler, scheduler._store
        self.waiting, self.claimed, self.failed, self.crashes = {}, {}, set(), {}
        self.data = {}
        self.paused, self.starts = False, 0
        self.leases = []  # each with its worker, whether or not it has ended
        self.claims = []  # every Claim, as a lease lists its changes until it ends
        self.sent = []  # every settlement, to be delivered again later
        self.reported = {}  # by lease. A worker does not forget this when Redis does.
        self.snapshot = None
        self.workers = [self.store.leases(name, SLOTS, 600) for name in "ab"]
        for worker in self.workers:
            worker.set_handlers(
                {b"ours": None, b"limited": Limit("l", concurrency=LIMIT, rate=10**6, per=3600)}
            )
        self.holds = {}  # by tenant, when each ends
        self.put_back = set()  # the tenants' members that wait because they were handed back
        self.lanes = {self.store.leases(name, SLOTS, 600): Lanes() for name in "cd"}
        for worker in self.lanes:
            worker.set_handlers({b"hook": Limit("h", concurrency=1, by="t")})

    def retries(self, task, least):
        return [
            member
            for member in self.waiting
            if member != task and wire.first_attempt(member) == task
            if wire.split(member)[0] >= least
        ]

    @rule(
        name=names,
        info=infos,
        score=scores,
        replace=st.sampled_from([True, True, False, "earlier", "later"]),
        data=data,
    )
    def add(self, name, info, score, replace, data=None, own_ticket=b""):
        task = f"{name}:{info}".encode()
        had_next_run = task in self.waiting
        rivals = [task] if had_next_run else self.retries(task, 0 if replace is False else 1)
        former = min((self.waiting[member] for member in rivals), default=None)
        stores = former is None or bool(moves(replace, former, score))
        stores &= not (had_next_run and former == score)
        sets_data = data not in (None, self.data.get(task)) and (stores or replace is True)
        if own_ticket:
            [changed] = self.scheduler._apply(Change("add", "never", [(score, task)], own_ticket))
        else:
            changed = self.scheduler.add_task(name, score, info, replace=replace, data=data)
        assert changed == (stores or sets_data)
        if claim := self.claimed.get(task):
            if replace is not False or own_ticket:
                claim.tentative = None
            elif stores:
                claim.tentative = score
        # A next run that was "kept" may yet be undone, so an add that agrees with it still counts.
        agrees = claim and claim.change == "kept" and self.waiting.get(task) == score
        if stores or agrees:
            self.store_next_run(task, score, replace, rivals)
        if sets_data:
            claim = self.claimed.get(task)
            if claim and claim.change == "kept" and not claim.former_data:
                claim.former_data = (self.data.get(task),)
            self.data[task] = data

    @precondition(lambda self: self.claimed)
    @rule(
        which=index,
        score=scores,
        data=data,
        then=st.sampled_from(["", "", "own add", "same add", "later add", "move"]),
        ending=endings,
    )
    def deliver_an_event_twice(self, which, score, data, then, ending):
        task, claim = [*self.claimed.items()][which % len(self.claimed)]
        name, info = task.decode().split(":", 1)
        self.add(name, info, score, False, data)
        if then == "own add":
            self.add(name, info, score, False, own_ticket=ticket(claim.lease.id, claim.index))
        elif then == "move":
            self.move(name, info, score)
        elif then:
            self.add(name, info, score, "later" if then == "later add" else True)
        worker = next(worker for worker, lease in self.leases if lease is claim.lease)
        self.report(worker, claim.lease, {claim.index: ending})

    @rule(info=infos, data=data, is_removed=st.booleans(), ending=endings)
    def run_one_task(self, info, data, is_removed, ending):
        """The other rules seldom take a task with data all the way from its add to its end."""
        self.add("ours", info, 0.1, True, data)
        self.claim(0, 3)
        if is_removed:
            self.remove("ours", info, True)
        if claim := self.claimed.get(f"ours:{info}".encode()):
            worker = next(worker for worker, lease in self.leases if lease is claim.lease)
            self.report(worker, claim.lease, {claim.index: ending})

    def store_next_run(self, task, score, replace, rivals):
        had_next_run = task in self.waiting
        for member in rivals:
            del self.waiting[member]
        self.waiting[task] = score
        claim = self.claimed.get(task)
        if (
            claim
            and claim.change != "removed"
            and (not had_next_run or claim.member == task or claim.change)
        ):
            moved = claim.change == "moved" or moves(replace, claim.score, score)
            claim.change = "moved" if moved else "kept"

    @rule(score=scores, count=st.sampled_from([3, 40]))
    def add_many_as_node_does(self, score, count):
        members = {b"ours:%d" % n: score + n / 1000 for n in range(count)}
        self.db.zadd(KEY, members)
        self.waiting |= members

    @rule(score=scores)
    def add_each_limited(self, score):
        for info in "012":
            self.add("limited", info, score, True)

    @rule(name=names, info=infos, include_retries=st.sampled_from([True, True, False]))
    def remove(self, name, info, include_retries):
        task = f"{name}:{info}".encode()
        gone = [task] * (task in self.waiting) + self.retries(task, 0) * include_retries
        assert self.scheduler.remove_task(name, info, include_retries=include_retries) == bool(gone)
        for member in gone:
            del self.waiting[member]
        claim = self.claimed.get(task)
        if claim and claim.change != "removed" and (include_retries or claim.member == task):
            claim.change = "removed" if include_retries else "moved"
        if include_retries:
            self.failed.discard(task)
        self.drop_data_if_gone(task)

    def is_live(self, task):
        is_running = task in self.claimed and self.claimed[task].change != "removed"
        return is_running or task in self.waiting or bool(self.retries(task, 0))

    def drop_data_if_gone(self, task):
        if task in self.data and not (task in self.failed or self.is_live(task)):
            del self.data[task]

    @rule(name=names, info=infos, then_add=st.booleans())
    def remove_as_node_does(self, name, info, then_add):
        """What it leaves behind is tidied up, and an add before that does not inherit it."""
        task = f"{name}:{info}".encode()
        self.db.zrem(KEY, task)
        self.waiting.pop(task, None)
        self.drop_data_if_gone(task)
        if then_add:
            self.add(name, info, 6.1, True)
        else:
            self.store.queue.tidy()

    @rule(name=names, info=infos, score=scores)
    def move(self, name, info, score):
        task = f"{name}:{info}".encode()
        retries = self.retries(task, 0)
        retries.sort(key=lambda member: (self.waiting[member], wire.split(member)[0]))
        member = next(iter(retries), task if task in self.waiting else None)
        assert self.scheduler.move_task(name, score, info) == bool(member)
        if member:
            self.waiting[member] = score
        if member and (claim := self.claimed.get(task)):
            claim.tentative = None
            if member == task and claim.change == "kept":
                claim.change = "moved"

    @precondition(lambda self: self.failed)
    @rule(retry=st.booleans())
    def retry_or_purge_the_failed(self, retry):
        taken = {task for task in self.failed if not (retry and self.is_live(task))}
        count = self.scheduler.retry_failed() if retry else self.scheduler.purge_failed()
        assert count == len(taken)
        self.failed -= taken
        for task in taken:
            if retry:  # It is due now, which lies beyond the model's horizon.
                self.db.zadd(KEY, {task: 1.1}, xx=True)
                self.waiting[task] = 1.1
            self.drop_data_if_gone(task)

    @rule()
    def toggle_pause(self):
        self.paused = not self.paused
        self.scheduler.pause("limited") if self.paused else self.scheduler.resume("limited")

    @rule(who=st.integers(0, 1), most=st.sampled_from([1, 3, 50]))
    def claim(self, who, most):
        self.crashes = dict(self.db.zrange(self.store.keys.suspects, 0, -1, withscores=True))
        request = Request(new_id(), most, Plan([Stretch(MAIN, FRONT, NOW)]), NOW, 99, True, True)
        claimed = self.workers[who].claim(request)
        if claimed.scan is None:  # Redis had forgotten the worker's handlers
            claimed = self.workers[who].claim(request)
        lease = claimed.lease
        taken = []
        for score, member in sorted((score, member) for member, score in self.waiting.items()):
            task, crashes = wire.first_attempt(member), self.crashes.get(member, 0)
            full = self.paused or sum(b"limited" in each for each in self.claimed) >= LIMIT
            is_foreign = b"theirs" in task or tenant_of(task)
            if score > NOW or len(taken) == most or is_foreign or task in self.claimed:
                continue
            if (b"limited" in task and full) or (crashes >= 3 and taken):
                continue
            if lease.is_bulk and len(taken) == len(lease.members):
                break  # a bulk lease may end early
            self.claimed[task] = Claim(lease, len(taken), member, self.waiting.pop(member), crashes)
            self.claims.append(self.claimed[task])
            taken.append((member, score))
            if crashes >= 3:
                break
        assert [*zip(lease.members, map(float, lease.scores), strict=True)] == taken
        tasks = [wire.first_attempt(member) for member, _ in taken]
        given = [*map(task_data.decode, lease.data or [None] * len(tasks))]
        assert given == [*map(self.data.get, tasks)]
        self.starts += sum(b"limited" in task for task in tasks)
        if taken:
            self.leases.append((self.workers[who], lease))

    @rule(who=st.integers(0, 1), score=scores)
    def claim_a_backlog(self, who, score):
        """This is the likeliest way to a bulk lease."""
        self.add_many_as_node_does(score % NOW, 40)
        self.claim(who, 50)

    @precondition(lambda self: self.claimed)
    @rule(which=index)
    def draw_the_id_of_another_workers_lease(self, which):
        """The claim is refused, so its worker hands back that lease, which it has never seen."""
        lease = [*self.claimed.values()][which % len(self.claimed)].lease
        other = next(each for each in self.workers if (each, lease) not in self.leases)
        request = Request(lease.id, 1, Plan([Stretch(MAIN, FRONT, NOW)]), NOW)
        assert other.claim(request).lease.members == []
        other.flush()

    @rule(tenants=st.lists(st.sampled_from([7, "7", "a", None]), max_size=6), score=scores)
    def add_for_tenants(self, tenants, score):
        for n, tenant in enumerate(tenants):
            self.add("hook", json.dumps({"n": n, "t": tenant}), score, True)

    def plan_and_claim(self, worker, most, start):
        lanes = self.lanes[worker]
        plan = Plan([Stretch(MAIN, start, NOW)], False, *lanes.plan(most))
        request = Request(new_id(), most, plan, NOW)
        claimed = worker.claim(request)
        if claimed.scan is None:  # Redis had forgotten the worker's handlers
            claimed = worker.claim(request)
        lanes.record(claimed.scan.visits, claimed.scan.blocks, {})
        return claimed.lease

    @rule(who=st.integers(0, 1), most=st.sampled_from([1, 50]), looks_first=st.booleans())
    def claim_for_tenants(self, who, most, looks_first):
        """A worker that has not looked may miss new tasks, but never one that was handed back."""
        worker = [*self.lanes][who]
        for member in filter(tenant_of, self.waiting):
            self.db.zrem(self.store.keys.suspects, member)  # A risky task would need no lane.
        if looks_first:
            self.lanes[worker] = Lanes()
            self.plan_and_claim(worker, 0, FRONT)
        lease = self.plan_and_claim(worker, most, FRONT._replace(score=NOW))
        due = sorted((score, member) for member, score in self.waiting.items() if score <= NOW)
        free = {*map(tenant_of, (member for _, member in due))} - {None, *self.holds}
        free -= {*map(tenant_of, self.claimed)}
        assert not looks_first or len(lease.members) == min(most, len(free))
        for at, member in enumerate(lease.members):
            assert tenant_of(member) in free
            earlier = {each for _, each in due[: due.index((self.waiting[member], member))]}
            known = earlier if looks_first else earlier & self.put_back
            assert tenant_of(member) not in map(tenant_of, known)
            task = wire.first_attempt(member)
            self.claimed[task] = Claim(lease, at, member, self.waiting.pop(member), 0)
            self.claims.append(self.claimed[task])
        if lease.members:
            self.leases.append((worker, lease))

    @rule(score=scores, ending=st.sampled_from([UNSTARTED, INTERRUPTED]))
    def hand_back_what_another_worker_has_not_seen(self, score, ending):
        self.add_for_tenants(["a", "a", 7, 7], score % NOW)
        self.claim_for_tenants(0, 50, True)
        self.claim_for_tenants(1, 50, True)
        for worker, lease in self.leases[-1:]:
            self.report(worker, lease, dict.fromkeys(range(len(lease.members)), ending))
        self.claim_for_tenants(1, 50, False)

    @precondition(lambda self: any(map(tenant_of, self.claimed)))
    @rule(which=index, until=st.sampled_from([2.1, FAR_OFF, FAR_OFF + 1]))
    def hold(self, which, until):
        tasks = [*filter(tenant_of, self.claimed)]
        claim = self.claimed[task := tasks[which % len(tasks)]]
        worker = next(worker for worker, lease in self.leases if lease is claim.lease)
        outcome = Outcome("postponed", "postponed", until, hold=task)
        self.report(worker, claim.lease, {claim.index: outcome})

    @precondition(lambda self: self.holds)
    @rule()
    def end_the_holds(self):
        self.store.queue.end_holds([hold.allowance for hold in self.store.views.holds()])
        self.holds = {}

    def of(self, lease):
        return {claim.index: task for task, claim in self.claimed.items() if claim.lease is lease}

    @precondition(lambda self: self.leases)
    @rule(which=index, first=st.lists(endings, min_size=3, max_size=3), rest=endings)
    def settle(self, which, first, rest):
        """With any lease ever claim, so with stale ones too."""
        worker, lease = self.leases[-1 - which % len(self.leases) // 2]
        ends = dict(zip(range(len(lease.members)), [*first, *[rest] * 50], strict=False))
        self.report(worker, lease, ends)

    def report(self, worker, lease, ends):
        reported = self.reported.setdefault(lease, set())
        ends = {n: end for n, end in ends.items() if n not in reported and end is not RUNNING}
        worker.settle(lease, ends)
        reported.update(ends)
        self.sent.append((worker._settlements(), lease, ends))
        worker.flush()
        self.end_all(lease, ends)

    def end_all(self, lease, ends):
        for n, task in self.of(lease).items():
            if n in ends:
                self.end(task, ends[n])

    def end(self, task, outcome):
        claim = self.claimed.pop(task)
        if b"limited" in task and outcome.kind == "unstarted":
            self.starts -= 1
        if claim.change != "removed":
            self.apply(task, claim, outcome)
        self.drop_data_if_gone(task)

    def apply(self, task, claim, outcome):
        kind = outcome.kind
        if kind in ("done", "repeat"):
            self.failed.discard(task)
        if kind == "done":
            return
        if outcome.hold and outcome.at > max(NOW, self.holds.get(tenant_of(task), 0)):
            self.holds[tenant_of(task)] = outcome.at
        if kind in PUTS_BACK and claim.tentative and self.waiting.get(task) == claim.tentative:
            del self.waiting[task]
        if kind == "unstarted" and claim.change == "kept":
            self.waiting.pop(task, None)
            if claim.former_data:
                self.data[task] = claim.former_data[0]
        if kind == "failed":
            self.failed.add(task)
        elif kind == "retry":
            self.waiting[wire.retry_member(outcome.attempts, task)] = outcome.at
        elif kind == "repeat":
            if task not in self.waiting and outcome.data:
                self.data[task] = task_data.decode(outcome.data)
            self.waiting.setdefault(task, outcome.at)
        elif kind != "unstarted" or claim.change != "moved":
            member, score = claim.member, outcome.at or claim.score
            if member == task and task in self.waiting:
                if kind == "unstarted":
                    return
                member = wire.retry_member(0, task)
            self.waiting[member] = min(score, self.waiting.get(member, score))
            if kind != "postponed":
                self.put_back.add(member)

    @precondition(lambda self: self.sent)
    @rule(which=index)
    def deliver_an_old_settlement_again(self, which):
        settlement, lease, ends = self.sent[which % len(self.sent)]
        for each in settlement:
            self.store.queue.run(each)
        self.end_all(lease, ends)

    @rule()
    def take_a_snapshot(self):
        keys = {key: (max(0, self.db.pttl(key)), self.db.dump(key)) for key in self.db.scan_iter()}
        claims = [(claim, copy(vars(claim))) for claim in self.claims]
        self.snapshot = keys, claims, {name: copy(getattr(self, name)) for name in IN_REDIS}

    @precondition(lambda self: self.snapshot)
    @rule()
    def go_back_to_the_snapshot(self):
        keys, claims, state = self.snapshot
        self.db.flushall()
        for key, (lifetime, value) in keys.items():
            self.db.restore(key, lifetime, value)
        for claim, fields in claims:
            vars(claim).update(fields)
        for name, value in state.items():
            setattr(self, name, copy(value))

    @precondition(lambda self: self.claimed)
    @rule(which=index, first=st.lists(endings, min_size=3, max_size=3), rest=endings)
    def forget_a_settlement(self, which, first, rest):
        self.take_a_snapshot()
        self.settle(which, first, rest)
        self.go_back_to_the_snapshot()

    @rule()
    def evict_every_key_that_has_an_expiry(self):
        for key in self.db.scan_iter():
            if self.db.pttl(key) > 0:
                self.db.delete(key)

    @precondition(lambda self: self.claimed)
    @rule(which=index, renewed_in_time=st.booleans())
    def expire(self, which, renewed_in_time):
        live = [(worker, lease) for worker, lease in self.leases if self.of(lease)]
        worker, lease = live[which % len(live)]
        self.db.zadd(self.store.keys.deadlines, {lease.id: 0}, xx=True)
        if renewed_in_time:
            changes = {claim.index: claim.change for claim in self.claims if claim.lease is lease}
            assert worker.heartbeat([lease]) == [{n: c for n, c in changes.items() if c}]
        self.store.recover()
        if not renewed_in_time:
            for task in self.of(lease).values():
                alone = self.claimed[task].crashes >= 3
                self.end(task, outcomes.failed(1, 1, "") if alone else INTERRUPTED)
            assert worker.heartbeat([lease]) == [None]

    @invariant()
    def every_task_is_where_the_model_says(self):
        assert dict(self.db.zrange(KEY, 0, -1, withscores=True)) == self.waiting
        running = sorted((claim.score, claim.member) for claim in self.store.views.running())
        assert running == sorted((claim.score, claim.member) for claim in self.claimed.values())
        assert set(self.db.zrange(self.store.keys.failures, 0, -1)) == self.failed
        limited = sum(b"limited" in task for task in self.claimed)
        assert self.store.views.limits_use(["l"])["l"] == (limited, self.starts)
        assert limited <= LIMIT
        running = Counter(filter(None, map(tenant_of, self.claimed)))
        assert (
            self.store.views.running_by_value("h") == [1] * running.total() == [*running.values()]
        )
        holds = self.store.views.holds()
        assert {tenant_of(hold.task): hold.ends_at for hold in holds} == self.holds
        self.put_back &= self.waiting.keys()
        stored = self.db.hgetall(self.store.keys.data).items()
        expected = {task: data for task, data in self.data.items() if data}
        assert {task: task_data.decode(text) for task, text in stored} == expected

    def teardown(self):
        """Once every task is gone, no key is left."""
        for worker, lease in self.leases:
            worker.settle(lease, dict.fromkeys(range(len(lease.members)), DONE))
        for worker in (*self.workers, *self.lanes):
            worker.flush()
            worker.close()
        self.evict_every_key_that_has_an_expiry()
        for name in HANDLERS:
            self.scheduler.remove_tasks(name)
        self.end_the_holds()
        self.scheduler.purge_failed()
        self.scheduler.resume("limited")
        for _ in range(20 * self.db.exists(self.store.keys.suspects)):
            self.store.queue.tidy()
        self.store.queue.tidy()
        self.db.delete(
            self.store.keys.starts, self.store.keys.start_totals
        )  # They count for an hour.
        assert self.db.keys() == []


@pytest.fixture
def check(make, db, caplog):
    caplog.set_level("CRITICAL")

    def check(examples):
        scheduler = make()
        for name in HANDLERS:
            scheduler.declare_handler(name)
        options = settings(
            max_examples=examples,
            stateful_step_count=40,
            deadline=None,
            database=None,
            phases=[Phase.generate],
            report_multiple_bugs=False,
            suppress_health_check=list(HealthCheck),
        )
        run_state_machine_as_test(seed(5)(lambda: Machine(scheduler, db)), settings=options)

    return check


@pytest.mark.timeout(600)  # the long form takes minutes on a busy machine
@pytest.mark.parametrize("examples", [50, pytest.param(1000, marks=pytest.mark.slow)])
def test_the_store_follows_the_model(check, examples):
    check(examples)


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    ("guard", "without"),
    [
        ("if task and record.change ~= 'removed' then", "if task then"),
        ("call('ZADD', keys.queue, 'NX', score,", "call('ZADD', keys.queue, 'CH', score,"),
        ("if call('ZINTER', 2, key, keys.bulk[set])[1] then return true end", ""),
        ("local twin = own_tickets[task]", "local twin"),
        (">= limit.room then reason = limit.reason end", "< 0 then end"),
        ("for unnamed = next_index, outcome.first - 1 do", "for unnamed = 0, -1 do"),
        ("data.drop_unneeded(tally.tasks)", ""),
        ("local any_put_back = exists(keys.put_back)", "local any_put_back"),
        ("if limit.held_for then limit.room = 0 end", ""),
        ("require('data').drop_unneeded(tasks)", ""),
        ("if not place.is_live then return task", "if true then return task"),
        ("if lease and lease.worker == args.worker then", "if lease then"),
        ("if PUTS_BACK[outcome.kind] then drop_tentative_run(record) end", ""),
        ("args.replace ~= 'never' or record.ticket == args.own_ticket", "args.replace ~= 'never'"),
        ("if record then leases.confirm_next_run(record) end", ""),
    ],
)
def test_the_model_notices_a_missing_guard(check, monkeypatch, guard, without):
    intact, spoilt = scripts._lua_file, []

    def spoiled(name):
        if guard in (text := intact(name)):
            spoilt.append(name)
        return text.replace(guard, without)

    monkeypatch.setattr(scripts, "_lua_file", spoiled)
    monkeypatch.setattr(scripts, "_program", cache(scripts._Program))
    with pytest.raises(AssertionError):
        check(3000)  # It stops at the first failure, which mostly comes within 300.
    assert spoilt
