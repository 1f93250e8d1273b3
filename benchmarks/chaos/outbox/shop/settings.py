import json
import os

SECRET_KEY = "only for tests"
ALLOWED_HOSTS = ["127.0.0.1"]
INSTALLED_APPS = ["antelope_scheduler.django", "antelope_scheduler.django.outbox", __package__]
DATABASES = {"default": json.loads(os.environ["DATABASE"]) | {"CONN_MAX_AGE": None}}
ROOT_URLCONF = f"{__package__}.urls"
TASKS = {"default": {"BACKEND": "antelope_scheduler.django.TaskBackend"}}
