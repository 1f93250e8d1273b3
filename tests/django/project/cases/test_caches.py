import os

import pytest
import redis
from django.core.cache import cache

from antelope_scheduler import Worker


@pytest.fixture
def connections_made(settings):
    url = os.environ["REDIS_URL"]
    settings.CACHES = {
        "default": {"BACKEND": "django.core.cache.backends.redis.RedisCache", "LOCATION": url},
        "broken": {"BACKEND": "not.installed.Cache"},
    }
    with redis.Redis.from_url(url) as client:
        before = client.info("stats")["total_connections_received"]
        yield lambda: client.info("stats")["total_connections_received"] - before


def read(info):
    cache.get(info)


async def read_async(info):
    await cache.aget(info)


@pytest.mark.parametrize("timeout", [None, 30])
@pytest.mark.parametrize("handler", [read, read_async])
def test_each_slot_connects_to_the_cache_once(scheduler, connections_made, handler, timeout):
    scheduler.set_handler("read", handler, timeout=timeout)
    scheduler.add_tasks([("read", 0, str(number)) for number in range(30)])
    Worker(concurrency=3).run_once()
    assert list(scheduler.list_tasks()) == []
    assert 1 <= connections_made() <= 3
