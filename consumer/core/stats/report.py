"""What people read: each arm's bounds, its gain over the control, and the winner.

These use no prior, only the counts since the last clear change. Each is a confidence sequence: it
keeps the values that explain the counts within some level of the best, and that level is raised by
just enough for the interval to hold however often one looks (the method of mixtures).

Two arms are compared only within a period, where both met the same season, the same delay and the
same visitors. Mantel and Haenszel's weights add the periods up. The result is as if the two had
shared some number of clicks, and the interval is the binomial one for the first arm's share.
"""

import math

from consumer.core.native.jit import kernel
from consumer.core.stats import tuning
from consumer.core.stats.divergence import highest_count, highest_share, lowest_count, lowest_share
from consumer.core.stats.estimate import Estimates
from consumer.core.stats.history import History, total
from consumer.core.stats.records import Flags, Floats

RISK = 0.05


@kernel
def bounds(history: History, estimates: Estimates, arm: int, rivals: int) -> tuple[float, float]:
    """For the arm's eventual reward per impression. It is one of `rivals` that must all hold.

    They widen to take in a change that is only suspected, one that may still be going on, and
    wherever a season may have gone.
    """
    lower, upper = _bounds_since(history, estimates.steady_since[arm], arm, rivals)
    if estimates.steady_since[arm] < estimates.suspect_since[arm] < history.complete:
        late_lower, late_upper = _bounds_since(history, estimates.suspect_since[arm], arm, rivals)
        lower, upper = min(lower, late_lower), max(upper, late_upper)
    offset, further = history.noise.offset, math.exp(estimates.drift)
    lower = min((lower + offset) * estimates.lowest_level / further - offset, lower)
    upper = max((upper + offset) * estimates.highest_level * further - offset, upper)
    return lower, min(upper, 1.0) if history.noise.binary else upper


@kernel
def _bounds_since(history: History, start: int, arm: int, rivals: int) -> tuple[float, float]:
    noise = history.noise
    clicks = total(history.clicks[arm], start, history.complete)
    exposure = total(history.exposure[arm], start, history.complete)
    most, least = exposure * history.most_ripe[arm], exposure * history.least_ripe[arm]
    # What a mixture over all rates costs, beside the best one.
    level = math.log(rivals / RISK) + math.log(2 * math.sqrt(clicks + 1))
    if noise.binary:
        hits, effect = clicks * noise.dispersion / noise.design_effect, noise.design_effect
        lower = lowest_share(hits, most / effect, level) if most else 0.0
        return lower, highest_share(hits, least / effect, level) if least else 1.0

    clicks, size = clicks / history.noise.inflation[arm], noise.dispersion * noise.inflation[arm]
    lower = size * lowest_count(clicks, level) / max(most, 1.0) - noise.offset
    upper = size * highest_count(clicks, level) / max(exposure, 1.0) - noise.offset
    # Rewards still to come stretch each end away from 0.
    stretch = max(exposure, 1.0) / max(least, 1.0)
    return min(lower, lower * stretch), max(upper, upper * stretch)


@kernel
def rate_ratio(
    history: History, estimates: Estimates, arm: int, other: int, rivals: int
) -> tuple[float, float, float]:
    """The arm's rate over the other's, with its bounds. What is unknown is not finite."""
    start = max(estimates.comparable_since[arm], estimates.comparable_since[other])
    ratio, lower, upper = _ratio_given(history, history.seasonal, start, arm, other, rivals)
    for lag in range(len(history.other_lags)):
        _, low, high = _ratio_given(history, history.other_lags[lag], start, arm, other, rivals)
        lower, upper = min(lower, low), max(upper, high)
    return ratio, lower, upper


@kernel
def _ratio_given(
    history: History, exposures: Floats, start: int, arm: int, other: int, rivals: int
) -> tuple[float, float, float]:
    ours = theirs = information = our_weight = 0.0
    for period in range(start, history.complete):
        exposure, other_exposure = exposures[arm, period], exposures[other, period]
        if exposure and other_exposure:
            clicks, other_clicks = history.clicks[arm, period], history.clicks[other, period]
            overlap = min(history.overlap[arm, period], history.overlap[other, period])
            weight = other_exposure / (exposure + other_exposure)
            ours += overlap * weight * clicks
            theirs += overlap * (1 - weight) * other_clicks
            added = overlap * weight * (1 - weight) * max(clicks + other_clicks, 0.0)
            information += added
            our_weight += added * weight
    if not 0 < our_weight < information:
        return math.nan, 0.0, math.inf

    # What one click adds to each sum, on average, gives the clicks that the sum is worth.
    our_size = history.noise.inflation[arm] * our_weight / information
    their_size = history.noise.inflation[other] * (1 - our_weight / information)
    hits, misses = max(ours, 0.0) / our_size, max(theirs, 0.0) / their_size
    if not hits + misses:
        return math.nan, 0.0, math.inf
    level = mixture_level(information / (our_size + their_size), RISK / max(rivals - 1, 1))
    low, high = lowest_share(hits, hits + misses, level), highest_share(hits, hits + misses, level)
    scale = our_size / their_size
    return scale * hits / misses, scale * low / (1 - low), scale * high / (1 - high)


@kernel
def mixture_level(information: float, risk: float) -> float:
    """The level, in nats, of Robbins' normal mixture for a log ratio with this 1 / variance."""
    ratio = information * tuning.LIKELY_GAIN**2
    return (1 + 1 / ratio) * (math.log1p(ratio) / 2 - math.log(risk))


@kernel
def gain(
    ratio: tuple[float, float, float], offset: float, control: tuple[float, float, float]
) -> tuple[float, float, float]:
    """From a ratio of rates that include the offset, given the control's mean and its bounds."""
    estimate, lower, upper = ratio[0] - 1, ratio[1] - 1, ratio[2] - 1
    if not offset:
        return estimate, lower, upper
    mean, least, most = control
    if mean <= 0:
        return math.nan, math.nan, math.nan
    small, large = 1 + offset / max(most, mean), 1 + offset / min(max(least, 0.0), mean)
    lower, upper = min(lower * small, lower * large), max(upper * small, upper * large)
    return estimate * (1 + offset / mean), lower, upper


@kernel
def beats_all(
    history: History, estimates: Estimates, leader: int, active: Flags, rivals: int
) -> bool:
    for other in range(len(active)):
        if active[other] and other != leader:  # noqa: SIM102
            if not rate_ratio(history, estimates, leader, other, rivals)[1] > 1:
                return False
    return rivals > 1
