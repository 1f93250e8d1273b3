"""What an application has registered: handlers, their retry policy, and middleware."""

import inspect
import sys
import threading
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, AbstractContextManager, suppress
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Any

from tenacity import RetryCallState, Retrying, retry_base, wait_fixed
from tenacity.stop import stop_base

from . import clock, wire
from .clock import MAX_DURATION, Duration
from .errors import InvalidType, InvalidValue, UnknownHandler
from .limits import Limit
from .outcomes import Outcome
from .records import TaskRecord

DEFAULT_WAIT = 5

HandlerFunction = Callable[[str], object]
# Both take the attempt's `Task`. An observer is also given its outcome and the seconds it took.
Middleware = Callable[[Any], AbstractContextManager[Any] | AbstractAsyncContextManager[Any]]
Observer = Callable[[Any, Outcome, float], None]
OnFailure = Callable[[TaskRecord], object]
InfoCheck = Callable[[str], None]  # It raises InvalidValue if its handler cannot take the info.
WaitStrategy = Callable[[RetryCallState], float]

_NEVER_CALLED = Retrying()


@dataclass(frozen=True, slots=True)
class Handler:
    name: str
    function: HandlerFunction
    is_async: bool
    retries: int
    wait: WaitStrategy
    timeout: float | None
    limit: Limit | None  # Its name has been filled in.

    @classmethod
    def checked(
        cls,
        name: str,
        function: HandlerFunction,
        retries: int,
        wait: Duration | WaitStrategy,
        timeout: Duration | None,
        limit: Limit | None,
    ) -> "Handler":
        wire.encode_name(name)
        _check_function(f"handler {name!r}", function, "the task info")
        if isinstance(wait, type | stop_base | retry_base):
            raise InvalidType(
                f"wait {wait!r} is not a wait strategy; pass one such as wait_exponential()"
            )
        if isinstance(wait, list | tuple):
            raise InvalidType(
                f"wait {wait!r} is not a wait strategy; for a series of waits, pass tenacity's "
                "wait_chain(wait_fixed(...), wait_fixed(...))"
            )
        if not isinstance(limit, Limit | None):
            raise InvalidType(f"limit {limit!r} is not a Limit; pass one such as Limit(rate=10)")
        return cls(
            name,
            function,
            any(map(inspect.iscoroutinefunction, (function, type(function).__call__))),
            clock.count("retries", retries, least=0),
            wait if callable(wait) else wait_fixed(clock.seconds("wait", wait)),
            None if timeout is None else clock.seconds("timeout", timeout, allow_zero=False),
            replace(limit, name=name) if limit and limit.name is None else limit,
        )


@dataclass(eq=False)
class Registered:
    handlers: dict[bytes, Handler] = field(default_factory=dict)  # These run here.
    names: dict[str, bytes] = field(default_factory=dict)  # The declared ones are here too.
    info_checks: dict[str, InfoCheck] = field(default_factory=dict)  # Typed handlers have one.
    middleware: tuple[Middleware, ...] = ()
    observers: tuple[Observer, ...] = ()
    on_failure: tuple[OnFailure, ...] = ()

    def copy(self) -> "Registered":
        return replace(
            self,
            handlers=self.handlers.copy(),
            names=self.names.copy(),
            info_checks=self.info_checks.copy(),
        )


