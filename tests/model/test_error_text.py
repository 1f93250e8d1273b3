import random

import pytest

from antelope_scheduler.model import error_text
from antelope_scheduler.model.error_text import one_line, parse, shortened
from antelope_scheduler.store import tracebacks


def throw(error, depth=0):
    if depth:
        # Python folds frames that repeat, so each of these is on a line of its own.
        return eval("\n" * depth + "throw(error, depth - 1)")
    raise error


def printed(error, *, cause=None, context=None, note=None, depth=0):
    error.__cause__, error.__context__ = cause, context
    error.__suppress_context__ = False
    if note:
        error.add_note(note)
    return error_text.caught(caught(error, depth))


def caught(error, depth=0):
    try:
        throw(error, depth)
    except BaseException as raised:
        return raised


def cut_by_release_0_2(text):
    return f"{text[:4096]}\n[...]\n{text[-4096:]}"


LINES = "first\n" + "Detail: more of it\n" * 1000
CASES = {
    "plain": (printed(KeyError(7)), "KeyError: 7"),
    "no message": (printed(TimeoutError()), "TimeoutError"),
    "several lines": (printed(OSError("503 for x\nSee: https://a.example")), "OSError: 503 for x"),
    "blank first line": (printed(OSError("\n  late\nlater")), "OSError: late"),
    "windows line ends": (printed(OSError("a\r\nb")), "OSError: a"),
    "note": (printed(OSError("a"), note="Hint: b"), "OSError: a"),
    "cause": (printed(OSError("b"), cause=caught(KeyError("a"))), "OSError: b"),
    "cause never raised": (printed(OSError("b"), cause=KeyError("a")), "OSError: b"),
    "context": (printed(OSError("b\nc"), context=caught(KeyError("a"))), "OSError: b"),
    "quoted traceback": (printed(OSError("child:\n" + printed(KeyError(1)))), "OSError: child:"),
    "syntax error": (printed(SyntaxError("bad", ("f.py", 1, 1, "x x"))), "SyntaxError: bad"),
    "group": (
        printed(ExceptionGroup("two", [caught(KeyError(1)), caught(OSError("x"))])),
        "ExceptionGroup: two (2 sub-exceptions)",
    ),
    "from a group": (
        printed(OSError("b"), cause=caught(ExceptionGroup("one", [KeyError(1)]))),
        "OSError: b",
    ),
    "long message": (printed(OSError(LINES)), "OSError: first"),
    "many frames": (printed(OSError("a\nb"), depth=100), "OSError: a"),
    "long chain": (printed(OSError("b"), cause=caught(KeyError("a")), depth=100), "OSError: b"),
}
# Cutting out the very middle of these would lose the exception's line.
BURIED = {
    "both long": (printed(OSError(LINES), cause=caught(KeyError(), 100)), "OSError: first"),
    "long group": (
        printed(ExceptionGroup("g", [caught(KeyError(1), 100)]), depth=100),
        "ExceptionGroup: g (1 sub-exception)",
    ),
}


CHILD = printed(OSError("b"), cause=caught(KeyError("a")))
# Nobody could tell from the text alone which exception these are.
MISLEADING = {
    "quoted chain": (printed(OSError("child:\n" + CHILD)), "OSError: child:"),
    "chain in a note": (printed(ValueError("a"), note=CHILD), "ValueError: a"),
    "chain in a group": (printed(ExceptionGroup(f"g\n{CHILD}", [KeyError()])), "ExceptionGroup: g"),
}
ALL = CASES | BURIED | MISLEADING


def facts(error):
    return error, error.message, error.type, error.place, error.at


def stored(error):
    """What comes back, from a server with Lua and from one without."""
    detail, shared = tracebacks.pack(3, error)
    yield tracebacks.unpack(b" " + detail, tracebacks.split_shared(shared))[1]
    yield tracebacks.unpack(b" " + tracebacks.whole(3, error), [])[1]


@pytest.mark.parametrize("case", ALL)
def test_the_facts_are_those_of_the_last_exception(case):
    text, line = ALL[case]
    short = shortened(text)
    assert one_line(text) == one_line(short) == one_line(line) == line
    assert short.type == line.partition(":")[0]
    assert short.place == f"{__file__}:{throw.__code__.co_firstlineno + 4} in throw"
    assert len(short) <= 8192
    assert [*map(facts, stored(short))] == [facts(short)] * 2


def test_any_message_is_stored_with_its_facts():
    rng = random.Random(1)
    parts = ["\n", "\n\n", " ", "  | ", "a: b", "é", "x" * 300, "[...]", "Traceback ", CHILD]
    for _ in range(200):
        error = shortened(printed(OSError("".join(rng.choices(parts, k=rng.randrange(12))))))
        error.at = rng.choice([None, 1798761600000])
        assert error.message.startswith("OSError")
        assert [*map(facts, stored(error))] == [facts(error)] * 2


@pytest.mark.parametrize("case", CASES | BURIED)
def test_an_error_that_was_stored_as_text_alone_gives_the_same_facts(case):
    text, line = ALL[case]
    parsed = parse(str(text))
    assert (parsed, parsed.line, parsed.type) == (text, line, text.type)
    assert parsed.place == ("f.py:1" if case == "syntax error" else text.place)


@pytest.mark.parametrize("case", ["long message", "many frames", "long chain"])
def test_a_traceback_that_an_earlier_release_cut_gives_the_same_line(case):
    text, line = CASES[case]
    assert len(text) > 8192
    assert one_line(cut_by_release_0_2(text)) == line


def test_an_error_that_is_no_exception_has_no_type_or_place():
    raised = parse("Its worker died: three times")
    assert (raised.line, raised.type, raised.place) == ("Its worker died: three times", None, None)
    assert one_line("") == ""
