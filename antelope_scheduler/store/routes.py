"""Opening a connection to the server that holds the queue.

The user's client is only the recipe: the connections are ours, with its address, credentials and
TLS settings. So a full pool cannot starve a heartbeat, every reply is bytes in one protocol, and
closing ours leaves the client alone.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import redis
from redis.crc import key_slot

Client = redis.Redis | redis.RedisCluster
Connection = Any  # redis-py's connections are mostly untyped
Address = tuple[str, int]

TIMEOUT = 5  # seconds, for a client that sets none


class Route:
    """To a single server, or through Sentinel, whose connections find the primary themselves.

    With a `patience`, connections wait no longer than that, and connecting is tried only once.
    """

    redirects = 2

    def __init__(self, client: Any, key: bytes, patience: float | None) -> None:
        self._client = client
        self._key = key
        self._patience = patience

    def connect(self) -> Connection:
        return self._open(self._client.connection_pool)

    def forget(self) -> None:
        """The server may have changed."""

    def connect_to_each(self) -> Iterator[Connection]:
        yield self.connect()

    def _open(self, pool: Any, **overrides: object) -> Connection:
        options = {
            name: value
            for name, value in pool.connection_kwargs.items()
            if "maint_notifications" not in name  # these need RESP3
        }
        options.update(overrides, protocol=2, decode_responses=False)
        timeout = options["socket_timeout"] = options.get("socket_timeout") or TIMEOUT
        if self._patience is not None:
            options["socket_timeout"] = min(timeout, self._patience)
            options.update(retry=None, retry_on_error=[], retry_on_timeout=False)
        connection = pool.connection_class(**options)
        connection.connect()
        return connection


class ClusterRoute(Route):
    """It asks for the slot's owner itself, as the client's connections may have no timeout."""

    redirects = 6

    def __init__(self, client: Any, key: bytes, patience: float | None) -> None:
        super().__init__(client, key, patience)
        # Each is replaced whole, so threads that race only repeat a question.
        self._owner: Address | None = None
        self._former_owner: Address | None = None
        self._nodes: list[Address] = []

    def connect(self) -> Connection:
        owner = self._owner = self._owner or self._find_owner()
        try:
            return self._open_node(owner)
        except redis.RedisError:
            self.forget()
            raise

    def connect_to(self, host: str, port: int) -> Connection:
        """To a node as another node names it."""
        return self._open_node(self._client.nodes_manager.remap_host_port(host, port))

    def forget(self) -> None:
        self._former_owner, self._owner = self._owner or self._former_owner, None

    def connect_to_each(self) -> Iterator[Connection]:
        """To each node that is up."""
        for address in self._nodes or self._clients_nodes():
            with suppress(redis.ConnectionError, redis.TimeoutError):
                yield self._open_node(address)

    def _find_owner(self) -> Address:
        error: Exception = redis.ConnectionError("no node of the cluster serves the queue's slot")
        known = dict.fromkeys([*self._nodes, *self._clients_nodes()])
        for address in sorted(known, key=lambda address: address == self._former_owner):
            try:
                ranges = self._ask_for_slots(address)
            except (redis.ConnectionError, redis.TimeoutError) as failure:
                error = failure
                continue
            self._nodes = [*{node for _, _, nodes in ranges for node in nodes}]
            for first, last, nodes in ranges:
                if first <= key_slot(self._key) <= last:
                    return nodes[0]
        raise error

    def _ask_for_slots(self, address: Address) -> list[tuple[int, int, list[Address]]]:
        """Each range of slots, with its primary and then its replicas."""
        connection, remap = self._open_node(address), self._client.nodes_manager.remap_host_port
        try:
            connection.send_command("CLUSTER", "SLOTS")
            return [
                (first, last, [remap((at[0] or b"").decode() or address[0], at[1]) for at in nodes])
                for first, last, *nodes in connection.read_response()
            ]
        finally:
            connection.disconnect()

    def _clients_nodes(self) -> list[Address]:
        seeds = self._client.nodes_manager.startup_nodes.values()
        return [*{(node.host, node.port) for node in (*self._client.get_nodes(), *seeds)}]

    def _open_node(self, address: Address) -> Connection:
        recipe = self._client.get_redis_connection(self._client.get_nodes()[0]).connection_pool
        return self._open(recipe, host=address[0], port=address[1])
