"""Passing the connections of Django's `RedisCache` on from one attempt to the next.

Django makes a cache object for each context, and each attempt has a context of its own. A
`RedisCache` has its own pool, which Django never closes, so each attempt would connect anew.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cache
from typing import Any

from django.core.cache import caches
from django.core.cache.backends.redis import RedisCache
from django.core.signals import setting_changed
from django.utils.module_loading import import_string

from ..worker.task import Task

_IDLE: dict[str, list[Any]] = {}  # by alias; threads share it through atomic steps alone


def reused_caches(task: Task) -> AbstractContextManager[None]:
    """The middleware. It lends each attempt cache objects that no other is using."""
    return _lend() if _aliases_on_redis() else nullcontext()


@contextmanager
def _lend() -> Iterator[None]:
    lent = []
    for alias in _aliases_on_redis():
        # The caller of `run_tasks` may have one already, such as a test that has patched it.
        if not hasattr(caches._connections, alias):
            idle = _IDLE.setdefault(alias, [])
            try:
                caches[alias] = idle.pop()
            except IndexError:
                caches[alias] = caches.create_connection(alias)
            lent.append((idle, caches[alias]))
    try:
        yield
    finally:
        for idle, backend in lent:
            idle.append(backend)


@cache
def _aliases_on_redis() -> list[str]:
    aliases = []
    for alias, options in caches.settings.items():
        with suppress(ImportError):  # That must fail only the tasks that use this cache.
            if issubclass(import_string(options["BACKEND"]), RedisCache):
                aliases.append(alias)
    return aliases


def _follow_setting(setting: str, **_: Any) -> None:
    if setting == "CACHES":
        _aliases_on_redis.cache_clear()
        _IDLE.clear()


setting_changed.connect(_follow_setting)
