"""A limit on a handler's attempts, across all workers."""

import re
from dataclasses import KW_ONLY, dataclass

from . import clock, wire
from .clock import Duration
from .errors import InvalidValue

# Seconds after its claim within which a task starts, or else goes back. A start counts towards a
# rate for this much longer than `per`, so the rate holds for the real starts too.
START_WITHIN = 0.04
_MOST = 10**12


@dataclass(frozen=True)
class Limit:
    """At most `concurrency` attempts run at once, and at most `rate` start in any `per` seconds.

    Handlers whose limits have the same name share them. By default the name is the handler's.
    With `by`, each value of that field in the tasks' JSON infos has such an allowance of its own.
    """

    name: str | None = None
    _: KW_ONLY
    concurrency: int | None = None
    rate: int | None = None
    per: Duration = 1
    by: str | None = None

    def __post_init__(self) -> None:
        if self.name is not None and b"\0" in wire.encode("limit name", self.name):
            raise InvalidValue(f"limit name {self.name!r} holds a NUL; choose another name")
        if self.by is not None and not re.fullmatch(rb'[^"\\\0-\x1f]+', wire.encode("by", self.by)):
            raise InvalidValue(
                f"by {self.by!r} is empty, or holds a quote, a backslash or a control character; "
                "name one top-level field of the tasks' JSON infos, such as 'tenant'"
            )
        if self.concurrency is None and self.rate is None:
            raise InvalidValue(
                "a Limit with neither number limits nothing; pass concurrency=, rate= or both"
            )
        for name, fix in (
            ("concurrency", "to stop a handler, use pause()"),
            ("rate", "for fewer than one a second, raise per"),
        ):
            if (number := getattr(self, name)) is not None:
                object.__setattr__(self, name, _whole(name, number, fix))
        object.__setattr__(self, "per", clock.seconds("per", self.per, allow_zero=False))
        if self.rate is None and self.per != 1:
            raise InvalidValue(f"per {self.per!r} means nothing without a rate; pass rate= too")

    @property
    def window(self) -> float:
        """The seconds for which a start counts."""
        return clock.seconds("per", self.per) + START_WITHIN


def _whole(name: str, number: float, fix: str) -> int:
    if not (clock.is_number(number) and 1 <= number <= _MOST and number % 1 == 0):
        raise InvalidValue(
            f"{name} {number!r} is not allowed; pass a whole number from 1 to 10**12 ({fix})"
        )
    return int(number)
