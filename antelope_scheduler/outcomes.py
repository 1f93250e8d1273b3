"""How an attempt can end."""

from dataclasses import dataclass
from typing import ClassVar


@dataclass(frozen=True)
class Done:
    label: ClassVar[str] = "done"


@dataclass(frozen=True)
class Retry:
    label: ClassVar[str] = "retry"
    number: int
    due: float


@dataclass(frozen=True)
class Failed:
    label: ClassVar[str] = "failed"
    attempts: int
    at: float
    error: str


@dataclass(frozen=True)
class HandedBack:
    """The task goes back as it was, with no retry spent."""

    label: ClassVar[str] = "handed_back"


Outcome = Done | Retry | Failed | HandedBack

DONE = Done()
HANDED_BACK = HandedBack()
