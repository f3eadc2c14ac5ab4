"""The memory of many units, each in three experiments, with return visits and orders.

python -m tests.benchmarks.units [--millions 10]
"""

import argparse
import os
import time

import numpy as np

from consumer import Engine
from tests.benchmarks.rig import markdown, peak_bytes

EXPERIMENTS = "checkout", "search", "prices"
START_MS, SPAN_MS = 1_700_000_000_000, 14 * 86_400_000
STEP = 50_000


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--millions", type=int, default=10)
    units = parser.parse_args().millions * 10**6
    random, began_s, events = np.random.default_rng(0), time.process_time(), 0
    engine = Engine(per="unit", goal="revenue", window="28d")
    for first in range(0, units, STEP):
        new = np.arange(first, first + STEP)
        visitors = random.permutation([*new, *random.integers(first + STEP, size=STEP // 2)])
        span_ms = SPAN_MS * np.array([first, first + STEP]) // units
        times_ms = np.linspace(*(START_MS + span_ms), len(visitors), dtype=np.int64)
        for name in EXPERIMENTS:
            engine.impressions(name, visitors % 2, times_ms=times_ms, units=visitors)
        buys = np.flatnonzero(random.random(len(visitors)) < 0.04)
        engine.clicks(
            None,
            times_ms=times_ms[buys],
            rewards=random.lognormal(3, 1, len(buys)),
            units=visitors[buys],
            reward_ids=events + buys,
            goal="revenue",
        )
        events += len(EXPERIMENTS) * len(visitors) + len(buys)
    for name in EXPERIMENTS:
        assert sum(arm.impressions for arm in engine.decide(name).arms) == units
    rows = [
        ["units in each experiment", f"{units:,}"],
        ["events", f"{events:,}"],
        ["peak resident memory", f"{peak_bytes(os.getpid()) / 1e9:.2f} GB"],
        ["CPU time, with making the events", f"{time.process_time() - began_s:.0f} s"],
    ]
    print(markdown(["", ""], rows))


if __name__ == "__main__":
    main()
