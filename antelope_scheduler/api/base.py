"""What the calls of one scheduler share: its settings and its parts, and how long each lasts."""

import atexit
import threading
from collections.abc import Callable, Iterator, Sequence
from itertools import repeat
from typing import Any, TypedDict, Unpack
from weakref import WeakSet

from ..admin import actions, inspection
from ..admin.removal import Note
from ..model import clock, forks, wire
from ..model.clock import Duration
from ..model.errors import InvalidValue, SchedulerError
from ..model.handlers import Handler, Registry
from ..model.outbox import Outbox, Subject, Transaction, open_transaction, refuse_in_transaction
from ..schedules.control import Control, ScheduleChange
from ..schedules.timetable import Timetable
from ..store import Store
from ..store.connection.link import Meanwhile
from ..store.connection.pools import Client
from ..store.connection.private_server import PrivateServer
from ..store.connection.settings import KEEP, Folder, Settings
from ..store.queue import Change, Changed
from ..store.steps import StepResult
from ..worker.batch import withdraw
from ..worker.options import check_keywords
from ..worker.supervisor import Supervisor
from . import inheritance
from .courier import Courier

_SCHEDULERS: "WeakSet[Base]" = WeakSet()


class ConnectionOptions(TypedDict, total=False):
    """The keywords of `configure` and `Scheduler`. `Settings` has their defaults and checks."""

    client: Client | None
    key: str
    channel: str | None
    atomic_claim: bool
    max_failed: int | None
    history: int
    embedded: Folder | None


class Base:
    """A `Scheduler` with none of its calls but `configure`."""

    def __init__(self, url: str | None = None, **options: Unpack[ConnectionOptions]) -> None:
        check_keywords(options, ConnectionOptions, "an argument of configure")
        self._settings = Settings(url, **options)
        # This guards `_settings` and the two below, which follow it. It is reentrant, as a signal
        # handler may call `shutdown`.
        self._lock = threading.RLock()
        self._opened: Store | None = None
        self._server: PrivateServer | None = None
        self._override: Callable[[Settings], Settings] = lambda settings: settings  # for tests
        # A framework keeps its tests off the real queue with these two.
        self._confine: Callable[[Settings], Settings] = lambda settings: settings
        self._before_use: Callable[[], None] = lambda: None
        self._registry = Registry()
        self._timetable = Timetable()
        self._outbox: Outbox | None = None
        self._workers = Supervisor(
            lambda: self._store, self._registry, self._timetable, lambda: self._outbox
        )
        self._schedules = Control(
            self._timetable,
            lambda: self._store,
            self._registry,
            lambda: self._settings.atomic_claim,
            actions.record,
        )
        self._courier = Courier(self._apply_first)
        _SCHEDULERS.add(self)

    def configure(self, url: str | None = KEEP, **options: Unpack[ConnectionOptions]) -> None:
        """Choose the server and the queue, without connecting. What is left out stays as it is."""
        check_keywords(options, ConnectionOptions, "an argument of configure")
        self._use(self._settings.changed(url=url, **options))

    def _use(self, settings: Settings) -> None:
        forks.notice()
        settings = self._confine(self._override(settings))
        for handler in self._registry.snapshot().handlers.values():
            check_limit(handler, settings)
        with self._lock:
            if not self._supervisor.is_listening():
                self._close()
                if settings.embedded != self._settings.embedded:
                    self._leave_server()
                    self._server = None
                self._settings, self._opened = settings, None
            elif settings != self._settings:
                raise SchedulerError(
                    "cannot configure while a listener or Worker is running; call shutdown() first"
                )

    @property
    def _store(self) -> Store:
        """Made on first use, so that REDIS_URL may be set after the import."""
        forks.notice()
        self._before_use()
        if (store := self._opened) is None:
            with self._lock:
                if (store := self._opened) is None:
                    self._settings = self._settings.changed(**inheritance.inherited(self))
                    store = self._opened = Store(self._with_server().for_store())
        return store

    def _with_server(self) -> Settings:
        """The settings, with the URL of the embedded server in place of its folder."""
        if self._settings.embedded is None:
            return self._settings
        self._server = self._server or PrivateServer(self._settings.embedded)
        return self._settings.changed(url=self._server.url)

    def _leave_server(self) -> None:
        """A task that is still running needs the server, which then stays until we exit."""
        if self._server and not self._workers.running():
            self._server.close()
            self._server = self._opened = None

    @property
    def _supervisor(self) -> Supervisor:
        """A forked child must not take its parent's workers for its own."""
        forks.notice()
        return self._workers

    def _apply(self, change: Change, meanwhile: Meanwhile = None) -> list[bool]:
        if transaction := open_transaction(change.tasks):
            return [self._write(transaction, change)] * len(change.tasks)
        answers = self._apply_first([change], meanwhile)
        if isinstance(answers[0], Exception):
            raise answers[0]
        return answers

    def _apply_first(self, changes: list[Change], meanwhile: Meanwhile = None) -> list[Any]:
        """The answers or errors of the first few tasks. A single change is answered whole."""
        store = self._store
        if len(changes) == 1 and changes[0].step == "add":  # The rest would slow it by a twentieth.
            return self._workers.note(changes[0], store.apply(changes[0], meanwhile))
        try:
            if self._outbox and any(change.step == "remove" for change in changes):
                self._outbox.deliver()
        except SchedulerError as error:  # The database is down, which only removals need.
            outcomes: Sequence[StepResult] = [
                error if each.step == "remove" else store.apply_first([each], withdraw)[0]
                for each in changes
            ]
        else:
            outcomes = store.apply_first(changes, withdraw)
        made = [*zip(changes, outcomes, strict=False)]
        return _answers(store, self._registry, self._workers.note, made)

    def _write(self, transaction: Transaction, change: Change | ScheduleChange) -> bool:
        """Make it a row. Returns what the public call is to return."""
        transaction.write(self, change._replace(by=actions.actor(self._settings.history)))
        return True

    def _before_removal(self, subject: Subject = None) -> None:
        """An add that has committed, but has yet to be delivered, would undo the removal."""
        refuse_in_transaction("removing by a filter", subject)
        if self._outbox:
            self._outbox.deliver()

    def _begin_shutdown(self, timeout: Duration | None = None) -> Callable[[], bool]:
        seconds = None if timeout is None else clock.seconds("timeout", timeout)
        wait = self._supervisor.begin_shutdown(seconds)

        def finish() -> bool:
            in_time = wait()
            self._courier.finish()
            self._close()
            with self._lock:
                self._leave_server()
            return in_time

        return finish

    def _close(self) -> None:
        if store := self._opened:
            store.close()

    def _after_fork(self) -> None:
        self._lock, self._opened = threading.RLock(), None
        self._registry.after_fork()
        self._workers.after_fork()
        self._courier.after_fork()


