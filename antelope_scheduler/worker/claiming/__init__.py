"""Taking tasks from Redis, and keeping their leases."""
