"""Which server and which queue."""

import os
import re
from dataclasses import dataclass, field
from urllib.parse import urlsplit

import redis

from .. import clock
from ..errors import InvalidType, InvalidValue
from ..logs import log
from ..wire import DEFAULT_KEY
from .keys import Keys
from .routes import Client

DEFAULT_URL = "redis://localhost:6379/0"
_DATABASE = re.compile(r"/?\d*/?")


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
            _checked_url("url", self.url)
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

    def chosen_url(self) -> str:
        if self.url is not None:
            return _checked_url("url", self.url)
        if url := os.environ.get("REDIS_URL", "").strip():
            return _checked_url("REDIS_URL", url)
        log.warning("No url, client or REDIS_URL was given; using %s", DEFAULT_URL)
        return DEFAULT_URL


def _checked_url(name: str, url: str) -> str:
    """Errors never quote the URL, which may hold a password."""
    if not isinstance(url, str):
        raise InvalidType(f"{name} is a {type(url).__name__}; pass a str, or a client as client=")
    scheme, separator, rest = url.strip().partition("://")
    url = scheme.lower() + separator + rest
    try:
        parts = urlsplit(url)
        # Either would be taken for another address or database than the one meant.
        if "@" in parts.fragment or (
            parts.scheme != "unix" and not _DATABASE.fullmatch(parts.path)
        ):
            raise ValueError
        redis.ConnectionPool.from_url(url).make_connection()  # checks the options, unconnected
    except (ValueError, TypeError, redis.RedisError) as error:
        if option := re.search(r"unexpected keyword argument ('\w+')", str(error)):
            raise InvalidValue(
                f"redis-py has no option {option[1]}; remove it from {name}"
            ) from None
        raise InvalidValue(
            f"{name} is not a Redis URL; write redis://[user:password@]host[:port][/db], rediss:// "
            "for TLS or unix:///path, and percent-encode any of / ? # @ in the password"
        ) from None
    return url
