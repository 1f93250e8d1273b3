"""What is reported. A figure is named `contender.case`, or `contender.case.part`."""

from dataclasses import dataclass

PEERS = {
    "huey": "huey",
    "dramatiq": "Dramatiq",
    "arq": "arq",
    "docket": "docket",
    "bullmq": "BullMQ",
}


@dataclass(frozen=True)
class Row:
    label: str
    figure: str
    unit: str = "/s"
    versus: str = ""  # a figure to divide by
    versus_label: str = ""  # if the figure is one of ours


# The infos' size and the time between due times, by how their cases' names end.
SHAPES = {
    "": {"size": 120},
    "_10": {"size": 10},
    "_500": {"size": 500},
    "_equal": {"size": 120, "step": 0},
    "_10_equal": {"size": 10, "step": 0},
    "_500_equal": {"size": 500, "step": 0},
}


def _drain(label, case, versus="node.drain"):
    return Row(label, f"ours.{case}", versus=versus)


def _own(label, figure, versus, versus_label, unit="/s"):
    return Row(label, figure, unit, versus, versus_label=versus_label)


def _shapes():
    for shape, options in SHAPES.items():
        what = f"{options['size']} bytes" + ", equal due times" * ("step" in options)
        for call, case in (("enable_listener", ""), ("run_tasks", "_run_tasks")):
            label = f"{what}, `{call}()`"
            yield _drain(label, f"drain{shape}{case}", f"node.drain{shape}")


def _limited(kind, case, used):
    yield Row(f"{used}: share used", f"control.{case}.used", "%")
    for peer in ("docket", "bullmq"):
        yield Row(f"The same, {PEERS[peer]}", f"{peer}.{case}.used", "%")
    label, figure = f"A {kind} that is never reached", f"control.{case}.open"
    yield _own(label, figure, "ours.drain", "no limit")
    for peer in ("docket", "bullmq"):
        yield Row(f"The same, against {PEERS[peer]}", figure, versus=f"{peer}.{case}.open")


