"""How much more the policy earns than the holdout, which is served evenly.

The two groups meet the same seasons and delays, so their totals can be compared as they are. The
interval is a confidence sequence for the logarithm of the ratio, like those in `report`.
"""

import math
from collections.abc import Sequence

from consumer.core.decision import Lift
from consumer.core.stats.report import RISK, mixture_level

LEAST_CLICKS = 10  # in each group, for the logarithm of its mean to be near normal


def lift(policy: Sequence[float], holdout: Sequence[float], design_effect: float) -> Lift:
    """Each group is its impressions, clicks, reward and sum of squared rewards."""
    if not policy[0] or not holdout[0] or holdout[2] <= 0:
        return Lift(None, None, None)
    ratio = policy[2] / policy[0] * holdout[0] / holdout[2]
    if not math.isfinite(ratio):
        return Lift(None, None, None)
    if ratio <= 0 or min(policy[1], holdout[1]) < LEAST_CLICKS:
        return Lift(ratio - 1, None, None)
    variance = design_effect * (_log_variance(*policy) + _log_variance(*holdout))
    radius = math.sqrt(2 * variance * mixture_level(1 / variance, RISK))
    if not radius < 100 or ratio > 1e100:
        return Lift(ratio - 1, None, None)
    return Lift(ratio - 1, ratio * math.exp(-radius) - 1, ratio * math.exp(radius) - 1)


def _log_variance(shown: float, clicks: float, reward: float, squares: float) -> float:
    return max(squares / reward / reward - 1 / shown, 1 / shown**2)
