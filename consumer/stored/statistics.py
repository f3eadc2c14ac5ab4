"""The statistics' part of a snapshot, format version 2."""

from msgspec import Struct

from consumer.core.stats import records
from consumer.core.stats.tally import Tally
from consumer.stored.columns import Column, StoredTable, pack, unpack

ARMS = {
    "impressions": Column("impressions", "<i8"),
    "clicks": Column("clicks", "<i8"),
    "reward": Column("reward", "<f8"),
    "squares": Column("squares", "<f8"),
    "sibling": Column("sibling", "<i8"),
    "past_swing": Column("past_swing", "<f8"),
    "shown": Column("shown", "(40,)<f8"),
    "earned": Column("earned", "(40,)<f8"),
    "beaten": Column("beaten", "(4,5)<f8"),
}
EXPERIMENTS = {
    "newest": Column("newest", "<i8"),
    "filled": Column("filled", "<i8"),
    "quota": Column("quota", "<i8"),
    "longest_ms": Column("longest_ms", "<i8"),
    "holdout": Column("holdout", "<f8"),
    "clicked_ms": Column("clicked_ms", "<i8"),
    "window_ms": Column("window_ms", "<i8"),
    "half_life_ms": Column("half_life_ms", "<f8"),
    "first_arm": Column("first_arm", "<i8"),
    "arm_count": Column("arm_count", "<i8"),
    "calm_rows": Column("calm_rows", "<i8"),
    "graded": Column("graded", "<i8"),
    "signed": Column("signed", "<i8"),
    "unjoined": Column("unjoined", "<i8"),
    "swing": Column("swing", "<f8"),
    "seats": Column("seats", "(4,)<i8"),
    "lift_after_ms": Column("lift_after_ms", "<i8"),
    "groups": Column("groups", "(2,4)<f8"),
    "start_ms": Column("start_ms", "(40,)<i8"),
    "end_ms": Column("end_ms", "(40,)<i8"),
    "shown": Column("shown", "(40,)<f8"),
    "delays": Column("delays", "(37,)<f8"),
}
SHARD = {
    "impressions_ms": Column("impressions_ms", "<i8"),
    "clicks_ms": Column("clicks_ms", "<i8"),
    "first_ms": Column("first_ms", "<i8"),
    "delays": Column("delays", "(37,)<f8"),
}


class Statistics(Struct):
    arms: StoredTable
    experiments: StoredTable
    shard: StoredTable


def store(tally: Tally) -> Statistics:
    return Statistics(
        pack(tally.arms, ARMS), pack(tally.experiments, EXPERIMENTS), pack(tally.shard, SHARD)
    )


def restore(stored: Statistics) -> Tally:
    tally = Tally()
    tally.arms = unpack(stored.arms, ARMS, records.ARM)
    tally.experiments = unpack(stored.experiments, EXPERIMENTS, records.EXPERIMENT)
    tally.shard = unpack(stored.shard, SHARD, records.SHARD)
    return tally
