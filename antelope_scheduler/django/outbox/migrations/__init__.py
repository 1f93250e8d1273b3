"""The outbox's one table."""
