"""How well a rate explains some counts, and the rates that explain them well enough.

Both are in nats of Kullback-Leibler divergence, as in Garivier and Cappé's KL-UCB (2011).
"""

import math

from consumer.core.native.jit import kernel

NEARLY_ONE = 1 - 1e-12
# A Poisson count is a binomial one of very many trials: this many for each of its clicks.
POISSON_TRIALS = 1e6


@kernel
def split_evidence(
    clicks: float, exposure: float, other_clicks: float, other_exposure: float
) -> float:
    """How much better two Poisson counts are explained by a rate each than by one for both."""
    if not exposure or not other_exposure:
        return 0.0
    rate = (clicks + other_clicks) / (exposure + other_exposure)
    evidence = clicks * math.log(clicks / (exposure * rate)) if clicks > 0 else 0.0
    if other_clicks > 0:
        evidence += other_clicks * math.log(other_clicks / (other_exposure * rate))
    return evidence


@kernel
def highest_share(hits: float, trials: float, level: float) -> float:
    """The highest chance of a hit that explains the counts within `level` nats of the best."""
    rate, budget = min(hits / trials, 1.0), level / trials
    if budget <= 0 or rate >= NEARLY_ONE:
        return rate
    # Newton's method comes down safely from above, so start at the least of three sure bounds.
    miss = 1 - rate
    bound = rate + min(
        budget + math.sqrt(budget * (budget + 2 * rate)), math.sqrt(2 * miss * budget)
    )
    if bound > rate + miss / 2:
        bound = min(bound, 1 - miss * math.exp(-1 - budget / miss))
    if not bound < NEARLY_ONE:
        return 1.0
    for _ in range(30):
        if bound <= rate:
            break
        divergence = miss * math.log1p((bound - rate) / (1 - bound))
        divergence += rate * math.log(rate / bound) if rate > 0 else 0.0
        step = (divergence - budget) * bound * (1 - bound) / (bound - rate)
        bound -= max(step, 0.0)
        if step <= 1e-2 * min(bound - rate, 1 - bound):
            break
    return bound


@kernel
def lowest_share(hits: float, trials: float, level: float) -> float:
    return 1 - highest_share(max(trials - hits, 0.0), trials, level)


@kernel
def highest_count(clicks: float, level: float) -> float:
    """The highest mean that explains a Poisson count within `level` nats of the best."""
    trials = POISSON_TRIALS * (clicks + 1)
    return trials * highest_share(clicks, trials, level)


@kernel
def lowest_count(clicks: float, level: float) -> float:
    trials = POISSON_TRIALS * (clicks + 1)
    return trials * lowest_share(clicks, trials, level)
