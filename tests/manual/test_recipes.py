"""The recipes in the docs do what they say. Each test runs the code on the page."""

import json
import re
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from types import SimpleNamespace
from uuid import UUID

import pytest
from freezegun import freeze_time

import antelope_scheduler as s
from antelope_scheduler.testing import advance

from ..support import KEY, ROOT

NEXT_MONTH = datetime.now(UTC).replace(microsecond=0) + timedelta(days=30)


def code(page, heading):
    section = (ROOT / "docs" / page).read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
    [block] = re.findall(r"```python\n(.*?)```", section, re.S)
    return block


@pytest.fixture
def recipe(server):
    """Runs a recipe on the default scheduler, given the functions that it leaves to the reader."""
    scheduler = s.default_scheduler
    settings, registered = scheduler._settings, scheduler._registry.snapshot()
    s.configure(server.url)

    def run(heading, **names):
        exec(code("recipes.md", heading), names)
        return SimpleNamespace(**names)

    yield run
    s.shutdown(1)
    scheduler._registry.restore(registered)
    scheduler._use(settings)


def test_a_renewal_repeats_until_it_is_cancelled_even_during_the_charge(recipe, gate):
    def charge(subscription_id):
        gate(subscription_id)
        return NEXT_MONTH

    app = recipe("A renewal that can be cancelled", charge=charge)
    for subscription_id in ("stays", "leaves"):
        app.subscribe(subscription_id, datetime.now(UTC))
    s.enable_listener(concurrency=2)
    gate.entered.wait(2)
    app.cancel("leaves")
    gate.open()
    assert s.shutdown()
    assert [(task.task_info, task.due_at) for task in s.list_tasks()] == [("stays", NEXT_MONTH)]


def test_a_typed_renewal_keeps_its_dates_through_a_retry_until_it_is_cancelled(recipe, calls):
    def take_payment(amount, idempotency_key):
        calls((amount, idempotency_key.partition("/")[2]))
        if len(calls) == 1:
            raise ConnectionError

    app = recipe("A renewal with typed arguments", take_payment=take_payment)
    with freeze_time("2030-01-01 23:30"):
        app.subscribe(UUID(int=7), Decimal("9.90"), datetime.now(UTC))
        advance(timedelta(days=60), s.default_scheduler)
        app.cancel(UUID(int=7))
        advance(timedelta(days=60), s.default_scheduler)
    dates = ["2030-01-01", "2030-01-01", "2030-01-31", "2030-03-02"]
    assert calls == [(Decimal("9.90"), day) for day in dates]


def test_only_the_newest_status_is_told(recipe, calls):
    app = recipe("Debounce", send_status=lambda *told: calls(told))
    with freeze_time():
        for status in ("paid", "packed", "sent"):
            app.status_changed("order-1", status)
            advance(59, s.default_scheduler)
        advance(1, s.default_scheduler)
    assert calls == [("order-1", "sent")]


@pytest.mark.parametrize(("pays_on", "days"), [(None, [1, 2, 4, 8, "suspended"]), (3, [1, 2])])
def test_dunning_tries_after_1_3_and_7_days_though_its_event_comes_again(
    recipe, calls, pays_on, days
):
    def charge(invoice_id):
        calls(datetime.now(UTC).day)
        raise LookupError

    app = recipe(
        "Dunning", charge=charge, Declined=LookupError, suspend=lambda _: calls("suspended")
    )
    with freeze_time("2030-01-01 12:00"):
        for day in range(1, 12):
            if day in (1, 3):
                app.invoice_due("7")
            if day == pays_on:
                app.invoice_paid("7")
            advance(timedelta(days=1), s.default_scheduler)
    assert (calls, list(s.list_tasks())) == (days, [])


def test_a_renamed_handler_misses_no_tick_through_a_rollback(recipe, make, calls):
    def first_release():
        return recipe("Renaming a handler that has schedules", send_digest=calls)

    with freeze_time("2030-01-01 00:30") as clock:
        app = first_release()
        s.save_schedule(s.Schedule("acme", "@hourly", "report", missed=s.Backfill(9), payload=1))
        clock.move_to("2030-01-01 01:30")
        app.move_schedules("report", "digest")  # A tick is due, and not yet queued.
        clock.move_to("2030-01-01 02:30")
        first_release()
        assert s.run_tasks() == 2
        third_release = make()
        third_release.set_handler("digest", calls)
        clock.move_to("2030-01-01 03:30")
        assert third_release.run_tasks() == 1
    ticks = [s.Tick.parse(info) for info in calls]
    assert [(tick.scheduled_at.hour, tick.payload) for tick in ticks] == [(1, 1), (2, 1), (3, 1)]


