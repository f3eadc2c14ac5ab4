"""The first section of a snapshot, format version 2: all of a shard but its pending entries."""

from collections import Counter
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct

from consumer.core import activity, limits
from consumer.core.closures import Closures
from consumer.core.decision import Decision
from consumer.core.experiment import Rules
from consumer.core.goals import MAX_GOALS, Goals
from consumer.core.join.entries import COUNTERS, COUNTS, WIDE_ENTRY
from consumer.core.join.pending import Join
from consumer.core.native import Table
from consumer.core.roster import Experiment
from consumer.core.shard import Shard
from consumer.core.sources import Listing
from consumer.stored import schema, segments, statistics
from consumer.stored.columns import Column, StoredTable, pack, unpack
from consumer.stored.schema import Count, converted
from consumer.stored.statistics import Statistics

EXPERIMENT_ACTIVITY = {
    "impressions": Column("impressions", "<i8"),
    "last_ms": Column("last_ms", "<i8"),
    "started_ms": Column("started_ms", "<i8"),
    "duration_ms": Column("duration_ms", "<i8"),
    "learnt": Column("learnt", "?"),
}
ARM_ACTIVITY = {
    "experiment": Column("experiment", "<i8"),
    "last_ms": Column("last_ms", "<i8"),
    "seen_at": Column("seen_at", "<i8"),
    "in_play": Column("in_play", "?"),
}
JOIN_COUNTS = {
    name: Column(name, "<i8")
    for name in (
        *("duplicate_impression", "duplicate_click", "late_click", "unmatched_click"),
        *("unwatched_goal", "no_unit", "too_many_arms"),
        *("switched_arm", "shared_read", "shared_matched"),
    )
}
_NAMED_COUNTS = np.dtype([(name, "i8") for name in COUNTERS])


class StoredListing(Struct):
    listed_ms: int
    progress: schema.Progress


class StoredExperiment(Struct):
    name: str
    number: Count
    serial: Count
    declaration: schema.Declaration | None
    slots: dict[str, Count]
    per: schema.Per
    goals: Annotated[dict[str, int], Meta(min_length=1)]
    paused: tuple[str, ...] = ()
    origins: tuple[str, ...] = ()
    marks: Count | None = None


class StoredClosures(Struct):
    deleted: dict[str, schema.Time] = {}
    heard_ms: dict[str, int] = {}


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
    closures: StoredClosures
    reached_ms: schema.Time
    skipped: dict[str, Count]
    forgotten: Count
    evicted: Count
    held_since_ms: schema.Time
    has_wide_impressions: bool
    shard_counts: StoredTable  # two rows: as they are, and the highest that they have been
    experiment_counts: StoredTable
    version_1_salts: dict[str, Count]
    experiment_activity: StoredTable
    arm_activity: StoredTable
    statistics: dict[str, Statistics]  # by goal, in the order of their numbers
    segmenting: segments.Segmenting | None = None
    imported_marks: list[dict[str, Count]] = []


def store(shard: Shard) -> State:
    roster, sources, join = shard.roster, shard.sources, shard.join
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
        closures=converted(shard.closures, StoredClosures),
        reached_ms=shard.activity.reached_ms,
        skipped=dict(shard.skipped),
        forgotten=shard.forgotten,
        evicted=join.evicted,
        held_since_ms=join.held_since_ms,
        has_wide_impressions=join.impressions.dtype == WIDE_ENTRY,
        shard_counts=_pack_counts(np.vstack([join.shard_counts["counts"], join.highest_counts])),
        experiment_counts=_pack_counts(join.experiment_counts["counts"][:numbers]),
        version_1_salts=roster.version_1_salts,
        experiment_activity=pack(shard.activity.experiments[:numbers], EXPERIMENT_ACTIVITY),
        arm_activity=pack(shard.activity.arms[: roster.slot_count], ARM_ACTIVITY),
        statistics={goal: statistics.store(each) for goal, each in shard.goals.tallies.items()},
        segmenting=segments.store(shard),
        imported_marks=sources.imported,
    )


def restore(state: State) -> Shard:
    _check_indexes(state)
    tallies = {goal: statistics.restore(each) for goal, each in state.statistics.items()}
    shard = Shard(converted(state.rules, Rules), Goals(tallies))
    shard.limit, shard.ending, shard.ended = state.limit, state.ending, state.ended
    shard.sources.next_event, shard.sources.next_skip = state.next_event, state.next_skip
    shard.sources.listed = converted(state.listed, dict[str, Listing])
    shard.sources.imported = state.imported_marks
    shard.skipped, shard.forgotten = Counter(state.skipped), state.forgotten
    shard.closures = converted(state.closures, Closures)
    shard.activity.reached_ms = state.reached_ms
    _restore_join(shard.join, state)
    experiments = converted(state.experiments, list[Experiment])
    shard.roster.restore(experiments, state.serial, state.slot_count)
    shard.roster.version_1_salts = state.version_1_salts
    shard.activity.experiments = unpack(
        state.experiment_activity, EXPERIMENT_ACTIVITY, activity.EXPERIMENT
    )
    shard.activity.arms = unpack(state.arm_activity, ARM_ACTIVITY, activity.ARM)
    if state.segmenting:
        segments.restore(state.segmenting, shard)
    return shard


def _restore_join(join: Join, state: State) -> None:
    join.evicted, join.held_since_ms = state.evicted, state.held_since_ms
    join.shard_counts["counts"], join.highest_counts = _unpack_counts(state.shard_counts)
    join.experiment_counts = np.zeros(state.experiment_counts.rows, COUNTS)
    join.experiment_counts["counts"] = _unpack_counts(state.experiment_counts)
    if state.has_wide_impressions:
        join.widen()


def _pack_counts(counts: Table) -> StoredTable:
    return pack(counts.ravel().view(_NAMED_COUNTS), JOIN_COUNTS)


def _unpack_counts(stored: StoredTable) -> Table:
    return unpack(stored, JOIN_COUNTS, _NAMED_COUNTS).view(np.int64).reshape(-1, len(COUNTERS))


def _check_indexes(state: State) -> None:
    """Compiled code checks no bounds, so every number and slot must have its rows."""
    if state.slot_count > min(state.arm_activity.rows, limits.MAX_SLOTS):
        raise ValueError("it has more slots than arms")
    if len(state.statistics) > MAX_GOALS:
        raise ValueError("it has too many goals")
    for each in state.experiments:
        tallies = [state.statistics[goal] for goal in each.goals]
        tables = state.experiment_activity, state.experiment_counts
        numbers = min(table.rows for table in (*tables, *(t.experiments for t in tallies)))
        slots = min(state.slot_count, *(tally.arms.rows for tally in tallies))
        if each.number >= numbers or max(each.slots.values(), default=-1) >= slots:
            raise ValueError("an experiment or an arm has no counts")
        if each.marks is not None and each.marks >= len(state.imported_marks):
            raise ValueError("an experiment's marks are missing")
