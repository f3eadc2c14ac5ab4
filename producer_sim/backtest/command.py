"""The command's options, and what it prints."""

import argparse
import json
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from consumer import InputError
from consumer.settings import values
from consumer.settings.fields import KEYS as FIELD_KEYS
from producer_sim.backtest.results import Backtest, backtest
from producer_sim.loop import POLICIES
from producer_sim.names import printable
from producer_sim.tables.log import NAMES, Log, read_log

_COLUMNS = {
    "arm": "the arm that was shown",
    "reward": "what it earned",
    "time": "when it was shown",
    "probability": "the chance with which that arm was chosen",
    "unit": "the user or device",
    "experiment": "the experiment's name",
    "event": "the kind of row, to check that all are impressions",
}
_READERS: dict[str, values.Reader] = {
    "policies": values.several(values.one_of(*POLICIES)),
    "seed": values.integer(0, 2**53),
    "time_format": FIELD_KEYS["time_format"],
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("log", type=Path, metavar="LOG", help="CSV, JSON Lines or Parquet; a row an impression")
    for role, meaning in _COLUMNS.items():
        add(f"--{role}", metavar="COLUMN", help=meaning)
    add("--time-format", metavar="FORMAT", help="for times other than ISO or epoch, as in strptime")
    add("--only", metavar="EXPERIMENT", help="the one to use, of a log that holds several")
    add("--policies", default=",".join(POLICIES), metavar="P,P", help="default: %(default)s")
    add("--seed", default=0, metavar="N", help="picks the rows to learn from; default: 0")
    add("--json", action="store_true", help="print the result as JSON")
    add("--plot", type=Path, metavar="F.png", help="draw the intervals and each policy's traffic")


def run(args: argparse.Namespace) -> int:
    given = values.table({key: getattr(args, key) for key in _READERS}, _READERS)
    named = {role: name for role in NAMES if (name := getattr(args, role)) is not None}
    log, columns = read_log(args.log, named, given.get("time_format"), args.only)
    with values.about(f"{args.log} cannot support an answer"):
        result = backtest(log, given["policies"], given["seed"])
        if not result.estimates:
            policy, reason = next(iter(result.refused.items()))
            raise InputError(f"for {policy}, {reason}")
    if args.json:
        print(json.dumps(_summary(log, columns, result)))
    else:
        _print(log, columns, result)
    if args.plot:
        from producer_sim import plots  # slow to import

        plots.save_backtest(args.plot, log.arms, result)
    return 0


def _summary(log: Log, columns: dict[str, str], result: Backtest) -> dict[str, Any]:
    policies = {
        policy: {
            **estimate._asdict(),
            "rows": result.plays[policy].rows,
            "selections": result.plays[policy].selections.round(1).tolist(),
        }
        for policy, estimate in result.estimates.items()
    }
    return {
        "rows": len(log.shown),
        "arms": log.arms,
        "columns": columns,
        "logged_mean": result.logged_mean,
        "policies": policies,
        "refused": result.refused,
    }


def _print(log: Log, columns: dict[str, str], result: Backtest) -> None:
    rows = len(log.shown)
    read = ", ".join(f"{role} = {printable(name)}" for role, name in columns.items())
    print(f"{rows:,} impressions of {len(log.arms):,} arms. Columns: {read}.")
    if log.probabilities is None:
        print("With no probabilities, arms are taken to have been drawn at random in fixed shares.")
    table = Table("policy", box=box.SIMPLE_HEAD, show_edge=False)
    for header in ("mean reward", "95% interval", "total", "rows used"):
        table.add_column(header, justify="right", overflow="fold")
    table.add_row("as logged", _figure(result.logged_mean), "", f"{log.rewards.sum():,.0f}")
    for policy, (mean, lower, upper) in result.estimates.items():
        interval, learnt = f"{_figure(lower)} to {_figure(upper)}", result.plays[policy].rows
        table.add_row(policy, _figure(mean), interval, f"{mean * rows:,.0f}", f"{learnt:,}")
    Console().print(table)
    for policy, (_, lower, upper) in result.estimates.items():
        if lower <= result.logged_mean <= upper:
            print(f"This log cannot tell {policy} from what was served.")
        else:
            side = "more" if lower > result.logged_mean else "less"
            print(f"{policy} would have earned {side} than what was served.")
    for policy, reason in result.refused.items():
        print(f"There is no answer for {policy}: {reason}.")


def _figure(number: float) -> str:
    """At least four digits."""
    return f"{number:,.0f}" if abs(number) >= 999.5 else f"{number:#.4g}"
