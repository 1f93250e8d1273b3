"""A worker that runs in the foreground."""

from collections.abc import Callable, Iterable

from ..clock import Duration
from ..engine import Engine
from ..engine.options import Options
from ..errors import InvalidType, SchedulerError
from ..scheduler import Scheduler, default_scheduler
from .signals import stopping_on_signals


class Worker:
    """Runs a scheduler's tasks and schedules. Making one starts nothing."""

    def __init__(
        self,
        scheduler: Scheduler | None = None,
        *,
        concurrency: float = Options.concurrency,
        poll_interval: Duration = Options.poll_interval,
        maintenance_interval: Duration = Options.maintenance_interval,
        drain_timeout: Duration = Options.drain_timeout,
        lease: Duration = Options.lease,
        handlers: Iterable[str] | None = None,
    ) -> None:
        if not isinstance(scheduler, Scheduler | None):
            raise InvalidType(f"scheduler {scheduler!r} is not a Scheduler; pass one, or None")
        self._fleet = (scheduler or default_scheduler).fleet
        self._options = Options(
            concurrency, poll_interval, maintenance_interval, drain_timeout, lease, handlers
        )
        self._engine: Engine | None = None
        self._running = self._stop_asked = False

    def run(self) -> None:
        """Work until `stop()`, or on the main thread until SIGTERM or SIGINT. Then drain."""
        self._in_foreground(lambda: self._supervise(self._fleet.start_worker(self._options)))

    def run_once(self) -> None:
        """Like `run`, but ends when the tasks that were due at its start have run."""
        self._in_foreground(lambda: self._fleet.run_due(self._options, supervise=self._supervise))

    def stop(self) -> None:
        """Make `run` drain and return. This call does not wait, so is safe from anywhere."""
        self._stop(at_once=False)

    def _stop(self, at_once: bool) -> None:
        self._stop_asked = True
        if engine := self._engine:
            engine.pump.stop(0 if at_once else engine.options.drain_timeout)

    def _in_foreground(self, work: Callable[[], object]) -> None:
        if self._running:
            raise SchedulerError(
                "this Worker is running already; make another, or raise concurrency"
            )
        self._running = True
        try:
            with stopping_on_signals(self._stop):
                work()
        finally:
            self._engine, self._running, self._stop_asked = None, False, False

    def _supervise(self, engine: Engine) -> None:
        self._engine = engine
        if self._stop_asked:
            self.stop()
        try:
            engine.join()
        except BaseException:  # from a signal handler of the application's
            engine.wait(engine.drain())
            raise
