"""The commands that declare, change and remove experiments."""

from argparse import Namespace
from typing import Any

from consumer.admin.admin import Admin
from consumer.admin.changes import Change, listed
from consumer.errors import InputError
from consumer.settings import Settings, load_experiments
from consumer.topics import Layout


def apply(settings: Settings, arguments: Namespace) -> None:
    experiments = load_experiments(arguments.file)
    changes = Admin.from_settings(settings).apply(experiments, dry_run=arguments.dry_run)
    for change in changes:
        if change.kind in ("declared", "changed"):
            print(_sentence(change, arguments.dry_run))
    if unchanged := [change.experiment for change in changes if change.kind == "unchanged"]:
        print(f"Unchanged: {listed(unchanged)}.")
    if ended := [change.experiment for change in changes if change.kind == "ended"]:
        print(f"Ended, and so passed over: {listed(ended)}. To start one afresh, delete it first.")


def _sentence(change: Change, dry_run: bool) -> str:
    verb = f"Would {change.kind.removesuffix('d')}" if dry_run else change.kind.capitalize()
    link = " with" if change.kind == "declared" else ":"
    loss = f" It {'would lose' if dry_run else 'loses'} {change.loss}." if change.loss else ""
    return f"{verb} {change.experiment!r}{link} {'; '.join(change.details)}.{loss}"


def declarations(settings: Settings, arguments: Namespace) -> None:
    for name, table in Admin.from_settings(settings).declarations(arguments.names).items():
        keys = "".join(f"{key} = {_toml(value)}\n" for key, value in table.items())
        print(f"[experiments.{_toml(name)}]\n{keys}")


def _toml(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    if not isinstance(value, str):
        return repr(value)
    text = value.replace("\\", "\\\\").replace('"', '\\"')
    return '"' + "".join(c if c.isprintable() else f"\\U{ord(c):08X}" for c in text) + '"'


def pause(settings: Settings, arguments: Namespace) -> None:
    Admin.from_settings(settings).pause(arguments.name, arguments.arm)
    print(f"Paused {arguments.arm!r} in {arguments.name!r}.")


def resume(settings: Settings, arguments: Namespace) -> None:
    Admin.from_settings(settings).resume(arguments.name, arguments.arm)
    print(f"Resumed {arguments.arm!r} in {arguments.name!r}.")


def end(settings: Settings, arguments: Namespace) -> None:
    for name, arm in Admin.from_settings(settings).end(arguments.names, arguments.arm).items():
        served = "its leader" if arm is None else repr(arm)
        print(f"Ended {name!r}; it serves {served} from now on.")


def delete(settings: Settings, arguments: Namespace) -> None:
    Admin.from_settings(settings).delete(arguments.names)
    for name in dict.fromkeys(arguments.names):
        print(f"Deleted {name!r}.")


def reset(settings: Settings, arguments: Namespace) -> None:
    topics = ", ".join(Layout(settings.name).topics)
    if not arguments.yes:
        raise InputError(
            f"this deletes {topics} at {settings.bootstrap_servers[0]}, with every count and "
            "declaration in them; save those with `ucb export`, and add --yes to go on"
        )
    if deleted := ", ".join(Admin.from_settings(settings).reset()):
        print(f"Deleted {deleted} and the workers' offsets. Import or apply your experiments.")
    else:
        print(f"There are no topics of workers named {settings.name} to delete.")
