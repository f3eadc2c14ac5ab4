"""The interval to show people. It holds for all arms at all times, 19 experiments in 20."""

import math

from consumer.core.native.jit import kernel
from consumer.core.stats.divergence import lower_bound, upper_bound
from consumer.core.stats.evidence import RISK
from consumer.core.stats.noise import Noise, reward_unit, tamed, variance_of
from consumer.core.stats.records import Record


@kernel
def interval(
    arm: Record, earned: float, ripe: float, come: float, arm_count: int, noise: Noise
) -> tuple[float, float]:
    """`earned` is the reward of `ripe` impressions, or at worst of the share `come` of them."""
    ceiling, variance = noise
    shown = float(arm["impressions"])
    if variance:
        # One more reward as far from the mean as 0 is, since a few can agree by chance.
        own = variance_of(shown, arm["reward"], arm["squares"]) + arm["squares"] / shown**2
        noise, ripe = (ceiling, max(variance, own)), max(ripe, 1e-6)
        budget = math.log(2 * arm_count * math.sqrt(max(ripe, 1.0)) / RISK) / ripe
        mean, stretch = tamed(earned / ripe), 1 / max(come, 1e-6)
        lower, upper = lower_bound(mean, budget, noise), upper_bound(mean, budget, noise)
        return min(lower, lower * stretch), max(upper, upper * stretch)

    if arm["squares"]:
        noise = max(ceiling, reward_unit(arm["reward"], arm["squares"])), 0.0
    lower, upper = 0.0, noise[0]
    if ripe:
        mean, budget = _mean_and_budget(earned, ripe, arm_count, noise[0])
        lower = lower_bound(mean, budget, noise)
    if ripe * come:
        mean, budget = _mean_and_budget(earned, ripe * come, arm_count, noise[0])
        upper = upper_bound(mean, budget, noise)
    return lower, upper


@kernel
def _mean_and_budget(
    earned: float, shown: float, arm_count: int, ceiling: float
) -> tuple[float, float]:
    """A rate is ruled out once Jeffreys' mixture of all rates explains the clicks far better."""
    hits = min(earned / ceiling, shown)
    misses = shown - hits
    mixture = math.lgamma(hits + 0.5) + math.lgamma(misses + 0.5) - math.lgamma(shown + 1)
    best = _log_share(hits, shown) + _log_share(misses, shown)
    most = math.log(2 * math.sqrt(max(shown, 1.0)))  # it is never more, but for rounding
    price = min(max(best - mixture + math.log(math.pi), 0.0), most)
    return ceiling * hits / shown, (math.log(arm_count / RISK) + price) / shown


@kernel
def _log_share(count: float, shown: float) -> float:
    return count * math.log(count / shown) if count > 1e-9 else 0.0
