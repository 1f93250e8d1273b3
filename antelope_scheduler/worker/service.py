"""A background thread that repeats one step, and outlives its failures."""

import threading
from abc import ABC, abstractmethod

from ..clock import monotonic
from ..logs import Outage
from ..store import Store

_LONGEST_SLEEP = 60


class Service(ABC):
    def __init__(self, store: Store, name: str, activity: str) -> None:
        self.name = name
        self._store = store
        self._outage = Outage(activity)
        self._thread = threading.Thread(target=self._run, name=f"antelope-{name}", daemon=True)
        self._wake = threading.Event()
        self._stopped = False
        self._expected_at = monotonic()

    @abstractmethod
    def _step(self) -> float:
        """Returns the seconds until the next step."""

    @abstractmethod
    def _close(self) -> None: ...

    def start(self) -> None:
        self._thread.start()

    def refresh(self) -> None:
        self._wake.set()

    def stop(self) -> None:
        self._stopped = True
        self._wake.set()

    def join(self, timeout: float) -> None:
        self._thread.join(timeout)

    def stalled_for(self) -> float:
        """How overdue its next step is. Waiting for Redis is no stall."""
        return self._store.link.stall(self._thread, self._expected_at)

    def _run(self) -> None:
        try:
            while not self._stopped:
                try:
                    pause = min(self._step(), _LONGEST_SLEEP)
                    self._outage.over()
                except Exception as error:
                    pause = 0 if self._stopped else self._outage.failed(error)
                self._expected_at = monotonic() + max(0, pause)
                if pause > 0 and self._wake.wait(pause):
                    self._wake.clear()
        finally:
            self._close()
