"""Copying experiments out of their shards, one shard at a time."""

from collections.abc import Collection
from functools import cache

from consumer.admin.transfer.entry import Exported
from consumer.admin.transfer.file import Export
from consumer.core.decision import Decision
from consumer.core.records import End
from consumer.core.shard import Shard
from consumer.core.stats.tally import Tally
from consumer.kafka.port import Cluster, Topic
from consumer.recovery.replay import current_shard
from consumer.serving.feed import read_decisions
from consumer.settings import values
from consumer.stored.portable import pack, pack_priors
from consumer.topics import Layout


def take_export(cluster: Cluster, layout: Layout, journal: Topic, names: Collection[str]) -> Export:
    """Of these experiments, or else of all."""
    export, known, blank = Export({}, []), set[str](), Tally().shared
    published = cache(lambda: read_decisions(cluster, layout.decisions))
    for number in range(journal.partitions):
        shard = current_shard(cluster, layout, journal.id, number)
        for name in [name for name, arm in shard.ending.items() if arm is None]:
            _end_as_published(shard, name, published().get(name))
        known.update(own := shard.names())
        for name in set(own).intersection(names) if names else {*own, *shard.closures.deleted}:
            portable, statistics, marks = shard.export(name)
            export.experiments[name] = Exported(portable, pack(statistics), marks)
        priors = {goal: tally.shared for goal, tally in shard.goals.tallies.items()}
        export.priors.append(pack_priors({g: row for g, row in priors.items() if row != blank}))
    for name in set(names) - known:
        raise values.unknown("experiment", name, known)
    return export


def _end_as_published(shard: Shard, name: str, published: Decision | None) -> None:
    """Format version 1 did not journal the leader, and today's policy might name another."""
    if published and published.ended:
        ours = shard.conclusion(name).decision
        if [arm.impressions for arm in ours.arms] == [arm.impressions for arm in published.arms]:
            shard.apply(End(name, published.best_arm))
