"""The steps of `forget` that are no removal of a task."""

from collections.abc import Callable, Container, Iterator
from functools import partial

from ...model.wire import Entry
from .. import tracebacks
from ..connection.link import Link
from ..keys import Keys
from ..paging import hash_pages
from ..scripts import Command

_DATA_PAGE = 100  # Each may be a mebibyte.

# Given a text, returns it as it is to be kept.
Censor = Callable[[bytes], bytes]


class Erasure:
    def __init__(self, link: Link, keys: Keys) -> None:
        self._link = link
        self._keys = keys

    def data(self) -> Iterator[dict[bytes, bytes]]:
        """Pages of tasks with their data. That includes what a removal by Node has left behind."""
        return hash_pages(self._link, self._keys.data, _DATA_PAGE)

    def delete_entries(self, key: bytes, entries: list[bytes]) -> int:
        """From any sorted set."""
        return int(self._link.call("ZREM", key, *entries)) if entries else 0

    def replace_entry(self, key: bytes, old: Entry, new: bytes) -> None:
        """The old one goes first, as a Redis that is full refuses the new one."""
        if self.delete_entries(key, [old[1]]):
            self._link.send([("ZADD", key, old[0], new)])

    def censor_errors(self, censor: Censor, ignored: Container[bytes], *, dry_run: bool) -> int:
        """Rewrite stored errors in place, so that they keep their digests. Returns how many.

        The errors of the tasks with the `ignored` digests are not counted.
        """
        keys, shared, count = self._keys, set[bytes](), 0
        rewrite = partial(tracebacks.censor_shared, censor)
        for page in hash_pages(self._link, keys.tracebacks):
            # A field that ends in `#` has the number of errors that share a traceback.
            digests = [
                d for d, text in page.items() if not d.endswith(b"#") and rewrite(text) != text
            ]
            shared.update(digests)
            if digests and not dry_run:
                self._rewrite(keys.tracebacks, digests, rewrite)
        rewrite = partial(tracebacks.censor_own, censor)
        for page in hash_pages(self._link, keys.errors):
            own = [field for field, stored in page.items() if rewrite(stored) != stored]
            sharing = [
                field
                for field, stored in page.items()
                if tracebacks.shared_digest(stored) in shared
            ]
            count += sum(field.partition(b":")[0] not in ignored for field in {*own, *sharing})
            if own and not dry_run:
                self._rewrite(keys.errors, own, rewrite)
        return count

    def _rewrite(self, key: bytes, fields: list[bytes], rewrite: Censor) -> None:
        def decide(texts: list[bytes | None]) -> list[Command]:
            pairs = zip(fields, texts, strict=True)
            return [("HSET", key, field, rewrite(text)) for field, text in pairs if text]

        self._link.transact(("HMGET", key, *fields), decide)
