"""A worker's options, checked."""

import math
import os
import re
import secrets
import socket
from collections.abc import Iterable
from typing import Any, TypedDict, cast

from ..model import clock
from ..model.clock import Duration
from ..model.errors import InvalidType, InvalidValue, SchedulerError, UnknownHandler
from ..model.handlers import Handler, Registered, Registry
from ..model.logs import Notices
from .running.loop import GREENLETS, threads_are_greenlets

_NEEDS_REAL_THREADS = f"handler %r is an `async def`, and {GREENLETS}"
_REFUSALS = Notices()


class WorkerOptions(TypedDict, total=False):
    concurrency: float
    poll_interval: Duration
    maintenance_interval: Duration
    drain_timeout: Duration
    lease: Duration
    handlers: Iterable[str] | None


class Options:
    """One worker's id and checked options. Here are their defaults, with times in seconds."""

    concurrency = 1
    poll_interval: float = 1
    maintenance_interval: float = 1
    drain_timeout: float = 30
    lease: float = 30
    only: frozenset[bytes] | None = None  # These are the names that were given as `handlers`.

    def __init__(self, given: WorkerOptions, registry: Registry) -> None:
        check_keywords(given, WorkerOptions, "a worker option")
        hostname = re.sub(r"[^\w.-]", "", socket.gethostname(), flags=re.ASCII)
        self.id = f"{hostname}-{os.getpid()}-{secrets.token_hex(4)}"
        for name, value in cast(dict[str, Any], given).items():
            if name == "concurrency":
                self.concurrency = _check_concurrency(value)
            elif name == "handlers":
                self.only = None if value is None else _check_names(value, registry)
            else:
                setattr(self, name, clock.seconds(name, value, allow_zero=name == "drain_timeout"))
        for handler in self._named(registry.snapshot()).values():
            if _cannot_run(handler):
                raise SchedulerError(_NEEDS_REAL_THREADS % handler.name)

    def chosen(self, registered: Registered) -> dict[bytes, Handler]:
        """The handlers whose tasks the worker takes."""
        handlers = self._named(registered)
        refused = [name for name, handler in handlers.items() if _cannot_run(handler)]
        for name in refused:  # It was set after the worker had started.
            _REFUSALS.warn(name, _NEEDS_REAL_THREADS, handlers[name].name)
        return {name: handler for name, handler in handlers.items() if name not in refused}

    def _named(self, registered: Registered) -> dict[bytes, Handler]:
        handlers = registered.handlers
        return handlers if self.only is None else {name: handlers[name] for name in self.only}


def check_keywords(given: Iterable[str], declared: type, what: str) -> None:
    """Python does not hold a call to the `TypedDict` that declares its keywords."""
    known = declared.__annotations__
    for name in set(given).difference(known):
        raise InvalidType(f"{name!r} is not {what}; use one of {', '.join(known)}")


def _check_concurrency(given: Any) -> int:
    problem = f"concurrency {given!r} is not a finite number; pass one such as 4"
    if not clock.is_number(given):
        raise InvalidType(problem)
    if not math.isfinite(given):
        raise InvalidValue(problem)
    return max(1, int(given))


def _cannot_run(handler: Handler) -> bool:
    return handler.is_async and threads_are_greenlets()


def _check_names(names: object, registry: Registry) -> frozenset[bytes]:
    if isinstance(names, str) or not isinstance(names, Iterable):
        raise InvalidType(f"handlers {names!r} is not a list of names; pass [{names!r}]")
    only = frozenset(map(registry.known, names))
    for name in only.difference(registry.snapshot().handlers):
        raise UnknownHandler(
            f"handler {name.decode()!r} is only declared, so cannot run here; "
            "use set_handler, or leave it out of handlers"
        )
    return only
