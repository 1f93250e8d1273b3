"""Open the web page on a busy queue, which lives on a server of its own until Ctrl-C.

Arguments go to the `dashboard` command, as in `--port 9000`.
"""

import json
import logging
import random
import shutil
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from antelope_scheduler import Limit, Schedule, Scheduler, acting_as, stringify
from antelope_scheduler.cli import main
from antelope_scheduler.embedded import private_server

dice = random.Random(1)
mail_is_down = threading.Event()

SCHEDULES = [
    ("sync-exchange-rates", "*/5 * * * *", "sync-rates", "UTC", None),
    ("sync-stock", "20 * * * *", "sync-rates", "UTC", {"source": "stock.example.com"}),
    ("monthly-invoices", "0 6 1 * *", "build-report", "Europe/Berlin", {"kind": "invoices"}),
    ("digest-4711", "30 8 * * MON-FRI", "build-report", "America/New_York", {"customer": 4711}),
    ("digest-5230", "0 18 * * FRI", "build-report", "Asia/Tokyo", {"customer": 5230}),
]


def renew(info: str) -> None:
    if json.loads(info)["customer"] % 40 == 0:
        raise KeyError("tax_region")


def remind(info: str) -> None:
    if mail_is_down.is_set():
        raise TimeoutError("mail.example.com did not answer within 10 s")


def deliver(info: str) -> None:
    event = json.loads(info)["event"]
    if event % 3 == 0:
        answer = "410 Gone" if event % 60 == 0 else "503 Service Unavailable"
        raise ConnectionError(f"hooks.example.com answered {answer}")


def task(handler: str, seconds: float, **fields: object) -> tuple[str, timedelta, str]:
    return handler, timedelta(seconds=seconds), stringify(fields)


def customers(count: int) -> list[int]:
    return dice.sample(range(5000, 20_000), count)


def have_an_incident(queue: Scheduler) -> None:
    queue.set_handler("renew-subscription", renew, retries=0)
    queue.set_handler("send-reminder", remind, retries=0)
    queue.set_handler("deliver-webhook", deliver, retries=0)
    queue.add_tasks(task("renew-subscription", 0, customer=n) for n in [4711, *customers(500)])
    queue.add_tasks(task("deliver-webhook", 0, customer=n, event=n) for n in customers(300))
    queue.run_tasks()
    mail_is_down.set()
    queue.add_tasks(
        task("send-reminder", 0, customer=n, about="invoice") for n in [4711, *customers(213)]
    )
    queue.run_tasks()
    mail_is_down.clear()


def book_the_future(queue: Scheduler) -> None:
    day = 86_400
    for handler, count, days, fields in [
        ("renew-subscription", 5200, 14, {}),
        ("send-reminder", 3100, 3, {"about": "trial"}),
        ("send-reminder", 420, 0.05, {"about": "cart"}),
        ("export-csv", 12, 2, {}),
    ]:
        queue.declare_handler(handler)
        queue.add_tasks(
            task(handler, dice.uniform(0, days * day), customer=n, **fields)
            for n in customers(count)
        )
    queue.add_task(
        *task("renew-subscription", 12 * day, customer=4711), data={"plan": "pro", "cents": 990}
    )
    queue.add_task(*task("send-reminder", 9 * day, customer=4711, about="renewal"))
    queue.add_task(*task("send-reminder", 2 * day, customer=4711, about="trial"))
    with acting_as("support@example.com"):
        queue.remove_tasks("send-reminder", where={"customer": 4711, "about": "trial"})
    for name, cron, handler, zone, payload in SCHEDULES:
        queue.declare_handler(handler)
        options = {"missed": "coalesce", "timezone": zone, "payload": payload}
        queue.save_schedule(Schedule(name, cron, handler, **options))
    queue.pause_schedule("digest-5230")


def keep_busy(queue: Scheduler, ending: threading.Event) -> None:
    """One tenant asks for many reports, and its limit keeps it out of the others' way."""
    limit = Limit("reports", concurrency=2, by="customer")
    queue.set_handler("build-report", lambda info: ending.wait(dice.uniform(2, 4)), limit=limit)
    webhooks = Limit("webhooks", rate=20)
    queue.set_handler("deliver-webhook", deliver, retries=3, wait=60, limit=webhooks)
    queue.set_handler("sync-rates", lambda info: time.sleep(0.05))
    queue.add_tasks(task("build-report", 0, customer=5230, report=n) for n in range(30))
    queue.add_tasks(task("deliver-webhook", 0, customer=n, event=n) for n in customers(18))
    with acting_as("on-call@example.com"):
        [mail] = queue.group_failures("send-reminder")
        queue.retry_failed(group=mail.id, over=timedelta(minutes=10))
    queue.enable_listener(concurrency=8)
    while not ending.wait(1):
        [customer] = customers(1)
        queue.add_task(*task("build-report", 0, customer=customer))
        queue.add_task(*task("deliver-webhook", 40, customer=customer, event=customer))


@contextmanager
def busy_queue() -> Iterator[str]:
    """Gives the URL of its Redis."""
    logging.getLogger("antelope_scheduler").setLevel(logging.CRITICAL)  # The page shows failures.
    with (
        tempfile.TemporaryDirectory() as folder,
        private_server(folder, shutil.which("redis-server")) as url,
    ):
        queue, ending = Scheduler(url, history=10_000), threading.Event()
        have_an_incident(queue)
        book_the_future(queue)
        producer = threading.Thread(target=keep_busy, args=(queue, ending))
        producer.start()
        try:
            yield url
        finally:
            ending.set()
            producer.join()
            queue.shutdown()


if __name__ == "__main__":
    with busy_queue() as url:
        print("The queue is ready. Try a search for 4711, and stop with Ctrl-C.", flush=True)
        main(["dashboard", "--url", url, *sys.argv[1:]])
