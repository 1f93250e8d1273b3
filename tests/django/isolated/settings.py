"""A project whose tests try each way to reach its real queue, which is at REDIS_URL."""

import json
import os

import django

SECRET_KEY = "only for tests"
INSTALLED_APPS = [
    "early",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "antelope_scheduler.django",
    "shop",
]
SQLITE = {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}
DATABASES = {"default": json.loads(os.environ.get("DATABASE", "null")) or SQLITE}
ROOT_URLCONF = "shop.urls"
MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
]
ANTELOPE_SCHEDULER = {"url": os.environ["REDIS_URL"], **json.loads(os.environ.get("MORE", "{}"))}
FRAMEWORK = "django.tasks" if django.VERSION >= (6, 0) else "django_tasks"
TASKS = {"default": {"BACKEND": "antelope_scheduler.django.TaskBackend"}}
