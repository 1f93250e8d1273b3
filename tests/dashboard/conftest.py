import os
import shutil
import threading
from contextlib import ExitStack, contextmanager
from functools import partial

import pytest
from flask import Flask
from playwright.sync_api import expect, sync_playwright
from werkzeug.middleware.dispatcher import DispatcherMiddleware
from werkzeug.serving import make_server

from ..support import PATIENCE
from . import open_app, visit

# To the browser this is plain HTTP on a LAN, where it sends fewer headers than to the loopback.
LAN = "queue.example.com"
FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    f"--host-resolver-rules=MAP {LAN} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@pytest.fixture
def queue(make):
    scheduler = make(history=1000)
    for name in ("renew", "remind"):
        scheduler.declare_handler(name)
    return scheduler


@pytest.fixture
def client(queue):
    return open_app(queue).test_client()


@pytest.fixture
def see(client):
    return partial(visit, client)


# Playwright keeps an event loop running in this thread, so it must not outlast the module.
@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser")
    if program is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs chromium on PATH")
    expect.set_options(timeout=PATIENCE * 1000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=FLAGS)


@contextmanager
def serving(application):
    server = make_server("127.0.0.1", 0, application, threaded=True)
    thread = threading.Thread(target=server.serve_forever, args=(0.01,))
    thread.start()
    try:
        yield server.port
    finally:
        server.shutdown()
        thread.join()


def in_flask(app):
    host = Flask(__name__)
    host.wsgi_app = DispatcherMiddleware(host.wsgi_app, {"/ops/queue": app})
    return serving(host)


@pytest.fixture
def browse(browser, queue):
    """Opens a screen in a browser in Berlin. No script may fail, or be stopped by the policy."""
    problems = []

    def browse(path="", app=None, mount=in_flask, host="127.0.0.1", **options):
        base = f"http://{host}:{stack.enter_context(mount(app or open_app(queue)))}/ops/queue/"
        context = browser.new_context(base_url=base, timezone_id="Europe/Berlin", **options)
        page = stack.enter_context(context).new_page()
        page.on("pageerror", problems.append)
        page.on("console", lambda note: "Security Policy" in note.text and problems.append(note))
        page.clock.install()
        page.goto(path)
        expect(page.get_by_text("Times in Europe/Berlin")).to_be_visible()
        page.wait_for_load_state()
        return page

    with ExitStack() as stack:
        yield browse
    assert problems == []
