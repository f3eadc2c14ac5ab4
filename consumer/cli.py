"""The `ucb` command. It imports only what the chosen subcommand needs, so that it starts fast."""

import argparse
import logging
import sys
from collections.abc import Sequence
from pathlib import Path

from consumer.errors import UcbError


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="ucb")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("run").add_argument("--config", type=Path)
    arguments = parser.parse_args(argv)
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)-7s %(message)s")
    logging.getLogger("kafka").setLevel(logging.CRITICAL + 1)
    try:
        from consumer.settings import load_settings

        settings = load_settings(arguments.config)

        from consumer.worker.run import run

        run(settings)
    except UcbError as error:
        print(f"ucb: {error}", file=sys.stderr)
        return 1
    return 0
