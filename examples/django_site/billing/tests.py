from datetime import timedelta
from unittest.mock import patch

import redis
from django.core import mail
from django.test import TestCase
from freezegun import freeze_time

import antelope_scheduler as scheduler

from .models import Invoice, Subscription
from .tasks import PERIOD, info_of


def redis_is_down(call):
    return patch.object(scheduler, call, side_effect=redis.ConnectionError)


class RenewalTests(TestCase):
    def setUp(self):
        self.clock = self.enterContext(freeze_time("2030-01-01 00:01"))
        self.run_tasks()  # This starts the schedule.

    def post(self, url, **fields):
        with self.captureOnCommitCallbacks(execute=True):
            return self.client.post(url, fields)

    def subscribe(self):
        return self.post("/", email="customer@example.com").url

    def run_tasks(self, after=timedelta()):
        """Run what is due, and what that adds."""
        self.clock.tick(after)
        while True:
            with self.captureOnCommitCallbacks(execute=True):
                if not scheduler.run_tasks(raise_errors=True):
                    return

    def renewals(self):
        return [(task.state, task.due_at) for task in scheduler.list_tasks("renew")]

    def test_each_period_has_one_invoice_and_one_receipt(self):
        self.subscribe()
        self.run_tasks()
        self.run_tasks(after=PERIOD)
        self.assertEqual((Invoice.objects.count(), len(mail.outbox)), (2, 2))
        self.assertEqual(self.renewals(), [("waiting", Subscription.objects.get().renews_at)])

    def test_a_repeated_run_makes_no_second_invoice(self):
        self.subscribe()
        self.run_tasks()
        scheduler.add_task("renew", 0, info_of(Subscription.objects.get()))
        self.run_tasks()
        self.assertEqual(Invoice.objects.count(), 1)
        self.assertEqual(self.renewals(), [("waiting", Subscription.objects.get().renews_at)])

    def test_cancelling_removes_the_renewal(self):
        self.post(self.subscribe())
        self.assertEqual(self.renewals(), [])

    def test_a_cancellation_holds_though_redis_was_down(self):
        url = self.subscribe()
        with redis_is_down("remove_task"), self.assertLogs("django", "ERROR"):
            self.post(url)
        self.run_tasks(after=PERIOD)
        self.assertEqual((Invoice.objects.count(), self.renewals()), (0, []))

    def test_a_renewal_that_was_lost_is_added_again(self):
        with redis_is_down("add_task"), self.assertLogs("django", "ERROR"):
            self.subscribe()
        self.assertEqual(self.renewals(), [])
        self.run_tasks(after=timedelta(minutes=5))
        self.assertEqual(Invoice.objects.count(), 1)

    def test_a_renewal_that_has_failed_for_good_is_left_for_a_person(self):
        self.subscribe()
        with patch.object(Subscription, "save", side_effect=scheduler.Abort), self.assertLogs():
            scheduler.run_tasks()
        self.run_tasks(after=timedelta(minutes=5))
        self.assertEqual([state for state, _ in self.renewals()], ["failed"])
