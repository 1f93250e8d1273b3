import subprocess

import fakeredis
import freezegun
import pytest

from antelope_scheduler import Scheduler

from .support import ROOT, Calls, Gate, our_threads, until
from .support.processes import Processes
from .support.proxy import Proxy
from .support.servers import DURABLE, Server

pytest_plugins = ["antelope_scheduler.testing", "pytester"]

freezegun.configure(extend_ignore_list=["_pytest.timing"])  # or the durations are nonsense


@pytest.fixture(autouse=True)
def _isolated(monkeypatch):
    """No test can reach a server that it did not start, and none may leave a thread behind."""
    monkeypatch.setenv("REDIS_URL", "unix:///nonexistent/redis.sock")
    yield
    until(lambda: not our_threads())


@pytest.fixture(scope="session")
def shared_server():
    with Server() as server:
        yield server


@pytest.fixture
def server(shared_server):
    shared_server.db.flushall()
    return shared_server


@pytest.fixture
def db(server):
    return server.db


@pytest.fixture
def make(server):
    """Makes schedulers, on the shared server unless told otherwise, and shuts them down."""
    made = []

    def make(url=None, **settings):
        made.append(Scheduler(url or (None if "client" in settings else server.url), **settings))
        return made[-1]

    yield make
    for scheduler in made:
        scheduler.shutdown(0.2)


@pytest.fixture(params=[True, False], ids=["atomic", "plain"])
def atomic(request):
    return request.param


@pytest.fixture
def scheduler(make, atomic):
    return make(atomic_claim=atomic)


@pytest.fixture
def leased(make):
    return make()


@pytest.fixture
def fake_db():
    return fakeredis.FakeRedis(server=fakeredis.FakeServer())


@pytest.fixture
def fake(make, fake_db, atomic):
    return make(client=fake_db, atomic_claim=atomic)


@pytest.fixture
def calls():
    return Calls()


@pytest.fixture
def gate():
    gate = Gate()
    yield gate
    gate.open()


@pytest.fixture
def processes(server, tmp_path):
    with Processes(tmp_path, server.url) as processes:
        yield processes


@pytest.fixture
def old(processes):
    """A folder in which a process imports the last release, 0.3.0."""
    command = "git archive 910f49a antelope_scheduler"
    archive = subprocess.run(command, shell=True, cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip("needs the repository's history")
    (folder := processes.folder / "old").mkdir()
    subprocess.run(["tar", "x"], input=archive.stdout, cwd=folder, check=True)
    return folder


@pytest.fixture
def proxy(server):
    # A script's source crosses the proxy if Redis lacks it. That must not depend on earlier tests.
    server.db.script_flush()
    with Proxy(server) as proxy:
        yield proxy


@pytest.fixture
def own():
    """A server that the test may spoil."""
    with Server(*DURABLE) as server:
        yield server
