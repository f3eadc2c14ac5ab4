"""Which decisions to show, and in what form."""

import json
import sys
import time
from argparse import Namespace
from fnmatch import fnmatchcase

import msgspec

from consumer.admin.admin import Admin
from consumer.cli.status.spreadsheet import write_csv
from consumer.cli.status.text import in_brief, in_full
from consumer.core.decision import Decision
from consumer.settings import Settings, values

MOST_IN_FULL = 3


def status(settings: Settings, arguments: Namespace) -> None:
    decisions = Admin.from_settings(settings).decisions()
    for name in arguments.names:
        if name not in decisions:
            raise values.unknown("experiment", name, decisions)
    named = [decisions[name] for name in arguments.names or sorted(decisions)]
    shown = [decision for decision in named if _is_wanted(decision, arguments)]
    if arguments.json:
        print(json.dumps(msgspec.to_builtins(shown), indent=2))
    elif arguments.csv:
        write_csv(shown, sys.stdout)
    elif not decisions:
        print("No decisions yet. `ucb check` shows whether events are arriving.")
    elif not shown:
        print("No experiment matches.")
    elif arguments.names or len(shown) <= MOST_IN_FULL:
        print("\n\n".join(in_full(decision, time.time()) for decision in shown))
    else:
        print(in_brief(shown, time.time()))


def _is_wanted(decision: Decision, arguments: Namespace) -> bool:
    return (
        fnmatchcase(decision.experiment, arguments.match or "*")
        and not (arguments.running if decision.ended else arguments.ended)
        and not (arguments.winner and decision.winner is None)
    )
