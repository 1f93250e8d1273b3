"""What a worker does beside claiming and running tasks."""
