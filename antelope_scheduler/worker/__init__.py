"""What surrounds an engine: its background threads, and how it is started and stopped."""
