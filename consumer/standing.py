"""Where experiments stand: their decisions, and the commands that no worker has acted on yet.

The fold passes over a command that does not apply, so `Admin` looks here first and tells the user.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import closing
from typing import NamedTuple

from consumer.core import limits
from consumer.core.commands import Declare, Delete, End
from consumer.errors import InputError
from consumer.feed import read_decisions
from consumer.kafka.log import Cluster, Partition, Record, Topic
from consumer.kafka.tails import read_tails
from consumer.layout import Layout, shard_of
from consumer.wire.journal import decode

COMMAND_KEY = b"admin"  # tells commands from blocks of events without decoding those

# A running worker is seldom this far behind, and with none running only commands are added.
RECENT_RECORDS = 256
RECENT_RECORDS_PER_NAME = 2


class Standing(NamedTuple):
    arms: frozenset[str]
    ended: bool = False
    kept: str | None = None  # the arm that an ended experiment serves, if it is known yet


def standings(
    cluster: Cluster, layout: Layout, journal: Topic, names: Collection[str]
) -> dict[str, Standing]:
    """Every experiment that exists. Those in `names` are up to date even with no worker running."""
    # The journal first: a command that is trimmed from it meanwhile is in the decisions by then.
    recent = list(_recent_commands(cluster, layout, journal, names))
    decisions = read_decisions(cluster, layout.decisions)
    known, versions = {}, {}
    for name, decision in decisions.items():
        arms = frozenset(arm.arm for arm in decision.arms)
        known[name] = Standing(arms, decision.ended, decision.best_arm)
        versions[name] = decision.version if decision.epoch == journal.id else 0
    for record in recent:
        command = decode(record.value)
        if not isinstance(command, Declare | End | Delete):
            continue
        name = command.experiment
        standing = known.get(name)
        if record.offset < versions.get(name, 0):
            continue
        if isinstance(command, Delete):
            known.pop(name, None)
        elif standing and standing.ended:
            continue
        elif isinstance(command, Declare):
            earlier = standing.arms if standing else frozenset()
            known[name] = Standing(earlier.union(command.declaration.arms))
        elif standing:
            known[name] = Standing(standing.arms, True, command.arm)
    return known


def check_room(known: Mapping[str, Standing], commands: Iterable[Declare], shards: int) -> None:
    """Raises if a shard would pass over one of the declarations for want of room."""
    arms: dict[int, dict[str, frozenset[str]]] = defaultdict(dict)  # by shard and experiment
    for name, standing in known.items():
        if not standing.ended:
            arms[shard_of(name, shards)][name] = standing.arms
    for command in commands:
        own, name = arms[shard_of(command.experiment, shards)], command.experiment
        own[name] = own.get(name, frozenset()).union(command.declaration.arms)
    for shard, own in arms.items():
        if len(own) > limits.MAX_EXPERIMENTS or sum(map(len, own.values())) > limits.MAX_SLOTS:
            raise InputError(
                f"shard {shard} has room for {limits.MAX_EXPERIMENTS:,} experiments and "
                f"{limits.MAX_SLOTS:,} arms, so nothing was applied; end or delete some first"
            )


def _recent_commands(
    cluster: Cluster, layout: Layout, journal: Topic, names: Collection[str]
) -> Iterator[Record]:
    partitions = {Partition(layout.journal, shard_of(name, journal.partitions)) for name in names}
    length = RECENT_RECORDS + RECENT_RECORDS_PER_NAME * len(names)
    with closing(cluster.reader()) as reader:
        for _, record in read_tails(cluster, reader, partitions, length):
            if record.key == COMMAND_KEY:
                yield record
