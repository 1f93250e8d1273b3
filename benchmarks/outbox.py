"""The outbox on PostgreSQL, with the site of the chaos run."""

import os
import signal
import statistics
import subprocess
import sys
import time

import django

import antelope_scheduler as s
from antelope_scheduler.django.outbox import atomic
from antelope_scheduler.django.outbox.delivery import OUTBOX
from tests.support.servers import Server

from .harness import infos, main, now_ms, rate_of, scaled, timed
from .meters import peak_megabytes

os.environ["DJANGO_SETTINGS_MODULE"] = "benchmarks.chaos.outbox.shop.settings"
django.setup()

from django.core.management import call_command  # noqa: E402
from django.db import connection  # noqa: E402

from .chaos.outbox.shop.models import Customer  # noqa: E402

LATER = 4 * 10**12


def sign_up(number, info, due=LATER):
    with atomic():
        Customer.objects.create(pk=number)
        s.add_task("renew", due, info)


def transactions():
    rate = rate_of(lambda each: sign_up(*each), [*enumerate(texts := infos(scaled(2000)))])
    assert s.stats().waiting == len(texts)
    return rate


def start_after_commit():
    """The worker is another process. The clock starts just before the commit."""
    worker = subprocess.Popen([sys.executable, "-m", __spec__.name, "work"], stdout=subprocess.PIPE)
    try:
        delays = []
        for number, info in enumerate(infos(scaled(200) + 1)):
            with atomic():
                Customer.objects.create(pk=number)
                s.add_task("renew", 0, info)
                committing_at = now_ms()
            delays.append(float(worker.stdout.readline()) - committing_at)
            time.sleep(0.01)
        return statistics.median(delays[1:])
    finally:
        worker.kill()


def work():
    s.set_handler("renew", lambda info: print(now_ms(), flush=True))
    s.Worker().run()


def backlog():
    """One real row is copied by SQL, as writing them all would take most of the case's time."""
    count, [info] = scaled(100_000), infos(1)
    s.default_scheduler._outbox = None  # The commit then delivers nothing.
    sign_up(0, info)
    with connection.cursor() as cursor:
        cursor.execute(
            "INSERT INTO antelope_scheduler_outbox (token, written_at, body, size, is_set_aside) "
            "SELECT left(md5(n::text), 24), written_at, replace(body, %s, md5(n::text)), size, "
            "FALSE FROM antelope_scheduler_outbox, generate_series(2, %s) AS n",
            [info[7:39], count],
        )
    before = peak_megabytes()
    seconds = timed(OUTBOX.deliver)
    assert s.stats().waiting == count
    return {"": count / seconds, "memory": peak_megabytes() - before}


def frozen():
    """The later ones go on for three seconds, and the figure is the slowest of them."""
    with Server(tcp=True) as server:
        s.configure(server.url)
        sign_up(0, "warm")
        server.process.send_signal(signal.SIGSTOP)
        first, later = timed(lambda: sign_up(1, "first")), []
        for number in range(2, scaled(100) + 2):
            later.append(timed(lambda number=number: sign_up(number, str(number))))
            time.sleep(0.03)
        server.process.send_signal(signal.SIGCONT)
        OUTBOX.deliver()
        assert s.stats().waiting == len(later) + 2
    return {"first": first * 1000, "later": max(later) * 1000}


if __name__ == "__main__":
    if sys.argv[1] != "work":
        call_command("migrate", run_syncdb=True, verbosity=0)
    main(globals())
