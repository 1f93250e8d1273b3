"""The only code that talks to Redis."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field

import redis

from .. import clock
from ..errors import InvalidType, InvalidValue
from ..logs import Notices, log
from ..wire import DEFAULT_KEY
from .claims import Claims
from .cursors import Cursors
from .failures import Failures
from .keys import Keys
from .leased import LeasedClaims
from .link import Client, Link
from .overview import Overview
from .plain import PlainClaims
from .queue import Queue
from .roster import Roster
from .subscription import Subscription

DEFAULT_URL = "redis://localhost:6379/0"


@dataclass(frozen=True)
class Settings:
    """The arguments of `configure`, checked."""

    url: str | None = field(default=None, repr=False)
    client: Client | None = field(default=None, repr=False)
    key: str = DEFAULT_KEY
    channel: str | None = None
    atomic_claim: bool = True
    max_failed: int = 10_000

    def __post_init__(self) -> None:
        if self.url is not None and self.client is not None:
            raise InvalidValue("both url and client were given; pass one of them")
        if self.url is not None:
            _from_url("url", self.url)
        if not isinstance(self.client, Client | None):
            kind = type(self.client)
            raise InvalidType(
                f"client is a {kind.__module__}.{kind.__name__}; pass a sync redis-py client "
                "(redis.Redis or redis.RedisCluster), even for use with aio"
            )
        if not isinstance(self.atomic_claim, bool):
            raise InvalidType(
                f"atomic_claim {self.atomic_claim!r} is not a bool; pass True or False"
            )
        clock.count("max_failed", self.max_failed, least=0)
        Keys(self.key, self.channel)

    def make_client(self) -> Client:
        if self.client is not None:
            return self.client
        if self.url is not None:
            return _from_url("url", self.url)
        if url := os.environ.get("REDIS_URL", "").strip():
            return _from_url("REDIS_URL", url)
        log.warning("No url, client or REDIS_URL was given; using %s", DEFAULT_URL)
        return _from_url("url", DEFAULT_URL)


def _from_url(name: str, url: str) -> redis.Redis:
    """Errors never quote the URL, which may hold a password."""
    if not isinstance(url, str):
        raise InvalidType(f"{name} is a {type(url).__name__}; pass a str, or a client as client=")
    scheme, separator, rest = url.strip().partition("://")
    try:
        client = redis.Redis.from_url(scheme.lower() + separator + rest)
        client.connection_pool.make_connection()  # checks the options; does not connect
    except (ValueError, TypeError):
        raise InvalidValue(
            f"{name} is not a Redis URL; write redis://[user:password@]host[:port][/db], rediss:// "
            "for TLS or unix:///path, and percent-encode any of / ? # @ in the password"
        ) from None
    return client


class Store:
    """One queue on one server. Making it opens no connection."""

    def __init__(self, settings: Settings) -> None:
        self.keys = Keys(settings.key, settings.channel)
        self.link = Link(settings.make_client(), self.keys.queue)
        self.queue = Queue(self.link, self.keys)
        self.failures = Failures(self.link, self.keys, self.queue, settings.max_failed)
        self.cursors = Cursors(self.link, self.keys, self.queue)
        self.roster = Roster(self.link, self.keys)
        self.overview = Overview(self.link, self.keys)
        self.foreign = Notices()  # by handler name
        self._claims = LeasedClaims if settings.atomic_claim else PlainClaims

    def claims(
        self, lease: float, report: Callable[[bytes | None], None] = lambda _: None
    ) -> Claims:
        """`report` is given the handler name of each due member that is left alone."""
        return self._claims(self, lease, report)

    def check(self) -> None:
        """Raise if no worker could use this queue, and warn if the server may drop it."""
        self.link.call(*self.queue.type_check)
        self.claims(lease=1).recover()
        if policy := self.overview.eviction_policy():
            self.queue.notices.warn(
                "eviction",
                "Redis has maxmemory-policy %s, so it can evict tasks when full; set noeviction",
                policy,
            )

    def subscribe(self) -> Subscription:
        return Subscription(self.link, self.keys)
