"""What a worker runs, in the form that claims read; see handlers.lua."""

import json
import math
from collections import defaultdict
from collections.abc import Mapping

from ..model import wire
from ..model.limits import Limit


def handler_table(limits: Mapping[bytes, Limit | None]) -> str:
    """`limits` has each handler's name, with its limit if it has one."""
    fields: dict[str, str] = {}
    handlers_under: defaultdict[Limit, list[bytes]] = defaultdict(list)
    for name, limit in sorted(limits.items()):
        fields[f"handler:{name.decode()}"] = f"limit:{limit.name}" if limit else ""
        if limit:
            handlers_under[limit].append(name)
    for limit, names in handlers_under.items():
        group = wire.digest(b":".join(names)).decode()  # see turns.lua
        numbers = f"{limit.concurrency or 0} {limit.rate or 0} {math.ceil(limit.window * 1000)}"
        fields[f"limit:{limit.name}"] = f"{numbers} {group}"
        if limit.by:
            fields[f"by:limit:{limit.name}"] = limit.by
    return json.dumps(fields, ensure_ascii=False)
