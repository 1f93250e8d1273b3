import os
from importlib import import_module

from django.conf import settings

import antelope_scheduler as scheduler

ran = []
scheduler.set_handler("plain", ran.append)
if os.environ.get("ADDS_AT_START"):
    scheduler.configure(os.environ["REDIS_URL"] + "?db=0")
    scheduler.add_task("plain", 0, "from tasks.py")


@import_module(settings.FRAMEWORK).task
def deactivate(pk):
    ran.append(pk)
