"""The filter that the calls share, and searches that go a page at a time."""

import json
import random
import re
from datetime import UTC, datetime, timedelta

import pytest
from freezegun import freeze_time

from antelope_scheduler import InvalidValue, Schedule, Skip
from antelope_scheduler.admin import Admin, search
from antelope_scheduler.admin.filter import Conditions, Filter, parse_where

from ..support import KEY, PAST

LATER = 5 * 10**12


def infos(records):
    return [record.task_info for record in records]


def raising(info):
    raise {"t": TimeoutError, "k": KeyError}[info[0]](f"No answer for {info}")


def test_error_looks_in_the_type_and_the_message_but_not_in_the_frames(make, atomic):
    scheduler = make(atomic_claim=atomic, history=10)
    scheduler.set_handler("once", raising, retries=0)
    scheduler.set_handler("again", raising, wait=3600)
    scheduler.add_tasks([("once", 0, "t1"), ("once", 1, "k1"), ("again", 2, "t2")])
    scheduler.add_task("again", LATER, "timeout")
    scheduler.run_tasks()
    assert infos(scheduler.list_tasks(error="timeout")) == ["t2", "t1"]
    assert infos(scheduler.list_tasks(error="answer for k1")) == ["k1"]
    assert infos(scheduler.list_tasks(error="raising")) == []
    assert infos(scheduler.list_attempts(error="TimeoutError", state="retry")) == ["t2"]
    assert scheduler.retry_failed(error="TimeoutError") == 1
    assert scheduler.purge_failed(error="TimeoutError") == 0
    assert scheduler.purge_failed(state="waiting") == scheduler.purge_failed(due_after=0) == 0
    assert scheduler.purge_failed(error="KeyError") == 1


def test_due_times_select_waiting_tasks_from_the_first_until_before_the_second(fake):
    fake.set_handler("mail", raising, retries=0)
    fake.add_task("mail", 0, "t")
    fake.run_tasks()
    fake.add_tasks(("mail", LATER + n, str(n)) for n in range(5))
    assert infos(fake.list_tasks(due_after=LATER + 1, due_before=LATER + 3)) == ["1", "2"]
    assert infos(fake.list_tasks(due_before=timedelta(days=1))) == []
    with pytest.raises(InvalidValue, match="swap"):
        fake.list_tasks(due_after=LATER + 1, due_before=LATER)
    with pytest.raises(InvalidValue, match=r"due_before .* no time zone"):
        fake.list_tasks(due_before=datetime(2030, 1, 1))


def test_a_due_time_filter_reads_only_its_range(leased, db):
    db.zadd(KEY, {f"mail:{n}": LATER + n for n in range(10_000)})
    before = db.info("stats")["total_net_output_bytes"]
    assert len([*leased.list_tasks(due_after=LATER + 5000, due_before=LATER + 5010)]) == 10
    assert db.info("stats")["total_net_output_bytes"] - before < 100_000


def test_where_finds_a_field_however_it_is_written(leased, db):
    spellings = [
        '{"id":7,"to":"é/x"}',
        '{ "to" : "\\u00e9\\/x", "id"\n: 7.0 }',
        '{"\\u0069d":70e-1,"to":"é/x"}',
    ]
    others = ['{"id":70,"to":"é/y"}', '{"a":{"id":7,"to":"é/x"}}', '{"id":-7}', '"id":7']
    db.zadd(KEY, {f"mail:{info}": n for n, info in enumerate(spellings + others)})
    assert infos(leased.list_tasks(where={"id": 7})) == spellings
    assert infos(leased.list_tasks(where={"to": "é/x", "id": 7.0})) == spellings


def test_match_finds_text_that_json_has_escaped_and_is_no_pattern(leased, db):
    names = [json.dumps("José"), '"José"', "Jos."]
    db.zadd(KEY, {f"mail:{info}": n for n, info in enumerate(names)})
    assert infos(leased.list_tasks(match="José")) == names[:2]
    assert infos(leased.list_tasks(match="Jos.")) == names[2:]
    assert infos(leased.list_tasks(match="mail")) == []


def test_where_looks_in_the_payload_of_a_tick_only(leased):
    leased.declare_handler("mail")
    leased.save_schedule(Schedule("r", "@daily", "mail", missed=Skip(), payload={"userId": 7}))
    leased.trigger_schedule("r")
    leased.add_task("mail", 0, '{"payload":{"userId":7}}')
    [tick] = leased.list_tasks(where={"userId": 7, "scheduleName": "r"})
    assert [*leased.list_tasks(where={"userId": 7})] == [tick]


