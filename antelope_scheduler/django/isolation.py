"""Keeping a project's tests off its real queue, as Django keeps them off its database."""

import os
import re
import sys
import traceback
import unittest
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from importlib.util import find_spec
from types import FrameType, ModuleType
from typing import Any

import redis
from django.apps import apps
from django.core.exceptions import ImproperlyConfigured

from ..api.scheduler import default_scheduler
from ..store.connection.settings import DEFAULT_URL, Settings
from .options import SETTING, read_setting


class _Isolation:
    def __init__(self) -> None:
        self.is_testing = False
        self._has_moved = False  # off the real queue
        # What the project has named at start-up or on import. Together they are its real queue.
        self._real_servers: list[object] = []
        self._real_keys: set[str] = set()

    def notice_tests(self) -> None:
        """A script may start Django first and a test runner later. No signal says so."""
        state = getattr(sys.modules.get("django.test.utils"), "_TestState", None)
        if hasattr(state, "saved_data") and not self._has_moved:  # by `setup_test_environment`
            self.begin()

    def begin(self) -> None:
        """If a listener is running on the real queue, this raises, and so does each later call."""
        self.is_testing = True
        default_scheduler._use(default_scheduler._settings)
        self._has_moved = True
        _wrap_each_test(self._one_test)

    def confine(self, wanted: Settings) -> Settings:
        """The settings to use in place of those that `configure` or the setting has asked for."""
        server = _server_of(wanted)
        is_the_tests = self.is_testing and server == _server_of(self._for_tests(wanted))
        is_new = server != _server_of(default_scheduler._settings)
        if not apps.ready or (self.is_testing and is_new and _is_importing_the_project()):
            self._real_keys.add(wanted.key)
            if not is_the_tests:
                self._real_servers.append(server)
        is_real = server in self._real_servers and wanted.key in self._real_keys
        if self.is_testing and (is_real or not _names_a_server(wanted)):
            return self._for_tests(wanted)
        return wanted

    def _for_tests(self, wanted: Settings) -> Settings:
        settings = wanted.changed(url=None).changed(**read_setting().in_tests)
        return settings if _names_a_server(settings) else settings.changed(client=self._fake)

    @cached_property
    def _fake(self) -> redis.Redis:
        if not (find_spec("fakeredis") and find_spec("lupa")):
            return redis.Redis(connection_pool=redis.ConnectionPool(connection_class=_NoFakeredis))
        import fakeredis

        return fakeredis.FakeRedis(server=fakeredis.FakeServer())

    @contextmanager
    def _one_test(self) -> Iterator[None]:
        scheduler = default_scheduler
        settings, was_listening = scheduler._settings, scheduler._supervisor.is_listening()
        scheduler._courier.finish()
        if self._fake.connection_pool.connection_class is not _NoFakeredis:
            self._fake.flushall()
        scheduler._use(settings)  # This forgets the cursors of the schedules too.
        try:
            yield
        finally:
            if scheduler._supervisor.is_listening() and not was_listening:
                scheduler.shutdown()
            scheduler._use(settings)


_ISOLATION = _Isolation()


@cache
def isolate_tests() -> None:
    """Call this in every process, as one may only later turn out to be running tests."""
    _ISOLATION.confine(default_scheduler._settings)
    default_scheduler._confine = _ISOLATION.confine
    default_scheduler._before_use = _ISOLATION.notice_tests
    if any(map(_is_a_test_runner, _callers())):
        _ISOLATION.begin()


def is_testing() -> bool:
    """Whether this process runs tests, so that its queue is not the project's real one."""
    _ISOLATION.notice_tests()
    return _ISOLATION.is_testing


class _NoFakeredis(redis.Connection):
    """Tests that never use the queue need no extra, so only a call may fail."""

    def connect(self) -> None:
        raise ImproperlyConfigured(
            "tests use fakeredis in place of the real queue, which needs the `testing` extra; "
            f"pip install 'fakeredis[lua]', or name a server for tests in {SETTING}['TEST']"
        )


def _names_a_server(settings: Settings) -> bool:
    return (settings.url, settings.client, settings.embedded) != (None, None, None)


def _server_of(settings: Settings) -> object:
    default = os.environ.get("REDIS_URL", "").strip() or DEFAULT_URL
    return settings.client or settings.embedded or settings.url or default


def _callers() -> list[FrameType]:
    return [frame for frame, _ in traceback.walk_stack(sys._getframe())]


def _is_importing_the_project() -> bool:
    """Django imports some modules, such as urls.py and the views, only after it has started."""
    for frame in _callers():
        if frame.f_code.co_name == "<module>":
            # A program's own name starts with "__", and it may be a test runner.
            return not re.search(r"^__|(^|[._])(conf)?test", frame.f_globals.get("__name__", "__"))
    return False


def _is_a_test_runner(frame: FrameType) -> bool:
    """Django starts before its tests are set up, so only its callers show what it starts for.

    Neither `sys.argv` nor `sys.modules` will do: a wrong guess would lose a real site's tasks.
    """
    module = frame.f_globals.get("__name__")
    if module == "django.core.management":
        return frame.f_locals.get("subcommand") == "test"
    return module in ("django.test.runner", "unittest.loader") or _pytest_config(frame) is not None


def _pytest_config(frame: FrameType) -> Any:
    """pytest has no public way to its running `Config` for code that is not yet a plugin."""
    if not str(frame.f_globals.get("__name__")).startswith("_pytest."):
        return None
    return next((each for each in frame.f_locals.values() if type(each).__name__ == "Config"), None)


def _wrap_each_test(one_test: Any) -> None:
    if config := next(filter(None, map(_pytest_config, _callers())), None):
        import pytest

        @pytest.fixture(autouse=True)
        def _empty_queue() -> Iterator[None]:
            with one_test():
                yield

        plugin = ModuleType(f"{__name__}.plugin")
        vars(plugin).update(_empty_queue=_empty_queue)
        config.pluginmanager.register(plugin)
    else:
        # Django's runner has no hook for this, and runs plain `unittest` cases too.
        unittest.TestCase.run = one_test()(unittest.TestCase.run)  # type: ignore[method-assign]
