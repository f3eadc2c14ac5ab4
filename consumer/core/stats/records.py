"""What the tally stores.

An experiment's history is cut into periods by the time of the impression, and a click is booked
to its impression's period. Period 0 is the past: all that has been settled. The others are in
time order.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Record = Any  # one element of a structured array
Floats = NDArray[np.float64]
Slots = NDArray[np.int64]

PERIODS = 40
PAST = 0
DELAY_BINS = 37  # doubling from a millisecond, to beyond the longest window
SEATS = 4  # the arms whose evidence against their rivals outlives its periods
ADVANTAGES = (1.03, 1.1, 1.25, 1.6, 2.5)  # the ratios of rates that the evidence bets on

NOBODY = -1
NEVER = -(1 << 62)

ARM = np.dtype(
    [
        ("impressions", "i8"),
        ("clicks", "i8"),
        ("reward", "f8"),
        ("squares", "f8"),  # of rewards
        ("sibling", "i8"),  # the slot of the experiment's next arm, or NOBODY
        ("past_swing", "f8"),  # the impressions that seasons added to the past, or took from it
        ("shown", "f8", PERIODS),
        ("earned", "f8", PERIODS),
        ("beaten", "f8", (SEATS, len(ADVANTAGES))),  # settled log evidence that a seat is better
    ]
)

EXPERIMENT = np.dtype(
    [
        ("newest", "i8"),  # the period being filled; PAST before the first row
        ("filled", "i8"),  # its rows
        ("quota", "i8"),  # the rows at which it is full
        ("longest_ms", "i8"),  # the span at which it is full
        ("holdout", "f8"),
        ("clicked_ms", "i8"),  # the time of the latest click
        ("window_ms", "i8"),
        ("half_life_ms", "f8"),  # infinite if nothing is forgotten
        ("first_arm", "i8"),
        ("arm_count", "i8"),
        ("calm_rows", "i8"),  # since an arm was last added
        ("graded", "i8"),  # whether some reward was neither 0 nor 1
        ("signed", "i8"),  # whether some reward was negative
        ("unjoined", "i8"),  # whether some click had no id
        ("swing", "f8"),  # settled log evidence of a season
        ("seats", "i8", SEATS),
        ("lift_after_ms", "i8"),
        ("groups", "f8", (2, 4)),  # policy, holdout: impressions, clicks, reward, squares
        ("start_ms", "i8", PERIODS),
        ("end_ms", "i8", PERIODS),
        ("shown", "f8", PERIODS),  # never faded, unlike an arm's
        ("delays", "f8", DELAY_BINS),  # clicks
    ]
)

SHARD = np.dtype(
    [
        ("impressions_ms", "i8"),  # how far every partition has been read, or NEVER
        ("clicks_ms", "i8"),
        ("first_ms", "i8"),  # the first impression to be clicked
        ("delays", "f8", DELAY_BINS),  # of all experiments, for new ones to borrow
    ]
)
