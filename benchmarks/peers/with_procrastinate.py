"""procrastinate, through its Django app: the job is a row in the caller's own transaction."""

import json
import os

import django
from django.conf import settings
from django.core.management import call_command
from django.db import transaction

from ..harness import infos, main, rate_of, scaled

settings.configure(
    INSTALLED_APPS=["procrastinate.contrib.django", "benchmarks.chaos.outbox.shop"],
    DATABASES={"default": json.loads(os.environ["DATABASE"])},
    PROCRASTINATE_AUTODISCOVER_MODULE_NAME=None,  # The site's tasks.py is not procrastinate's.
)
django.setup()

from procrastinate.contrib.django import app  # noqa: E402

from ..chaos.outbox.shop.models import Customer  # noqa: E402


@app.task(name="renew")
def renew(info):
    pass


def sign_up(number, info):
    with transaction.atomic():
        Customer.objects.create(pk=number)
        renew.defer(info=info)


def transactions():
    return rate_of(lambda each: sign_up(*each), [*enumerate(infos(scaled(2000)))])


if __name__ == "__main__":
    call_command("migrate", run_syncdb=True, verbosity=0)
    main(globals())
