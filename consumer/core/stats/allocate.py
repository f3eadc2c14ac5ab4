"""From estimates to confidence bounds, and from those to shares of traffic.

An arm's upper bound at z standard errors is the highest rate q with N KL(rate, q) <= z² / 2, where
N is its effective impressions. Serving the highest bound is KL-UCB. But one decision serves many
requests, and giving them all to one arm would serve close arms in turns, so that a season would
look like a difference between them. So imagine that for each request each arm drew its z from a
normal distribution with a positive mean, as in RandUCB (Vaswani and others, 2020). A negative z
gives the lower bound. An arm's share is its chance of then having the highest bound.

An arm that is no longer served could improve unnoticed, and an estimate can be wrong. So a small
part of the traffic is shared out in the same way by a second opinion, from recent counts alone.
"""

import math

import numpy as np

from consumer.core.native.jit import kernel
from consumer.core.stats import tuning
from consumer.core.stats.records import Floats, Record

# The steps of the integral over bounds, in standard deviations of the likeliest arm's draws.
GRID_START = -2.5
GRID_STEP = 0.4
GRID_GROWTH = 1.15  # from one step to the next
GRID_STEPS = 200


@kernel
def allocate(
    rates: Floats,
    impressions: Floats,
    recent_rates: Floats,
    recent_impressions: Floats,
    unrest: float,
    silent: bool,
) -> Floats:
    """Shares of traffic, which sum to 1."""
    count = len(rates)
    # With more rivals, one of them draws a high bound more often.
    sharpness = min(tuning.SHARPNESS * math.sqrt(count / 2), tuning.MOST_SHARPNESS)
    shares = chances_of_highest_bound(rates, impressions, sharpness)
    recent_shares = chances_of_highest_bound(
        recent_rates, recent_impressions, tuning.RECENT_SHARPNESS
    )
    recent = tuning.RECENT_SHARE + unrest * tuning.UNREST_SHARE
    even = tuning.SILENCE_SHARE if silent else 0.0
    for a in range(count):
        share = (1 - recent) * shares[a] + recent * recent_shares[a]
        shares[a] = (1 - even) * share + even / count
    return shares


@kernel
def is_silent(experiment: Record) -> bool:
    """Whether clicks have stopped. Only other arms' clicks can tell a broken arm from an outage."""
    silence = experiment["impressions"] - experiment["impressions_at_last_click"]
    return bool(0 < tuning.SILENCE_FACTOR * experiment["longest_silence"] < silence)


@kernel
def chances_of_highest_bound(rates: Floats, impressions: Floats, sharpness: float) -> Floats:
    """Raise a line past the arms' bounds, and share out the chance that the highest is at it.

    `sharpness` is 1 over the variance of z.
    """
    count, line, step = len(rates), -math.inf, 0.0
    logs, below, rises, chances = np.zeros(count), np.zeros(count), np.zeros(count), np.zeros(count)
    for a in range(count):
        logs[a], error = math.log(rates[a]), math.sqrt(1 / (sharpness * rates[a] * impressions[a]))
        low = rates[a] * math.exp(GRID_START * error)
        if low > line:
            line, step = low, GRID_STEP * error * rates[a]
    all_were_below = all_chances = 0.0
    for done in range(GRID_STEPS):
        all_below, all_rises, log_line = 1.0, 1e-300, math.log(line)
        for a in range(count):
            now_below = 1.0
            if below[a] < 1:
                level = impressions[a] * (line - rates[a] - rates[a] * (log_line - logs[a]))
                errors = math.copysign(math.sqrt(2 * sharpness * max(level, 0.0)), line - rates[a])
                now_below = math.erfc((tuning.OPTIMISM - errors) / math.sqrt(2)) / 2
            rises[a] = max(now_below - below[a], 0.0) / (now_below + below[a] + 1e-300)
            below[a] = now_below
            all_below *= now_below
            all_rises += rises[a]
        for a in range(count if done else 0):
            chance = (all_below - all_were_below) * rises[a] / all_rises
            chances[a] += chance
            all_chances += chance
        if all_below > 1 - 1e-4:
            break
        line, step, all_were_below = line + step, step * GRID_GROWTH, all_below
    for a in range(count):
        chances[a] /= all_chances
    return chances
