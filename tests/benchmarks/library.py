"""The speed of `Bandit`, `Engine` and `ucb-sim replay`. River comes with the extra `bench`."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from statistics import median
from timeit import repeat

import numpy as np

from consumer import Bandit, Engine

RATES = np.linspace(0.01, 0.1, 10)
MILLION = 1_000_000


def seconds(job):
    """The median of three, after one that loads and compiles."""
    return median(repeat(job, number=1, repeat=4)[1:])


def ours(policy, rows):
    bandit = Bandit(len(RATES), policy, seed=0)
    for row in rows:
        arm = bandit.take_action()
        bandit.receive_reward(arm, row[arm])


def rivers(rows):
    from river.bandit import UCB

    bandit, arms = UCB(delta=1, seed=0), list(range(len(RATES)))
    for row in rows:
        arm = bandit.pull(arms)
        bandit.update(arm, row[arm])


def count(arms, ids, clicked):
    engine = Engine()
    engine.impressions("e", arms, ids, ids)
    engine.clicks("e", clicked, clicked + 100)
    assert sum(arm.clicks for arm in engine.decide("e").arms) == len(clicked)


def main():
    random = np.random.default_rng(0)
    table = (random.random((MILLION, len(RATES))) < RATES).astype(int)
    rows = table[:20_000].astype(float).tolist()
    river_s = seconds(partial(rivers, rows))
    print(f"River's UCB, two calls: {river_s / len(rows) * 1e6:.2f} µs")
    for policy in ("ucb1", "kl-ucb"):
        took_s = seconds(partial(ours, policy, rows))
        print(f"Bandit, {policy}: {took_s / len(rows) * 1e6:.2f} µs, {river_s / took_s:.1f} times")

    ids, numbers = np.arange(MILLION), random.integers(0, len(RATES), MILLION)
    clicked = ids[random.random(MILLION) < 0.04]
    for kind, arms in [("integer", numbers), ("text", np.char.add("ad-", numbers.astype(str)))]:
        rate = (len(ids) + len(clicked)) / seconds(partial(count, arms, ids, clicked))
        print(f"Engine, {kind} arms: {rate / MILLION:.1f} million events a second")

    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "table.csv")
        np.savetxt(path, table, "%d", ",", header=",".join("abcdefghij"), comments="")
        for policy in ("ucb1", "kl-ucb"):
            command = [sys.executable, "-m", "producer_sim", "replay", path, "--policy", policy]
            took_s = seconds(partial(subprocess.run, command, check=True, capture_output=True))
            print(f"replay of a million rows, {policy}: {took_s:.2f} s")


if __name__ == "__main__":
    main()
