"""Clicks lost against always serving the best arm, and how honest winners and bounds are.

python -m tests.benchmarks.regret [PART ...] [--runs N] [--upworthy FILE.csv]
"""

import argparse
import csv
from collections import defaultdict
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from tests.benchmarks.regret_loop import Case, Ours, play
from tests.benchmarks.regret_peers import Even, InformedThompson, MabWiser, River, Thompson

UPWORTHY = Path(__file__).parents[3] / "shared" / "data" / "upworthy.csv"
POLICIES = {
    "kl-ucb": Ours,
    "ucb1": partial(Ours, policy="ucb1"),
    "Thompson": Thompson,
    "informed Thompson": InformedThompson,
    "even": Even,
    "MABWiser": MabWiser,
    "River": River,
}
CLOSE = Case((0.01, 0.012))
CASES = {
    "Garivier and Cappé": Case((0.1, *[0.05, 0.02, 0.01] * 3)),
    "two close arms": CLOSE,
    "100 arms": Case(tuple(np.linspace(0.005, 0.03, 100))),
    "seasons": replace(CLOSE, season=50_000),
    "bad start": Case((0.02, 0.03, 0.015), bad_start=20_000),
    "arms come and go": Case(
        (0.02, 0.03, 0.015, 0.025, 0.04),
        delay=2_000,
        spans=((0, 10**6), (0, 40_000), (0, 10**6), (25_000, 10**6), (70_000, 10**6)),
    ),
    "change of best arm": Case((0.03, 0.02, 0.01), reversed_at=50_000),
    "revenue": Case((0.01, 0.015, 0.02), order=200),
}


def held_out(path, runs):
    """Evenly spaced tests from the 2nd, 4th, 6th... in the file. Defaults came from the others."""
    tests = defaultdict(list)
    with path.open(newline="") as file:
        for row in csv.DictReader(file):
            tests[row["test_id"]].append(int(row["clicks"]) / int(row["impressions"]))
    half = list(tests.values())[1::2]
    return [Case(tuple(half[i])) for i in np.unique(np.linspace(0, len(half) - 1, runs, dtype=int))]


def played(cases, make, first_seed=0):
    for seed, case in enumerate(cases, first_seed):
        policy = make(case, seed)
        yield policy, play(case, policy, seed)


def compare(label, cases, names):
    cells = []
    for name in names:
        lost = np.array([result.regret for _, result in played(cases, POLICIES[name])])
        error = lost.std() / np.sqrt(len(lost))
        cells.append(f"{name} {lost.mean():.1f} ± {error:.1f} ({np.percentile(lost, 95):.0f})")
    print(f"{label}, {len(cases)} runs: {'; '.join(cells)}", flush=True)


def upworthy(args):
    for delay in (0, 20_000):
        cases = [replace(case, delay=delay) for case in held_out(args.upworthy, args.runs)]
        compare(f"delay {delay}, 100 a second", cases, list(POLICIES)[:5])
        cases = [replace(case, per_second=10_000) for case in cases]
        compare(f"delay {delay}, 10,000 a second", cases, ["kl-ucb"])


def cases(args):
    compare("Upworthy", held_out(args.upworthy, args.runs), POLICIES)
    for label, case in CASES.items():
        compare(label, [case] * args.runs, POLICIES)


def starved(args):
    sets = {
        "Upworthy": held_out(args.upworthy, args.runs),
        "1% and 1.2%": [CLOSE] * (args.runs // 2),
    }
    for label, usual in sets.items():
        long = [replace(case, length=2_000_000, bad_start=20_000) for case in usual]
        count = sum(result.late_share < 0.05 for _, result in played(long, Ours))
        print(f"bad start, {label}: starved in {count} of {len(long)}", flush=True)


def seasons(args):
    for length, cycle in (200_000, 20_000), (200_000, 100_000), (10**6, 200_000), (10**6, 0):
        case = replace(CLOSE, length=length, season=cycle)
        runs = args.runs * 200_000 // length
        compare(f"{length} with a cycle of {cycle}", [case] * runs, ["kl-ucb", "Thompson"])


def equal(args):
    for i, (season, delay) in enumerate([(0, 0), (0, 20_000), (30_000, 0), (30_000, 20_000)]):
        same = [Case((0.03,) * (2 + j % 2), season=season, delay=delay) for j in range(args.runs)]
        ends = [(bool(p.winners), p.held) for p, _ in played(same, Ours, i * args.runs)]
        false, held = np.sum(ends, axis=0)
        bounds = "" if season else f", bounds held in {held}"
        print(f"season {season}, delay {delay}: {false} false winners in {args.runs}{bounds}")


def winners(args):
    floored = partial(Ours, min_weight=0.05)
    for case, make in [
        (replace(CLOSE, length=1_000_000, batch=5_000), floored),
        (Case((0.09, 0.03, 0.03)), Ours),
    ]:
        best = {int(np.argmax(case.rates))}
        count = sum(policy.winners == best for policy, _ in played([case] * args.runs, make))
        print(f"{case.rates}: the winner was named in {count} of {args.runs}", flush=True)


def main():
    parts = {part.__name__: part for part in (upworthy, cases, starved, seasons, equal, winners)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--upworthy", type=Path, default=UPWORTHY)
    args = parser.parse_args()
    print("Regret is mean ± standard error (95th percentile).")
    for part in args.parts:
        parts[part](args)


if __name__ == "__main__":
    main()
