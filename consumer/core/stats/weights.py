"""Shares of traffic, for when one decision serves many requests.

They are what `kl-ucb` would do over the next stretch of impressions if the means held still. It
serves the highest index, which then falls, so all the arms that it serves end at one waterline.
"""

import math

import numpy as np

from consumer.core.jit import kernel
from consumer.core.stats.divergence import divergence
from consumer.core.stats.index import ample, kl_index, shown_at
from consumer.core.stats.noise import Noise
from consumer.core.stats.records import Floats

HALVINGS = 14


@kernel
def play_forward(
    means: Floats, shown: Floats, caps: Floats, horizon: float, caution: float, noise: Noise
) -> Floats:
    """Each arm's share of the next `horizon` impressions. `caps` must sum to at least 1."""
    count = len(means)
    enough = ample(total(shown) + horizon, count)
    tops, over, under, trial = np.zeros(count), np.zeros(count), np.zeros(count), np.zeros(count)
    low, high = math.inf, -math.inf
    for a in range(count):
        tops[a], over[a] = kl_index(means[a], shown[a], enough, caution, noise), caps[a]
        low, high = min(low, means[a]), max(high, tops[a])

    # A line at `low` gives the shares `over`, which are too much, and one at `high` too little.
    for _ in range(HALVINGS):
        line = (low + high) / 2
        for a in range(count):
            if means[a] >= line or under[a] == over[a]:
                trial[a] = over[a]
            elif tops[a] <= line:
                trial[a] = under[a]
            else:
                more = shown_at(divergence(means[a], line, noise), enough, caution) - shown[a]
                trial[a] = min(max(more / horizon, under[a]), over[a])
        if total(trial) >= 1:
            low, over, trial = line, trial, over
        else:
            high, under, trial = line, trial, under

    part = (1 - total(under)) / (total(over) - total(under))
    for a in range(count):
        trial[a] = under[a] + part * (over[a] - under[a])
    return trial


@kernel
def total(values: Floats) -> float:
    """Quicker to compile than `sum`."""
    result = 0.0
    for value in values:
        result += value
    return result