SECTIONS = {
    "100,000 no-op tasks": [
        *_shapes(),
        _drain("120 bytes, against the loop with no safety", "drain", "bare.drain"),
        Row("`worker --once`, with its start-up", "commands.drain_command", versus="node.drain"),
    ],
    "Handlers as they are in production": [
        _drain("No-op `async def` handlers", "drain_async"),
        _drain("With a timeout", "drain_timeout"),
        _drain("With metrics and a middleware", "drain_monitored"),
        _drain("With a history", "drain_history"),
        Row("10 ms handlers, 100 threads: share of ideal", "ours.sleeping_threads", "%"),
        Row("The same, 100 coroutines", "ours.sleeping_coroutines", "%"),
        Row("1 ms handlers, 16 at once, 1 ms away", "ours.short_handlers_1_ms", "%"),
        Row("The same, 20 ms away", "ours.short_handlers_20_ms", "%"),
        Row("Lateness, p50", "ours.lateness.p50", " ms"),
        Row("Lateness, p99", "ours.lateness.p99", " ms"),
        Row("Lateness, least (negative is early)", "ours.lateness.min", " ms"),
    ],
    "Adding tasks": [
        Row("`add_task`", "ours.add", versus="bare.add"),
        Row("With a listener in the process", "ours.add_beside_listener", versus="bare.add"),
        Row("`add_tasks` from a generator", "ours.add_many", versus="bare.add_many"),
        Row("The same, against Node", "ours.add_many", versus="node.add_many"),
        Row("The same: extra memory", "ours.add_many.memory", " MB"),
        Row("`aio.add_task`, one at a time", "ours.aio_add", versus="bare.aio_add"),
        Row("The same, 100 callers", "ours.aio_add_concurrent", versus="bare.aio_add_concurrent"),
        Row("The same, against Node", "ours.aio_add_concurrent", versus="node.add_concurrent"),
    ],
    "aio calls beside each other": [
        Row("50 `aio.get_task` at once, 50 ms from Redis", "waiting.distant_calls.get", " ms"),
        Row("The same, `aio.move_task`", "waiting.distant_calls.move", " ms"),
        Row(
            "`aio.add_task` during a `forget` over 300,000 tasks: p50",
            "waiting.add_during_forget.p50",
            " ms",
        ),
        Row("The same: the worst", "waiting.add_during_forget.worst", " ms"),
    ],
    "With 120 bytes of data": [
        Row("No-op tasks that read it", "with_data.drain", versus="bullmq.drain"),
        Row("A typed handler", "with_data.typed_drain", versus="docket.drain"),
        Row("The same, `async def`", "with_data.typed_drain_async", versus="docket.drain"),
        Row("`add_task`", "with_data.add", versus="docket.add"),
        Row("A typed `add`", "with_data.typed_add", versus="docket.add"),
        Row("A typed `aio.add`, one at a time", "with_data.typed_aio_add", versus="docket.add"),
        Row("The same, 100 callers", "with_data.typed_aio_add_concurrent"),
        Row("`adopt`, of 100,000 tasks in Node's form", "with_data.adopt"),
        Row("The same: extra memory", "with_data.adopt.memory", " MB"),
        Row("The same: slowest Redis call", "with_data.adopt.slowest", " ms"),
    ],
    "Limits": [
        *_limited("rate", "rate_limited", "A rate of 200"),
        *_limited("concurrency", "concurrency_limited", "A concurrency of 4, 10 ms handlers"),
        Row("3 workers, 50,000 due at a rate of 20: most in a second", "control.backlog.worst", ""),
        Row("The same: share of the rate used", "control.backlog.used", "%"),
        Row("The same: another handler's lateness, p99", "control.backlog.p99", " ms"),
        Row("The same: Redis's CPU", "control.backlog.redis", "%"),
        Row("A freed share is taken by another worker, p99", "control.freed_share", " ms"),
        Row(
            "Behind 200,000 foreign and more coming, 4 ms away: p99",
            "control.behind_foreign",
            " ms",
        ),
    ],
    "Limits by tenant: the lateness of a quiet tenant's task or another handler's": [
        Row("Behind one tenant's 5,000, from the start", "tenants.noisy_5000.first", " ms"),
        Row("The same, of a worker that is running", "tenants.noisy_5000.p50", " ms"),
        Row("Behind its 100,000: the first", "tenants.noisy_100000.first", " ms"),
        Row("The same: then p99", "tenants.noisy_100000.p99", " ms"),
        Row("Behind its 1,000,000: the first", "tenants.noisy_1000000.first", " ms"),
        *(
            Row(f"Behind 20 tenants' 5,000, {order}: {label}", f"tenants.{case}.{part}", unit)
            for case, order in (("blocks", "in blocks"), ("interleaved", "interleaved"))
            for part, label, unit in (
                ("first", "the first", " ms"),
                ("p99", "then p99", " ms"),
                ("fairness", "the least served against the most", "%"),
            )
        ),
        Row("Behind 1,000,000 of 1,000 tenants, mixed: the first", "tenants.mixed.first", " ms"),
        Row("The same: the worker's extra memory", "tenants.mixed.memory", " MB"),
        Row("The same: slowest script", "tenants.mixed.slowest", " ms"),
    ],
    "Limits by tenant: no-op tasks": [
        *(
            Row(
                f"{count:,} tenants, {label}, workers: {workers}",
                f"tenants.drain_{count}_{order}.{workers}",
                versus=f"docket.drain_{count}_{order}",
            )
            for count in (10, 1000, 100_000)
            for order, label in (("rotation", "in rotation"), ("random", "in random order"))
            for workers in (1, 2)
        ),
        Row("`rate=1` for 2,000 tenants: share of the rate used", "tenants.rates", "%"),
    ],
    "The lateness of an unrelated task, while others are held back": [
        *(
            Row(f"Behind {count:,} {what}: {label}", f"held_back.{case}_{count}.{part}", " ms")
            for case, what in (("twins", "running twins"), ("limits", "limits that are reached"))
            for count in (200, 2000, 20_000)
            for part, label in (("first", "the first"), ("p50", "p50"), ("worst", "the worst"))
        ),
        Row("Beside 500 handlers with `rate=1`: p50", "held_back.rates.p50", " ms"),
        Row("The same: share of the rates used", "held_back.rates.used", "%"),
        Row("The same: Redis's CPU", "held_back.rates.redis", "%"),
        Row("Added among 100,000 paused, with 1 s tasks running", "held_back.back_dated", " s"),
    ],
    "Among 1,000,000 tasks": [
        Row("Running them: share of the rate of 100,000", "ours.drain_million", "%"),
        Row("The same: extra memory", "ours.drain_million.memory", " MB"),
        Row("The same: slowest script", "ours.drain_million.slowest", " ms"),
        _own("`get_task`", "control.million.get", "control.million.add", "`add_task`"),
        Row("`remove_tasks(where=)`", "control.million.remove", " s"),
        Row("The same: extra memory", "control.million.memory", " MB"),
        Row("The same: slowest Redis call", "control.million.slowest", " ms"),
    ],
    "Other inputs": [
        _drain("20 handlers, interleaved", "drain_20_handlers"),
        _drain("Every other member foreign", "drain_half_foreign", "bare.drain"),
        _drain("1 ms of network delay", "drain_delayed", "bare.drain_delayed"),
        _drain("Tasks of a dead worker, with their recovery", "drain_recovered", ""),
        _drain("10 KB infos", "drain_10_kb", ""),
        _drain("1 MB infos", "drain_1_mb", ""),
        _drain("Every task failing, with its traceback logged", "drain_failing", ""),
        _drain("Plain mode", "drain_plain", "huey.drain"),
        *(_drain(f"20 µs handlers, workers: {n}", f"workers.{n}", "") for n in (1, 2, 4)),
        _own(
            "Redis's CPU for each task, 4 workers",
            "ours.redis_cpu.4",
            "ours.redis_cpu.1",
            "one worker",
            " µs",
        ),
    ],
    "Idle workers": [
        Row("Processor", "idle.idle.cpu", "%"),
        Row("Round trips", "idle.idle.trips"),
        Row("Commands sent", "idle.idle_commands.sent"),
        Row("The same, with those that scripts run", "idle.idle_commands.all"),
        Row("Both intervals at 60 s: commands a month", "idle.idle_month.sent", ""),
        Row("The same, with those that scripts run", "idle.idle_month.all", ""),
        Row("With 1,000 schedules in code: round trips", "schedules.idle_in_code.trips"),
        Row("Behind 100,000 foreign: Redis's CPU", "idle.idle_behind_foreign.redis", "%"),
        *(
            _own(f"With 100,000 saved schedules: {label}", name, f"{name}_with_none", "none", unit)
            for label, name, unit in (
                ("memory", "schedules.idle_saved.memory", " MB"),
                ("start-up", "schedules.idle_saved.start", " ms"),
                ("round trips", "schedules.idle_saved.trips", "/s"),
            )
        ),
    ],
    "Schedules": [
        Row("10,000 of 100,000 saved, due at once", "schedules.saved_due_at_once", " ms"),
        Row("1,000 in code, due at once", "schedules.in_code_due_at_once", " ms"),
        Row("`save_schedule`", "schedules.save"),
        Row("The same: round trips", "schedules.save.trips", ""),
        Row("An observation after an hour down", "schedules.downtime.hour", " ms"),
        Row("An observation after ten years down", "schedules.downtime.decade", " ms"),
    ],
    "Under Django": [
        _own("`enqueue`", "in_django.enqueue", "in_django.add", "`add_task`"),
        Row("`aenqueue`, one at a time", "in_django.aenqueue"),
        _own("No-op tasks run", "in_django.drain", "in_django.drain_plain", "a plain handler"),
        Row("No-op coroutine tasks run", "in_django.drain_async"),
    ],
    "Django's outbox, on PostgreSQL with `fsync` on": [
        _own(
            "Transactions of one insert and one add",
            "outbox.transactions",
            "procrastinate.transactions",
            "procrastinate's `defer`",
        ),
        Row("From the commit to the task's start, p50", "outbox.start_after_commit", " ms"),
        Row("Delivering 100,000 rows after an outage", "outbox.backlog"),
        Row("The same: extra memory", "outbox.backlog.memory", " MB"),
        Row("With Redis frozen: the first transaction", "outbox.frozen.first", " ms"),
        Row("The same: the slowest of the next 100", "outbox.frozen.later", " ms"),
    ],
    "Incidents: 1,000,000 waiting, 100,000 failed, 100,000 schedules": [
        Row("The overview", "incidents.large.overview", " s"),
        Row("The first page of a list, at worst", "incidents.large.first_page", " s"),
        Row("The coming ticks of a handler that has none", "incidents.large.rare_ticks", " s"),
        Row("`group_failures`", "incidents.large.groups", " s"),
        *(
            _own(label, f"incidents.large.{part}", "incidents.large.zrange", "`ZRANGE`", " s")
            for label, part in (
                ("A search with `match`", "match"),
                ("With `where`", "where"),
                ("By handler", "handler"),
            )
        ),
        Row("A search with `error`", "incidents.large.error", " s"),
        Row("1,000 tasks by their due times", "incidents.large.due_range", " s"),
        Row("The same: read from Redis", "incidents.large.due_range_read", " MB"),
        Row("The slowest Redis call of these", "incidents.large.slowest", " ms"),
        Row("Memory that they added", "incidents.large.memory", " MB"),
        Row("`forget` of one customer", "incidents.large.forget", " s"),
        Row("`retry_failed(over=...)` of all", "incidents.large.retry", " s"),
        Row("Their slowest Redis call", "incidents.large.slowest_change", " ms"),
        _own(
            "A search with `where`, when all tasks have data",
            "incidents.with_data.where",
            "incidents.with_data.zrange",
            "`ZRANGE`",
            " s",
        ),
    ],
    "The web page, on the same queue": [
        *(
            Row(label, f"dashboard.large.{screen}", " s")
            for screen, label in (
                ("overview", "The overview"),
                ("everything", "The first page of everything"),
                ("waiting", "The first page of waiting tasks"),
                ("failed", "The first page of failed tasks"),
                ("search", "The first page of a search"),
                ("schedules", "The first page of schedules"),
                ("ticks", "The first page of coming ticks"),
            )
        ),
        Row("The groups of failures", "dashboard.large.groups", " s"),
        _own(
            "A search of all the tasks, to its end",
            "dashboard.large.task_search",
            "dashboard.large.zrange",
            "`ZRANGE`",
            " s",
        ),
        Row("The same, with the schedules too", "dashboard.large.whole_search", " s"),
    ],
    "The command line": [
        Row("`import redis`, for scale", "commands.start_up.redis", " ms"),
        Row("`import antelope_scheduler`", "commands.start_up.import", " ms"),
        Row("`antelope-scheduler add`", "commands.start_up.command", " ms"),
        Row("1,000,000 waiting: `status`", "commands.inspect_million.status", " s"),
        Row("The same: `list`", "commands.inspect_million.list", " s"),
        Row("The same: `list --json`", "commands.inspect_million.list_json", " s"),
        Row("The same: `list`, peak memory", "commands.inspect_million.memory", " MB"),
        Row("The same: `export`", "commands.inspect_million.export", " s"),
        Row("The same: `import`", "commands.inspect_million.import", " s"),
        Row("The same: slowest Redis call", "commands.inspect_million.slowest", " ms"),
    ],
}

# The cases that every contender runs: heading, figure and unit.
COMPARED = [
    ("No-op tasks run", "drain", "/s"),
    ("Single adds", "add", "/s"),
    ("Lateness, p50", "lateness.p50", " ms"),
    ("Lateness, p99", "lateness.p99", " ms"),
]