def test_the_tasks_of_node_run_once_they_are_all_taken_over(recipe, db, calls):
    texts = [(7, "Call back"), (7, "Again"), (8, "Pay"), (9, "Cancelled")]
    infos = [s.stringify({"userId": user_id, "text": text}) for user_id, text in texts]
    db.zadd(KEY, {f"remind:{info}": due for due, info in enumerate(infos)})
    app = recipe("Taking over Node's tasks", send_text=lambda *sent: calls(sent))
    [second] = app.take_over()
    assert (second.task_info, s.run_tasks()) == (infos[1], 0)
    s.remove_task(second.handler_name, second.task_info)
    assert app.take_over() == []
    assert app.remind.remove(user_id=9)
    s.run_tasks()
    assert (calls, db.keys()) == ([(7, "Call back"), (8, "Pay")], [])


def test_only_that_users_reminders_are_cancelled(recipe):
    app = recipe("Cancelling all of one user's reminders")
    for user_id, text in [(7, "a"), (7, 'é"'), (70, "a"), ("7", "a"), (8, '"userId":7')]:
        app.remind(user_id, text, NEXT_MONTH)
    assert app.cancel_reminders(7) == 2
    assert {json.loads(task.task_info)["userId"] for task in s.list_tasks()} == {70, "7", 8}


@pytest.mark.parametrize(("edits", "seconds"), [(3, [70]), (20, [300, 410])])
def test_a_document_is_indexed_after_its_last_edit_or_the_longest_wait(
    recipe, calls, edits, seconds
):
    def build_index(document_id):
        calls((datetime.now(UTC) - began).total_seconds())

    app = recipe("Debounce with a longest wait", build_index=build_index)
    with freeze_time("2030-01-01"):
        began = datetime.now(UTC)
        for _ in range(edits):
            app.edited("doc")
            advance(20, s.default_scheduler)
        advance(600, s.default_scheduler)
    assert calls == seconds


def test_the_watchdog_fires_only_for_the_silent_device(recipe, calls):
    app, now = recipe("A watchdog", raise_alarm=calls), datetime.now(UTC)
    for device, ages in {"silent": [7, 6], "alive": [6, 1], "out of order": [1, 6]}.items():
        for minutes in ages:
            app.heartbeat(device, now - timedelta(minutes=minutes))
    s.run_tasks()
    assert calls == ["silent"]


def test_mail_passes_a_backlog_of_exports(recipe, gate, calls):
    recipe("Slow and quick handlers in one worker", build_export=gate, send_mail=calls)
    s.add_tasks(("export", 0, str(n)) for n in range(20))
    gate.entered.wait(2)
    s.add_tasks(("mail", 1, str(n)) for n in range(20))
    calls.wait(20)
    assert len(gate.entered) == 2
    gate.open()
    gate.entered.wait(20)


def test_a_stale_reminder_is_dropped(recipe, calls):
    recipe("Dropping a reminder that is too late", send_reminder=calls)
    s.add_tasks(("starting-soon", timedelta(minutes=-late), str(late)) for late in (9, 11))
    assert s.run_tasks() == 2
    assert (calls, list(s.list_tasks())) == (["9"], [])


def test_a_refund_is_paid_once_through_a_failure_and_a_second_delivery(recipe, tmp_path):
    recipe("Making a handler safe to run twice", connect=lambda: sqlite3.connect(tmp_path / "db"))
    info = json.dumps({"id": "r1", "account": 1, "cents": 250})
    with closing(sqlite3.connect(tmp_path / "db", isolation_level=None)) as db:
        db.execute("CREATE TABLE refunds (id PRIMARY KEY)")
        s.add_task("refund", 0, info)
        with pytest.raises(sqlite3.OperationalError, match="accounts"):
            s.run_tasks(raise_errors=True)
        db.execute("CREATE TABLE accounts AS SELECT 1 AS id, 0 AS cents")
        for _ in range(2):
            s.add_task("refund", 0, info)
            assert s.run_tasks(raise_errors=True) == 1
        assert db.execute("SELECT cents FROM accounts").fetchall() == [(250,)]


# These libraries change the whole process, so each recipe gets one of its own.
WORKLOAD = """
import asyncio, datetime

def shared(info):
    inside(info)
    if info == "later":
        raise s.Postpone(datetime.timedelta(hours=1))
    if info != "fine":
        raise RuntimeError("boom")

async def on_loop(info):
    await asyncio.sleep(0.001)
    shared(info)

s.set_handler("mail", shared, retries=1, wait=0)
s.set_handler("sms", on_loop, retries=1, wait=0)
s.add_tasks((name, 0, info) for name in ("mail", "sms") for info in ("a", "b", "later", "fine"))
inside("start-up")
s.enable_listener(concurrency=4)
while ((stats := s.stats()).failed, stats.running, stats.waiting) != (4, 0, 2):
    time.sleep(0.01)
"""


def observe(processes, heading, before, after=""):
    """Returns what the process noted, as JSON, and its standard error."""
    program = [before, code("observability.md", heading), WORKLOAD, after, "s.shutdown()"]
    status, errors = processes.run("\n".join(program))
    assert status == 0, errors
    return [json.loads(line) for line in processes.notes()], errors


