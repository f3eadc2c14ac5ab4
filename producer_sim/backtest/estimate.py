"""A policy's mean reward and its 95% interval, from rows of unequal importance.

The mean is weighted by importance. A normal interval round it would be too short just when it
matters: if clicks are rare, the few rows that weigh most may happen to have none. So each bound
adds one imagined row, as important as any and with the most extreme reward on that side, and allows
for skew. For equal rows and clicks that is close to Clopper and Pearson's interval, and for unequal
ones to Fay and Feuer's (1997).
"""

from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from producer_sim.world import Floats, Integers

_Z = NormalDist().inv_cdf(0.975)


class Estimate(NamedTuple):
    mean: float
    lower: float
    upper: float


def estimate(rewards: Floats, importances: Floats, units: Integers | None) -> Estimate:
    """The rewards must not all be equal."""
    least, span = float(rewards.min()), float(np.ptp(rewards))
    scaled = (rewards - least) / span
    lower = 1 - _upper_bound(1 - scaled, importances, units)
    upper = _upper_bound(scaled, importances, units)
    mean = float(np.average(rewards, weights=importances))
    return Estimate(mean, least + span * lower, least + span * upper)


def _upper_bound(rewards: Floats, importances: Floats, units: Integers | None) -> float:
    """For rewards from 0 to 1."""
    imagined = importances.max()
    total = importances.sum() + imagined
    mean = (importances @ rewards + imagined) / total
    errors = importances * (rewards - mean)
    if units is not None:  # one person's rows err together
        errors = np.bincount(units, errors)
    errors = np.append(errors, imagined * (1 - mean)) / total
    squares = errors * errors
    spread = np.sqrt(squares.sum())
    if not spread:
        return 1.0
    skew = 2 * (squares @ errors) / spread**3
    return float(mean + spread * (_Z + skew * (_Z**2 - 1) / 6))  # Cornish and Fisher
