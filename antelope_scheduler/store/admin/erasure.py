"""The steps of `forget` that are no removal of a task."""

from collections.abc import Callable, Container, Iterator
from functools import partial

from ...model.wire import Entry
from ..connection.link import Link
from ..keys import Keys
from ..paging import Reader, hash_pages
from ..scripts import Command
from ..tracebacks import censor_own, censor_shared, shared_digest

_DATA_PAGE = 100  # Each may be a mebibyte.

# Given a text, returns it as it is to be kept.
Censor = Callable[[bytes], bytes]


class Erasure:
    """With `dry_run`, each step only tells what it would change."""

    def __init__(self, link: Link, keys: Keys, reader: Reader, *, dry_run: bool) -> None:
        self._link = link
        self._keys = keys
        self._reader = reader
        self._dry_run = dry_run

    def data(self) -> Iterator[dict[bytes, bytes]]:
        """Pages of tasks with their data. That includes what a removal by Node has left behind."""
        return hash_pages(self._link, self._keys.data, _DATA_PAGE)

    def delete(self, key: bytes, is_theirs: Callable[[Entry], bool]) -> list[bytes]:
        """Delete their entries from a sorted set. Returns the first line of each."""
        headers = []
        for page in self._reader.pages(key):
            theirs = [entry[1] for entry in page.entries if is_theirs(entry)]
            headers += [member.partition(b"\n")[0] for member in theirs]
            if theirs and not self._dry_run:
                self._link.call("ZREM", key, *theirs)
        return headers

    def replace(self, key: bytes, old: Entry, new: bytes | None) -> None:
        """The old entry goes first, as a Redis that is full refuses the new one."""
        if not self._dry_run and self._link.call("ZREM", key, old[1]) and new:
            self._link.send([("ZADD", key, old[0], new)])

    def censor_errors(self, censor: Censor, ignored: Container[bytes]) -> int:
        """Rewrite stored errors in place, so that they keep their digests. Returns how many.

        The errors of the tasks with the `ignored` digests are not counted.
        """
        keys, shared, count = self._keys, set[bytes](), 0
        for page in hash_pages(self._link, keys.tracebacks):
            # A field that ends in `#` has the number of errors that share a traceback.
            texts = {digest: text for digest, text in page.items() if not digest.endswith(b"#")}
            shared |= self._rewrite(keys.tracebacks, texts, partial(censor_shared, censor))
        for page in hash_pages(self._link, keys.errors):
            fields = self._rewrite(keys.errors, page, partial(censor_own, censor))
            fields.update(each for each, stored in page.items() if shared_digest(stored) in shared)
            count += sum(field.partition(b":")[0] not in ignored for field in fields)
        return count

    def _rewrite(self, key: bytes, page: dict[bytes, bytes], rewrite: Censor) -> set[bytes]:
        """Returns those fields of a hash that change."""
        fields = [field for field, text in page.items() if rewrite(text) != text]

        def decide(texts: list[bytes | None]) -> list[Command]:
            pairs = zip(fields, texts, strict=True)
            return [("HSET", key, field, rewrite(text)) for field, text in pairs if text]

        if fields and not self._dry_run:
            self._link.transact(("HMGET", key, *fields), decide)
        return set(fields)
