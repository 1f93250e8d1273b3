"""Doing for connections around each attempt what Django does around each request."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

from asgiref.sync import SyncToAsync, ThreadSensitiveContext
from django.core.cache import caches
from django.core.cache.backends.redis import RedisCache
from django.db import connections

from ..model.logs import log
from ..worker.running.threads import JOB_SCOPES, note_job
from ..worker.runtime import current_worker
from ..worker.task import Task, current_task


@contextmanager
def fresh_connections(task: Task | None = None) -> Iterator[None]:
    """Around an attempt or, with no task, around a call of `to_thread` or of `on_failure`.

    A plain function gets both kinds of care, as it may return a coroutine.
    """
    this_thread = nullcontext() if task and task._handler.is_async else _on_this_thread()
    with this_thread, _on_a_thread_of_its_own():
        yield


JOB_SCOPES.append(fresh_connections)


@contextmanager
def _on_this_thread() -> Iterator[None]:
    # A transaction that is open already belongs to the caller of `run_tasks`, such as a test.
    # Django's `close_old_connections` would end it.
    callers = []
    for connection in connections.all(initialized_only=True):
        if _is_in_a_transaction(connection):
            callers.append(connection)
        else:
            _refresh(connection)
    try:
        yield
    finally:
        for connection in connections.all(initialized_only=True):
            if connection not in callers:
                _refresh(connection)


def _is_in_a_transaction(connection: Any) -> bool:
    if connection.connection is None:
        return False
    is_manual = connection.autocommit != connection.settings_dict["AUTOCOMMIT"]
    return bool(connection.in_atomic_block or is_manual)


def _refresh(connection: Any) -> None:
    connection.queries_log.clear()
    try:
        connection.close_if_unusable_or_obsolete()
    except Exception:
        # Tidying up must not fail a task, or repeat one that has succeeded. pytest-django raises
        # here in each test that has no access to the database.
        log.debug("Could not check database connection %r", connection.alias, exc_info=True)


@contextmanager
def _on_a_thread_of_its_own() -> Iterator[None]:
    """Give a coroutine's queries their own thread and connections, as ASGI does for a request.

    Otherwise all coroutines would share one connection, which nobody would ever check or close.
    This is `async with ThreadSensitiveContext()`, spelled out because middleware cannot await.
    Under `async_to_sync`, as in an async test, asgiref still prefers the thread that called it.
    """
    context = ThreadSensitiveContext()
    SyncToAsync.thread_sensitive_context.set(context)  # This ends with the attempt's context.
    try:
        yield
    finally:
        # asgiref starts the thread only when the coroutine first needs it.
        if thread := SyncToAsync.context_to_thread_executor.pop(context, None):
            with suppress(RuntimeError):  # Python is exiting, which closes them too.
                # This comes after any query that a cancellation has left running.
                note_job(thread.submit(connections.close_all))
            thread.shutdown(wait=False)


def follow_insensitive_calls() -> None:
    """Give an attempt's `sync_to_async(thread_sensitive=False)` the worker's threads.

    asgiref would use the loop's default executor. On the application's loop that is not ours, so a
    cancelled attempt could not wait for the call. asgiref has no hook for this but the attribute.
    """

    def choose(call: Any) -> Any:
        given, worker, task = vars(call)["_executor"], current_worker(), current_task()
        if given is None and worker and worker.loop.is_current() and task._batch.is_running(task):
            return worker.loop.executor
        return given

    def keep(call: Any, given: Any) -> None:
        vars(call)["_executor"] = given

    SyncToAsync._executor = property(choose, keep)  # type: ignore[assignment]


def share_redis_caches() -> None:
    """Django makes a cache object for each context, so each attempt would get a new pool.

    A `RedisCache` is safe on any thread, so all attempts can use the first one that was made.
    """
    create, shared = caches.create_connection, dict[str, Any]()

    def create_or_share(alias: str) -> Any:
        backend = create(alias)
        if not (isinstance(backend, RedisCache) and current_task()):
            return backend
        if "pool_class" not in backend._options:  # The usual pool fails a call when it is full.
            backend._options = backend._options | {"max_connections": 2**31}
        return shared.setdefault(repr(caches.settings[alias]), backend)

    caches.create_connection = create_or_share
