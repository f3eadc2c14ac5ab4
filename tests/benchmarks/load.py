"""Steady traffic on 100 experiments, from a process of its own: `load ADDRESS EVENTS_A_SECOND`.

It uses an ordinary producer, which lingers 5 ms: at this rate that takes the least CPU from others.
"""

import itertools
import random
import sys
import time

import msgspec

from tests.benchmarks.backlog import ARMS, CLICK_RATE, Backlog
from tests.support.producing import Writer

LIVE = Backlog(0, keyed=False)
CLICK_LAG = 1_000  # impressions


def events():
    impressions, clicks = LIVE.topics
    arms = [(f"experiment-{e}", f"arm-{a}") for e in range(LIVE.experiments) for a in range(ARMS)]
    shown = [None] * CLICK_LAG
    for place in itertools.cycle(range(CLICK_LAG)):
        if (earlier := shown[place]) and random.random() < CLICK_RATE:
            yield clicks, {key: earlier[key] for key in ("experiment", "impression_id")}
        experiment, arm = arms[int(random.random() * len(arms))]
        impression_id = random.randbytes(18).hex()
        shown[place] = {"experiment": experiment, "arm": arm, "impression_id": impression_id}
        yield impressions, shown[place]


def main(address, rate):
    producer, encode = Writer(address).producer, msgspec.msgpack.encode
    traffic, sent, started = events(), 0, time.monotonic()
    while True:
        time.sleep(0.002)
        due = int((time.monotonic() - started) * float(rate))
        for topic, event in itertools.islice(traffic, due - sent):
            producer.produce(topic, encode(event))
        producer.poll(0)
        sent = due


if __name__ == "__main__":
    main(*sys.argv[1:])
