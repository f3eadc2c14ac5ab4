"""`ucb-sim simulate`: policies side by side on a scenario, over many seeds."""

import argparse
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from rich import box
from rich.console import Console
from rich.progress import track
from rich.table import Table

from consumer.settings import values
from producer_sim.loop import POLICIES, Run, run_loop
from producer_sim.scenario import DEFAULT, SHIPPED, load_scenario

_READERS: dict[str, values.Reader] = {
    "policies": values.several(values.one_of(*POLICIES)),
    "seeds": values.integer(1, 10_000),
    "seed": values.integer(0, 2**53),
    "impressions": values.integer(1, 10**9),
    "batch": values.integer(1, 10**6),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("scenario", nargs="?", default=DEFAULT, help=f"a file, or one of {', '.join(SHIPPED)}")
    add("--policies", default=",".join(POLICIES), metavar="P,P", help="default: %(default)s")
    add("--seeds", default=20, metavar="N", help="runs of each policy; default: %(default)s")
    add("--seed", default=0, metavar="N", help="the first seed; default: %(default)s")
    add("--impressions", default=50_000, metavar="N", help="in a run; default: %(default)s")
    add("--batch", default=500, metavar="N", help="impressions a decision; default: %(default)s")
    add("--json", action="store_true", help="print the table as JSON")
    add("--plot", type=Path, metavar="F.png", help="draw regret, traffic, bounds and selections")


def run(args: argparse.Namespace) -> int:
    given = values.table({key: getattr(args, key) for key in _READERS}, _READERS)
    scenario = load_scenario(args.scenario)
    runs: dict[str, list[Run]] = {policy: [] for policy in given["policies"]}
    jobs = [(policy, given["seed"] + i) for i in range(given["seeds"]) for policy in runs]
    errors = Console(stderr=True)
    quiet = not errors.is_terminal
    for policy, seed in track(jobs, "Simulating", console=errors, transient=True, disable=quiet):
        one = run_loop(scenario, policy, seed, given["impressions"], given["batch"])
        runs[policy].append(_ends(one) if runs[policy] else one)

    rows = [_summary(policy, its_runs) for policy, its_runs in runs.items()]
    if args.json:
        print(json.dumps(rows))
    else:
        Console().print(_table(rows, f"{given['seeds']:,} runs of {given['impressions']:,}"))
    if args.plot:
        from producer_sim import plots  # slow to import

        plots.save_comparison(args.plot, [arm.name for arm in scenario.arms], runs)
    return 0


def _ends(run: Run) -> Run:
    """Only a policy's first run is drawn arm by arm, so the others need just their last point."""
    tables = ("selections", "lower", "upper", "means")
    return replace(run, **{table: getattr(run, table)[-1:].copy() for table in tables})


def _summary(policy: str, runs: list[Run]) -> dict[str, Any]:
    regrets = [run.regret[-1] for run in runs]
    best = runs[0].means[-1] == runs[0].means[-1].max()
    selections = np.mean([run.selections[-1] for run in runs], axis=0)
    winners = [run.winner for run in runs if run.winner is not None]
    right = sum(bool(best[winner]) for winner in winners) if best.sum() == 1 else 0
    return {
        "policy": policy,
        "regret": float(np.mean(regrets)),
        "regret_p95": float(np.percentile(regrets, 95)),
        "best_arm_share": float(np.mean([run.best_share for run in runs])),
        "right_winners": right / len(runs),
        "wrong_winners": (len(winners) - right) / len(runs),
        "selections": selections.tolist(),
    }


def _table(rows: list[dict[str, Any]], title: str) -> Table:
    table = Table("policy", title=f"{title} impressions", box=box.SIMPLE_HEAD)
    for header in ("reward lost", "95th pct", "on best arm", "right winner", "wrong winner"):
        table.add_column(header, justify="right")
    for row in rows:
        lost = (f"{row[key]:,.1f}" for key in ("regret", "regret_p95"))
        shares = (f"{row[key]:.0%}" for key in ("best_arm_share", "right_winners", "wrong_winners"))
        table.add_row(row["policy"], *lost, *shares)
    return table