def test_each_failure_is_one_line_of_json_with_its_fields(processes):
    _, errors = observe(processes, "JSON logs", "inside = str")
    lines = [line for line in map(json.loads, errors.splitlines()) if "handler" in line]
    assert sorted((x["handler"], x["attempt"], x["outcome"], x["levelname"]) for x in lines) == [
        (name, *rest)
        for name in ("mail", "sms")
        for rest in [(1, "retry", "WARNING")] * 2 + [(2, "failed", "ERROR")] * 2
    ]
    assert all("RuntimeError: boom" in line["exc_info"] and line["timestamp"] for line in lines)


SENTRY = """
import functools, json, sentry_sdk

class InMemory(sentry_sdk.transport.Transport):
    def capture_envelope(self, envelope):
        if event := envelope.get_event():
            note(json.dumps(event))

sentry_sdk.init = functools.partial(sentry_sdk.init, transport=InMemory())

def inside(info):
    sentry_sdk.set_tag("info", info)
    sentry_sdk.add_breadcrumb(message=info)
"""


@pytest.mark.slow
def test_sentry_gets_one_event_for_each_final_failure_grouped_by_handler(processes):
    events, _ = observe(processes, "Sentry", SENTRY)
    found = sorted((event["tags"]["handler"], event["tags"]["info"]) for event in events)
    assert found == [("mail", "a"), ("mail", "b"), ("sms", "a"), ("sms", "b")]
    for event in events:
        tags, crumbs = event["tags"], event["breadcrumbs"]["values"]
        assert event["fingerprint"] == ["{{ default }}", tags["handler"]]
        assert event["transaction"] == tags["handler"]
        assert (event["extra"]["attempt"], event["extra"]["outcome"]) == (2, "failed")
        assert event["exception"]["values"][-1]["type"] == "RuntimeError"
        assert [crumb["message"] for crumb in crumbs] == [tags["info"]]


@pytest.mark.slow
def test_sentry_names_the_handler_of_a_hang_and_of_a_message_of_its_own(processes):
    after = """
def hang(info):
    while open(os.environ["JOURNAL"]).read().count("\\n") < 5:
        time.sleep(0.01)
    sentry_sdk.capture_message("woke up")
    note("{}")

s.set_handler("export", hang, timeout=0.01)
s.add_task("export", 0, "x")
await_note("{}")
"""
    events, _ = observe(processes, "Sentry", SENTRY, after)
    hung, own = events[4:6]
    assert "timeout" in hung["logentry"]["formatted"]
    assert hung["fingerprint"] == own["fingerprint"] == ["{{ default }}", "export"]


OPENTELEMETRY = """
import logging
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

exporter, provider = InMemorySpanExporter(), TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(exporter))
trace.set_tracer_provider(provider)
log = logging.getLogger("antelope_scheduler")
log.addFilter(lambda _: trace.get_current_span().add_event("log"))

def inside(info):
    provider.get_tracer("app").start_span(info).end()
"""


def test_each_attempt_is_a_span_and_only_failures_are_errors(processes):
    after = "for span in exporter.get_finished_spans(): note(span.to_json(indent=None))"
    spans, _ = observe(processes, "OpenTelemetry", OPENTELEMETRY, after)
    infos = {span["parent_id"]: span["name"] for span in spans if span["parent_id"]}
    found = sorted(
        (
            *(span["name"], infos[span["context"]["span_id"]], span["attributes"]["task.attempt"]),
            span["status"]["status_code"],
            [event["name"] for event in span["events"]],
            "task.postponed" in span["attributes"],
        )
        for span in spans
        if span["kind"] == "SpanKind.CONSUMER"
    )
    expected = [(info, n, "ERROR", ["log", "exception"], False) for info in "ab" for n in (1, 2)]
    expected += [("fine", 1, "UNSET", [], False), ("later", 1, "UNSET", [], True)]
    assert found == [(name, *rest) for name in ("mail", "sms") for rest in expected]


def test_a_trace_leads_from_the_request_to_the_attempt(processes):
    recipe = code("recipes.md", "A trace from the request to the attempt")
    workload = """
send_receipt = lambda order_id, address: inside(address)
check_out(7, "a@example.com")
s.run_tasks(raise_errors=True)
for span in exporter.get_finished_spans(): note(span.to_json(indent=None))
"""
    status, errors = processes.run(OPENTELEMETRY + recipe + workload)
    assert status == 0, errors
    request, inner, attempt = spans = [json.loads(line) for line in processes.notes()]
    assert [span["name"] for span in spans] == ["check out", "a@example.com", "receipt"]
    assert attempt["parent_id"] == request["context"]["span_id"]
    assert inner["parent_id"] == attempt["context"]["span_id"]
    assert len({span["context"]["trace_id"] for span in spans}) == 1
