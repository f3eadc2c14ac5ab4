"""Counts by arm and period, written by hand or drawn, for the steps of the statistics."""

import numpy as np

from consumer.core.stats.history import History
from consumer.core.stats.noise import Noise
from consumer.core.stats.tally import Tally


def history(rates, shown, seed=None):
    """Rates and impressions by arm and period. Without a seed, clicks are just as expected."""
    rates, shown = (np.array(each, float, order="C") for each in np.broadcast_arrays(rates, shown))
    count, periods = shown.shape
    clicks = rates * shown
    if seed is not None:
        clicks = np.random.default_rng(seed).poisson(clicks).astype(float)
    ones = np.ones(count)
    return History(
        clicks=clicks,
        exposure=shown,
        seasonal=shown,
        overlap=np.ones(shown.shape),
        other_lags=np.zeros((0, count, periods)),
        pending=np.zeros(count),
        least_ripe=ones,
        most_ripe=ones,
        largest=ones,
        ripe=np.ones(periods),
        remembered=np.ones(periods),
        complete=periods,
        in_turn=False,
        noise=Noise(0.0, 1.0, 1.0, True, ones),
    )


def stages(*rates, periods=10):
    """Each row of arms' rates lasts so many periods."""
    return np.repeat(np.transpose(rates), periods, axis=1)


def nothing_shared():
    return Tally().shared[0]
