"""What to expect of an arm before its own clicks say much.

The arms of one experiment are usually alike, so each is drawn toward their common rate, the more
so the less they differ (empirical Bayes). A young experiment knows neither that rate nor that
spread, and starts from those of earlier experiments. Its own arms soon outweigh
them.
"""

import math

import numpy as np

from consumer.core.native.jit import kernel
from consumer.core.stats import tuning
from consumer.core.stats.history import History, total
from consumer.core.stats.records import Floats, Record


@kernel
def usual(shared: Record) -> tuple[float, float]:
    """The reward per impression, or 0 if none is known, and the variance between arms."""
    guess, worth = tuning.USUAL_SPREAD**2, tuning.GUESSED_SPREAD_ARMS
    variance = max((shared["variances"] + worth * guess) / (shared["arms"] + worth), guess / 10)
    return math.exp(shared["log_rates"] / shared["lessons"]) if shared["lessons"] else 0.0, variance


@kernel
def add_prior(clicks: Floats, exposure: Floats, usual_rate: float, usual_variance: float) -> Floats:
    """Each arm's rate under a Gamma prior, whose imagined impressions are added to `exposure`."""
    rate, variances, arms = _fit(clicks, exposure, usual_variance)
    if usual_rate:
        all_clicks = total(clicks, 0, len(clicks))
        trust = tuning.USUAL_RATE_CLICKS / (tuning.USUAL_RATE_CLICKS + all_clicks)
        rate *= min(max(usual_rate / rate, 0.1), 10.0) ** trust
    worth = tuning.USUAL_SPREAD_ARMS
    variance = (variances + worth * usual_variance) / (arms + worth)
    imagined = 1 / min(max(variance, usual_variance / 4), 1.0)
    rates = np.zeros(len(clicks))
    for a in range(len(clicks)):
        exposure[a] += imagined / rate
        rates[a] = (clicks[a] + imagined) / exposure[a]
    return rates


@kernel
def teach(experiment: Record, shared: Record, history: History) -> None:
    """Add the experiment's rate and spread to the usual ones, once it has the clicks to tell."""
    count, periods = history.clicks.shape
    clicks, exposure = np.zeros(count), np.zeros(count)
    for a in range(count):
        clicks[a] = total(history.clicks[a], 0, periods)
        exposure[a] = total(history.seasonal[a], 0, periods)
    if total(clicks, 0, count) < tuning.LESSON_CLICKS:
        return
    experiment["taught"] = 1
    rate, variances, arms = _fit(clicks, exposure, tuning.USUAL_SPREAD**2)
    log_rate = math.log(rate * history.noise.dispersion)
    if not math.isfinite(log_rate + variances):
        return
    # No one experiment, however large or odd, may speak for all.
    weight = min(tuning.USUAL_SPREAD_ARMS / max(arms, variances, 1e-9), 1.0)
    shared["lessons"] = tuning.LESSON_MEMORY * shared["lessons"] + 1
    shared["log_rates"] = tuning.LESSON_MEMORY * shared["log_rates"] + log_rate
    shared["variances"] = tuning.LESSON_MEMORY * shared["variances"] + weight * variances
    shared["arms"] = tuning.LESSON_MEMORY * shared["arms"] + weight * arms


@kernel
def _fit(clicks: Floats, exposure: Floats, variance: float) -> tuple[float, float, float]:
    """The arms' common rate, their summed relative variance, and how many arms that rests on.

    `variance` is a guess, which says how far each arm's own counts can be relied on.
    """
    count = len(clicks)
    pooled = (total(clicks, 0, count) + 0.5) / (total(exposure, 0, count) + 1)
    weighted_clicks, weighted_exposure = 0.5, 0.5 / pooled
    for a in range(count):
        weight = 1 / (1 + variance * pooled * exposure[a])
        weighted_clicks += weight * clicks[a]
        weighted_exposure += weight * exposure[a]
    rate, variances, arms = weighted_clicks / weighted_exposure, 0.0, 0.0
    for a in range(count):
        expected = rate * exposure[a]
        weight = (variance / (1 + variance * expected)) ** 2
        variances += weight * ((clicks[a] - expected) ** 2 - expected * (1 - 1 / count))
        arms += weight * expected**2 * (1 - 1 / count)
    return rate, variances, arms
