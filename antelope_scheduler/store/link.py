"""Connections to the server that holds the queue.

The user's client is only the recipe: we open connections of our own, with its address,
credentials and TLS settings. So a full pool cannot starve a heartbeat, every reply is bytes in
one protocol, and closing ours leaves the client alone.
"""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import redis
from hiredis import pack_command
from redis import exceptions as errors

from ..clock import monotonic
from . import scripts

Client = redis.Redis | redis.RedisCluster
Command = tuple[bytes | str | float, ...]
Connection = Any  # redis-py's connections are mostly untyped

TIMEOUT = 5  # seconds, for a client that sets none
_REDIRECTS = 6
_MISROUTED = (
    errors.AskError,
    errors.ClusterDownError,
    errors.ReadOnlyError,
    errors.TryAgainError,
)


class Link:
    """Safe in any thread: a connection is either in `_idle` or held by one caller."""

    def __init__(self, client: Client, key: bytes) -> None:
        self._client: Any = client
        self._clustered = isinstance(client, redis.RedisCluster)
        self._key = key
        self._idle: list[Connection] = []
        self._slots_stale = False
        self._trouble_at = 0.0
        self._callers: set[int] = set()  # the threads that are waiting for Redis

    def stall(self, thread: threading.Thread, since: float) -> float:
        """How long a thread has been silent, less the time that Redis may be to blame for."""
        return 0 if thread.ident in self._callers else monotonic() - max(since, self._trouble_at)

    def call(self, *command: bytes | str | float) -> Any:
        return checked(self.send([command]))[0]

    def pipeline(self, *commands: Command) -> list[Any]:
        return checked(self.send(commands))

    def send(self, commands: Sequence[Command]) -> list[Any]:
        """Send commands in one round trip. An error reply is returned in its command's place.

        The commands may run twice: they are sent again if a reused connection breaks.
        """
        replies = self._round_trip(commands)
        for index, reply in enumerate(replies):
            if isinstance(reply, errors.ResponseError):
                replies[index] = self._mend(commands[index], reply)
        return replies

    def transact(self, read: Command, decide: Callable[[Any], list[Command]]) -> list[Any]:
        """Run `decide(reply to read)` as a transaction, provided that the key read is unchanged."""
        with self._borrowed() as connection:
            while True:
                _, reply = checked(exchange(connection, [("WATCH", read[1]), read]))
                replies = checked(exchange(connection, [("MULTI",), *decide(reply), ("EXEC",)]))
                if replies[-1] is not None:
                    return checked(replies[-1])

    def servers(self) -> Iterator[Callable[..., Any]]:
        """A `call` for each node of a cluster in turn, or else for the one server."""
        if not self._clustered:
            yield self.call
            return
        for node in self._client.get_nodes():
            with self._to_node(node) as connection:
                yield partial(_call, connection)

    def connect(self) -> Connection:
        """Open a connection that the caller must close."""
        with self._waiting():
            return self._connect()

    def _connect(self) -> Connection:
        if not self._clustered:
            return _open(self._client.connection_pool)
        try:
            if self._slots_stale:
                self._client.nodes_manager.initialize()
            self._slots_stale = True  # stays so if the node turns out to be gone
            connection = self._open_node(self._client.get_node_from_key(self._key))
        except errors.RedisClusterException as error:
            raise errors.ConnectionError(str(error)) from error
        self._slots_stale = False
        return connection

    def close(self) -> None:
        """Close the connections not in use; those in use close on return. New ones open on demand.

        In a forked child this leaves the parent's sockets connected, as redis-py checks the pid.
        """
        idle, self._idle = self._idle, []
        _close_all(idle)

    def _round_trip(self, commands: Sequence[Command]) -> list[Any]:
        # Every add passes here, which is why this does not use `_borrowed`, a slower generator.
        caller = threading.get_ident()
        self._callers.add(caller)
        try:
            idle = self._idle
            try:
                connection = idle.pop()
                replies = exchange(connection, commands)
            except (IndexError, errors.ConnectionError, errors.TimeoutError) as error:
                if not isinstance(error, IndexError):
                    self._trouble_at = monotonic()
                    self._reroute()  # it went stale while idle, and the others will have too
                idle = self._idle
                with self._waiting():
                    connection = self._connect()
                    replies = exchange(connection, commands)
            self._give_back(connection, idle)
            return replies
        finally:
            self._callers.discard(caller)

    @contextmanager
    def _borrowed(self) -> Iterator[Connection]:
        idle = self._idle
        try:
            connection = idle.pop()
        except IndexError:
            connection = self.connect()
        try:
            with self._waiting():
                yield connection
        except BaseException:
            connection.disconnect()
            raise
        self._give_back(connection, idle)

    @contextmanager
    def _waiting(self) -> Iterator[None]:
        self._callers.add(threading.get_ident())
        try:
            yield
        except BaseException:
            self._trouble_at = monotonic()
            raise
        finally:
            self._callers.discard(threading.get_ident())

    def _give_back(self, connection: Connection, idle: list[Connection]) -> None:
        idle.append(connection)
        if idle is not self._idle:
            _close_all(idle)

    def _reroute(self) -> None:
        self._slots_stale = True
        self.close()

    def _mend(self, command: Command, reply: Any) -> Any:
        """Send a command again where its error means only that the server or its cache changed."""
        for attempt in range(_REDIRECTS if self._clustered else 2):
            if isinstance(reply, errors.NoScriptError):
                command = scripts.with_source(command)
            elif self._clustered and type(reply) is errors.AskError:
                # The slot is being moved, and this key is on its next owner already.
                if node := self._client.get_node(reply.host, reply.port):
                    with self._to_node(node) as connection:
                        reply = exchange(connection, [("ASKING",), command])[1]
                    continue
                self._reroute()
            elif isinstance(reply, _MISROUTED):
                self._reroute()
                time.sleep(0.05 * attempt)
            else:
                break
            reply = self._round_trip([command])[0]
        return reply

    def _open_node(self, node: Any) -> Connection:
        return _open(self._client.get_redis_connection(node).connection_pool)

    @contextmanager
    def _to_node(self, node: Any) -> Iterator[Connection]:
        connection = self._open_node(node)
        try:
            yield connection
        finally:
            connection.disconnect()


def exchange(
    connection: Connection,
    commands: Sequence[Command],
) -> list[Any]:
    replies = []
    try:
        write(connection, commands)
        for _ in commands:
            try:
                replies.append(connection.read_response())
            except errors.ResponseError as error:
                replies.append(error)
    except BaseException:
        connection.disconnect()  # an unread reply would answer the next caller
        raise
    return replies


def write(connection: Connection, commands: Sequence[Command]) -> None:
    packed = b"".join(map(pack_command, commands))  # type: ignore[arg-type]
    connection.send_packed_command((packed,), check_health=False)


def checked(replies: list[Any]) -> list[Any]:
    for reply in replies:
        if isinstance(reply, Exception):
            raise reply
    return replies


def _call(connection: Connection, *command: bytes | str | float) -> Any:
    return checked(exchange(connection, [command]))[0]


def _open(pool: Any) -> Connection:
    options = {
        name: value
        for name, value in pool.connection_kwargs.items()
        if "maint_notifications" not in name  # these need RESP3
    }
    options.update(protocol=2, decode_responses=False)
    options["socket_timeout"] = options.get("socket_timeout") or TIMEOUT
    connection = pool.connection_class(**options)
    connection.connect()
    return connection


def _close_all(connections: list[Connection]) -> None:
    while True:
        try:
            connections.pop().disconnect()
        except IndexError:
            return
