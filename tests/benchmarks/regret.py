"""Clicks lost against always serving the best arm, and how honest winners and bounds are.

python -m tests.benchmarks.regret [PART ...] [--runs N] [--policies NAME ...]
    [--delays N ...] [--only TEXT] [--upworthy FILE.csv] [--yahoo FILE.csv]
"""

import argparse
import csv
from collections import defaultdict
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from timeit import repeat

import numpy as np

from consumer import Engine
from tests.benchmarks.regret_loop import Case, Ours, play, visits
from tests.benchmarks.regret_peers import (
    DiscountedThompson,
    Even,
    InformedThompson,
    MabWiser,
    River,
    Thompson,
)

POLICIES = {
    "kl-ucb": Ours,
    "ucb1": partial(Ours, policy="ucb1"),
    "Thompson": Thompson,
    "discounted": DiscountedThompson,
    "informed": InformedThompson,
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
    "change of best arm": Case((0.03, 0.02, 0.01), later=((0.01, 0.02, 0.03),)),
    "revenue": Case((0.01, 0.015, 0.02), order=200),
}
MILLION = Case((0.03, 0.02), length=10**6)
CHANGES = {
    "the best falls to 0": replace(MILLION, later=((0.0, 0.02),)),
    "the best halves": replace(MILLION, later=((0.015, 0.02),)),
    "the best slides": replace(MILLION, rates=(0.04, 0.03, 0.02), slide_to=(0.015, 0.03, 0.02)),
    "both halve": replace(MILLION, later=((0.015, 0.01),)),
    "the worse doubles": replace(MILLION, later=((0.03, 0.04),)),
}
DELAY = 20_000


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


def summary(lost):
    error = np.std(lost) / np.sqrt(len(lost))
    return f"{np.mean(lost):.1f} ± {error:.1f} ({np.percentile(lost, 95):.0f})"


def regrets(cases, make):
    return [result.regret for _, result in played(cases, make)]


def compare(label, cases, args):
    if args.only not in label:
        return
    cells = (f"{name} {summary(regrets(cases, POLICIES[name]))}" for name in args.policies)
    print(f"{label}, {len(cases)} runs: {'; '.join(cells)}", flush=True)


def upworthy(args):
    for delay in args.delays:
        tests = [replace(case, delay=delay) for case in held_out(args.upworthy, args.runs)]
        compare(f"delay {delay}", tests, args)


def newsroom(args):
    """The same tests, one after another in one engine."""
    for delay in args.delays:
        tests = [replace(case, delay=delay) for case in held_out(args.upworthy, args.runs)]
        lost = regrets(tests, partial(Ours, engine=Engine()))
        print(f"delay {delay}, {len(tests)} tests in one engine: {summary(lost)}", flush=True)


def unlike(args):
    """A test with high rates and wide gaps: alone, and after 30 with low rates and no gaps."""
    usual, odd = Case((0.01,) * 4, 20_000, 5_000), Case((0.08, 0.3, 0.12, 0.05), 20_000)

    def taught(case, seed):
        engine = Engine()
        regrets([usual] * 30, partial(Ours, engine=engine))
        return Ours(case, seed, engine)

    alone, after = (
        [result.regret for _, result in played([odd] * args.runs, make, 30)]
        for make in (Ours, taught)
    )
    print(f"an unlike test, {args.runs} runs: alone {summary(alone)}; after {summary(after)}")


def cases(args):
    for label, case in CASES.items():
        compare(label, [case] * args.runs, args)


def changes(args):
    chosen = dict(CHANGES)
    if args.yahoo:
        first, *later = map(tuple, np.loadtxt(args.yahoo, delimiter=",", skiprows=1)[:, 1:])
        chosen["Yahoo"] = Case(first, 100_000 * (1 + len(later)), later=tuple(later))
    for delay in args.delays:
        for label, case in chosen.items():
            compare(f"{label}, delay {delay}", [replace(case, delay=delay)] * args.runs, args)


def seasons(args):
    for delay in args.delays:
        for length, cycle in (200_000, 20_000), (200_000, 100_000), (10**6, 200_000), (10**6, 0):
            case = replace(CLOSE, length=length, season=cycle, delay=delay)
            runs = args.runs * 200_000 // length
            compare(f"{length} with a cycle of {cycle}, delay {delay}", [case] * runs, args)


