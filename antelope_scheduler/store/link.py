"""Sending commands, through reconnects, redirects and a flushed script cache."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import redis
from hiredis import pack_command
from redis import exceptions as errors

from ..clock import monotonic
from . import scripts
from .routes import Client, ClusterRoute, Connection, Route

Command = tuple[bytes | str | float, ...]

_MISROUTED = (
    errors.AskError,
    errors.ClusterDownError,
    errors.ReadOnlyError,
    errors.TryAgainError,
)


class Link:
    """Safe in any thread: a connection is either in `_idle` or held by one caller."""

    def __init__(self, client: Client, key: bytes, patience: float | None = None) -> None:
        route = ClusterRoute if isinstance(client, redis.RedisCluster) else Route
        self._route = route(client, key, patience)
        self._idle: list[Connection] = []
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

    def survey(self, ask: Callable[[Callable[..., Any]], None]) -> None:
        """Give `ask` a `call` for each server in turn. Being for hints, it passes over errors."""
        with suppress(errors.RedisError):
            for connection in self._route.connect_to_each():
                with _closing(connection), suppress(errors.RedisError):
                    ask(partial(_call, connection))

    def connect(self) -> Connection:
        """Open a connection that the caller must close."""
        with self._waiting():
            return self._route.connect()

    def close(self) -> None:
        """Close the connections not in use; those in use close on return. New ones open on demand.

        In a forked child this leaves the parent's sockets connected, as redis-py checks the pid.
        """
        idle, self._idle = self._idle, []
        _close_all(idle)

    def _round_trip(self, commands: Sequence[Command]) -> list[Any]:
        if (replies := self._on_idle_connection(commands)) is not None:
            return replies
        with self._borrowed() as connection:
            return exchange(connection, commands)

    def _on_idle_connection(self, commands: Sequence[Command]) -> list[Any] | None:
        """None if there is none that works. Every add passes here, so it avoids `_borrowed`."""
        idle, caller = self._idle, threading.get_ident()
        try:
            connection = idle.pop()
        except IndexError:
            return None
        self._callers.add(caller)
        try:
            replies = exchange(connection, commands)
        except (errors.ConnectionError, errors.TimeoutError):
            self._trouble_at = monotonic()
            self._reroute()  # it went stale while idle, and the others will have too
            return None
        finally:
            self._callers.discard(caller)
        self._give_back(connection, idle)
        return replies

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
        self._route.forget()
        self.close()

    def _mend(self, command: Command, reply: Any) -> Any:
        """Send a command again where its error means only that the server or its cache changed."""
        for attempt in range(self._route.redirects):
            if isinstance(reply, errors.NoScriptError):
                command = scripts.with_source(command)
            elif type(reply) is errors.AskError and isinstance(self._route, ClusterRoute):
                # The slot is being moved, and this key is on its next owner already.
                with _closing(self._route.connect_to(reply.host, reply.port)) as connection:
                    reply = exchange(connection, [("ASKING",), command])[1]
                continue
            elif _is_misrouted(reply):
                self._reroute()
                time.sleep(0.05 * attempt)
            else:
                break
            reply = self._round_trip([command])[0]
        return reply


def exchange(connection: Connection, commands: Sequence[Command]) -> list[Any]:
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


def _is_misrouted(reply: Any) -> bool:
    # Redis 6.2 wraps a script's READONLY in a general error.
    wrapped = isinstance(reply, errors.ResponseError) and "-READONLY " in str(reply)
    return wrapped or isinstance(reply, _MISROUTED)


def is_refusal(reply: Any) -> bool:
    """Whether the server does not allow the command, as opposed to failing at it for now."""
    if isinstance(reply, errors.NoPermissionError):
        return True
    return isinstance(reply, errors.ResponseError) and "unknown command" in str(reply).lower()


def _call(connection: Connection, *command: bytes | str | float) -> Any:
    return checked(exchange(connection, [command]))[0]


@contextmanager
def _closing(connection: Connection) -> Iterator[Connection]:
    try:
        yield connection
    finally:
        connection.disconnect()


def _close_all(connections: list[Connection]) -> None:
    while True:
        try:
            connections.pop().disconnect()
        except IndexError:
            return
