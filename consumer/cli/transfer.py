"""`ucb export` and `ucb import`."""

from argparse import Namespace

from consumer.admin.admin import Admin
from consumer.admin.changes import listed
from consumer.settings import Settings


def export(settings: Settings, arguments: Namespace) -> None:
    names = Admin.from_settings(settings).export_to(arguments.file, arguments.names)
    print(f"Exported {_experiments(names)} to {arguments.file}.")


def import_(settings: Settings, arguments: Namespace) -> None:
    outcomes = Admin.from_settings(settings).import_from(
        arguments.file, arguments.names, recount=arguments.recount, dry_run=arguments.dry_run
    )
    imported, known, ended = (
        [each.experiment for each in outcomes if each.kind == kind]
        for kind in ("imported", "known", "ended")
    )
    verb = "Would import" if arguments.dry_run else "Imported"
    print(f"{verb} {_experiments(imported)}{': ' * bool(imported)}{listed(imported)}.")
    for remark in dict.fromkeys(filter(None, (each.remark for each in outcomes))):
        names = (each.experiment for each in outcomes if each.remark == remark)
        print(f"Left out of {listed(names)}: {remark}.")
    if known:
        print(
            f"Passed over, since the counts here already have these or the same input: "
            f"{listed(known)}. To replace an experiment's counts, delete it first."
        )
    if ended:
        print(f"Ended here, and so passed over: {listed(ended)}.")


def _experiments(names: list[str]) -> str:
    return f"{len(names):,} experiment{'s' * (len(names) != 1)}"
