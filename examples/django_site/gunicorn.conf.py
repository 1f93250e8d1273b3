"""Threads do not survive a fork, so each gunicorn worker starts a listener of its own."""

import antelope_scheduler as scheduler

workers = 2
graceful_timeout = 40  # above the listener's drain_timeout


def post_worker_init(worker):
    scheduler.enable_listener()


def worker_exit(server, worker):
    scheduler.shutdown()
