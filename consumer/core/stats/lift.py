"""How much more the policy earns than the holdout, which is served evenly."""

import math
from collections.abc import Sequence

from consumer.core.decision import Lift
from consumer.core.stats.evidence import RISK

LEAST_CLICKS = 10  # in each group, for the logarithm of its mean to be near normal
USUAL_VARIANCE = 0.09  # of the log ratio: the interval is tightest for lifts of tens of percent


def lift(policy: Sequence[float], holdout: Sequence[float]) -> Lift:
    """Each group is its impressions, clicks, reward and sum of squared rewards."""
    if not policy[0] or not holdout[0] or holdout[2] <= 0:
        return Lift(None, None, None)
    ratio = policy[2] / policy[0] * holdout[0] / holdout[2]
    if not math.isfinite(ratio):
        return Lift(None, None, None)
    if ratio <= 0 or min(policy[1], holdout[1]) < LEAST_CLICKS:
        return Lift(ratio - 1, None, None)
    # Robbins' normal mixture, which may be looked at as often as one likes.
    variance = _log_variance(*policy) + _log_variance(*holdout)
    spread = 1 + USUAL_VARIANCE / variance
    radius = math.sqrt(variance * (1 + variance / USUAL_VARIANCE) * math.log(spread / RISK**2))
    if not radius < 100 or ratio > 1e100:
        return Lift(ratio - 1, None, None)
    return Lift(ratio - 1, ratio * math.exp(-radius) - 1, ratio * math.exp(radius) - 1)


def _log_variance(shown: float, clicks: float, reward: float, squares: float) -> float:
    return max(squares / reward / reward - 1 / shown, 1 / shown**2)
