"""Where experiments stand: their decisions, and the commands that no worker has acted on yet."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import closing, suppress

from consumer.core import limits
from consumer.core.commands import Standing, after, standing_of
from consumer.core.portable import Portable
from consumer.core.records import Command, Declare, Delete
from consumer.errors import InputError
from consumer.kafka.port import Cluster, Partition, Record, Topic
from consumer.kafka.scan import read_tails
from consumer.serving.feed import read_decisions
from consumer.stored.journal import PackedImport, decode
from consumer.stored.schema import converted
from consumer.topics import Layout, shard_of

COMMAND_KEY = b"admin"  # tells commands from blocks of events without decoding those

# A running worker is seldom this far behind, and with none running only commands are added.
RECENT_RECORDS = 256


def current_standings(
    cluster: Cluster, layout: Layout, journal: Topic, names: Collection[str] | None = None
) -> dict[str, Standing]:
    """Every experiment that exists. Those in `names`, or else all, are current with no worker."""
    shards = {shard_of(name, journal.partitions) for name in names or ()}
    partitions = {Partition(layout.journal, n) for n in shards or range(journal.partitions)}
    # The journal first: a command that is trimmed from it meanwhile is in the decisions by then.
    recent = _recent_commands(cluster, partitions, RECENT_RECORDS)
    decisions = read_decisions(cluster, layout.decisions)
    known = {name: standing_of(decision) for name, decision in decisions.items()}
    versions = {name: each.version for name, each in decisions.items() if each.epoch == journal.id}
    for record in recent:
        for command in _commands_in(record):
            if record.offset > versions.get(command.experiment, -1):
                with suppress(InputError):
                    _follow(known, command)
    return known


def _commands_in(record: Record) -> list[Command | Portable]:
    decoded = decode(record.value)
    if isinstance(decoded, PackedImport):
        return [converted(each, Portable) for each, _ in decoded.experiments if each.arms]
    return [decoded] if isinstance(decoded, Command) else []


def _follow(known: dict[str, Standing], command: Command | Portable) -> None:
    name = command.experiment
    if isinstance(command, Delete):
        known.pop(name, None)
    elif name in known or isinstance(command, Declare | Portable):
        known[name] = after(known.get(name) or Standing(), command)


def check_room(standings: Mapping[str, Standing], shards: int) -> None:
    """Raises if a shard could not hold its part of these."""
    arms: dict[int, list[int]] = defaultdict(list)  # of each running experiment, by shard
    for name, standing in standings.items():
        if not standing.ended:
            arms[shard_of(name, shards)].append(len(standing.arms))
    for shard, counts in arms.items():
        if len(counts) > limits.MAX_EXPERIMENTS or sum(counts) > limits.MAX_SLOTS:
            raise InputError(
                f"shard {shard} has room for {limits.MAX_EXPERIMENTS:,} experiments and "
                f"{limits.MAX_SLOTS:,} arms, so nothing was applied; end or delete some first"
            )


def _recent_commands(cluster: Cluster, partitions: set[Partition], length: int) -> list[Record]:
    """From further back where most of the records are commands, since none may be obeyed yet."""
    commands: dict[Partition, list[Record]] = defaultdict(list)
    with closing(cluster.reader()) as reader:
        for partition, record in read_tails(cluster, reader, partitions, length):
            if record.key == COMMAND_KEY:
                commands[partition].append(record)
    crowded = {at for at, found in commands.items() if len(found) > length - RECENT_RECORDS // 2}
    recent = [record for at in commands.keys() - crowded for record in commands[at]]
    return recent + (_recent_commands(cluster, crowded, 16 * length) if crowded else [])
