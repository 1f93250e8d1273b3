"""The handlers decide nothing from the database, so that each wrong run shows in the journal."""

import os
import time

import django

import antelope_scheduler as scheduler

if django.VERSION >= (6, 0):
    from django.tasks import task
else:
    from django_tasks import task


def note(what, number):
    with open(os.environ["JOURNAL"], "a") as journal:
        journal.write(f"{what} {number} {time.time()}\n")


@task
def welcome(number):
    note("welcome", number)


@scheduler.handler("renew")
def renew(number):
    note("renew", number)
