"""Whatever a handler raises, its attempt gets an outcome."""

from contextlib import asynccontextmanager
from dataclasses import dataclass

import pytest

from antelope_scheduler import Postpone


@dataclass
class WithoutADueTime(Postpone):
    reason: str


def test_a_postpone_that_has_no_due_time_fails_the_attempt(leased):
    @leased.handler("mail", retries=0)
    def send(info):
        raise WithoutADueTime("busy")

    leased.add_task("mail", 0, "x")
    assert leased.run_tasks() == 1
    assert "WithoutADueTime" in leased.get_task("mail", "x").error


class NoDetails(Exception):
    def __len__(self):
        return 0


def test_an_exception_that_is_false_fails_the_attempt_through_async_middleware(leased):
    @asynccontextmanager
    async def scope(task):
        yield

    @leased.handler("mail", retries=0)
    def send(info):
        raise NoDetails

    leased.add_middleware(scope)
    leased.add_task("mail", 0, "x")
    with pytest.raises(NoDetails):
        leased.run_tasks(raise_errors=True)
    assert leased.get_task("mail", "x").state == "failed"