class Registry:
    """Safe in any thread. Workers use `snapshot`, which is the same object until a change."""

    def __init__(self) -> None:
        self._lock = threading.RLock()  # It guards the two below.
        self._now = Registered()
        self._snapshot: Registered | None = None
        # A layer whose handlers cannot take a tick raises from this, given a handler's name.
        self.tick_check: Callable[[str], None] | None = None

    def snapshot(self) -> Registered:
        """The caller must not change it."""
        with self._lock:
            self._snapshot = self._snapshot or self._now.copy()
            return self._snapshot

    def restore(self, snapshot: Registered) -> None:
        with self._lock:
            self._now, self._snapshot = snapshot.copy(), None

    def after_fork(self) -> None:
        self._lock = threading.RLock()

    def set(self, handler: Handler) -> None:
        with self._lock:
            if limit := handler.limit:
                for other in self._now.handlers.values():
                    same = other.limit and other.limit.name == limit.name
                    if same and other.limit != limit and other.name != handler.name:
                        raise InvalidValue(
                            f"{limit} differs from the limit of that name on handler "
                            f"{other.name!r}; give both the same Limit, or another name"
                        )
            self._now.handlers[handler.name.encode()] = handler
            self._now.info_checks.pop(handler.name, None)
            self._snapshot = None
            self.declare(handler.name)

    def declare(self, name: str) -> None:
        encoded = wire.encode_name(name)
        with self._lock:
            if name not in self._now.names:  # A change makes workers rescan the whole queue.
                self._now.names[name], self._snapshot = encoded, None

    def set_info_check(self, name: str, check: InfoCheck) -> None:
        """It lasts until a handler is next set under that name."""
        with self._lock:
            self._now.info_checks[name], self._snapshot = check, None

    def check_info(self, name: str, task_info: str) -> None:
        if check := self._now.info_checks.get(name):
            check(task_info)

    def new_task(self, name: str, task_info: str) -> bytes:
        """`handler:info`, if that handler is known and can take the info."""
        task = wire.member(self.known(name), task_info)
        if self._now.info_checks:
            self.check_info(name, task_info)
        return task

    def check_takes_ticks(self, name: str) -> None:
        if name in self._now.info_checks:
            raise InvalidValue(
                f"a schedule needs a plain handler, and {name!r} is a typed one; "
                "give it a handler that takes the tick and calls the function, or its add()"
            )
        if self.tick_check:
            self.tick_check(name)

    def add_middleware(self, middleware: Middleware) -> None:
        _check_middleware(middleware)
        with self._lock:
            self._now.middleware += (middleware,)
            self._snapshot = None

    def add_on_failure(self, function: OnFailure) -> None:
        _check_function("the function given to on_failure", function, "the task's record")
        with self._lock:
            self._now.on_failure += (function,)
            self._snapshot = None

    def add_observer(self, observer: Observer) -> None:
        with self._lock:
            self._now.observers += (observer,)
            self._snapshot = None

    def remove_observer(self, observer: Observer) -> None:
        with self._lock:
            self._now.observers = tuple(each for each in self._now.observers if each != observer)
            self._snapshot = None

    def known(self, name: str) -> bytes:
        """The encoded name of a handler that is set or declared."""
        try:
            return self._now.names[name]
        except (KeyError, TypeError):
            if callable(name):
                raise UnknownHandler(f"{name!r} is a function; pass its handler's name") from None
            raise UnknownHandler(f"Unknown SchedulerUtil handler: {name}") from None


def seconds_to_wait(strategy: WaitStrategy, attempt: int, error: BaseException) -> float:
    """Ask tenacity what to wait after `attempt` (from 1) ended in `error`, without its sleep."""
    state = RetryCallState(_NEVER_CALLED, fn=None, args=(), kwargs={})
    state.attempt_number = attempt
    state.set_exception((type(error), error, error.__traceback__))
    wait: float | timedelta = strategy(state)
    if isinstance(wait, timedelta):
        wait = wait.total_seconds()
    return float(min(wait, MAX_DURATION)) if wait > 0 else 0.0


def signature_of(function: Callable[..., Any], *, follow_wrapped: bool = True) -> inspect.Signature:
    """Python 3.14 would evaluate the annotations, whose names only a type checker may know."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(
            function, follow_wrapped=follow_wrapped, annotation_format=Format.FORWARDREF
        )
    return inspect.signature(function, follow_wrapped=follow_wrapped)


def _check_middleware(middleware: Middleware) -> None:
    rule = "pass a function that takes the task and returns a context manager"
    if not callable(middleware):
        raise InvalidType(f"middleware {middleware!r} is not callable; {rule}")
    for is_kind, kind, fix in (
        (inspect.isgeneratorfunction, "a generator", "put @contextmanager on it"),
        (inspect.isasyncgenfunction, "an async generator", "put @asynccontextmanager on it"),
        (inspect.iscoroutinefunction, "a coroutine function", rule),
    ):
        if is_kind(middleware):
            raise InvalidType(f"middleware {middleware!r} is {kind}, not a context manager; {fix}")


def _check_function(what: str, function: Callable[..., object], argument: str) -> None:
    if not callable(function):
        raise InvalidType(f"{what} is {function!r}; pass a function of {argument}")
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise InvalidType(f"{what} is a generator, so would never run; drop `yield`")
    try:
        with suppress(ValueError):  # Some built-ins have no signature.
            signature_of(function, follow_wrapped=False).bind("")
    except TypeError as error:
        raise InvalidType(f"{what} must take one argument, {argument} ({error})") from None
