"""The leased store against a simple model, on a real server."""

import copy
from dataclasses import dataclass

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

from antelope_scheduler import wire
from antelope_scheduler.outcomes import DONE, HANDED_BACK, Failed, Retry
from antelope_scheduler.store import scripts
from antelope_scheduler.store.claims import Claims
from antelope_scheduler.store.lease import Lease
from antelope_scheduler.store.scanner import Wanted

from .support import KEY

NOW = 5
names = st.sampled_from(["ours", "ours", "ours", "theirs"])
infos = st.sampled_from("abcd")
scores = st.integers(0, 7)
index = st.integers(0, 99)
outcomes = st.sampled_from([DONE, HANDED_BACK, Retry(1, 3), Retry(5, 7), Failed(1, 1, "")])


@dataclass
class Held:
    lease: Lease
    tasks: dict  # member: score
    live: bool = True


class Machine(RuleBasedStateMachine):
    def __init__(self, scheduler, db):
        super().__init__()
        db.flushall()
        self.db, self.scheduler, self.store = db, scheduler, scheduler.store
        self.waiting, self.held, self.failed, self.paused = {}, [], [], False
        self.sent = []  # every settle, to be delivered again later
        self.twice = False
        send = type(self.store.link).send

        def send_perhaps_twice(commands):
            if self.twice:  # as after a lost reply
                send(self.store.link, commands)
            return send(self.store.link, commands)

        self.store.link.send = send_perhaps_twice

    @rule()
    def toggle_repeated_delivery(self):
        self.twice = not self.twice

    @rule(name=names, info=infos, score=scores, replace=st.booleans())
    def add(self, name, info, score, replace):
        self.scheduler.add_task(name, score, info, replace=replace)
        member = f"{name}:{info}".encode()
        if replace or member not in self.waiting:
            self.waiting[member] = score

    @rule(score=scores)
    def add_all_of_ours(self, score):
        for info in "abcd":
            self.add("ours", info, score, replace=True)

    @rule(name=names, info=infos)
    def remove(self, name, info):
        task = f"{name}:{info}".encode()
        gone = {member for member in self.waiting if wire.first_attempt(member) == task}
        assert self.scheduler.remove_task(name, info) == bool(gone) or self.twice
        self.waiting = {m: score for m, score in self.waiting.items() if m not in gone}

    @rule()
    def toggle_pause(self):
        self.paused = not self.paused
        self.scheduler.pause() if self.paused else self.scheduler.resume()

    @rule(slots=st.integers(1, 2), size=st.integers(1, 4))
    def claim(self, slots, size):
        claims, wanted = self.store.claims(600), Wanted({b"ours"}, NOW, slots, size)
        while not (claimed := claims.claim(wanted)).leases and claimed.next_due <= NOW:
            pass
        due = sorted((s, m) for m, s in self.waiting.items() if s <= NOW and b"ours" in m)
        taken = [member for lease in claimed.leases for member in lease.members]
        assert bool(taken) == (bool(due) and not self.paused)
        assert len(claimed.leases) <= slots
        if not any(lease.losses > 1 for lease in claimed.leases):
            assert taken == [member for _, member in due[: len(taken)]]
        for lease in claimed.leases:
            assert len(lease.members) <= (1 if lease.losses else size)
            self.held.append(Held(lease, {m: self.waiting.pop(m) for m in lease.members}))

    @precondition(lambda self: self.held)
    @rule(which=index, started=index, outcome=outcomes, keep_last=st.booleans())
    def settle(self, which, started, outcome, keep_last):
        """With any lease ever held, so with stale ones too."""
        held = self.held[which % len(self.held)]
        members = list(held.tasks)
        started %= len(members) + 1
        keep_last = keep_last and started > 0 and len(members) > 1
        finished, lease = members[: started - keep_last], copy.copy(held.lease)
        claims = self.store.claims(600)
        claims.settle(
            lease, lease.first + started, dict.fromkeys(finished, outcome), keep_last=keep_last
        )
        self.sent.append(claims._settling())
        claims.flush()
        if not held.live:
            return
        held.live = False
        self.hand_back(held, members[started:] + finished * (outcome is HANDED_BACK))
        for task in map(wire.first_attempt, finished):
            if isinstance(outcome, Retry):
                self.waiting[wire.retry_member(outcome.number, task)] = outcome.due
            elif isinstance(outcome, Failed):
                self.failed.append(task)
        if keep_last:
            self.held.append(Held(lease, {members[started - 1]: held.tasks[members[started - 1]]}))

    def hand_back(self, held, members):
        for member in members:
            self.waiting.setdefault(member, held.tasks[member])

    @precondition(lambda self: self.sent)
    @rule(which=index)
    def deliver_an_old_settle_again(self, which):
        self.store.link.pipeline(*self.sent[which % len(self.sent)])

    @precondition(lambda self: any(held.live for held in self.held))
    @rule(which=index, renewed_in_time=st.booleans())
    def expire(self, which, renewed_in_time):
        live = [held for held in self.held if held.live]
        held, claims = live[which % len(live)], self.store.claims(600)
        self.db.zadd(self.store.keys.leases, {held.lease.id: 0}, xx=True)
        if renewed_in_time:
            assert claims.renew([held.lease]) == []
        claims.recover()
        if not renewed_in_time:
            held.live = False
            self.hand_back(held, held.tasks)
            assert claims.renew([held.lease]) == [held.lease.id]

    @invariant()
    def every_task_is_where_the_model_says(self):
        assert dict(self.db.zrange(KEY, 0, -1, withscores=True)) == self.waiting
        live = [held for held in self.held if held.live]
        leased = [(score, member) for held in live for member, score in held.tasks.items()]
        assert sorted(self.store.overview.running()) == sorted(leased)
        assert [failure.task for failure in self.store.failures] == self.failed
        keys = self.store.keys
        assert self.db.zcard(keys.leases) == self.db.hlen(keys.fences) == len(live)
        assert self.db.hlen(keys.batches) == sum(1 + len(held.lease.chunks) for held in live)


@pytest.fixture
def check(leased, db, caplog):
    caplog.set_level("ERROR")
    leased.declare_handler("ours")
    leased.declare_handler("theirs")

    def check(examples):
        options = settings(
            max_examples=examples,
            stateful_step_count=40,
            deadline=None,
            database=None,
            phases=[Phase.generate],
            report_multiple_bugs=False,
            suppress_health_check=list(HealthCheck),
        )
        run_state_machine_as_test(seed(5)(lambda: Machine(leased, db)), settings=options)

    return check


@pytest.mark.timeout(600)  # the long form takes minutes on a busy machine
@pytest.mark.parametrize("examples", [60, pytest.param(1000, marks=pytest.mark.slow)])
def test_the_store_follows_the_model(check, examples):
    check(examples)


def test_the_model_notices_a_broken_fence(check, monkeypatch):
    intact = scripts.command

    def without_fence(name, *arguments):
        verb, source, *rest = scripts.with_source(intact(name, *arguments))
        return (verb, source.replace(b"call('HGET', fences, id) == fence", b"true"), *rest)

    monkeypatch.setattr(scripts, "command", without_fence)
    with pytest.raises(AssertionError):
        check(1000)


def test_the_model_notices_a_hand_back_without_nx(check, monkeypatch):
    intact = Claims._handing_back

    def without_nx(*arguments):
        return [tuple(word for word in write if word != "NX") for write in intact(*arguments)]

    monkeypatch.setattr(Claims, "_handing_back", without_nx)
    with pytest.raises(AssertionError):
        check(1000)
