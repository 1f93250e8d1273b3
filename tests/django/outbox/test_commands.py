"""What manage.py says and does about the outbox."""

import json
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from django.core.management import CommandError, call_command
from freezegun import freeze_time
from helpers import add, command, database_down, waiting

from antelope_scheduler.django.outbox import atomic
from antelope_scheduler.django.outbox.models import Row


def test_status_shows_the_rows_that_wait(outage):
    assert "outbox" in command("status")
    with freeze_time(datetime.now(UTC) - timedelta(hours=3)), outage(), atomic():
        add("a")
        add("b")
    shown = json.loads(command("status", "--json"))["outbox"]
    assert (shown["rows"], round(shown["oldest_age"] / 3600)) == (2, 3)
    assert "3 h" in next(line for line in command("status").splitlines() if "outbox" in line)
    with database_down():
        assert command("status").rstrip().endswith("the database is down")


def test_a_command_on_another_queue_leaves_the_rows_alone(outage, server):
    with outage(), atomic():
        add("a")
    command("worker", "--once", "--key", "other")
    with suppress(CommandError):
        command("remove", "--key", "other", "note", "a")
    assert Row.objects.exists()
    command("worker", "--once", "--url", server.url)
    assert waiting() == ["a"]


def test_the_migration_matches_the_model(db):
    call_command("makemigrations", "antelope_scheduler_outbox", "--check", "--dry-run")
