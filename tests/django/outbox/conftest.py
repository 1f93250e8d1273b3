"""A real Redis, and outages of it."""

from contextlib import contextmanager

import pytest
from helpers import NOWHERE
from shop import tasks

import antelope_scheduler as s
from antelope_scheduler.django.outbox import delivery
from antelope_scheduler.django.outbox.delivery import OUTBOX
from tests.support import PATIENCE, our_threads, until
from tests.support.servers import Server


@pytest.fixture(scope="session")
def shared_server():
    with Server() as server:
        yield server


@pytest.fixture
def server(shared_server, transactional_db, monkeypatch):
    """A real Redis, and transactions that really commit."""
    monkeypatch.setattr(delivery, "_PATIENCE", PATIENCE)  # A busy machine is to be no outage.
    shared_server.db.flushall()
    s.configure(shared_server.url)
    tasks.calls.clear()
    OUTBOX.may_have_rows = True  # as outside tests
    yield shared_server
    s.shutdown()
    until(lambda: not our_threads())


@pytest.fixture
def outage(server):
    @contextmanager
    def outage():
        s.configure(NOWHERE)
        yield
        s.configure(server.url)

    return outage
