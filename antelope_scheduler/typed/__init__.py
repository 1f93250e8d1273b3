"""Handlers that take typed arguments in place of an info. Needs the `typed` extra.

Make one with `typed_handler`. The names here are for annotations.
"""

from ..model.errors import needs_extra

with needs_extra("typed", "pydantic"):
    from .adoption import Adoption, LeftTask
    from .handler import AsyncTypedCalls, TypedCalls, TypedHandler

__all__ = ["Adoption", "AsyncTypedCalls", "LeftTask", "TypedCalls", "TypedHandler"]
