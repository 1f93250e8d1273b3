"""The project in examples/django_site, which the manual quotes."""

import re
import subprocess
import sys

import pytest

from ..manual.test_docs import blocks
from ..manual.test_examples import serving
from ..support import PATIENCE, ROOT, until
from .browser import Browser

SITE = ROOT / "examples/django_site"


@pytest.fixture
def run(processes):
    processes.env |= {"DATABASE": str(processes.folder / "db"), "PYTHONDONTWRITEBYTECODE": "1"}

    def run(*arguments):
        process = processes.spawn(
            [sys.executable, *arguments], cwd=SITE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
        output = process.communicate(timeout=PATIENCE)[0]
        assert process.returncode == 0, output
        return output

    return run


def test_the_manual_quotes_the_example():
    source = "".join(path.read_text() for path in SITE.rglob("*.py"))
    quoted = blocks(ROOT / "docs/django.md", "py")
    assert quoted and [block for block in quoted if block not in source] == []


@pytest.mark.slow
def test_its_tests_pass_with_either_runner_and_leave_redis_alone(run, db):
    assert "Ran 5 tests" in run("manage.py", "test")
    assert "5 passed" in run("-m", "pytest", "-p", "no:cacheprovider")
    assert db.keys() == []


@pytest.mark.slow
def test_a_subscription_that_was_made_during_an_outage_is_renewed(run, processes, own):
    processes.env["REDIS_URL"] = own.url
    run("manage.py", "migrate")
    own.kill()
    with serving(processes, SITE, "gunicorn -c /dev/null project.wsgi --bind fd://{}") as port:
        assert "It renews" in Browser(port).submit("/", email="customer@example.com")
    own.start()
    output = "".join(run("manage.py", "scheduler", "worker", "--once") for _ in range(2))
    assert len(re.findall("Subject: Your receipt", output)) == 1


@pytest.mark.slow
def test_it_runs_its_tasks_and_serves_the_page_under_gunicorn(run, processes, leased):
    run("manage.py", "migrate")
    processes.env["DJANGO_SUPERUSER_PASSWORD"] = "secret"
    run("manage.py", "createsuperuser", "--noinput", "--username=admin", "--email=a@example.com")
    with serving(processes, SITE, "gunicorn --preload project.wsgi --bind fd://{}") as port:
        until(lambda: leased.stats().workers == 2)
        browser = Browser(port)
        browser.submit("/", email="customer@example.com")
        until(lambda: list(leased.list_attempts("renew")))
        assert "customer@example.com: 1" in browser.open(browser.path)
        subscription = browser.path
        browser.submit("/admin/login/?next=/scheduler/", username="admin", password="secret")
        assert subscription.split("/")[2] in browser.open("/scheduler/search?handler=renew")
        assert "It is cancelled" in browser.submit(subscription)
        until(lambda: list(leased.list_tasks("renew")) == [])
    assert leased.stats().workers == 0