@pytest.mark.parametrize(
    ("typed", "values"),
    [
        ("status='error'", ("error",)),
        ('status = "a b"', ("a b",)),
        ("'status' == error", ("error",)),
        ("status=\u201cerror\u201d", ("error",)),
        ("status='7'", ("7",)),
        ("status='>=5 and a=b'", (">=5 and a=b",)),
        ("status=salt and pepper", ("salt and pepper",)),
        ("status=", ("",)),
    ],
)
def test_typed_conditions_may_have_quotes_and_spaces(typed, values):
    assert parse_where([typed])["status"].values == values


@pytest.mark.parametrize(
    "typed",
    ["code>=500", "code < 5", "status != 'done'", "a<>1", "a=~x", "a=>1", "a=1 and b=2", "a", "=1"],
)
def test_an_operator_that_we_lack_is_refused(typed):
    with pytest.raises(InvalidValue, match="condition"):
        parse_where([typed])


def pages(find, *arguments, **options):
    page = find(*arguments, **options)
    yield page
    while page.cursor:
        assert len(page.cursor) < 1000
        yield (page := find(*arguments, cursor=page.cursor, **options))


def items(*arguments, **options):
    return [item for page in pages(*arguments, **options) for item in page.items]


def test_pages_add_up_to_the_whole_list(make, db, gate):
    scheduler, rng = make(), random.Random(1)
    scheduler.set_handler("bad", raising, retries=0)
    scheduler.add_tasks(("bad", 0, f"t{n}") for n in range(9))
    scheduler.run_tasks()
    scheduler.set_handler("slow", gate)
    scheduler.add_tasks(("slow", 0, info) for info in "ab")
    scheduler.enable_listener(concurrency=2)
    gate.entered.wait(2)
    db.zadd(KEY, {f"x:{'long' * rng.choice((0, 500))}{n}": LATER + n % 3 for n in range(30)})
    whole = [*scheduler.list_tasks()]
    assert len(whole) == 41
    for limit in (1, 7, 100):
        assert items(Admin(scheduler).page, Filter(), limit=limit) == whole
    count = Admin(scheduler).count(Filter())
    assert (count.waiting, count.running, count.failed) == (30, 2, 9)


def test_a_search_that_runs_out_of_time_goes_on_from_its_cursor(leased, db):
    db.zadd(KEY, {f"mail:{n}": PAST for n in range(10_000)})
    wanted = Filter(match="999")
    found = [*pages(Admin(leased).page, wanted, seconds=0)]
    assert len(found) > 2
    assert sum(page.scanned for page in found) == 10_000
    assert [item for page in found for item in page.items] == [*leased.list_tasks(match="999")]
    assert Admin(leased).count(wanted).total == 19


def test_a_cursor_outlives_its_task(leased, db):
    db.zadd(KEY, {f"mail:{n}{'x' * 1000}": PAST for n in range(4)})
    first = Admin(leased).page(Filter(), limit=2)
    db.zremrangebyrank(KEY, 0, 1)
    assert Admin(leased).page(Filter(), cursor=first.cursor).items == [*leased.list_tasks()]


@pytest.mark.parametrize("cursor", ["x", "é", "OSAxICBh", "MCBuYW4gIGE"])
def test_a_cursor_that_we_did_not_give_is_refused(leased, cursor):
    with pytest.raises(InvalidValue, match="cursor"):
        Admin(leased).page(Filter(), cursor=cursor)


def test_the_history_is_paged_in_both_directions(make):
    scheduler = make(history=5000)
    scheduler.set_handler("mail", lambda info: None)
    for start, count in ((0, 5), (1, 1200), (2, 5)):
        with freeze_time(datetime(2030, 1, 1, start, tzinfo=UTC)):
            scheduler.add_tasks(("mail", 0, f"{n}".ljust(900, "x")) for n in range(count))
            scheduler.run_tasks()
    whole, admin = [*scheduler.list_attempts()], Admin(scheduler)
    assert len(whole) == 1210
    assert items(admin.page, Filter(), "attempts", limit=400) == whole
    assert items(admin.page, Filter(), "attempts", limit=400, newest_first=True) == whole[::-1]


def test_schedules_are_found_by_name_and_payload(leased):
    leased.declare_handler("mail")
    for n in range(12):
        leased.save_schedule(Schedule(f"r{n}", "@daily", "mail", missed=Skip(), payload={"u": n}))

    def names(**conditions):
        found = items(Admin(leased).page, Filter(**conditions), "schedules", limit=5)
        return [record.name for record, _ in found]

    assert names() == names(handler_name="mail") == [each.name for each in leased.list_schedules()]
    assert names(match="r1") == names(match='"u":1') == ["r1", "r10", "r11"]
    assert names(where={"u": 1}) == ["r1"]
    assert names(match="daily") == names(handler_name="sms") == []


