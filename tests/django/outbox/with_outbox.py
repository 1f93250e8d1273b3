"""The other project's settings, with the outbox, and on PostgreSQL if DATABASE names one."""

import json
import os

import settings

globals().update({name: value for name, value in vars(settings).items() if name.isupper()})
INSTALLED_APPS = [*settings.INSTALLED_APPS, "antelope_scheduler.django.outbox"]
DATABASES = {
    "default": json.loads(os.environ.get("DATABASE", "0")) or settings.DATABASES["default"],
    "other": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"},
}
