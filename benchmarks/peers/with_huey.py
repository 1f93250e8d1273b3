"""huey: no result store, and thread workers that block on the queue."""

from datetime import UTC, datetime

from huey import RedisHuey

from ..harness import URL, Lateness, Tally, infos, main, rate_of, scaled

huey = RedisHuey(url=URL, results=False)


def start():
    huey.create_consumer(workers=1, periodic=False, check_worker_health=False).start()


def drain():
    tally = Tally(infos(scaled(10_000)))
    rate_of(huey.task()(tally.handler), tally.expected)
    return tally.rate(start)


def add():
    job = huey.task()(infos)
    return rate_of(lambda info: job.schedule((info,), delay=3600), infos(scaled(10_000)))


def lateness():
    tally = Lateness()
    job = huey.task()(tally.handler)
    start()
    for due in tally.dues:
        job.schedule((str(due),), eta=datetime.fromtimestamp(due / 1000, UTC))
    return tally.result()


if __name__ == "__main__":
    main(globals())
