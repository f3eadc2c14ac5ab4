"""A month of 300 headline tests a day, each with a `duration`, through a real worker and Kafka.

    python -m tests.benchmarks.newsroom --days 30

The days are event time, so each takes seconds. Readers go on seeing a headline for two days after
its test has ended. Nobody ends or deletes anything.
"""

import argparse
import random
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from consumer import Admin
from consumer.core.experiment import DAY_MS, HOUR_MS, MINUTE_MS
from producer_sim.broker import Broker
from tests.benchmarks.rig import markdown, say
from tests.support.producing import Writer, create_inputs, read
from tests.support.workers import Decisions, Worker

NAME, TESTS_A_DAY, IMPRESSIONS = "news", 300, 40
HEADLINES = [f"Headline {letter}: what the new budget means for you" for letter in "ABCD"]
CLIENT = """
import sys, time
from consumer import DecisionClient
began = time.monotonic()
with DecisionClient(sys.argv[1], name=sys.argv[2]) as client:
    assert client.wait_ready(60)
    print(time.monotonic() - began)
"""


def tests_of(day):
    return [f"day-{day}-story-{number}" for number in range(TESTS_A_DAY)]


def events_of(day, day_ms, rng):
    """Each as its time, whether it is a click, and its fields."""
    for name in tests_of(day):
        start_ms = day_ms + rng.randrange(16 * HOUR_MS)
        for _ in range(IMPRESSIONS):
            shown = {"experiment": name, "impression_id": rng.getrandbits(63)}
            time_ms = start_ms + rng.randrange(5 * HOUR_MS)
            yield time_ms, False, shown | {"arm": rng.choice(HEADLINES)}
            if rng.random() < 0.1:
                yield time_ms + rng.randrange(MINUTE_MS), True, shown
    for name in (name for earlier in range(max(day - 2, 0), day) for name in tests_of(earlier)):
        yield day_ms + rng.randrange(DAY_MS), False, {"experiment": name, "arm": HEADLINES[0]}
    for number in range(200):  # the front page, which keeps time moving through the night
        event = {"experiment": "front-page", "arm": "a"}
        yield day_ms + DAY_MS - MINUTE_MS + number, number % 2 == 1, event


def measure(worker, latest):
    records = [each for each in read(worker.address, f"{NAME}.decisions") if each.value()]
    newest = {each.key(): len(each.value()) for each in records if each.key().decode() in latest}
    status = Path(f"/proc/{worker.pid}/status").read_text()
    start_s = subprocess.check_output([sys.executable, "-c", CLIENT, worker.address, NAME])
    return [
        f"{len(latest):,}",
        int(re.search(r"VmRSS:\s*(\d+) kB", status)[1]) // 1000,
        sum(not line.startswith("#") for line in worker.get("/metrics")[1].splitlines()),
        f"{sum(newest.values()) / 1e6:.1f}",
        f"{sum(len(each.value()) for each in records) / 1e6:.1f}",
        f"{float(start_s):.1f}",
    ]


def run(address, days):
    topics, admin = create_inputs(address, NAME, 1, 1), Admin(address, name=NAME)
    first_ms, rng = (time.time_ns() // 1_000_000 // DAY_MS - days - 1) * DAY_MS, random.Random(0)
    with Worker(address, NAME) as worker, Decisions(address, NAME) as decisions:
        worker.wait_ready(600)
        for day in range(days):
            admin.apply({name: {"arms": HEADLINES, "duration": "6h"} for name in tests_of(day)})
            events = sorted(events_of(day, first_ms + day * DAY_MS, rng), key=lambda each: each[0])
            with Writer(address) as writer:
                for time_ms, is_click, event in events:
                    writer.send(topics[is_click], event, time_ms=time_ms)

            is_measured = day == 0 or day % 10 == 9

            def is_through(day=day, has_to_end=is_measured):
                """Other days' last tests are ended by the events of the next."""
                latest = decisions.latest()
                own = [latest.get(name, {}) for name in tests_of(day)]
                counted = sum(arm["impressions"] for each in own for arm in each.get("arms", ()))
                has_ended = all(each.get("ended") for each in own)
                is_whole = counted == TESTS_A_DAY * IMPRESSIONS
                return is_whole and (has_ended or not has_to_end) and latest

            latest = worker.wait_until(is_through)
            if is_measured:
                yield (row := [day + 1, *measure(worker, latest)])
                say(row)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--days", type=int, default=30)
    days = parser.parse_args().days
    with tempfile.TemporaryDirectory() as folder, Broker(Path(folder)) as broker:
        rows = list(run(broker.address, days))
    heading = "day", "decisions", "worker's MB", "series", "their MB", "topic's MB", "client's s"
    print(markdown(heading, rows))


if __name__ == "__main__":
    main()
