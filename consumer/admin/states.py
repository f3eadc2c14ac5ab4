"""Where experiments stand: their decisions, and the commands that no worker has acted on yet.

The fold passes over a command that does not apply, so `Admin` looks here first and tells the user.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import closing
from typing import NamedTuple

from consumer.core import limits
from consumer.core.records import Declare, Delete, End
from consumer.errors import InputError
from consumer.kafka.port import Cluster, Partition, Record, Topic
from consumer.kafka.scan import read_tails
from consumer.serving.feed import read_decisions
from consumer.stored.journal import decode
from consumer.topics import Layout, shard_of

COMMAND_KEY = b"admin"  # tells commands from blocks of events without decoding those

# A running worker is seldom this far behind, and with none running only commands are added.
RECENT_RECORDS = 256
RECENT_RECORDS_PER_NAME = 2


class ExperimentState(NamedTuple):
    arms: frozenset[str]
    ended: bool = False
    kept: str | None = None  # the arm that an ended experiment serves, if it is known yet


def current_states(
    cluster: Cluster, layout: Layout, journal: Topic, names: Collection[str]
) -> dict[str, ExperimentState]:
    """Every experiment that exists. Those in `names` are up to date even with no worker running."""
    # The journal first: a command that is trimmed from it meanwhile is in the decisions by then.
    recent = list(_recent_commands(cluster, layout, journal, names))
    decisions = read_decisions(cluster, layout.decisions)
    known, versions = {}, {}
    for name, decision in decisions.items():
        arms = frozenset(arm.arm for arm in decision.arms)
        known[name] = ExperimentState(arms, decision.ended, decision.best_arm)
        versions[name] = decision.version if decision.epoch == journal.id else 0
    for record in recent:
        command = decode(record.value)
        if not isinstance(command, Declare | End | Delete):
            continue
        name = command.experiment
        state = known.get(name)
        if record.offset < versions.get(name, 0):
            continue
        if isinstance(command, Delete):
            known.pop(name, None)
        elif state and state.ended:
            continue
        elif isinstance(command, Declare):
            earlier = state.arms if state else frozenset()
            known[name] = ExperimentState(earlier.union(command.declaration.arms))
        elif state:
            known[name] = ExperimentState(state.arms, True, command.arm)
    return known


def check_room(
    known: Mapping[str, ExperimentState], commands: Iterable[Declare], shards: int
) -> None:
    """Raises if a shard would pass over one of the declarations for want of room."""
    arms: dict[int, dict[str, frozenset[str]]] = defaultdict(dict)  # by shard and experiment
    for name, state in known.items():
        if not state.ended:
            arms[shard_of(name, shards)][name] = state.arms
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