def _answers(
    store: Store, registry: Registry, note: Note, made: list[tuple[Change, StepResult]]
) -> list[Any]:
    """For each task of these changes, its answer or its error. None of them spoils another's."""
    changed = [(change, outcome) for change, outcome in made if isinstance(outcome, Changed)]
    # This process's workers hear first, before any more round trips.
    took_effect = iter([note(*each) for each in changed])
    actions.record_changes(store, changed)
    records, all_answers = _records(store, made), list[Any]()
    for change, outcome in made:
        if isinstance(outcome, Exception):
            all_answers += [outcome] * len(change.tasks)
        elif isinstance(outcome, list):
            all_answers += (next(records) for _ in outcome)
        elif change.step == "add":
            all_answers += next(took_effect)
        else:
            for at, is_done in enumerate(next(took_effect)):
                all_answers.append(is_done or _slip(store, registry, change, outcome, at) or False)
    return all_answers


def _records(store: Store, made: list[tuple[Change, StepResult]]) -> Iterator[Any]:
    """Those of all the reads, whose errors then share their round trips."""
    found = [
        (task, state)
        for change, outcome in made
        if isinstance(outcome, list)
        for (_, task), state in zip(change.tasks, outcome, strict=False)
    ]
    try:
        yield from inspection.first_records(store, found)
    except Exception as error:
        yield from repeat(error)


def _slip(
    store: Store, registry: Registry, change: Change, changed: Changed, at: int
) -> InvalidValue | None:
    """A removal or move that finds nothing, under an info that its handler cannot take."""
    task = change.tasks[at][1]
    name, _, info = wire.to_text(task).partition(":")
    try:
        registry.check_info(name, info)
    except InvalidValue as error:
        if at in changed.failed or any(claimed.position == at for claimed in changed.claimed):
            return None
        return None if change.step == "move" and store.queue.alive([task])[0] else error
    return None


def check_limit(handler: Handler, settings: Settings) -> None:
    if handler.limit and not settings.atomic_claim:
        raise InvalidValue(
            f"handler {handler.name!r} has a Limit, which plain mode cannot keep without Lua; "
            "leave atomic_claim on, or take the limit off"
        )


def _after_fork() -> None:
    for scheduler in _SCHEDULERS:
        scheduler._after_fork()


forks.in_child(_after_fork)


# One hook serves them all, because `atexit` keeps a slot for every hook that it has ever had.
@atexit.register
def _finish_aio_calls() -> None:
    for scheduler in list(_SCHEDULERS):
        scheduler._courier.finish()
