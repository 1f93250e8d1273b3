"""Real servers on private sockets and free loopback ports."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import redis

from antelope_scheduler.embedded import valkey_program

from . import until


def default_program():
    return os.environ.get("TEST_SERVER") or shutil.which("redis-server") or valkey_program()


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Server:
    """`db` is an administrator's client, on a socket. `url` uses TCP if the server has a port."""

    def __init__(self, *config, tcp=False, program=None, sentinel=False):
        self.folder = Path(tempfile.mkdtemp(prefix="antelope-"))
        self.socket = str(self.folder / "s")
        self.port = free_port() if tcp else 0
        self.url = f"redis://127.0.0.1:{self.port}" if tcp else f"unix://{self.socket}"
        basics = [f"port {self.port}", "bind 127.0.0.1", f"unixsocket {self.socket}"]
        basics += [] if sentinel else ['save ""']
        (self.folder / "conf").write_text("\n".join([*basics, *config, ""]))
        self._command = [program or default_program(), "conf", *["--sentinel"] * sentinel]
        self.db = redis.Redis.from_url(f"unix://{self.socket}", protocol=2)

    def start(self):
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(self._command, cwd=self.folder, stdout=log, stderr=log)
        until(self._answers)

    def _answers(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        try:
            return self.db.ping()
        except redis.ConnectionError:
            return False

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.db.connection_pool.disconnect()

    def restart(self):
        self.kill()
        self.start()

    def connections(self):
        return self.db.info("clients")["connected_clients"]

    def calls(self):
        """How often each command has been called."""
        stats = self.db.info("commandstats")
        return {name.removeprefix("cmdstat_"): each["calls"] for name, each in stats.items()}

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)


DURABLE = ("appendonly yes", "appendfsync always")


@contextmanager
def cluster(spare=0):
    """Three primaries, and then `spare` nodes with no slots."""
    config = ("cluster-enabled yes", "cluster-node-timeout 2000", "repl-diskless-sync-delay 0")
    with ExitStack() as stack:
        nodes = []
        for slots in (*(range(n, min(n + 5462, 16384)) for n in (0, 5462, 10924)), *[()] * spare):
            while not _is_free((node := Server(*config, tcp=True)).port + 10_000):
                shutil.rmtree(node.folder)
            nodes.append(stack.enter_context(node))
            if slots:
                node.db.execute_command("CLUSTER ADDSLOTS", *slots)
            node.db.execute_command("CLUSTER SET-CONFIG-EPOCH", len(nodes))
        for node in nodes[1:]:
            node.db.execute_command("CLUSTER MEET", "127.0.0.1", nodes[0].port)
        for node in nodes:
            until(lambda n=node: n.db.execute_command("CLUSTER INFO")["cluster_state"] == "ok")
        yield nodes


def _is_free(port):
    with socket.socket() as probe:
        try:
            probe.bind(("127.0.0.1", port))
        except (OSError, OverflowError):
            return False
    return True


@contextmanager
def replicated():
    """A primary and its replica."""
    with (
        Server("repl-diskless-sync-delay 0", tcp=True) as primary,
        Server(f"replicaof 127.0.0.1 {primary.port}", tcp=True) as replica,
    ):
        until(lambda: replica.db.info("replication")["master_link_status"] == "up")
        yield primary, replica


@contextmanager
def sentinel():
    """Gives a client, the primary and the replica."""
    with replicated() as (primary, replica):
        config = (
            f"sentinel monitor main 127.0.0.1 {primary.port} 1",
            "sentinel down-after-milliseconds main 1500",
            "sentinel failover-timeout main 3000",
        )
        with Server(*config, tcp=True, sentinel=True) as watcher:
            finder = redis.Sentinel([("127.0.0.1", watcher.port)])
            until(lambda: finder.discover_slaves("main"))
            yield finder.master_for("main"), primary, replica


@contextmanager
def with_tls(*config):
    """Gives the server, its TLS port, and the certificate to trust."""
    with tempfile.TemporaryDirectory() as folder:
        key, cert, port = f"{folder}/key", f"{folder}/cert", free_port()
        request = f"req -x509 -newkey rsa:2048 -nodes -days 2 -keyout {key} -out {cert}"
        subject = "-subj /CN=127.0.0.1 -addext subjectAltName=IP:127.0.0.1"
        subprocess.run(f"openssl {request} {subject}".split(), check=True, capture_output=True)
        tls = (f"tls-port {port}", f"tls-cert-file {cert}", f"tls-key-file {key}")
        with Server(*tls, "tls-auth-clients no", *config) as server:
            yield server, port, cert