def test_a_handlers_name_with_a_colon_selects_nothing(leased, db):
    db.zadd(KEY, {"a:b:c": 0})
    assert infos(leased.list_tasks("a:b")) == []


@pytest.mark.parametrize("conditions", [{}, {"match": "stays"}])
def test_a_search_sees_each_task_that_stays_once_while_others_come_and_go(
    make, proxy, db, conditions
):
    rng, stays = random.Random(1), {f"mail:stays{n}": PAST + n for n in range(0, 12_000, 2)}
    db.zadd(KEY, stays | {f"mail:other{n}": PAST + n for n in range(1, 12_000, 2)})

    def stir(request):
        """Shift the ranks either way, and send the search's place to the end of the queue."""
        db.zadd(KEY, {f"mail:other{rng.random()}": 0 for _ in range(rng.randrange(3))} or {"x": 0})
        for name in re.findall(rb"mail:other\d+", request)[:1]:
            db.zadd(KEY, {name: LATER})
        if rng.random() < 0.5:
            db.zremrangebyscore(KEY, 0, 0)

    proxy.before_request = stir
    found = infos(make(proxy.url).list_tasks(**conditions))
    assert [f"mail:{info}" for info in found if "stays" in info] == [*stays]


def test_a_page_is_bounded_by_bytes_where_large_tasks_follow_small_ones(leased, db):
    db.zadd(KEY, {f"mail:{n}": n for n in range(1000)})
    db.zadd(KEY, {f"mail:{n}{'x' * 100_000}": PAST for n in range(200)})
    pages = leased._store.reader.pages(KEY.encode())
    assert max(sum(len(member) for _, member in page.entries) for page in pages) < 7_000_000


def test_large_data_is_searched_too(leased):
    leased.declare_handler("mail")
    leased.add_tasks(("mail", LATER, str(n), {"id": n, "x": "x" * 40_000}) for n in range(40))
    assert infos(leased.list_tasks(where={"id": 33})) == ["33"]


@pytest.mark.parametrize("conditions", [{}, {"match": "x"}])
def test_a_search_does_not_follow_its_last_task_when_that_is_moved(leased, db, conditions):
    db.zadd(KEY, {f"mail:x{n}": PAST + n for n in range(3000)})
    first = Admin(leased).page(Filter(**conditions), limit=10)
    db.zadd(KEY, {"mail:x9": PAST + 1000.5})
    second = Admin(leased).page(Filter(**conditions), cursor=first.cursor, limit=1)
    assert infos(second.items) == ["x10"]


def test_a_match_that_is_moved_during_a_read_comes_once(make, proxy, db):
    db.zadd(KEY, {f"mail:{n}": PAST + n for n in range(4000)} | {"mail:wanted": PAST + 500.5})
    proxy.before_request = lambda sent: b"ZMSCORE" in sent and db.zadd(KEY, {"mail:wanted": LATER})
    assert infos(make(proxy.url).list_tasks(match="wanted")) == ["wanted"]


FITS_NOTHING = {
    "handler_name": "other",
    "state": "postponed",
    "match": "other",
    "where": {"other": 1},
    "info": "other",
    "error": "other",
    "due_after": LATER * 2,
    "due_before": 1,
    "group": "other",
    "failed_before": datetime(1971, 1, 1, tzinfo=UTC),
}


def test_no_place_ignores_a_condition(make, gate):
    assert FITS_NOTHING.keys() == {"handler_name", "state", *Conditions.__annotations__}
    scheduler = make(history=10)
    scheduler.set_handler("bad", raising, retries=0)
    scheduler.set_handler("again", raising, wait=3600)
    scheduler.set_handler("slow", gate)
    scheduler.add_tasks([("bad", PAST, "t"), ("bad", PAST, "k"), ("again", PAST, "t")])
    scheduler.run_tasks()
    scheduler.purge_failed(error="KeyError")
    scheduler.save_schedule(Schedule("r", "@yearly", "bad", missed=Skip()))
    scheduler.add_tasks([("slow", PAST, "a"), ("slow", LATER, "b")])
    scheduler.move_task("slow", LATER + 1, "b")
    scheduler.enable_listener()
    gate.entered.wait(1)
    for kind in (kind for kinds in search._PLACES.values() for kind in kinds):
        assert any(page.entries for page in kind(scheduler._store, Filter()).scan())
        for name, value in FITS_NOTHING.items():
            place = kind(scheduler._store, Filter(**{name: value}))
            found = [each for page in place.scan() for each in place.describe(page.entries)]
            assert found == [], (kind, name)
