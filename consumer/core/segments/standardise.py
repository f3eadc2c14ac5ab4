"""Reporting on arms as if each had been shown to the same visitors.

An arm that is served mostly to a segment that clicks a lot looks good for that reason alone
(Simpson's paradox). So an arm's rate is taken in each segment apart, and the rates are averaged by
the segments' shares of all traffic: direct standardisation. Two arms are compared only where they
met in one segment and one period. As in `stats.report`, whose confidence sequences these are,
nothing rests on the model.
"""

import math

import numpy as np

from consumer.core.segments.strata import TINY, Strata
from consumer.core.stats.divergence import highest_count, highest_share, lowest_count, lowest_share
from consumer.core.stats.history import History
from consumer.core.stats.records import Floats
from consumer.core.stats.report import RISK, mixture_level

UNKNOWN = math.nan, 0.0, math.inf


def means(strata: Strata, history: History) -> Floats:
    """Each arm's reward per impression. Where it has not been shown, it counts as the others do."""
    clicks, exposure = strata.clicks.sum(2), strata.exposure.sum(2)
    usual = clicks.sum(0) / (exposure.sum(0) + TINY)
    rates = np.where(exposure > 0, clicks / (exposure + TINY), usual)
    standard: Floats = (rates * exposure.sum(0)).sum(1) / (exposure.sum() + TINY)
    return standard * history.noise.dispersion - history.noise.offset


def bounds(strata: Strata, history: History, since: Floats, rivals: int) -> Floats:
    """A row of lower bounds and one of upper. `since` is the first period to use, by arm."""
    periods, noise = np.arange(len(history.ripe)), history.noise
    used = ((since[:, None] <= periods) & (periods < history.complete)).astype(np.float64)
    clicks, exposure = (np.einsum("asp,ap->as", t, used) for t in (strata.clicks, strata.exposure))
    traffic = np.einsum("sp,ap->as", strata.exposure.sum(0), used)
    usual = strata.clicks.sum((0, 2)) / (strata.exposure.sum((0, 2)) + TINY)
    rates, variances = _average(clicks / (exposure + TINY), exposure, usual, traffic, strata)
    found = np.zeros((2, len(rates)))
    for a, (rate, variance) in enumerate(zip(rates.tolist(), variances.tolist(), strict=True)):
        if rate > 0:
            size = variance * noise.inflation[a] / rate  # what one click is worth
            level = math.log(rivals / RISK) + math.log(2 * math.sqrt(rate / size + 1))
            found[0, a] = size * lowest_count(rate / size, level)
            found[1, a] = (
                size * highest_count(rate / size, level) / max(history.least_ripe[a], 1e-9)
            )
    return found * noise.dispersion - noise.offset


def rate_ratios(
    strata: Strata, history: History, since: Floats, other: int, rivals: int
) -> list[tuple[float, float, float]]:
    """Each arm's rate over the other's, with its bounds. What is unknown is not finite."""
    periods = np.arange(len(history.ripe))
    used = (np.maximum(since, since[other])[:, None] <= periods) & (periods < history.complete)
    used = used * np.minimum(history.overlap, history.overlap[other])
    exposure = strata.exposure * (history.seasonal / (history.exposure + TINY))[:, None]
    # Mantel and Haenszel's weights, with which both arms meet the same periods of a segment.
    scale = used[:, None] / (exposure + exposure[other] + TINY)
    ours, theirs = scale * exposure[other], scale * exposure
    met = (ours * exposure).sum(2) + TINY
    together = used * (exposure.sum(1) * exposure[other].sum(0) > 0)
    traffic = np.einsum("sp,ap->as", strata.exposure.sum(0), together)
    usual = (strata.clicks + strata.clicks[other]).sum(2) / (
        (exposure + exposure[other]).sum(2) + TINY
    )
    sides: list[Floats] = []
    for weights, side in (ours, slice(None)), (theirs, other):
        rates = (weights * strata.clicks[side]).sum(2) / met
        worth = met**2 / ((weights**2 * exposure[side]).sum(2) + TINY)  # in plain impressions
        sides += _average(rates, worth, usual, traffic, strata)
    sides[1], sides[3] = (
        sides[1] * history.noise.inflation,
        sides[3] * history.noise.inflation[other],
    )
    return [_ratio(rivals, *each) for each in np.transpose(sides).tolist()]


def _average(
    rates: Floats, exposure: Floats, usual: Floats, traffic: Floats, strata: Strata
) -> tuple[Floats, Floats]:
    """Each arm's standardised rate, and its variance. `usual` is the rate of the arms together."""
    shares, is_known = traffic / (traffic.sum(1, keepdims=True) + TINY), exposure > 1e-9
    usual = np.maximum(usual, 0)
    rates = np.where(is_known, rates, usual)
    # A cell with few clicks may have missed some by chance, so it is given one at the usual rate.
    likely = (np.maximum(rates, 0) * exposure + 1) * usual / (usual * exposure + 1)
    variances = shares**2 * strata.inflation * likely / np.where(is_known, exposure, 1.0)
    return np.maximum((shares * rates).sum(1), 0), variances.sum(1) + TINY


def _ratio(
    rivals: int, rate: float, variance: float, other_rate: float, other_variance: float
) -> tuple[float, float, float]:
    if not rate + other_rate > 0:
        return UNKNOWN
    # Each sum is taken for so many clicks of one size, and the interval is the binomial one.
    least = (rate + other_rate) / 20
    size, other_size = variance / max(rate, least), other_variance / max(other_rate, least)
    hits, misses = rate / size, other_rate / other_size
    information = (rate + other_rate) / 2 / (size + other_size)
    level = mixture_level(information, RISK / max(rivals - 1, 1))
    low, high = lowest_share(hits, hits + misses, level), highest_share(hits, hits + misses, level)
    scale = size / other_size
    return (
        rate / other_rate if other_rate else math.inf,
        scale * low / (1 - low) if low < 1 else 0.0,
        scale * high / (1 - high) if high < 1 else math.inf,
    )
