"""The scheduler imports this module when Django starts."""

import json
from datetime import timedelta

from django.core.mail import send_mail
from django.utils import timezone

import antelope_scheduler as scheduler
from antelope_scheduler.django.outbox import atomic

from .models import Invoice, Subscription

try:
    from django.tasks import task
except ImportError:  # before Django 6
    from django_tasks import task

PERIOD = timedelta(days=30)


def info_of(subscription):
    return scheduler.stringify({"subscription_id": str(subscription.pk)})


@scheduler.handler("renew", retries=8, wait=timedelta(hours=1))
def renew(info):
    """The row decides what happens, so a run that is early, stale or repeated does no harm."""
    with atomic():
        active = Subscription.objects.select_for_update().filter(is_active=True)
        subscription = active.filter(pk=json.loads(info)["subscription_id"]).first()
        if subscription is None:
            return
        if subscription.renews_at <= timezone.now():
            invoice = subscription.invoices.create(period_start=subscription.renews_at)
            subscription.renews_at += PERIOD
            subscription.save()
            send_receipt.enqueue(invoice.pk)
    scheduler.current_task().repeat(subscription.renews_at)


@task(queue_name="mail")
def send_receipt(invoice_id):
    invoice = Invoice.objects.get(pk=invoice_id)
    text = f"Your subscription is paid for 30 days from {invoice.period_start:%d %B %Y}."
    send_mail("Your receipt", text, None, [invoice.subscription.email])
