"""Schedule, cancel, retry and run real tasks on a server of its own, then shut down."""

import json
import logging
import shutil
import tempfile
import threading
import time
from datetime import timedelta

import antelope_scheduler as scheduler
from antelope_scheduler import Schedule, Skip, Tick, current_task, stringify
from antelope_scheduler.embedded import private_server

began = time.monotonic()
paid, reported = threading.Event(), threading.Event()


def say(text: str) -> None:
    print(f"{time.monotonic() - began:4.1f} s  {text}")


@scheduler.handler("remind")
def remind(task_info: str) -> None:
    say(f"reminded {json.loads(task_info)['user']}")


@scheduler.handler("charge", wait=0.6)
async def charge(task_info: str) -> None:
    task = current_task()
    if task and task.attempt < 3:
        say(f"charging {task_info} failed on attempt {task.attempt}")
        raise ConnectionError("the bank is down")
    say(f"charged {task_info}")
    paid.set()


@scheduler.handler("report")
def report(task_info: str) -> None:
    say(f"reported for the tick {Tick.parse(task_info).id}")
    reported.set()


logging.getLogger("antelope_scheduler").setLevel(logging.ERROR)  # the handler says it better

with (
    tempfile.TemporaryDirectory() as folder,
    private_server(folder, shutil.which("redis-server")) as url,
):
    scheduler.configure(url)
    scheduler.add_schedule(Schedule("every-second", "* * * * * *", "report", missed=Skip()))
    scheduler.enable_listener()

    for user in ("user-1", "user-2"):
        scheduler.add_task("remind", timedelta(seconds=1), stringify({"user": user}))
    scheduler.add_task("charge", timedelta(seconds=0.3), "order-7")
    say("scheduled two reminders, a charge, and a report every second")
    if scheduler.remove_task("remind", stringify({"user": "user-2"})):
        say("cancelled the reminder for user-2")

    paid.wait()
    reported.wait()
    say("shut down cleanly" if scheduler.shutdown() else "shut down with a task unfinished")
