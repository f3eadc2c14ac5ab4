"""From estimates to upper bounds, and from those to shares of traffic.

An arm's upper bound at a confidence level of c nats is the highest rate q with N KL(rate, q) <= c,
where N is its effective impressions. Serving the highest bound is KL-UCB. But one decision serves
many requests, and giving them all to one arm would serve close arms in turns, so that a season
would look like a difference between them. So imagine that for each request each arm drew its level
at random, as in RandUCB (Vaswani and others, 2020). An arm's weight is its chance of then having
the highest bound.

An arm that is no longer served could improve unnoticed. So each also keeps a small share, which
is less the further it is behind.
"""

import math

import numpy as np

from consumer.core.native.jit import kernel
from consumer.core.stats import tuning
from consumer.core.stats.records import Floats, Record

GRID_GROWTH = 1.4  # from one step of the integral over bounds to the next
GRID_STEPS = 60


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
    count, top, clicks, all_shares = len(rates), 0.0, 0.0, 0.0
    for a in range(count):
        top = max(top, rates[a])
        clicks += min(rates[a], 1.0) * impressions[a]
    # Exploring pays most at the start, when what it finds can be used for longest.
    sharpness = math.sqrt(clicks / tuning.SHARPNESS_CLICKS)
    sharpness = min(max(sharpness, tuning.LEAST_SHARPNESS), tuning.MOST_SHARPNESS)
    shares = chances_of_highest_bound(rates, impressions, sharpness)
    recent_shares = chances_of_highest_bound(
        recent_rates, recent_impressions, sharpness * tuning.RECENT_SHARPNESS
    )
    for a in range(count):
        shares[a] += (tuning.RECENT_SHARE + unrest * tuning.UNREST_SHARE) * (
            recent_shares[a] - shares[a]
        )
        shortfall = max(1 - rates[a] / top, 1e-9)
        watch = min(tuning.WATCH_COST / shortfall, tuning.MOST_WATCH_SHARE) / max(count - 1, 1)
        shares[a] = max(shares[a], watch)
        all_shares += shares[a]
    even = tuning.SILENCE_SHARE if silent else 0.0
    for a in range(count):
        shares[a] = even / count + (1 - even) * shares[a] / all_shares
    return shares


@kernel
def is_silent(experiment: Record) -> bool:
    """Whether clicks have stopped. Only other arms' clicks can tell a broken arm from an outage."""
    silence = experiment["impressions"] - experiment["impressions_at_last_click"]
    return bool(0 < tuning.SILENCE_FACTOR * experiment["longest_silence"] < silence)


@kernel
def chances_of_highest_bound(rates: Floats, impressions: Floats, sharpness: float) -> Floats:
    """Raise a line from the top rate, and share out the chance that the highest bound is at it."""
    count, top, step = len(rates), 0.0, math.inf
    for rate in rates:
        top = max(top, rate)
    logs, below, rises, chances = np.zeros(count), np.zeros(count), np.zeros(count), np.zeros(count)
    for a in range(count):
        logs[a] = math.log(rates[a])
        step = min(step, math.sqrt(top / impressions[a]) / 4)
    line, all_were_below = top, 0.0
    for _ in range(GRID_STEPS):
        all_below, all_rises, log_line = 1.0, 1e-300, math.log(line)
        for a in range(count):
            level = impressions[a] * (line - rates[a] - rates[a] * (log_line - logs[a]))
            level = max(sharpness * level, 0.0)
            now_below = 1 - math.exp(-level) if level < 20 else 1.0
            rises[a] = max(now_below - below[a], 0.0) / (now_below + below[a] + 1e-300)
            below[a] = now_below
            all_below *= now_below
            all_rises += rises[a]
        if line > top:
            for a in range(count):
                chances[a] += (all_below - all_were_below) * rises[a] / all_rises
            all_were_below = all_below
        if all_below > 1 - 1e-4:
            break
        line, step = line + step, step * GRID_GROWTH
    return chances
