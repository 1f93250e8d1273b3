"""What a schedule does with a tick while its last task still waits or runs."""

from datetime import UTC, datetime, timedelta

import pytest

from antelope_scheduler import Coalesce, InvalidValue

from ..support import until
from .test_saved_schedules import clock, run, start, web, worker
from .test_schedules import EACH_SECOND, at, schedule, times

__all__ = ["clock", "run", "start", "web", "worker"]


@pytest.mark.parametrize("atomic", [True])
class TestOverlap:
    @pytest.mark.parametrize(
        ("overlap", "afterwards", "skipped"),
        [("allow", [], 0), ("skip", [], 2), ("wait", ["12:00"], 1)],
    )
    def test_through_a_retry(self, start, web, worker, run, calls, overlap, afterwards, skipped):
        def flaky(info):
            calls(info)
            assert datetime.now(UTC) != at("10:00")

        worker.set_handler("job", flaky, wait=timedelta(minutes=150))
        start(schedule(overlap=overlap))
        assert run("10:00") == ["10:00"]
        assert run("11:00") + run("12:00") == ["11:00", "12:00"] * (overlap == "allow")
        assert (run("12:30"), run(), run("13:00")) == (["10:00"], afterwards, ["13:00"])
        assert web.get_schedule("report").skipped == web._store.schedules.skipped() == skipped
        worker.remove_schedule("report")
        assert not web._store.link.call("KEYS", "*schedule*")

    @pytest.mark.parametrize(("overlap", "ran"), [("skip", "12:00"), ("wait", "11:00")])
    def test_a_removed_tick_blocks_nothing(self, start, web, run, overlap, ran):
        start(schedule(overlap=overlap, delay=timedelta(days=1)))
        run("10:00"), run("11:00")
        [task] = web.list_tasks()
        web.remove_task("job", task.task_info)
        run("11:30"), run("12:00")
        assert times(web) == [at(ran)]

    def test_a_backfill_and_a_trigger_obey_it(self, web, run, clock):
        web.save_schedule(schedule(overlap="wait"))
        assert (run("13:00"), run()) == (["10:00"], ["13:00"])
        web.pause_schedule("report")
        for minute in ("13:01", "13:02", "13:03"):
            clock.move_to(at(minute))
            web.trigger_schedule("report")
        assert (run(), run(), run("15:00")) == (["13:01"], ["13:03"], [])

    @pytest.mark.parametrize("change", ["pause", "save"])
    def test_a_held_tick_goes_with_its_definition(self, web, run, change):
        web.save_schedule(schedule(overlap="wait"))
        assert run("11:00") == ["10:00"]
        if change == "pause":
            web.pause_schedule("report")
        else:
            web.save_schedule(schedule(overlap="wait", payload="new"))
        web.resume_schedule("report")
        assert run() + run("12:00") == ["12:00"]

    @pytest.mark.slow
    @pytest.mark.parametrize("overlap", ["allow", "skip", "wait"])
    def test_three_workers_through_a_crash_and_a_retry(self, web, processes, overlap):
        code = """
            def job(info):
                tick = s.Tick.parse(info).id
                note(tick)
                notes = open(os.environ["JOURNAL"]).read().split()
                if tick == notes[0] and notes.count(tick) < 3:
                    os._exit(1) if notes.count(tick) == 1 else 1 / 0
            s.set_handler("job", job, wait=1.5)
            s.Worker(lease=1, maintenance_interval=0.1).run()
        """
        for _ in range(3):
            processes.start(code)
        until(lambda: web.stats().workers == 3)
        web.save_schedule(schedule(EACH_SECOND, Coalesce(), overlap=overlap))
        first = until(processes.notes)[0]
        until(lambda: (notes := processes.notes()).count(first) == 3 and notes[-1] != first)
        assert (processes.notes()[:3] == [first] * 3) == (overlap != "allow")
        assert bool(web.get_schedule("report").skipped) == (overlap != "allow")


def test_plain_mode_refuses_overlap_by_name(make, leased, clock, caplog):
    plain = make(atomic_claim=False)
    for each in (plain, leased):
        each.declare_handler("job")
    for call in (plain.add_schedule, plain.save_schedule):
        with pytest.raises(InvalidValue, match="overlap='skip' needs atomic_claim"):
            call(schedule(overlap="skip"))
    leased.save_schedule(schedule(overlap="skip"))
    clock.move_to(at("10:00"))
    plain.run_tasks()
    assert (times(plain), "needs atomic_claim" in caplog.text) == ([], True)
