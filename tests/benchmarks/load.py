"""Steady traffic on 100 experiments, from a process of its own: `load ADDRESS EVENTS_A_SECOND`."""

import itertools
import sys
import time

import numpy as np

from producer_sim.sender import Sender
from tests.benchmarks.backlog import Backlog

STEP_S = 0.01
LIVE = Backlog(0, partitions=2, keyed=False)


def main(address, rate):
    sender, random, started = Sender(address), np.random.default_rng(0), time.monotonic()
    for step in itertools.count(1):
        time.sleep(max(0, started + step * STEP_S - time.monotonic()))
        began_ms = int((time.time() - STEP_S) * 1000)
        events, _ = LIVE.draw(random, round(float(rate) * STEP_S), began_ms)
        for topic, batch, partition in LIVE.batches(events, random):
            sender.send(topic, batch, partition)


if __name__ == "__main__":
    main(*sys.argv[1:])
