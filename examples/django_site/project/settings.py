import os
from pathlib import Path

SECRET_KEY = os.environ.get("SECRET_KEY", "for trying it out only")
DEBUG = "SECRET_KEY" not in os.environ
ALLOWED_HOSTS = ["127.0.0.1", "localhost"]
ROOT_URLCONF = "project.urls"
STATIC_URL = "static/"
TIME_ZONE = "UTC"
EMAIL_BACKEND = "django.core.mail.backends.console.EmailBackend"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

INSTALLED_APPS = [
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "antelope_scheduler.django",
    "antelope_scheduler.django.outbox",
    "billing",
]

ANTELOPE_SCHEDULER = {
    "url": os.environ.get("REDIS_URL", "redis://localhost:6379/0"),
    "history": 10_000,
}

TASKS = {
    "default": {
        "BACKEND": "antelope_scheduler.django.TaskBackend",
        "QUEUES": ["default", "mail"],
        "OPTIONS": {
            "wait": 30,
            "tasks": {"billing.tasks.send_receipt": {"retries": 10}},
        },
    }
}

DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": os.environ.get("DATABASE", Path(__file__).parents[1] / "db.sqlite3"),
        # SQLite has no locks on rows, so each transaction locks the whole file.
        "OPTIONS": {"transaction_mode": "IMMEDIATE"},
    }
}

MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
]

TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]
