"""The event loop on which a worker's coroutines run: its own, or the application's."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress

from ...model.clock import monotonic
from ...model.errors import SchedulerError
from ...model.logs import log
from .threads import Pool, PoolExecutor

_WATCH = "antelope-watch"

GREENLETS = (
    "an event loop can have no thread of its own once gevent or eventlet has patched `threading`; "
    "use a plain function that returns no awaitable, or run it in a worker that is not patched"
)

Host = asyncio.AbstractEventLoop | None  # It is the application's loop, if they are to run there.


class Loop:
    """With no `host`, it starts a loop of its own on a thread, when one is first needed."""

    def __init__(self, host: Host, concurrency: int) -> None:
        self.host = host
        self._loop = host
        self._lock = threading.Lock()  # It guards the start of `_thread`.
        self._thread: threading.Thread | None = None
        self._helpers = Pool("antelope-to-thread", max(32, concurrency))
        self.executor = PoolExecutor(self._helpers)  # It is the default of our own loop.
        self._watch: asyncio.Task[None] | None = None
        self.exiting = False  # The interpreter is going down.
        self._released = False
        self._probed_at: float | None = None

    def call_soon(self, callback: Callable[..., object], *arguments: object) -> None:
        """From any thread. Does nothing once the loop is closed."""
        loop = self._loop or self._start()
        with suppress(RuntimeError):
            loop.call_soon_threadsafe(callback, *arguments)

    def submit(self, work: Callable[[], Awaitable[object]]) -> Future[BaseException | None]:
        """From another thread: await `work()` in a copy of its context. The result is any error."""

        async def catching() -> BaseException | None:
            try:
                await work()
            except BaseException as error:  # Even SystemExit is caught, or it would stop the loop.
                return error
            return None

        loop = self._loop or self._start()
        return asyncio.run_coroutine_threadsafe(catching(), loop)

    def is_current(self) -> bool:
        return self._loop is not None and self._loop is running_loop()

    def on_end(self, callback: Callable[[], object]) -> None:
        """Call back when the host cancels all of its tasks, as `asyncio.run` does at its end."""

        def watch() -> None:
            self._watch = asyncio.create_task(_forever(), name=_WATCH)
            self._watch.add_done_callback(lambda _: callback())

        if self.host:
            self.call_soon(watch)

    @property
    def ending(self) -> bool:
        """Whether the application is going down, so that a failure is not the task's fault."""
        return self.exiting or self.closed or bool(self._watch and self._watch.cancelling())

    @property
    def closed(self) -> bool:
        """Whether the host will never run again."""
        if self.host is None:
            return False
        return self.host.is_closed() or (self.exiting and not self.host.is_running())

    def unresponsive_for(self) -> float:
        """How long ago the loop was given a callback that it has not run yet."""
        probed_at = self._probed_at
        if probed_at is not None:
            return monotonic() - probed_at
        if self._loop:
            self._probed_at = monotonic()
            self.call_soon(setattr, self, "_probed_at", None)
        return 0

    def release(self, timeout: float) -> None:
        """Stop watching the host, or end our own loop. Then end the threads of `executor`."""
        if self.host:
            self.call_soon(lambda: self._watch and self._watch.cancel())
        elif self._thread and self._loop:
            self.call_soon(self._stop)
            self._thread.join(timeout)
        self._helpers.close(timeout)

    def _stop(self) -> None:
        self._released = True
        asyncio.get_running_loop().stop()

    def _start(self) -> asyncio.AbstractEventLoop:
        if threads_are_greenlets():
            raise SchedulerError(GREENLETS)
        with self._lock:
            if self._loop is None:
                loop = asyncio.new_event_loop()
                loop.set_default_executor(self.executor)
                thread = threading.Thread(
                    target=self._run, args=(loop,), name="antelope-loop", daemon=True
                )
                thread.start()
                self._thread, self._loop = thread, loop
            return self._loop

    def _run(self, loop: asyncio.AbstractEventLoop) -> None:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:  # Its exit cancels what is left.
            asyncio.set_event_loop(runner.get_loop())
            while not self._released:
                try:
                    loop.run_forever()
                except (SystemExit, KeyboardInterrupt):  # asyncio lets these two stop a loop.
                    log.exception("A task started by a handler tried to exit")


def threads_are_greenlets() -> bool:
    """Greenlets share one real thread, so all of them would seem to be inside our event loop."""
    return threading.get_ident.__module__ != "_thread"


def running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


async def watches_ended() -> None:
    """On a host: let the tasks of released loops end, so that the host can close with none left."""
    await asyncio.sleep(0)  # Their cancellation is queued already.
    if ending := [t for t in asyncio.all_tasks() if t.get_name() == _WATCH and t.cancelling()]:
        await asyncio.wait(ending)


async def _forever() -> None:
    await asyncio.Event().wait()
