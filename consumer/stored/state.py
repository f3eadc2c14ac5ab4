"""The first section of a snapshot, format version 2: all of a shard but its pending entries."""

from collections import Counter

from msgspec import Struct, structs

from consumer.core import activity, limits
from consumer.core.decision import Decision
from consumer.core.experiment import Rules
from consumer.core.roster import Experiment
from consumer.core.shard import Shard
from consumer.core.sources import Listing
from consumer.stored import schema, statistics
from consumer.stored.columns import Column, StoredTable, pack, unpack
from consumer.stored.schema import Count, converted

EXPERIMENT_ACTIVITY = {
    "impressions": Column("impressions", "<i8"),
    "last_ms": Column("last_ms", "<i8"),
    "learnt": Column("learnt", "?"),
}
ARM_ACTIVITY = {
    "experiment": Column("experiment", "<i8"),
    "last_ms": Column("last_ms", "<i8"),
    "seen_at": Column("seen_at", "<i8"),
    "in_play": Column("in_play", "?"),
}


class StoredListing(Struct):
    listed_ms: int
    progress: schema.Progress


class StoredExperiment(Struct):
    name: str
    number: Count
    serial: Count
    declaration: schema.Declaration | None
    slots: dict[str, Count]


class JoinDrops(Struct):
    """In the order of the join's counters."""

    duplicate_impression: Count
    duplicate_click: Count
    late_click: Count
    unmatched_click: Count
    still_late: int
    still_unmatched: int


class State(Struct):
    rules: schema.Rules
    limit: schema.Positive | None
    next_event: dict[str, Count]
    next_skip: dict[str, Count]
    listed: dict[str, StoredListing]
    experiments: list[StoredExperiment]
    serial: Count
    slot_count: Count
    ending: dict[str, str | None]
    ended: dict[str, Decision]  # in their published form, which only ever gains fields
    skipped: dict[str, Count]
    forgotten: Count
    evicted: Count
    join_drops: JoinDrops
    version_1_salts: dict[str, Count]
    experiment_activity: StoredTable
    arm_activity: StoredTable
    statistics: statistics.Statistics


def store(shard: Shard) -> State:
    roster, sources = shard.roster, shard.sources
    numbers = max(roster.by_number, default=-1) + 1
    return State(
        rules=converted(shard.rules, schema.Rules),
        limit=shard.limit,
        next_event=sources.next_event,
        next_skip=sources.next_skip,
        listed=converted(sources.listed, dict[str, StoredListing]),
        experiments=converted(list(roster.experiments.values()), list[StoredExperiment]),
        serial=roster.serial,
        slot_count=roster.slot_count,
        ending=shard.ending,
        ended=shard.ended,
        skipped=dict(shard.skipped),
        forgotten=shard.forgotten,
        evicted=shard.join.evicted,
        join_drops=JoinDrops(*shard.join.dropped.tolist()),
        version_1_salts=roster.version_1_salts,
        experiment_activity=pack(shard.activity.experiments[:numbers], EXPERIMENT_ACTIVITY),
        arm_activity=pack(shard.activity.arms[: roster.slot_count], ARM_ACTIVITY),
        statistics=statistics.store(shard.tally),
    )


def restore(state: State) -> Shard:
    _check_indexes(state)
    shard = Shard(converted(state.rules, Rules), statistics.restore(state.statistics))
    shard.limit, shard.ending, shard.ended = state.limit, state.ending, state.ended
    shard.sources.next_event, shard.sources.next_skip = state.next_event, state.next_skip
    shard.sources.listed = converted(state.listed, dict[str, Listing])
    shard.skipped, shard.forgotten = Counter(state.skipped), state.forgotten
    shard.join.evicted, shard.join.dropped[:] = state.evicted, structs.astuple(state.join_drops)
    experiments = converted(state.experiments, list[Experiment])
    shard.roster.restore(experiments, state.serial, state.slot_count)
    shard.roster.version_1_salts = state.version_1_salts
    shard.activity.experiments = unpack(
        state.experiment_activity, EXPERIMENT_ACTIVITY, activity.EXPERIMENT
    )
    shard.activity.arms = unpack(state.arm_activity, ARM_ACTIVITY, activity.ARM)
    return shard


def _check_indexes(state: State) -> None:
    """Compiled code checks no bounds, so every number and slot must have its rows."""
    numbers = min(state.experiment_activity.rows, state.statistics.experiments.rows)
    slots = min(state.arm_activity.rows, state.statistics.arms.rows, limits.MAX_SLOTS)
    if state.slot_count > slots or any(
        each.number >= numbers or max(each.slots.values(), default=-1) >= state.slot_count
        for each in state.experiments
    ):
        raise ValueError("an experiment or an arm has no counts")
