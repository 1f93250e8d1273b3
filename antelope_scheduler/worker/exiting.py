"""Draining the engines that are still running when the interpreter exits."""

import atexit
import concurrent.futures.thread  # noqa: F401  (its exit hook must be older than ours)
import threading
from contextlib import suppress
from functools import cache

from ..engine import Engine, drain_all

# Of all schedulers. Changed only by single set operations, so it needs no lock.
ENGINES: set[Engine] = set()


@cache
def install_hooks() -> None:
    atexit.register(_drain, ENGINES)
    # Executors refuse work before `atexit` begins, which would fail every handler that uses one.
    # This is the hook that closes them; the latest added runs first.
    with suppress(AttributeError, RuntimeError):
        threading._register_atexit(_drain_listeners_if_last)  # type: ignore[attr-defined]


def _drain_listeners_if_last() -> None:
    """The main thread has ended. The listeners go on only if another keeps the process alive."""
    if not any(map(_keeps_process_alive, threading.enumerate())):
        _drain({engine for engine in ENGINES.copy() if engine.is_listener})


def _keeps_process_alive(thread: threading.Thread) -> bool:
    module = str(getattr(getattr(thread, "_target", None) or thread, "__module__", ""))
    is_executors = module.startswith("concurrent.futures")
    return not (thread.daemon or is_executors or thread is threading.main_thread())


def _drain(engines: set[Engine]) -> None:
    leaving = {engine for engine in engines.copy() if not engine.loop.exiting}
    for engine in leaving:
        engine.loop.exiting = True
    drain_all(leaving, None)
