"""Giving claimed tasks a slot, and calling their handlers."""
