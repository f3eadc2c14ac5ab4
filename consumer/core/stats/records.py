"""What the tally stores.

An experiment's history is cut into periods by the time of the impression, oldest first, and a
reward is booked to its impression's period. `reward` is whole; every other sum of rewards is of
capped ones.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from consumer.core.events import UNIT_BUCKETS

Record = Any  # one element of a structured array
Floats = NDArray[np.float64]
Integers = NDArray[np.int64]
Flags = NDArray[np.bool_]

PERIODS = 32
DELAY_BINS = 37  # doubling from a millisecond, to beyond the longest window
CLOCK_SAMPLES = 32
FIRST_REWARDS = 16

NOBODY = -1
NEVER = -(1 << 62)

ARM = np.dtype(
    [
        ("impressions", "i8"),
        ("clicks", "i8"),
        ("reward", "f8"),
        ("squares", "f8"),  # of each impression's total reward
        ("largest", "f8"),  # the size of the largest such total
        ("first_ms", "i8"),  # the time of its earliest impression
        ("evicted", "i8"),  # impressions forgotten while their clicks could still come
        ("sibling", "i8"),  # the slot of the experiment's next arm, or NOBODY
        ("shown", "f8", PERIODS),
        ("earned", "f8", PERIODS),
        ("delays", "f8", DELAY_BINS),  # joined clicks
        # What merging periods would otherwise hide. `periods` explains both.
        ("season", "f4", PERIODS),
        ("unmatched", "f4", PERIODS),
    ]
)

EXPERIMENT = np.dtype(
    [
        # Settings
        ("window_ms", "i8"),
        ("half_life_ms", "f8"),  # infinite if nothing is forgotten
        ("max_reward", "f8"),  # 0 if it is learnt
        ("holdout", "f8"),
        # Arms
        ("first_arm", "i8"),
        ("arm_count", "i8"),
        # Periods
        ("periods", "i8"),  # how many are in use
        ("impressions", "i8"),
        ("impressions_at_last_arm", "i8"),  # when an arm was last added
        ("start_ms", "i8", PERIODS),
        ("end_ms", "i8", PERIODS),
        ("shown", "f8", PERIODS),
        # The clock
        ("sampled_ms", "i8", CLOCK_SAMPLES),  # a ring of recent impressions' times
        ("samples", "i8"),  # how many were ever taken
        ("next_sample", "i8"),  # the count of impressions at which one is due
        ("horizon_ms", "i8"),  # later times are not believed
        # Delay
        ("clicked_ms", "i8"),  # the time of the latest click
        ("delays", "f8", DELAY_BINS),  # of all its arms
        ("unjoined", "i8"),  # clicks without ids
        ("impressions_at_last_click", "i8"),
        ("longest_silence", "f8"),  # of late, in impressions between two clicks
        # Rewards
        ("graded", "i8"),  # whether some impression's total was neither 0 nor 1
        ("losses", "f8"),  # the size of all negative totals
        ("sizes", "i8"),  # how many totals other than 0 the cap is learnt from,
        ("size_squares", "f8"),  # and their squares
        ("first_totals", "f8", (FIRST_REWARDS, 2)),  # before and after each of the first rewards
        ("first_places", "i8", (FIRST_REWARDS, 4)),  # their slot, time, group and bucket
        ("capped", "i8"),
        # Groups of impressions
        ("buckets", "f8", (UNIT_BUCKETS + 1, 2)),  # by unit: impressions, reward
        ("groups", "f8", (2, 4)),  # policy, holdout: impressions, clicks, reward, squares
        ("lift_after_ms", "i8"),
        ("taught", "i8"),  # whether it has added to the usual rate and spread
    ]
)

# What a tally's experiments have in common, and lend to each other.
SHARED = np.dtype(
    [
        ("impressions_ms", "i8"),  # how far every partition has been read, or NEVER
        ("clicks_ms", "i8"),
        ("first_ms", "i8"),  # the first impression to be clicked, or NEVER
        ("delays", "f8", DELAY_BINS),
        # Sums over experiments, in which the older ones have faded.
        ("lessons", "f8"),
        ("log_rates", "f8"),
        ("variances", "f8"),  # between arms' log rates, each times the arms that it rests on
        ("arms", "f8"),
    ]
)
