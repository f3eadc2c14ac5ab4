"""Keeping one freak reward from deciding an experiment.

In estimates, an impression's total reward counts for at most a cap, either way. Unless `max_reward`
gives the cap, it is a multiple of the root mean square of the totals so far. The multiple grows as
the root of their number, so that one reward moves a sum by about half its standard error at most,
while ever fewer honest rewards are touched.

The very first reward may be the freak. So the first few are kept, their cap is a multiple of their
median, and the tally books them afresh as each one arrives.
"""

import math

from consumer.core.native.jit import kernel
from consumer.core.stats import tuning
from consumer.core.stats.records import FIRST_REWARDS, Record

LARGEST_CAP = 1e100  # so that sums of squares stay finite


@kernel
def current_cap(experiment: Record) -> float:
    sizes = experiment["sizes"]
    if experiment["max_reward"]:
        cap = experiment["max_reward"]
    elif sizes <= FIRST_REWARDS:
        cap = tuning.FIRST_CAP * _median_size(experiment)
    else:
        multiple = min(max(math.sqrt(sizes) / 2, tuning.LEAST_CAP), tuning.MOST_CAP)
        cap = multiple * math.sqrt(experiment["size_squares"] / (sizes - 1))
    return float(cap if 0 < cap < LARGEST_CAP else LARGEST_CAP)


@kernel
def clip(total: float, cap: float) -> float:
    return min(max(total, -cap), cap)


@kernel
def _median_size(experiment: Record) -> float:
    """The lower median, so that of two rewards the smaller is trusted."""
    totals, median = experiment["first_totals"], math.inf
    for i in range(experiment["sizes"]):
        size, no_larger = abs(totals[i, 1] or totals[i, 0]), 0
        for j in range(experiment["sizes"]):
            no_larger += abs(totals[j, 1] or totals[j, 0]) <= size
        if 2 * no_larger >= experiment["sizes"]:
            median = min(median, size)
    return median
