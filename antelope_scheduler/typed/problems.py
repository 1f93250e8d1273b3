"""Saying why arguments are not valid without quoting them, as errors reach logs and Redis."""

import traceback
from collections.abc import Container

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from ..model.errors import InvalidValue

_MOST_PROBLEMS = 5  # in one message
# Pydantic's own messages quote the input only through these parts of their context.
_QUOTING = frozenset({"error", "encoding_error", "tag", "tz_actual"})


def not_valid(error: Exception, field_names: Container[str]) -> InvalidValue:
    """The error to raise in place of one that pydantic or a validator has raised."""
    if not isinstance(error, ValidationError):
        function = traceback.extract_tb(error.__traceback__)[-1].name
        return InvalidValue(f"the validator {function} raised {type(error).__name__}")
    problems = [
        f"{_place(problem, field_names)}: {_rule(problem)}"
        for problem in error.errors(include_input=False)[:_MOST_PROBLEMS]
    ]
    return InvalidValue("; ".join(dict.fromkeys(problems)))


def _place(problem: ErrorDetails, field_names: Container[str]) -> str:
    """A step that is no field's name may be a dict's key or a union's tag."""
    steps = [str(step) if step in field_names else "*" for step in problem["loc"]]
    return ".".join(steps) or "the arguments"


def _rule(problem: ErrorDetails) -> str:
    if "url" in problem:  # Only pydantic's own errors have a page in its manual.
        if _QUOTING.isdisjoint(problem.get("ctx", ())):
            return problem["msg"]
        if problem["msg"].startswith("Input should be"):
            return problem["msg"].partition(",")[0]
    return f"Input was refused with {problem['type']}, whose message may quote it"


def not_kept(names: list[str]) -> InvalidValue:
    return InvalidValue(
        f"{', '.join(names)} would not come back from JSON as given, as happens with secrets, NaN, "
        "private attributes, subclasses and values whose type the annotation does not name; "
        "annotate the exact type, or pass an id and look the value up in the handler"
    )
