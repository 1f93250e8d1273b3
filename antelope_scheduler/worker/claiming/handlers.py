"""The handlers that a worker runs, kept up to date with what the application registers."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from ...model.handlers import Observer, Registered, Registry
from ...store import Store
from ...store.lanes import NO_VALUE, Visit
from ..options import Options
from ..task import Wrapped


@dataclass
class Handlers:
    """The dispatcher owns it. `observers` are the worker's own, beside the application's."""

    _store: Store
    _own_store: Store  # Its calls give up sooner.
    _registry: Registry
    _options: Options

    def __post_init__(self) -> None:
        self._registered = Registered()
        self._sync_only = False
        self.observers: list[Observer] = []  # They are added before the worker starts.
        self.by_name: dict[bytes, Wrapped] = {}  # It is replaced, and never changed.
        self.want_scores = False  # Any thread may set this, and none clears it.

    def refresh(self, *, sync_only: bool) -> bool:
        """Returns whether anything has changed."""
        registered = self._registry.snapshot()
        if registered is self._registered and sync_only == self._sync_only:
            return False
        self._registered, self._sync_only = registered, sync_only
        observers = (*registered.observers, *self.observers)
        self.by_name = {
            name: Wrapped.of(handler, registered.middleware, observers, self._own_store)
            for name, handler in self._options.chosen(registered).items()
            if not (sync_only and handler.is_async)
        }
        # Observers need every due time, and a coroutine must never wait for Redis to read one.
        if observers or any(handler.is_async for handler in self.by_name.values()):
            self.want_scores = True
        return True

    def read_scores(self, lease_id: bytes) -> dict[int, float]:
        """On a handler's thread. It is rare, because every later claim brings the scores along."""
        self.want_scores = True
        return self._store.views.due_times(lease_id)

    def report_foreign(self, names: Collection[bytes | None]) -> None:
        """Warn once of each name that a claim has passed for want of a handler."""
        said = self._store.foreign
        for name in names:
            if name is None:
                said.warn(name, "The queue holds due members that are not `handler:info`")
            elif name not in said:
                text = name.decode(errors="replace")
                if text not in self._registered.names:
                    said.warn(name, _FOREIGN, text[:100])

    def report_without_value(self, visits: Sequence[Visit]) -> None:
        """Warn once of each limit that has tasks in which its `by` finds no value."""
        for reason, _ in visits:
            if reason.endswith(NO_VALUE):
                name = reason.removeprefix(b"limit:").removesuffix(NO_VALUE).decode()
                self._store.foreign.warn(reason, _WITHOUT_VALUE, name)


_WITHOUT_VALUE = (
    "Limit %r has tasks whose info is no JSON object with a string or a number in the field that "
    "`by` names; they all share one allowance"
)
_FOREIGN = "Tasks are due for handler %r, which this process lacks; leaving them in place"
