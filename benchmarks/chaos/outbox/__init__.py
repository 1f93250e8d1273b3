"""The outbox, under a small Django site on PostgreSQL."""
