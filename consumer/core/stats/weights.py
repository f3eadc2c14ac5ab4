"""Shares of traffic, for when one decision serves many requests.

They are what `kl-ucb` would do over the next stretch of impressions if the means held still. It
serves the highest index, which then falls, so all the arms that it serves end at one waterline.
The two closest arms then share their part more evenly.
"""

import math

import numpy as np

from consumer.core.native.jit import kernel
from consumer.core.stats.divergence import divergence
from consumer.core.stats.index import FIRST, ample, highest, kl_index, shown_at
from consumer.core.stats.noise import Noise
from consumer.core.stats.records import Floats

HALVINGS = 14
BOLDNESS = 1.25  # two arms are taken to be this many times as far apart as their counts show
DOUBT_CLICKS = 10.0  # imagined for each at the pooled rate, so that no early streak parts them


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
def serve_side_by_side(
    shares: Floats, means: Floats, shown: Floats, caps: Floats, per_click: float, noise: Noise
) -> None:
    """Give the leader's closest rival at least its chance of being best, out of what the two have.

    The index alone serves close arms in turns, and then a change in all rates looks like a
    difference between them. `per_click` is the impressions that a click usually takes.
    """
    count, imagined = len(means), DOUBT_CLICKS * per_click
    if count < 2:
        return
    pooled = total(means * shown) / total(shown)
    means, shown = (means * shown + pooled * imagined) / (shown + imagined), shown + imagined
    leader = rival = highest(means, FIRST)
    least = math.inf
    for a in range(count):
        both = (means[a] * shown[a] + means[leader] * shown[leader]) / (shown[a] + shown[leader])
        apart = shown[a] * divergence(means[a], both, noise)
        apart += shown[leader] * divergence(means[leader], both, noise)
        if a != leader and apart < least:
            rival, least = a, apart
    chance = math.erfc(BOLDNESS * math.sqrt(least)) / count  # 1 / count if they are level
    pair = shares[leader] + shares[rival]
    share = min(max(shares[rival], chance * pair), caps[rival])
    # The index may favour the rival, but it is not served alone either.
    shares[rival] = max(min(share, pair / 2), pair - caps[leader])
    shares[leader] = pair - shares[rival]


@kernel
def total(values: Floats) -> float:
    """Quicker to compile than `sum`."""
    result = 0.0
    for value in values:
        result += value
    return result
