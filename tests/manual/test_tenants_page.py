"""The recipes of docs/tenants.md do what they say. Each test runs the code on the page."""

import json
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import antelope_scheduler as s

from .test_recipes import NEXT_MONTH, code, recipe  # noqa: F401


@pytest.fixture
def run(recipe, monkeypatch, gate, calls):  # noqa: F811
    """Runs a section against an API that answers as each request asks it to."""

    class Echo(BaseHTTPRequestHandler):
        def do_POST(self):
            event = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            (gate if event.get("hangs") else calls)(self.path)
            self.send_response(event.get("status", 200))
            if event.get("retry_after"):
                self.send_header("Retry-After", event["retry_after"])
            self.end_headers()

    monkeypatch.setenv("no_proxy", "*")
    with ThreadingHTTPServer(("127.0.0.1", 0), Echo) as api:
        thread = threading.Thread(target=api.serve_forever, args=[0.01])
        thread.start()
        names = {"url_of": lambda tenant: f"http://127.0.0.1:{api.server_port}/{tenant}"}
        yield lambda heading: exec(code("tenants.md", heading), names)
        s.pause()
        gate.open()
        s.shutdown()
        api.shutdown()
        thread.join()


def test_a_tenant_whose_server_hangs_holds_up_no_other(run, gate, calls):
    run("Webhooks")
    s.add_tasks(("webhook", 0, json.dumps({"tenant": 1, "hangs": n})) for n in range(1, 500))
    s.add_task("webhook", 1, json.dumps({"tenant": 2}))
    s.enable_listener(concurrency=4)
    assert (calls.wait(1), gate.entered.wait(2)) == (["/2"], ["/1", "/1"])


@pytest.mark.parametrize(
    ("header", "wait"),
    [
        ("120", 120),
        (None, 60),
        ("soon", 60),
        (f"{NEXT_MONTH:%a, %d %b %Y %H:%M:%S} GMT", None),
        (NEXT_MONTH.ctime(), None),
    ],
    ids=["seconds", "missing", "nonsense", "date", "old-style date"],
)
def test_retry_after_holds_the_tenant_and_spends_no_retry(run, calls, caplog, header, wait):
    run("Retry-After")
    s.add_task("push", 0, info := json.dumps({"tenant": 1, "status": 429, "retry_after": header}))
    due = datetime.now(UTC) + timedelta(seconds=wait) if wait else NEXT_MONTH
    assert s.run_tasks() == 1
    task = s.get_task("push", info)
    assert (task.state, task.attempt, caplog.text) == ("waiting", 1, "")
    assert abs(task.due_at - due) < timedelta(seconds=10)
    s.add_tasks(("push", 0, json.dumps({"tenant": tenant})) for tenant in (1, 2))
    assert (s.run_tasks(), calls) == (1, ["/1", "/2"])


def test_other_errors_of_the_api_are_retried(run):
    run("Retry-After")
    s.add_task("push", 0, json.dumps({"tenant": 1, "status": 500, "retry_after": "120"}))
    s.run_tasks()
    assert [task.attempt for task in s.list_tasks()] == [2]
