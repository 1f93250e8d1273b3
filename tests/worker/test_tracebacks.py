"""The text of a failure is Python's own, and its facts are stored beside it."""

import logging
import traceback

import pytest

from ..support import PAST, now_ms


def plain(info):
    raise ValueError(f"no customer {info}\nsecond line")


def elsewhere_in_one_line(info):
    return {}[info] if info == "0" else [][int(info)]


def caused(info):
    try:
        plain(info)
    except ValueError as error:
        error.add_note("a note")
        raise RuntimeError from error


def during(info):
    try:
        plain(info)
    finally:
        elsewhere_in_one_line(info)


def suppressed(info):
    try:
        plain(info)
    except ValueError:
        raise KeyError(info) from None


def never_raised_cause(info):
    raise RuntimeError(info) from OSError("made, and not raised")


def its_own_cause(info):
    error = RuntimeError(info)
    raise error from error


def group(info):
    try:
        plain(info)
    except ValueError as error:
        raise ExceptionGroup("several", [error, KeyError(info)]) from None


def syntax(info):
    compile(f"{info} +* 2", "formula", "eval")


def misspelt(info):
    return inf  # noqa: F821


@pytest.mark.parametrize(
    "handler",
    [
        *(plain, elsewhere_in_one_line, caused, during, suppressed),
        *(never_raised_cause, its_own_cause, group, syntax, misspelt),
    ],
)
def test_the_stored_and_the_logged_text_are_what_python_prints(leased, caplog, handler):
    leased.set_handler("mail", handler, retries=0)
    leased.add_tasks(("mail", PAST + n, str(n)) for n in range(3))
    leased.run_tasks()
    printed = ["".join(traceback.format_exception(*each.exc_info)) for each in caplog.records]
    assert [task.error for task in leased.list_tasks()] == printed
    assert len(printed) == 3
    assert "attempt.py" not in printed[0]


def render(info):
    try:
        during(info)
    except KeyError:
        stderr = traceback.format_exc()
    raise RuntimeError("render failed:\n" + stderr)


def test_a_message_that_quotes_a_traceback_is_not_taken_for_it(make, atomic):
    scheduler = make(atomic_claim=atomic, history=9)
    scheduler.set_handler("render", render, retries=0)
    scheduler.add_task("render", 0, "0")
    scheduler.run_tasks()
    [group] = scheduler.group_failures()
    assert group.error_type == "RuntimeError"
    assert group.raised_at.endswith(" in render")
    assert len(list(scheduler.list_tasks(error="render failed"))) == 1
    assert [each.error for each in scheduler.list_attempts()] == ["RuntimeError: render failed:"]


def test_a_retrys_error_says_when_it_failed(scheduler):
    scheduler.set_handler("render", render, wait=600)
    scheduler.add_task("render", 0, "0")
    began = now_ms()
    scheduler.run_tasks()
    error = scheduler.get_task("render", "0").error
    assert (error.type, began - 1 <= error.at <= now_ms() + 1) == ("RuntimeError", True)


class Redacting(logging.Formatter):
    def formatException(self, _):
        return "redacted"


def hiding(record):
    record.exc_info = None
    return True


@pytest.mark.parametrize("means", ["none", "formatter", "filter"])
def test_the_application_can_keep_tracebacks_out_of_its_log(leased, monkeypatch, capsys, means):
    handler = logging.StreamHandler()
    if means == "formatter":
        handler.setFormatter(Redacting())
    if means == "filter":
        handler.addFilter(hiding)
    monkeypatch.setattr(logging.getLogger(), "handlers", [handler])
    leased.set_handler("mail", plain, retries=0)
    leased.add_task("mail", 0, "x")
    leased.run_tasks()
    line = "Handler 'mail' failed on attempt 1; the task goes to the failed set\n"
    rest = {"none": leased.get_task("mail", "x").error, "formatter": "redacted\n", "filter": ""}
    assert capsys.readouterr().err == line + rest[means]
