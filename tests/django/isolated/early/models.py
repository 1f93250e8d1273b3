"""This is imported before the scheduler's app is ready."""

import os

import antelope_scheduler as scheduler

if os.environ.get("ADDS_AT_START"):
    scheduler.declare_handler("plain")
    scheduler.add_task("plain", 0, "from models.py")
