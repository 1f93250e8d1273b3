"""Tasks that commit with the database. Add "antelope_scheduler.django.outbox" to INSTALLED_APPS."""

from .transaction import atomic

__all__ = ["atomic"]
