"""Sending commands over pooled connections, with raw replies."""

import os
import re
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import redis
from hiredis import pack_command
from redis import exceptions as errors

from ...model.clock import monotonic
from ..scripts import Command, with_source
from .pools import Client, ClusterPools, Connection, Pool, Pools

Meanwhile = Callable[[], None] | None

_BROKEN = (errors.ConnectionError, errors.TimeoutError)
_MISROUTED = (errors.AskError, errors.ClusterDownError, errors.ReadOnlyError, errors.TryAgainError)
# Redis 6.2 wraps a script's error in a general one, and redis-py 5 has no class for the second.
_MISROUTED_TEXT = re.compile(r"-READONLY |(^|-)MASTERDOWN ")
_PIECE = 2**16  # bytes. The timeout is for each piece, so a slow link can carry a large task.


class Link:
    """Sends commands to the server that has the queue.

    Any thread may use it, because a connection is in its pool, in `_spare`, or with one caller.
    """

    def __init__(self, client: Client, key: bytes, time_limit: float | None = None) -> None:
        kind = ClusterPools if isinstance(client, redis.RedisCluster) else Pools
        self._pools = kind(client, key, time_limit)
        # One connection is kept out of the pool, because taking it would cost a third of an add.
        self._spare: list[tuple[Pool, Connection]] = []
        self.trouble_at = 0.0  # when a connection last broke, or reached the wrong server
        self._callers: set[int] = set()  # the threads that are waiting for Redis
        # Every send and transaction calls this first, until it has once succeeded.
        # It may use the link itself, from the same thread.
        self.before_first_use: Callable[[], None] | None = None
        self._first_use_lock = threading.RLock()  # guards the two below
        self._is_preparing = False
        self._failed_preparation: Exception | None = None

    def stall(self, thread: threading.Thread, since: float) -> float:
        """How long a thread has been silent, not counting any wait for Redis."""
        if thread.ident in self._callers:
            return 0
        return monotonic() - max(since, self.trouble_at)

    def call(self, *command: bytes | str | float) -> Any:
        return checked(self.send([command]))[0]

    def pipeline(self, *commands: Command) -> list[Any]:
        return checked(self.send(commands))

    def send(self, commands: Sequence[Command], meanwhile: Meanwhile = None) -> list[Any]:
        """Send commands in one round trip. An error reply is returned in its command's place.

        The commands may run twice: they are sent once more if the connection breaks.
        So may `meanwhile`, which is called while Redis is at work on them.
        """
        if self.before_first_use:
            self._prepare()
        replies: list[Any] = self._using(lambda c: exchange(c, commands, meanwhile))
        for index, reply in enumerate(replies):
            if isinstance(reply, errors.ResponseError):
                replies[index] = self._mend(commands[index], reply)
        return replies

    def transact(
        self,
        read: Command,
        decide: Callable[[Any], list[Command]],
        announcement: Command | None = None,
    ) -> list[Any]:
        """Run `decide(reply to read)` as a transaction, provided that the key read is unchanged.

        If that writes anything, `announcement` follows in the same round trip, and may fail.
        """
        if self.before_first_use:
            self._prepare()
        decided = False

        def attempt(connection: Connection) -> Any:
            nonlocal decided
            try:
                _, reply = checked(exchange(connection, [("WATCH", read[1]), read]))
                decided = True
                writes = decide(reply)
                transaction: list[Command] = [("MULTI",), *writes, ("EXEC",)]
                afterwards = [announcement] if announcement and writes else []
                replies = exchange(connection, transaction + afterwards)
                return checked(replies[: len(transaction)])[-1]
            except BaseException as error:
                connection.disconnect()  # it may still be watching
                if _is_misrouted(error):
                    self._reroute()
                raise

        while True:
            # Until something is decided, it is safe to start again on a new connection.
            replies = self._using(attempt, again=lambda: not decided)
            if replies is not None:  # Redis answers None if the key has changed.
                return checked(replies)

    def survey(self, ask: Callable[[Callable[..., Any]], None]) -> None:
        """Give `ask` a `call` for each server in turn. This is for hints, so errors are ignored."""
        with suppress(errors.RedisError):
            for pool in self._pools.each():
                with suppress(errors.RedisError), _borrowed(pool) as connection:
                    ask(partial(_call, connection))

    def connect(self) -> Connection:
        """Open a connection apart from the pool, which the caller must close."""
        pool = self._pools.for_queue()
        connection = pool.connection_class(**pool.connection_kwargs)
        self._callers.add(caller := threading.get_ident())
        try:
            connection.connect()
        except _BROKEN:
            self._reroute()
            raise
        finally:
            self._callers.discard(caller)
        return connection

    def close(self) -> None:
        """Disconnect what is not in use. New connections open on demand."""
        with suppress(IndexError):
            while True:
                pool, connection = self._spare.pop()
                connection.disconnect()
                pool.release(connection)
        self._pools.close()

    def _prepare(self) -> None:
        """Call `before_first_use`, or wait for the thread that is calling it."""
        earlier_failure = self._failed_preparation
        self._callers.add(caller := threading.get_ident())
        try:
            with self._first_use_lock:
                if self._is_preparing or self.before_first_use is None:
                    return
                # Threads that waited share the failure. Otherwise their timeouts would add up.
                if self._failed_preparation and self._failed_preparation is not earlier_failure:
                    raise self._failed_preparation
                self._is_preparing = True
                try:
                    self.before_first_use()
                    self.before_first_use = None
                except Exception as error:
                    self._failed_preparation = error
                    raise
                finally:
                    self._is_preparing = False
        finally:
            self._callers.discard(caller)

    def _using(
        self,
        work: Callable[[Connection], Any],
        again: Callable[[], bool] = lambda: True,
    ) -> Any:
        """Call `work` on a connection, and if that breaks, once more if `again` allows."""
        self._callers.add(caller := threading.get_ident())
        connection = None
        try:
            pool, connection = self._take()
            try:
                return work(connection)
            finally:
                if self._spare:
                    pool.release(connection)
                else:
                    self._spare.append((pool, connection))
        except _BROKEN:
            self._reroute()
            if not ((connection or self._pools.has_other_nodes) and again()):
                raise
        finally:
            self._callers.discard(caller)
        return self._using(work, again=lambda: False)

    def _take(self) -> tuple[Pool, Connection]:
        try:
            pool, connection = self._spare.pop()
        except IndexError:
            pool = self._pools.for_queue()
            connection = pool.get_connection()
        # An iterator that was begun before a fork still has the parent's link.
        if connection.pid != os.getpid() or self._pools.is_stale(pool, connection):
            connection.disconnect()
            pool.release(connection)
            self.close()
            pool = self._pools.for_queue()
            connection = pool.get_connection()
        return pool, connection

    def _reroute(self) -> None:
        self.trouble_at = monotonic()
        self.close()
        self._pools.refresh()

    def _mend(self, command: Command, reply: Any) -> Any:
        """Send a command again where its error means only that the server or its cache changed."""
        for attempt in range(self._pools.tries):
            if isinstance(reply, errors.NoScriptError):
                command = with_source(command)
            elif pool := self._next_owner(reply):
                with _borrowed(pool) as connection:
                    reply = exchange(connection, [("ASKING",), command])[1]
                continue
            elif _is_misrouted(reply):
                self._reroute()
                time.sleep(0.02 * attempt)
            else:
                break
            reply = self._using(partial(exchange, commands=[command]))[0]
        return reply

    def _next_owner(self, reply: Any) -> Pool | None:
        """If the reply says that the slot is being moved, the node that has the key already."""
        if type(reply) is errors.AskError:  # Its subclass MovedError is for a finished move.
            return self._pools.for_node(reply.host, reply.port)
        return None


def exchange(
    connection: Connection, commands: Sequence[Command], meanwhile: Meanwhile = None
) -> list[Any]:
    """Write the commands and read their replies. An error reply is returned, not raised."""
    replies = []
    try:
        write(connection, commands)
        if meanwhile:
            meanwhile()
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
    pieces = [packed]
    if len(packed) > _PIECE:
        pieces = [packed[at : at + _PIECE] for at in range(0, len(packed), _PIECE)]
    connection.send_packed_command(pieces, check_health=False)


def checked(replies: list[Any]) -> list[Any]:
    for reply in replies:
        if isinstance(reply, Exception):
            raise reply
    return replies


def _is_misrouted(reply: Any) -> bool:
    return isinstance(reply, (*_MISROUTED, errors.MasterDownError)) or (
        isinstance(reply, errors.ResponseError) and bool(_MISROUTED_TEXT.search(str(reply)))
    )


def _call(connection: Connection, *command: bytes | str | float) -> Any:
    return checked(exchange(connection, [command]))[0]


@contextmanager
def _borrowed(pool: Pool) -> Iterator[Connection]:
    connection = pool.get_connection()
    try:
        yield connection
    finally:
        pool.release(connection)
