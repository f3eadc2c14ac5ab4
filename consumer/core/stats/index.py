"""The two policies' indexes. The worker, `Bandit` and replay all choose by these."""

import math

import numpy as np

from consumer.core.ids import mix
from consumer.core.native.jit import kernel
from consumer.core.stats.divergence import upper_bound
from consumer.core.stats.noise import Noise
from consumer.core.stats.records import Floats

FIRST = -1  # the seed that gives a tie to the first arm

LEAST_CAUTION = 0.5
MOST_CAUTION = 8.0
EARLY_CLICKS = 2_000.0  # caution starts to grow here
POWER = 1.5


@kernel
def ucb1_radius(shown: float, round_: float, exploration: float) -> float:
    return math.sqrt(exploration * math.log(round_) / shown)


@kernel
def caution_after(clicks: float) -> float:
    """A long experiment can afford more doubt, and has had more time to be misled."""
    return min(LEAST_CAUTION * max(clicks / EARLY_CLICKS, 1.0), MOST_CAUTION)


@kernel
def ample(shown: float, arm_count: int) -> float:
    """The part of all impressions at which an arm is given no more benefit of the doubt."""
    return shown / max(arm_count - 1, 1)


@kernel
def kl_index(mean: float, shown: float, enough: float, caution: float, noise: Noise) -> float:
    """The highest mean that an arm is given credit for. `enough` comes from `ample`."""
    neglect = math.log(max(enough / shown, 1.0))
    return upper_bound(mean, caution * neglect**POWER / shown, noise)


@kernel
def shown_at(gap: float, enough: float, caution: float) -> float:
    """`kl_index` backwards: the impressions at which it diverges from the mean by `gap`."""
    # Lambert's W(exp(z)), by Newton's method.
    z = min(max(math.log(enough * gap / caution) / POWER - math.log(POWER), -50.0), 500.0)
    w = math.log1p(math.exp(z))
    for _ in range(2):
        w *= (1 + z - math.log(w)) / (1 + w)
    return enough * math.exp(-POWER * w)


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
