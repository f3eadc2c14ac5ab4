"""`ucb topics`: what a cluster's operator has to create and allow. It connects to nothing."""

import json
from argparse import Namespace
from collections.abc import Iterable
from typing import TypedDict

from consumer.cli.terminal import table
from consumer.settings import Settings
from consumer.topics import Layout


class Acl(TypedDict):
    type: str
    name: str
    operations: list[str]


_ROLES = {
    "worker": "ucb run",
    "client": "DecisionClient and ucb status",
    "admin": "Admin, and the commands that change, export or import experiments",
    "check": "ucb check",
    "create": "in addition, for a worker or admin to create the topics itself",
    "reset": "ucb reset",
}


def topics(settings: Settings, arguments: Namespace) -> None:
    specs, acls = Layout(settings.name).specs(settings.shards), least_acls(settings)
    if arguments.json:
        listed = [{"name": name, **spec._asdict()} for name, spec in specs.items()]
        print(json.dumps({"topics": listed, "acls": acls}, indent=2))
        return
    copies = settings.replication_factor or 3
    in_sync = " and min.insync.replicas=2" if copies >= 3 else ""
    print(f"Topics, each with a replication factor of {copies}{in_sync}")
    rows = [["name", "partitions", "configs"]]
    for name, spec in specs.items():
        first, *rest = (f"{key}={value}" for key, value in sorted(spec.configs.items()))
        rows += [[name, str(spec.partitions), first], *(["", "", config] for config in rest)]
    print(table(rows, "<><", indent="  "))
    for role, needed in acls.items():
        print(f"\nACLs: {_ROLES[role]}")
        rows = [[acl["type"], acl["name"], ", ".join(acl["operations"])] for acl in needed]
        print(table(rows, "<<<", indent="  "))


def least_acls(settings: Settings) -> dict[str, list[Acl]]:
    """By role. Kafka takes Describe to follow from Read, Write or Delete."""
    layout = Layout(settings.name)
    inputs = settings.input_topics

    def on(kind: str, names: Iterable[str], operations: str) -> list[Acl]:
        return [Acl(type=kind, name=name, operations=operations.split()) for name in names]

    return {
        "worker": [
            *on("topic", inputs, "Read"),
            *on("topic", [layout.journal, layout.snapshots], "Read Write Delete DescribeConfigs"),
            *on("topic", [layout.charter, layout.decisions], "Read Write DescribeConfigs"),
            *on("topic", [layout.dead_letters], "Write DescribeConfigs"),
            *on("group", layout.groups, "Read"),
        ],
        "client": on("topic", [layout.decisions], "Read"),
        "admin": on("topic", [layout.journal], "Read Write")
        + on("topic", [layout.decisions, layout.snapshots], "Read"),
        "check": on("topic", inputs, "Read DescribeConfigs")
        + on("topic", [layout.journal, layout.decisions], "Read"),
        "create": on("topic", layout.topics, "Create Describe"),
        "reset": on("topic", layout.topics, "Delete") + on("group", layout.groups, "Delete"),
    }
