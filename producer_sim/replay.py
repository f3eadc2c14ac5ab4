"""`ucb-sim replay`: play a policy on a table of rewards."""

import argparse
import json
import sys
from pathlib import Path

from consumer import Bandit
from producer_sim.names import printable
from producer_sim.tables.rewards import read_rewards

BAR_CELLS = 30
NAME_CELLS = 30


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", type=Path, metavar="FILE.csv", help="a row for each round, a column for each arm")
    add("--policy", choices=["kl-ucb", "ucb1"], default="kl-ucb", help="default: kl-ucb")
    add("--exploration", type=float, default=1.5, metavar="C", help="for ucb1; default: 1.5")
    add("--ties", choices=["random", "first"], default="random", help="default: random")
    add("--seed", type=int, default=0, help="for random ties; default: 0")
    add("--json", action="store_true", help="print the result as JSON")
    add("--plot", type=Path, metavar="F.png", help="draw the histogram of selections")


def run(args: argparse.Namespace) -> int:
    table = read_rewards(args.file)
    if table.ignored:
        print(f"ucb-sim: left out, having no numbers: {table.ignored}", file=sys.stderr)
    bandit = Bandit(len(table.arms), args.policy, args.exploration, args.ties, args.seed)
    bandit.play(table.rounds)
    total, selections = sum(bandit.rewards, 0.0), bandit.selections
    if args.json:
        result = {
            "policy": args.policy,
            "rounds": len(table.rounds),
            "arms": table.arms,
            "total_reward": int(total) if total.is_integer() else total,
            "selections": selections,
        }
        print(json.dumps(result))
    else:
        print(_histogram(table.arms, selections))
        print(f"\n{args.policy} earned {total:,.10g} in {len(table.rounds):,} rounds.")
        fixed = table.rounds.sum(axis=0)
        print(f"The best single arm earns {fixed.max():,.10g}, an even split {fixed.mean():,.10g}.")
    if args.plot:
        from producer_sim import plots  # slow to import

        plots.save_selections(args.plot, table.arms, {args.policy: selections})
    return 0


def _histogram(arms: list[str], selections: list[int]) -> str:
    names = [printable(arm)[:NAME_CELLS] for arm in arms]
    width, most = max(map(len, names)), max(selections)
    return "\n".join(
        f"{name:<{width}} {count:>11,} {'#' * round(BAR_CELLS * count / most)}".rstrip()
        for name, count in zip(names, selections, strict=True)
    )
