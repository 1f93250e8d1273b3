"""The scheduler: its calls, the same calls as coroutines, and the way in to typed handlers."""

import sys
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, ParamSpec, Protocol, TypeVar, Unpack

from ..model.errors import InvalidType, InvalidValue
from ..model.handlers import HandlerFunction, InfoCheck
from ..model.limits import Limit
from .calls import Calls, HandlerOptions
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

    @cached_property
    def aio(self) -> AsyncScheduler:
        return AsyncScheduler(self)

    def typed_handler(
        self, name: str, *, key: str | Sequence[str], **options: Unpack[HandlerOptions]
    ) -> TypedDecorator:
        """A decorator for a handler that takes typed arguments. Needs the `typed` extra.

        `key` names the parameters that tell one task from another.
        """

        def register(run: HandlerFunction, check: InfoCheck) -> None:
            key_names = [key] if isinstance(key, str) else key
            limit = options.get("limit")
            if isinstance(limit, Limit) and limit.by and limit.by not in key_names:
                raise InvalidValue(
                    f"the limit of typed handler {name!r} goes by {limit.by!r}, which is not in "
                    "its key, and only the key is in a task's info; add that parameter to key="
                )
            self.set_handler(name, run, **options)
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


default_scheduler = Scheduler()
