from contextlib import contextmanager
from datetime import timedelta

import fakeredis
from django.core import mail
from django.test import TestCase
from freezegun import freeze_time

import antelope_scheduler as scheduler

from .models import Invoice, Subscription
from .tasks import PERIOD, info_of


class RenewalTests(TestCase):
    def setUp(self):
        self.clock = self.enterContext(freeze_time("2030-01-01"))
        self.redis = fakeredis.FakeServer()  # one of our own, so that a test can take it away
        scheduler.configure(client=fakeredis.FakeRedis(server=self.redis))

    @contextmanager
    def redis_down(self):
        self.redis.connected = False
        yield
        self.redis.connected = True

    def subscribe(self):
        return self.client.post("/", {"email": "customer@example.com"}).url

    def run_tasks(self, after=timedelta()):
        """Run what is due, and what that adds."""
        self.clock.tick(after)
        while scheduler.run_tasks(raise_errors=True):
            pass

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
        self.client.post(self.subscribe())
        self.assertEqual(self.renewals(), [])

    def test_a_cancellation_holds_though_redis_was_down(self):
        url = self.subscribe()
        with self.redis_down():
            self.client.post(url)
        self.assertEqual((scheduler.run_tasks(), self.renewals()), (0, []))

    def test_a_subscription_is_renewed_though_redis_was_down(self):
        with self.redis_down():
            self.subscribe()
        self.run_tasks()
        self.assertEqual((Invoice.objects.count(), len(mail.outbox)), (1, 1))
