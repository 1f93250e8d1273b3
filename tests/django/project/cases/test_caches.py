import asyncio
import os

import pytest
import redis
from django.core.cache import cache

from antelope_scheduler import Worker


@pytest.fixture
def connections_made(settings, request):
    url = os.environ["REDIS_URL"]
    settings.CACHES = {
        "default": {
            "BACKEND": "django.core.cache.backends.redis.RedisCache",
            "LOCATION": url,
            "KEY_PREFIX": request.node.name,  # so that no test finds the pool of another
            "OPTIONS": {"max_connections": 1},
        },
    }
    with redis.Redis.from_url(url) as client:
        before = client.info("stats")["total_connections_received"]
        yield lambda: client.info("stats")["total_connections_received"] - before


def read(info):
    cache.get(info)


async def read_async(info):
    await cache.aget(info)


async def read_on_a_thread(info):
    await asyncio.to_thread(read, info)


@pytest.mark.parametrize("handler", [read, read_async, read_on_a_thread])
def test_each_slot_connects_to_the_cache_about_once(scheduler, connections_made, handler):
    scheduler.set_handler("read", handler)
    scheduler.add_tasks([("read", 0, str(number)) for number in range(30)])
    Worker(concurrency=3).run_once()
    assert list(scheduler.list_tasks()) == []
    # The first attempts may race to make the pool, and the losers' pools are dropped.
    assert 1 <= connections_made() <= 6
