"""Dramatiq: only the retry middleware, and a short worker timeout, which paces delayed messages."""

import dramatiq
from dramatiq.brokers.redis import RedisBroker
from dramatiq.middleware import Retries

from ..harness import URL, Lateness, Tally, infos, main, now_ms, rate_of, scaled

broker = RedisBroker(url=URL, middleware=[Retries()])
dramatiq.set_broker(broker)


def start():
    dramatiq.Worker(broker, worker_timeout=10, worker_threads=8).start()


def drain():
    tally = Tally(infos(scaled(10_000)))
    rate_of(dramatiq.actor(tally.handler).send, tally.expected)
    return tally.rate(start)


def add():
    send = dramatiq.actor(infos).send_with_options
    return rate_of(lambda info: send(args=(info,), delay=3_600_000), infos(scaled(10_000)))


def lateness():
    tally = Lateness()
    job = dramatiq.actor(tally.handler)
    start()
    for due in tally.dues:
        job.send_with_options(args=(str(due),), delay=round(due - now_ms()))
    return tally.result()


if __name__ == "__main__":
    main(globals())
