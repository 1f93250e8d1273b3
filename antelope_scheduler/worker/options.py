"""A worker's options, checked."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypedDict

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


@dataclass(frozen=True)
class Options:
    concurrency: float = 1
    poll_interval: Duration = 1
    maintenance_interval: Duration = 1
    drain_timeout: Duration = 30
    lease: Duration = 30
    handlers: Iterable[str] | None = None

    @classmethod
    def of(cls, given: WorkerOptions) -> "Options":
        known = WorkerOptions.__annotations__
        for name in given.keys() - known:
            raise InvalidType(f"{name!r} is not a worker option; use one of {', '.join(known)}")
        return cls(**given)


class CheckedOptions:
    def __init__(self, given: Options, registry: Registry) -> None:
        problem = f"concurrency {given.concurrency!r} is not a finite number; pass one such as 4"
        if not clock.is_number(given.concurrency):
            raise InvalidType(problem)
        if not math.isfinite(given.concurrency):
            raise InvalidValue(problem)
        self.concurrency = max(1, math.floor(given.concurrency))
        self.poll_interval = clock.seconds("poll_interval", given.poll_interval, allow_zero=False)
        self.maintenance_interval = clock.seconds(
            "maintenance_interval", given.maintenance_interval, allow_zero=False
        )
        self.drain_timeout = clock.seconds("drain_timeout", given.drain_timeout)
        self.lease = clock.seconds("lease", given.lease, allow_zero=False)
        self.only = None if given.handlers is None else _check_names(given.handlers, registry)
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


def _cannot_run(handler: Handler) -> bool:
    return handler.is_async and threads_are_greenlets()


def _check_names(names: Iterable[str], registry: Registry) -> frozenset[bytes]:
    if isinstance(names, str) or not isinstance(names, Iterable):
        raise InvalidType(f"handlers {names!r} is not a list of names; pass [{names!r}]")
    only = frozenset(map(registry.known, names))
    for name in only.difference(registry.snapshot().handlers):
        raise UnknownHandler(
            f"handler {name.decode()!r} is only declared, so cannot run here; "
            "use set_handler, or leave it out of handlers"
        )
    return only
