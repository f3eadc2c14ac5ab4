"""The statistics' part of a snapshot, format version 2."""

from msgspec import Struct

from consumer.core.events import UNIT_BUCKETS
from consumer.core.stats import records
from consumer.core.stats.tally import Tally
from consumer.stored.columns import Column, StoredTable, pack, unpack

ARMS = {
    "impressions": Column("impressions", "<i8"),
    "clicks": Column("clicks", "<i8"),
    "reward": Column("reward", "<f8"),
    "squares": Column("squares", "<f8"),
    "largest": Column("largest", "<f8"),
    "first_ms": Column("first_ms", "<i8"),
    "evicted": Column("evicted", "<i8"),
    "sibling": Column("sibling", "<i8"),
    "shown": Column("shown", "(32,)<f8"),
    "earned": Column("earned", "(32,)<f8"),
    "delays": Column("delays", "(37,)<f8"),
    "season": Column("season", "(32,)<f4"),
    "unmatched": Column("unmatched", "(32,)<f4"),
}
EXPERIMENTS = {
    "window_ms": Column("window_ms", "<i8"),
    "half_life_ms": Column("half_life_ms", "<f8"),
    "max_reward": Column("max_reward", "<f8"),
    "holdout": Column("holdout", "<f8"),
    "first_arm": Column("first_arm", "<i8"),
    "arm_count": Column("arm_count", "<i8"),
    "periods": Column("periods", "<i8"),
    "impressions": Column("impressions", "<i8"),
    "impressions_at_last_arm": Column("impressions_at_last_arm", "<i8"),
    "start_ms": Column("start_ms", "(32,)<i8"),
    "end_ms": Column("end_ms", "(32,)<i8"),
    "shown": Column("shown", "(32,)<f8"),
    "sampled_ms": Column("sampled_ms", "(32,)<i8"),
    "samples": Column("samples", "<i8"),
    "next_sample": Column("next_sample", "<i8"),
    "horizon_ms": Column("horizon_ms", "<i8"),
    "clicked_ms": Column("clicked_ms", "<i8"),
    "delays": Column("delays", "(37,)<f8"),
    "unjoined": Column("unjoined", "<i8"),
    "impressions_at_last_click": Column("impressions_at_last_click", "<i8"),
    "longest_silence": Column("longest_silence", "<f8"),
    "graded": Column("graded", "<i8"),
    "losses": Column("losses", "<f8"),
    "sizes": Column("sizes", "<i8"),
    "size_squares": Column("size_squares", "<f8"),
    "first_totals": Column("first_totals", "(16,2)<f8"),
    "first_places": Column("first_places", "(16,4)<i8"),
    "capped": Column("capped", "<i8"),
    "buckets": Column("buckets", "(65,2)<f8"),
    "groups": Column("groups", "(2,4)<f8"),
    "lift_after_ms": Column("lift_after_ms", "<i8"),
    "taught": Column("taught", "<i8"),
}
SHARED = {
    "impressions_ms": Column("impressions_ms", "<i8"),
    "clicks_ms": Column("clicks_ms", "<i8"),
    "first_ms": Column("first_ms", "<i8"),
    "delays": Column("delays", "(37,)<f8"),
    "lessons": Column("lessons", "<f8"),
    "log_rates": Column("log_rates", "<f8"),
    "variances": Column("variances", "<f8"),
    "arms": Column("arms", "<f8"),
}


class Statistics(Struct):
    arms: StoredTable
    experiments: StoredTable
    shared: StoredTable


def store(tally: Tally) -> Statistics:
    return Statistics(
        pack(tally.arms, ARMS), pack(tally.experiments, EXPERIMENTS), pack(tally.shared, SHARED)
    )


def restore(stored: Statistics) -> Tally:
    tally = Tally()
    tally.arms = unpack(stored.arms, ARMS, records.ARM)
    tally.experiments = unpack(stored.experiments, EXPERIMENTS, records.EXPERIMENT)
    tally.shared = unpack(stored.shared, SHARED, records.SHARED)
    _check_indexes(tally)
    return tally


def _check_indexes(tally: Tally) -> None:
    """Compiled code checks no bounds."""
    arms, experiments = tally.arms, tally.experiments
    slots = max(len(arms), 1)  # unused rows are zeros
    for values, least, end in [
        (arms["sibling"], records.NOBODY, slots),
        (experiments["first_arm"], records.NOBODY, slots),
        (experiments["arm_count"], 0, slots + 1),
        (experiments["periods"], 0, records.PERIODS + 1),
        (experiments["samples"], 0, 1 << 62),
        (experiments["sizes"], 0, 1 << 62),
        (experiments["first_places"][..., 0], 0, slots),
        (experiments["first_places"][..., 2], records.NOBODY, 2),
        (experiments["first_places"][..., 3], 0, UNIT_BUCKETS + 1),
    ]:
        if ((values < least) | (values >= end)).any():
            raise ValueError("the statistics point outside their own tables")
