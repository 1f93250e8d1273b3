"""What a sync or aio call on a single task returns, given what Redis has done."""

from collections.abc import Callable, Iterator
from itertools import repeat
from typing import Any

from ..admin import actions, inspection
from ..model import wire
from ..model.errors import InvalidValue
from ..model.handlers import Registry
from ..store import Store
from ..store.queue import Change, Changed
from ..store.steps import Outcome

Note = Callable[[Change, Changed], Any]  # `Supervisor.note`


def answers(
    store: Store, registry: Registry, note: Note, made: list[tuple[Change, Outcome]]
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


def _records(store: Store, made: list[tuple[Change, Outcome]]) -> Iterator[Any]:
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
