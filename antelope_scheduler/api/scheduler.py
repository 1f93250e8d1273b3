"""The scheduler: its calls, the same calls as coroutines, and the way in to typed handlers."""

import sys
from collections.abc import Callable, Sequence
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, ParamSpec, Protocol, TypeVar

from ..model import wire
from ..model.clock import Duration
from ..model.errors import InvalidType, InvalidValue
from ..model.handlers import DEFAULT_WAIT, HandlerFunction, InfoCheck
from ..model.limits import Limit
from ..model.logs import log
from ..model.waits import WaitStrategy
from ..schedules.schedule import Schedule
from .calls import Calls
from .coroutines import AsyncScheduler

if TYPE_CHECKING:
    from ..typed import TypedHandler

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class TypedDecorator(Protocol):
    def __call__(
        self, function: Callable[Arguments, Result], /
    ) -> "TypedHandler[Arguments, Result]": ...


class Scheduler(Calls):
    """One queue. Takes the arguments of `configure`. Safe to use from any thread."""

    # A layer whose handlers cannot take a tick raises from this, given a schedule's handler name.
    _check_takes_ticks: Callable[[str], None] | None = None

    @cached_property
    def aio(self) -> AsyncScheduler:
        return AsyncScheduler(self)

    def typed_handler(
        self,
        name: str,
        *,
        key: str | Sequence[str],
        retries: int = wire.NODE_RETRIES,
        wait: Duration | WaitStrategy = DEFAULT_WAIT,
        timeout: Duration | None = None,
        limit: Limit | None = None,
    ) -> TypedDecorator:
        """A decorator for a handler that takes typed arguments. Needs the `typed` extra.

        `key` names the parameters that tell one task from another.
        """

        def register(run: HandlerFunction, check: InfoCheck) -> None:
            key_names = [key] if isinstance(key, str) else key
            if isinstance(limit, Limit) and limit.by and limit.by not in key_names:
                raise InvalidValue(
                    f"the limit of typed handler {name!r} goes by {limit.by!r}, which is not in "
                    "its key, and only the key is in a task's info; add that parameter to key="
                )
            self.set_handler(name, run, retries=retries, wait=wait, timeout=timeout, limit=limit)
            self._registry.set_info_check(name, check)

        return self._typed_decorator(name, key, register)

    def declare_typed_handler(self, name: str, *, key: str | Sequence[str]) -> TypedDecorator:
        """`typed_handler` for one that runs in another process. The body is never run here."""

        def register(_run: HandlerFunction, check: InfoCheck) -> None:
            self.declare_handler(name)
            if name.encode() not in self._registry.snapshot().handlers:
                self._registry.set_info_check(name, check)

        return self._typed_decorator(name, key, register)

    def _typed_decorator(
        self,
        name: str,
        key: str | Sequence[str],
        register: Callable[[HandlerFunction, InfoCheck], None],
    ) -> TypedDecorator:
        from ..typed import TypedHandler  # It imports pydantic, which only its users have.

        if callable(name):
            raise InvalidType(f"{name!r} is a function; pass the name of its tasks")

        def decorate(function: Callable[Arguments, Result], /) -> TypedHandler[Arguments, Result]:
            handler = TypedHandler(self, name, key, function, sys._getframe(1).f_locals)
            register(handler.plain_handler(), handler._check_info)
            return handler

        return decorate

    def add_schedule(self, schedule: Schedule) -> None:
        """Have workers and `run_tasks` queue its ticks. It replaces a schedule of the same name."""
        super().add_schedule(self._for_plain_handler(schedule))
        if problem := schedule.zone_problem():
            log.warning("The %s", problem)

    def save_schedule(self, schedule: Schedule) -> None:
        """Store a schedule in Redis for every worker to run. It replaces one of the same name."""
        if isinstance(schedule, Schedule) and (problem := schedule.zone_problem()):
            raise InvalidValue(problem)
        super().save_schedule(self._for_plain_handler(schedule))

    def materialize_due(self, schedule: Schedule, now: datetime | None = None) -> datetime:
        """Queue the schedule's due ticks in one bounded observation. Returns its next cursor."""
        return super().materialize_due(self._for_plain_handler(schedule), now)

    def _for_plain_handler(self, schedule: Schedule) -> Schedule:
        typed_names = self._registry.snapshot().info_checks
        if isinstance(schedule, Schedule) and (name := schedule.handler_name) in typed_names:
            raise InvalidValue(
                f"a schedule needs a plain handler, and {name!r} is a typed one; "
                "give it a handler that takes the tick and calls the function, or its add()"
            )
        if isinstance(schedule, Schedule) and self._check_takes_ticks:
            self._check_takes_ticks(schedule.handler_name)
        return schedule


default_scheduler = Scheduler()
