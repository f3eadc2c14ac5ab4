"""`ucb-sim produce`: a scenario's traffic, sent to the topics that the worker reads."""

import argparse
import ipaddress
import sys
from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import msgspec
from rich.console import Console

from consumer import UcbError, load_settings
from consumer.settings import values
from producer_sim import display
from producer_sim.feed import Feed
from producer_sim.names import printable
from producer_sim.scenario import DEFAULT, MAX_RATE, SHIPPED, Scenario, load_scenario
from producer_sim.sender import Sender

PROGRESS_INTERVAL_S = 5.0


def add_traffic_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "scenario",
        nargs="?",
        default=DEFAULT,
        help=f"a TOML file, or one of {', '.join(SHIPPED)} (default: {DEFAULT})",
    )
    parser.add_argument("--duration", metavar="SECONDS", help="default: until Ctrl-C")
    parser.add_argument("--rate", help="impressions a second, in place of the scenario's")
    parser.add_argument("--seed", default=0, help="default: 0")


def read_traffic_arguments(args: argparse.Namespace) -> tuple[Scenario, float | None, int]:
    """The scenario, the duration in seconds and the seed."""
    given = values.table(
        {"--duration": args.duration, "--rate": args.rate, "--seed": args.seed},
        {
            "--duration": values.number(0, 10**9),
            "--rate": values.number(0.001, MAX_RATE),
            "--seed": values.integer(0, 2**53),
        },
    )
    scenario = load_scenario(args.scenario)
    if "--rate" in given:
        scenario = replace(scenario, impressions_per_second=given["--rate"])
    return scenario, given.get("--duration"), given["--seed"]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_traffic_arguments(parser)
    parser.add_argument("--config", type=Path, help="the worker's settings file")
    parser.add_argument("--force", action="store_true", help="allow a broker off loopback")
    parser.add_argument("--json", action="store_true", help="print the true counts as JSON")


def run(args: argparse.Namespace) -> int:
    scenario, duration_s, seed = read_traffic_arguments(args)
    settings = load_settings(args.config)
    if not args.force:
        require_loopback(server.rpartition(":")[0] for server in settings.bootstrap_servers)
    with closing(Sender(settings.bootstrap_servers, settings.kafka)) as sender:
        if not args.force:
            require_loopback(sender.hosts())  # a forwarded port can lead to a real cluster
        with Feed(settings, sender, [scenario], seed) as feed:
            [traffic] = feed.traffic
            print(f"Sending {printable(scenario.experiment)}.", file=sys.stderr)
            elapsed_s, next_line_s = 0.0, PROGRESS_INTERVAL_S
            for elapsed_s in feed.run(duration_s):
                if elapsed_s >= next_line_s:
                    line = display.progress(traffic, feed.decision(traffic))
                    print(f"{elapsed_s:.0f} s: {line}", file=sys.stderr)
                    next_line_s = elapsed_s + PROGRESS_INTERVAL_S
    if args.json:
        print(msgspec.json.encode(display.true_counts(traffic, elapsed_s)).decode())
    else:
        Console().print(display.true_counts_table(traffic, elapsed_s))
    return 0


def require_loopback(hosts: Iterable[str]) -> None:
    for host in hosts:
        try:
            local = ipaddress.ip_address(host.strip("[]")).is_loopback
        except ValueError:
            local = host.lower() == "localhost"
        if not local:
            raise UcbError(
                f"the broker {host!r} is not on loopback, and made-up events could spoil real "
                "counts there; add --force to send them anyway"
            )
