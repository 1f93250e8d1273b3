"""A function with typed arguments as a handler, and the calls on its tasks."""

import inspect
from collections.abc import Callable, Coroutine, Mapping, Sequence
from functools import cached_property, update_wrapper
from typing import Any, Generic, ParamSpec, TypeVar

from ..api.adding import NewTask, Replace, is_queue_of
from ..api.coroutines import _as_coroutine_function, _like_a_coroutine_function
from ..api.courier import Kind
from ..api.scheduler import Scheduler
from ..model.clock import DueTime
from ..model.data import Data
from ..model.errors import Abort, InvalidType, InvalidValue, SchedulerError
from ..model.handlers import HandlerFunction
from ..model.outbox import refuse_in_transaction
from ..model.records import TaskRecord
from ..schedules.tick import is_tick
from ..store.plain.queue import needs_lua
from ..worker.task import current_task
from .adoption import Adopter, Adoption
from .fields import Values
from .form import Form, parameters_of

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Async = Coroutine[Any, Any, Result]


class TypedCalls(Generic[Arguments]):
    """The calls on one typed handler's tasks.

    The due time is passed by position, so that the function may have a `due_time` of its own.
    """

    def __init__(
        self, scheduler: Scheduler, name: str, form: Form, replace: Replace, data: Values
    ) -> None:
        self.name = name
        self._scheduler = scheduler
        self._form = form
        self._replace = replace
        self._data = data

    def using(
        self, *, replace: Replace | None = None, data: Data | None = None
    ) -> "TypedCalls[Arguments]":
        """The same calls, with `add_task`'s options. `data` is stored beside the arguments."""
        if not isinstance(data, Mapping | None):
            raise InvalidType(f"data is a {type(data).__name__}, not a JSON object; pass a dict")
        if clashes := self._form.taken_names.intersection(data or ()):
            raise InvalidValue(
                f"data has the field {min(clashes)!r}, which is an argument of handler "
                f"{self.name!r}; pass it to add(), or give the field another name"
            )
        return TypedCalls(
            self._scheduler,
            self.name,
            self._form,
            self._replace if replace is None else replace,
            {**self._data, **(data or {})},
        )

    @cached_property
    def aio(self) -> "AsyncTypedCalls[Arguments]":
        return AsyncTypedCalls(self)

    def add(self, due_time: DueTime, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> bool:
        """`add_task`, for a call of the function with these arguments."""
        info, data = self._to_add(due_time, args, kwargs)
        return self._scheduler.add_task(self.name, due_time, info, replace=self._replace, data=data)

    def as_task(
        self, due_time: DueTime, /, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> NewTask:
        """What `add` would store, as an item for `add_tasks`."""
        if self._replace is not True:
            raise InvalidValue("an item cannot carry `replace`; pass that to add_tasks()")
        return (self.name, due_time, *self._to_add(due_time, args, kwargs))

    def repeat(
        self, due_time: DueTime, /, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> None:
        """`Task.repeat`, with the next run's arguments. Other fields of the data are kept."""
        task = current_task()
        info, data = self._write(due_time, args, kwargs)
        if task is None:
            raise SchedulerError(
                "repeat() is for the task's own attempt; use add() elsewhere, and "
                "antelope_scheduler.testing.fake_attempt() to call the handler in a test"
            )
        if (task.handler_name, task.task_info) != (self.name, info):
            raise InvalidValue(
                "repeat() was given another handler or key than that of the running task; "
                "use add() for another task"
            )
        if self._replace is not True:
            raise InvalidValue("repeat() has no `replace`; leave it out of using()")
        task.repeat(due_time, data=self._form.unknown_fields(task.data) | data)

    def remove(self, /, **key: object) -> bool:
        """`remove_task`, for the task with these key arguments."""
        return self._scheduler.remove_task(self.name, self._form.info(key))

    def get(self, /, **key: object) -> TaskRecord | None:
        """`get_task`, for the task with these key arguments."""
        return self._scheduler.get_task(self.name, self._form.info(key))

    def move(self, due_time: DueTime, /, **key: object) -> bool:
        """`move_task`, for the task with these key arguments."""
        return self._scheduler.move_task(self.name, due_time, self._form.info(key))

    def task_info(self, /, **key: object) -> str:
        """The info of the task with these key arguments, for the calls that take one."""
        return self._form.info(key)

    def adopt(self, old_name: str | None = None, *, failed: bool = False) -> Adoption:
        """Rewrite this handler's waiting tasks, or those of `old_name`, to today's form."""
        refuse_in_transaction("adopt")
        if not isinstance(failed, bool):
            raise InvalidType(f"failed {failed!r} is not a bool; pass True or False")
        store, source = self._scheduler._store, self.name if old_name is None else old_name
        if not store.settings.atomic_claim:
            raise needs_lua("adopt")
        return store.walk(Adopter(store.queue, self._form, source, self.name, failed).visit)

    def _to_add(self, due_time: DueTime, args: Sequence[Any], kwargs: Values) -> tuple[str, Values]:
        """A task that adds itself may not change its data, not even the order of a set."""
        info, data = self._write(due_time, args, kwargs)
        task = current_task()
        is_own = task and (task.handler_name, task.task_info) == (self.name, info)
        if is_own and is_queue_of(task, self._scheduler):
            data = self._data | self._form.as_stored(data, task.data or {})
        return info, data

    def _write(self, due_time: DueTime, args: Sequence[Any], kwargs: Values) -> tuple[str, Values]:
        try:
            info, data = self._form.write(args, kwargs)
        except InvalidValue as error:
            # Without a due time each argument lands one place early, and gets the blame.
            if not isinstance(due_time, DueTime):
                error.add_note("The first argument must be the due time, such as a timedelta")
            raise
        return info, self._data | data


class AsyncTypedCalls(Generic[Arguments]):
    """`handler.aio`. Like those of `scheduler.aio`, each call takes its turn when it is made."""

    def __init__(self, calls: TypedCalls[Arguments]) -> None:
        self._calls = calls
        self._name = calls.name
        self._aio = calls._scheduler.aio

    def using(
        self, *, replace: Replace | None = None, data: Data | None = None
    ) -> "AsyncTypedCalls[Arguments]":
        return self._calls.using(replace=replace, data=data).aio

    @_like_a_coroutine_function
    def add(
        self, due_time: DueTime, /, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Async[bool]:
        info, data = self._calls._to_add(due_time, args, kwargs)
        replace = self._calls._replace
        return self._aio.add_task(self._name, due_time, info, replace=replace, data=data)

    @_like_a_coroutine_function
    def remove(self, /, **key: object) -> Async[bool]:
        return self._aio.remove_task(self._name, self._calls.task_info(**key))

    @_like_a_coroutine_function
    def get(self, /, **key: object) -> Async[TaskRecord | None]:
        return self._aio.get_task(self._name, self._calls.task_info(**key))

    @_like_a_coroutine_function
    def move(self, due_time: DueTime, /, **key: object) -> Async[bool]:
        return self._aio.move_task(self._name, due_time, self._calls.task_info(**key))

    @_like_a_coroutine_function
    def adopt(self, old_name: str | None = None, *, failed: bool = False) -> Async[Adoption]:
        return self._aio._in_turn(self._calls.adopt, Kind.LONG_CHANGE)(old_name, failed=failed)


class TypedHandler(TypedCalls[Arguments], Generic[Arguments, Result]):
    """What `typed_handler` makes of a function. Calling it still calls the function."""

    __name__: str
    __qualname__: str

    def __init__(
        self,
        scheduler: Scheduler,
        name: str,
        key: str | Sequence[str],
        function: Callable[Arguments, Result],
        scope: Mapping[str, Any],
    ) -> None:
        """`scope` has the local names where the decorator stands, which annotations may use."""
        try:
            form = Form(parameters_of(function, scope), key)
        except InvalidValue as error:
            error.add_note(f"in typed handler {name!r}")
            raise
        update_wrapper(self, function, updated=())
        super().__init__(scheduler, name, form, replace=True, data={})
        self._function: Callable[..., Result] = function
        self._is_async = any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
        if self._is_async:
            _as_coroutine_function(self)

    def __call__(self, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        return self._function(*args, **kwargs)

    def __reduce__(self) -> str:
        """Like a function, it goes to a process pool by its name."""
        return self.__qualname__

    def __repr__(self) -> str:
        return f"<TypedHandler {self.name!r}>"

    def plain_handler(self) -> HandlerFunction:
        """What the worker calls."""
        function: Callable[..., Any] = self._function

        def run(info: str) -> object:
            return function(**self._read(info))

        async def run_async(info: str) -> object:
            return await function(**self._read(info))

        return run_async if self._is_async else run

    def _check_info(self, info: str) -> None:
        """For the library's calls that take an info."""
        if self._form.is_its_own(info):
            return
        key = ", ".join(f"{name}=..." for name in self._form.key_names)
        raise InvalidValue(
            f"{self.name!r} is a typed handler, and the info is not how it spells its key; use its "
            f"own calls, such as {self.name}.add(due_time, {key}) and {self.name}.remove({key})"
        )

    def _read(self, info: str) -> Values:
        try:
            key = self._form.read_key(info)
            if key is not None:
                return key | self._form.read_data(current_task().data)
        except InvalidValue as error:
            # This is retried, because in a rolling deploy a newer worker may be able to read it.
            raise InvalidValue(f"the task's arguments cannot be read: {error}") from None
        if is_tick(info):
            raise Abort(f"a schedule needs a plain handler, and {self.name!r} is a typed one")
        raise Abort(
            f"the info is not how typed handler {self.name!r} spells its key "
            f"({', '.join(self._form.key_names)}), so the task could not have been cancelled; "
            "call adopt(failed=True) on the handler, and then retry_failed()"
        )
