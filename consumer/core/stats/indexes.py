"""Each policy's index: the upper bound whose highest is the one arm to serve next.

`ucb1` is from Auer, Cesa-Bianchi and Fischer (2002). `kl-ucb` is from Garivier and Cappé (2011),
with a confidence level that falls to 0 as an arm nears its share of the impressions, as in MOSS.
"""

import math

import numpy as np

from consumer.core.ids import mix
from consumer.core.native.jit import kernel
from consumer.core.stats import tuning
from consumer.core.stats.divergence import highest_count
from consumer.core.stats.records import Floats

FIRST = -1  # the seed that gives a tie to the first arm


@kernel
def ucb1_radius(shown: float, round_: float, exploration: float) -> float:
    return math.sqrt(exploration * math.log(round_) / shown)


@kernel
def kl_indexes(rates: Floats, impressions: Floats, all_impressions: float) -> Floats:
    """From the arms' estimates, on the scale of `noise`."""
    count, top = len(rates), 0.0
    for rate in rates:
        top = max(top, rate)
    # A long experiment can afford more doubt, and has had more time to be misled.
    growth = max(top * all_impressions / tuning.CAUTION_CLICKS, 1.0)
    caution = min(tuning.LEAST_CAUTION * growth, tuning.MOST_CAUTION)
    indexes = np.zeros(count)
    for a in range(count):
        neglect = math.log(max(all_impressions / max(count - 1, 1) / impressions[a], 1.0))
        level = caution * neglect * math.sqrt(neglect)
        indexes[a] = highest_count(rates[a] * impressions[a], level) / impressions[a]
    return indexes


@kernel
def highest(values: Floats, seed: int) -> int:
    """Where the highest value is. The seed draws among ties."""
    best, ties = 0, 1
    for a in range(1, len(values)):
        if values[a] > values[best]:
            best, ties = a, 1
        elif values[a] == values[best] and seed != FIRST:
            ties += 1
            if mix(mix(np.uint64(seed)) + np.uint64(a)) % np.uint64(ties) == 0:
                best = a
    return best
