"""How other threads, and signal handlers, wake the dispatcher."""

from contextlib import suppress
from enum import Enum, auto
from queue import Empty, SimpleQueue

from .batch import Batch


class Look(Enum):
    FOR_NEW_TASKS = auto()
    EVERYWHERE = auto()  # What the worker knows about the queue may be wrong.


Reasons = tuple[bytes, ...]  # These reasons for holding tasks back may have gone.
# A batch comes when it has new outcomes. None only wakes the dispatcher, to see what has changed.
Message = Batch | Look | Reasons | None


class Inbox:
    def __init__(self) -> None:
        self._queue: SimpleQueue[Message] = SimpleQueue()

    def tell(self, message: Message = None) -> None:
        """Safe in any thread, and in a signal handler."""
        self._queue.put(message)

    def look(self) -> None:
        self.tell(Look.FOR_NEW_TASKS)

    def wait(self, seconds: float) -> list[Message]:
        """For the dispatcher. Returns each message once, however often it came."""
        told = []
        # Even a wait of no length lets a slot take the GIL, and the next claim would go out late.
        if seconds > 0:
            with suppress(Empty):
                told.append(self._queue.get(timeout=seconds))
        while not self._queue.empty():
            told.append(self._queue.get())
        return list(dict.fromkeys(told))
