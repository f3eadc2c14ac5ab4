"""How rewards scatter, which decides how much they say about an arm.

Every later step reasons about Poisson counts, whose variance equals their mean. Any reward can be
made to look so (the quasi-Poisson model): divide it by its `dispersion`, the variance over the
mean. For rare clicks that is about 1. For orders it is somewhat more than the mean order, and for
ratings it is a fraction of a star. The result is called "clicks" whatever it came from. If rewards
can be negative, an `offset` is first added to every impression's.

Users who return make impressions depend on each other, so that they say less than their number
suggests. All of a user's impressions fall in one bucket, so the scatter between buckets shows the
true variance. Its ratio to that of independent impressions is Kish's design effect.
"""

from typing import NamedTuple

import numpy as np

from consumer.core.events import UNIT_BUCKETS
from consumer.core.native import Table
from consumer.core.native.jit import kernel
from consumer.core.stats import tuning
from consumer.core.stats.records import Floats, Integers, Record

TINY = 1e-300


class Noise(NamedTuple):
    offset: float
    dispersion: float  # of all arms together, with the design effect
    design_effect: float
    binary: bool  # whether an impression earns only 0 or 1
    inflation: Floats  # by arm: its own dispersion over the pooled one, and at least 1


@kernel
def measure_noise(arms: Table, experiment: Record, slots: Integers) -> Noise:
    shown, earned, squares = np.zeros(len(slots)), np.zeros(len(slots)), np.zeros(len(slots))
    all_shown = all_earned = all_squares = 0.0
    for a, slot in enumerate(slots):
        arm = arms[slot]
        shown[a], squares[a] = arm["impressions"], arm["squares"]
        for period in range(experiment["periods"]):
            earned[a] += arm["earned"][period]
        all_shown += shown[a]
        all_earned += earned[a]
        all_squares += squares[a]
        if experiment["unjoined"] and shown[a]:
            # Nothing stops several clicks without ids from falling on one impression.
            squares[a] += earned[a] * (earned[a] / shown[a])
    offset, dispersion, inflation = poisson_scale(shown, earned, squares, experiment["losses"])
    effect = _design_effect(experiment, all_squares / all_shown - (all_earned / all_shown) ** 2)
    binary = not experiment["graded"] and not experiment["unjoined"]
    return Noise(offset, dispersion * effect, effect, binary, inflation)


@kernel
def poisson_scale(
    shown: Floats, earned: Floats, squares: Floats, losses: float
) -> tuple[float, float, Floats]:
    """The offset, the dispersion and each arm's inflation, from the arms' totals."""
    variances = np.zeros(len(shown))
    all_shown = all_earned = all_squares = scatter = lowest = 0.0
    for a, impressions in enumerate(shown):
        if impressions or squares[a]:  # a click without an id may come before any impression
            impressions = max(impressions, 1.0)
            mean, mean_square = earned[a] / impressions, squares[a] / impressions
            # A few rewards can agree by chance, so imagine one more as far out as 0 is.
            variances[a] = max(mean_square - mean**2, 0.0) + mean_square / impressions
            all_shown += impressions
            all_earned += earned[a]
            all_squares += squares[a]
            scatter += impressions * variances[a]
            lowest = min(lowest, mean)
    offset = 3 * losses / max(all_shown, 1.0) - 2 * lowest
    all_earned += offset * all_shown
    dispersion = scatter / all_earned
    if not TINY < dispersion < 1 / TINY:
        dispersion = 1.0
    inflation = np.zeros(len(shown))
    for a, impressions in enumerate(shown):
        own = variances[a] / (earned[a] / impressions + offset) / dispersion
        if not squares[a]:  # its rewards may be as large as the others', and rare
            own = all_squares / all_earned / dispersion
        inflation[a] = own if 1 < own < 1 / TINY else 1.0
    return offset, dispersion, inflation


@kernel
def _design_effect(experiment: Record, variance: float) -> float:
    """`variance` is that of one impression's reward."""
    buckets = experiment["buckets"]
    shown = earned = size_scatter = reward_scatter = 0.0
    for bucket in range(1, UNIT_BUCKETS + 1):
        shown += buckets[bucket, 0]
        earned += buckets[bucket, 1]
    if not shown or not variance > 0:
        return 1.0
    for bucket in range(1, UNIT_BUCKETS + 1):
        size_scatter += (buckets[bucket, 0] - shown / UNIT_BUCKETS) ** 2
        reward_scatter += (buckets[bucket, 1] - buckets[bucket, 0] * earned / shown) ** 2
    by_chance = shown * (1 - 1 / UNIT_BUCKETS)
    if size_scatter < tuning.RETURN_SCATTER * by_chance:
        return 1.0
    return max(tuning.DESIGN_MARGIN * reward_scatter / (variance * by_chance), 1.0)
