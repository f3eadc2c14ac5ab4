"""How often the backtest's intervals hold the true value, and how fast it reads a large log.

python -m tests.benchmarks.backtest coverage [--logs 100]
python -m tests.benchmarks.backtest speed [--rows 10000000] [--formats csv jsonl parquet]
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from consumer import InputError
from producer_sim.backtest.results import backtest
from producer_sim.loop import POLICIES
from tests.support import logs

LOGGERS = {
    "uniform": logs.uniform,
    "uneven, no probabilities": logs.uneven,
    "uneven, returning users": logs.uneven,
    "epsilon-greedy": logs.epsilon_greedy,
    "Thompson": logs.thompson,
    "kl-ucb": logs.worker,
}


def coverage(args):
    print("For each policy: logs answered, and intervals that hold the value as played and live.")
    for name in args.loggers:
        number, logger = list(LOGGERS).index(name), LOGGERS[name]
        answered, as_played, live = Counter(), Counter(), Counter()
        for seed in range(args.seed, args.seed + args.logs):
            site = logs.Site.drawn([number, seed], returning="returning" in name)
            log = site.log(logger)
            if "no probabilities" in name:
                log = replace(log, probabilities=None)
            try:
                result = backtest(log, POLICIES, seed)
            except InputError:
                continue
            for policy, (_, lower, upper) in result.estimates.items():
                answered[policy] += 1
                as_played[policy] += lower <= site.value(result.plays[policy]) <= upper
                live[policy] += lower <= live_value(site, policy) <= upper
        cells = (
            f"{policy} {count / args.logs:4.0%} {as_played[policy] / count:6.1%} "
            f"{live[policy] / count:6.1%}"
            for policy in POLICIES
            if (count := answered[policy])
        )
        print(f"{name:26}", *cells, sep=" | ", flush=True)


def live_value(site, policy):
    """One fresh run that serves all of the site's traffic."""
    if policy == "even":
        return site.means.mean()
    shown = replace(site, units=None).log(partial(logs.worker, policy=policy)).shown
    return site.means[np.arange(len(shown)), shown].mean()


def speed(args):
    random = np.random.default_rng(args.seed)
    arms = random.integers(20, size=args.rows)
    times_us = 1_790_000_000_000_000 + np.sort(random.integers(30 * 86_400 * 10**6, size=args.rows))
    frame = pl.DataFrame(
        {
            "time": pl.Series(times_us).cast(pl.Datetime("us", "UTC")),
            "user_id": random.integers(10**9, 10**9 + args.rows // 3, args.rows),
            "arm": "headline " + pl.Series(arms).cast(pl.String),
            "reward": (random.random(args.rows) < 0.02 + 0.001 * arms).astype(int),
            "probability": np.full(args.rows, 0.05),
        }
    )
    writers = {"csv": frame.write_csv, "jsonl": frame.write_ndjson, "parquet": frame.write_parquet}
    for name in args.formats:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / f"log.{name}"
            writers[name](path)
            started = time.monotonic()
            subprocess.run([sys.executable, "-m", "producer_sim", "backtest", path], check=True)
            peak_gb = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20
            print(f"{name}: {time.monotonic() - started:.1f} s; peak so far {peak_gb:.1f} GB\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["coverage", "speed"])
    parser.add_argument("--logs", type=int, default=100)
    parser.add_argument("--loggers", nargs="+", choices=LOGGERS, default=LOGGERS)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--formats", nargs="+", default=["parquet", "csv", "jsonl"])
    args = parser.parse_args()
    {"coverage": coverage, "speed": speed}[args.what](args)
