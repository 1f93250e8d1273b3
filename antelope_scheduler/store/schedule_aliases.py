"""Keeping the record of a schedule such as `report/{acme}` in the queue's slot.

Redis Enterprise can hash a key by its last braces, where Redis takes the first. So a name with a
`}` gets an alias that has no braces, which stands for it in the record's key.

Such schedules have their own index of due times, which is part of the stored format.

Version 2 of the keys had the record under the plain name. It moves from there only if the server
refuses to use it together with the queue's other keys.
"""

from collections.abc import Iterable

from .connection.link import Link
from .keys import Keys

# UTF-8 never has these two bytes, so no alias is the name of another schedule.
_HIDE_BRACES = bytes.maketrans(b"{}", b"\xfe\xff")


def alias_of(name: bytes) -> bytes:
    """Most names are their own alias."""
    return name.translate(_HIDE_BRACES) if b"}" in name else name


def move_to_aliases(link: Link, keys: Keys, names: Iterable[bytes]) -> bool:
    """Move records from their plain names. Returns whether there were any.

    No transaction can span the two keys. None is needed, as nobody can change the old one either.
    """
    moved = False
    for name in names:
        if alias_of(name) != name and (record := link.call("GET", keys.schedule(name))):
            link.call("SET", keys.schedule(alias_of(name)), record, "NX")
            link.call("DEL", keys.schedule(name))
            moved = True
    return moved
