import io
import os
import unittest
from datetime import timedelta

import redis
from django.conf import settings
from django.contrib.auth.models import User
from django.core.management import call_command
from django.test import SimpleTestCase, TestCase, TransactionTestCase, override_settings
from freezegun import freeze_time

import antelope_scheduler as scheduler
from antelope_scheduler import aio

from . import tasks

OTHER = os.environ["OTHER_URL"]


def infos():
    return [task.task_info for task in scheduler.list_tasks()]


def command(*arguments):
    call_command("scheduler", *arguments, stdout=(output := io.StringIO()), verbosity=0)
    return output.getvalue()


class StartsEmpty:
    """Each test leaves a task and a pause behind for the next one."""

    def setUp(self):
        self.assertEqual((infos(), scheduler.stats().paused), ([], False))
        self.addCleanup(scheduler.pause)
        self.addCleanup(scheduler.add_task, "plain", 0, "left behind")
        tasks.ran.clear()

    def test_only_its_own_tasks_run(self):
        tasks.deactivate.enqueue(pk=1)
        self.assertEqual((scheduler.run_tasks(), tasks.ran), (1, [1]))

    def test_the_commands(self):
        command("add", "plain", "by a command")
        self.assertIn("Ran 1 task", command("worker", "--once"))
        self.assertEqual(tasks.ran, ["by a command"])


class Plain(StartsEmpty, unittest.TestCase):
    pass


class Committing(StartsEmpty, TransactionTestCase):
    pass


class WithData(StartsEmpty, TestCase):
    @classmethod
    def setUpTestData(cls):
        cls.user = User.objects.create_superuser("admin")
        tasks.deactivate.enqueue(pk=2)

    def test_the_page(self):
        self.client.force_login(self.user)
        self.assertEqual(self.client.post("/queue/pause").status_code, 303)
        self.assertTrue(scheduler.stats().paused)


class Simple(StartsEmpty, SimpleTestCase):
    async def test_aio(self):
        await tasks.deactivate.aenqueue(pk=3)
        self.assertEqual((await aio.run_tasks(), tasks.ran), (1, [3]))

    def test_a_change_of_settings_stays_on_the_same_fake(self):
        scheduler.add_task("plain", 0, "mine")
        for value in ({}, {"history": 5}, {**settings.ANTELOPE_SCHEDULER, "history": 5}):
            with override_settings(ANTELOPE_SCHEDULER=value):
                self.assertEqual(infos(), ["mine"])
        for arguments in ({"history": 5}, {"url": None}, {"url": os.environ["REDIS_URL"]}):
            scheduler.configure(**arguments)
            self.assertEqual(infos(), ["mine"])

    def test_a_server_that_a_test_names_lasts_for_that_test(self):
        with override_settings(ANTELOPE_SCHEDULER={"url": OTHER}):
            scheduler.add_task("plain", 0, "overridden")
        self.assertEqual(infos(), [])
        scheduler.configure(client=redis.Redis.from_url(OTHER))
        scheduler.add_task("plain", 0, "configured")

    def test_a_listener_ends_with_its_test(self):
        self.assertFalse(scheduler.stats().workers)
        scheduler.enable_listener()

    def test_a_schedule_starts_afresh(self):
        schedule = scheduler.Schedule("daily", "0 9 * * *", "plain", missed="coalesce")
        with freeze_time("2030-01-01") as clock:
            scheduler.add_schedule(schedule)
            self.addCleanup(scheduler.remove_schedule, "daily")
            scheduler.run_tasks()
            clock.tick(timedelta(days=1))
            self.assertEqual(scheduler.run_tasks(), 1)


class WithoutTheQueue(SimpleTestCase):
    def test_a_task_can_be_called(self):
        tasks.deactivate.call(pk=4)
        self.assertEqual(tasks.ran[-1], 4)