def starved(args):
    long = [replace(CLOSE, length=2_000_000, bad_start=20_000, batch=2_000)] * args.runs
    count = sum(result.late_share < 0.05 for _, result in played(long, Ours))
    print(f"bad start: starved in {count} of {len(long)}", flush=True)


def revenue(args):
    orders = Case((0.02, 0.03), length=200_000, order=50, order_spread=1.0)
    for freak in None, 999_999, -999_999:
        compare(f"an order of {freak}", [replace(orders, freak=freak)] * args.runs, args)


def honesty(args):
    """A third each of the runs have two equal arms, three, and three that differ."""
    worlds = (0.03, 0.03), (0.03, 0.03, 0.03), (0.025, 0.03, 0.02)
    for i, (delay, order, ids, season) in enumerate(
        product(args.delays, (None, 50), (True, False), (0, 30_000))
    ):
        traffic = {"delay": delay, "order": order, "ids": ids, "season": season}
        cases = [
            Case(worlds[run % 3], batch=1_000, order_spread=1.0, **traffic)
            for run in range(args.runs)
        ]
        false = gains = bounds = looks = 0
        for ours, _ in played(cases, Ours, i * args.runs):
            false += bool(ours.winners - ({1} if ours.case.rates == worlds[2] else set()))
            gains += all(ours.gains_held())
            bounds += all(ours.bounds_held())
            looks += np.mean(ours.bounds_held()) / args.runs
        print(
            f"{traffic}, {args.runs} runs: {false} false winners; gains always held in {gains}; "
            f"bounds always held in {bounds}, and at {looks:.1%} of decisions",
            flush=True,
        )


def returning(args):
    for label, rates, users in [
        ("A/A", (0.05, 0.05), 5_000),
        ("5% and 5.75%, no user returns", (0.05, 0.0575), None),
    ]:
        for with_units in False, True:
            runs = [visits(rates, users, with_units, seed) for seed in range(args.runs)]
            named = sum(bool(ours.winners) for ours in runs)
            gains = sum(all(ours.gains_held()) for ours in runs)
            print(
                f"{label}, units {with_units}, {args.runs} runs: a winner in {named}; "
                f"gains always held in {gains}",
                flush=True,
            )


def winners(args):
    floored = partial(Ours, min_weight=0.05)
    for case, make in [
        (replace(CLOSE, length=1_000_000, batch=5_000), floored),
        (Case((0.02, 0.03), 500_000, batch=5_000, order=50, order_spread=1.0), floored),
        (Case((0.02, 0.03), 200_000, batch=5_000, delay=5_000, ids=False), floored),
        (Case((0.09, 0.03, 0.03), batch=1_000), Ours),
    ]:
        best = {int(np.argmax(case.rates))}
        count = sum(policy.winners == best for policy, _ in played([case] * args.runs, make))
        print(f"{case}: the winner was named in {count} of {args.runs}", flush=True)


def cost(_args):
    for arms, season in (10, 0), (10, 30_000), (1_000, 0), (1_000, 30_000):
        case = Case(tuple(np.linspace(0.02, 0.03, arms)), 400_000, batch=10_000, season=season)
        for ids in True, False:
            [(ours, _)] = played([replace(case, ids=ids)], Ours)
            took_s = min(repeat(partial(ours.engine.decide, ours.name), number=10, repeat=30)) / 10
            print(f"{arms} arms, season {season}, ids {ids}: {took_s * 1e6:.0f} µs a decision")


PARTS = (upworthy, newsroom, unlike, cases, changes, seasons, starved, revenue)
PARTS += (honesty, returning, winners, cost)


def main():
    parts = {part.__name__: part for part in PARTS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--policies", nargs="+", choices=POLICIES, default=["kl-ucb", "Thompson"])
    parser.add_argument("--only", default="", help="compare only where the label has this text")
    parser.add_argument("--delays", nargs="+", type=int, default=[0, DELAY])
    parser.add_argument("--upworthy", type=Path, help="columns test_id, impressions and clicks")
    parser.add_argument("--yahoo", type=Path, help="a row for each stretch: its number, then rates")
    args = parser.parse_args()
    if {"upworthy", "newsroom"} & set(args.parts) and not args.upworthy:
        parser.error("the parts upworthy and newsroom need --upworthy FILE")
    print("Regret is mean ± standard error (95th percentile).")
    for part in args.parts:
        parts[part](args)


if __name__ == "__main__":
    main()
