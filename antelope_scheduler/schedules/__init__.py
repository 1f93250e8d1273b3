"""Durable cron."""
