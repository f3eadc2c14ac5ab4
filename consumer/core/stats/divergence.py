"""How far apart two mean rewards are, as the log likelihood that one impression adds."""

import math

from consumer.core.native.jit import kernel
from consumer.core.stats.noise import Noise

NEARLY_ONE = 1 - 1e-12


@kernel
def divergence(mean: float, other: float, noise: Noise) -> float:
    ceiling, variance = noise
    if variance:
        return (mean - other) ** 2 / (2 * variance)
    return _bernoulli(mean / ceiling, min(other / ceiling, NEARLY_ONE))


@kernel
def upper_bound(mean: float, budget: float, noise: Noise) -> float:
    """The highest mean that diverges from this one by no more than `budget`."""
    ceiling, variance = noise
    if variance:
        return mean + math.sqrt(2 * variance * budget)
    return max(ceiling * _highest_rate(mean / ceiling, budget), mean)


@kernel
def lower_bound(mean: float, budget: float, noise: Noise) -> float:
    ceiling, variance = noise
    if variance:
        return mean - math.sqrt(2 * variance * budget)
    return min(ceiling * (1 - _highest_rate(1 - mean / ceiling, budget)), mean)


@kernel
def _bernoulli(rate: float, other: float) -> float:
    hits = rate * math.log(rate / other) if rate > 0 else 0.0
    misses = (1 - rate) * math.log1p((other - rate) / (1 - other)) if rate < 1 else 0.0
    return max(hits + misses, 0.0)


@kernel
def _highest_rate(rate: float, budget: float) -> float:
    if budget <= 0 or rate >= NEARLY_ONE:
        return min(rate, 1.0)
    # Newton's method comes down safely from above, so start at the least of three sure bounds.
    miss = 1 - rate
    bound = rate + min(
        budget + math.sqrt(budget * (budget + 2 * rate)), math.sqrt(2 * miss * budget)
    )
    if bound > rate + miss / 2:
        bound = min(bound, 1 - miss * math.exp(-1 - budget / miss))
    if bound >= NEARLY_ONE:
        return 1.0
    for _ in range(30):
        if bound <= rate:
            break
        step = (_bernoulli(rate, bound) - budget) * bound * (1 - bound) / (bound - rate)
        bound -= max(step, 0.0)
        if step <= 1e-4 * min(bound - rate, 1 - bound):
            break
    return bound
