"""The delay of clicks without ids, which has to be inferred.

Such a click is booked to the period in which it happens, not to its impression's. If clicks are
slow, an arm's clicks trail its traffic: they build up after the start, and go on after its share
is cut. So several mean lags are tried, each as an exponential delay, and judged by how well steady
rates then explain when the clicks came.
"""

import math

import numpy as np

from consumer.core.native import Table
from consumer.core.native.jit import kernel
from consumer.core.stats import tuning
from consumer.core.stats.delay import elapsed
from consumer.core.stats.records import Floats, Integers, Record

LAGS = 12  # half the window, a quarter of it and so on; the last is no lag at all
BRACKET = (0, 3, LAGS - 1)


@kernel
def lagged_exposure(
    arms: Table, experiment: Record, slots: Integers, clicks: Floats, now_ms: int
) -> tuple[Floats, Floats, Floats]:
    """By arm and period, the impressions whose clicks were due in it under the likeliest lag.

    Then, by arm, the share of those that would be due under the longest plausible lag. Last,
    the first table again under lags from none to the longest, since a season can pass for a lag.
    """
    exposure, due, fits = np.zeros(clicks.shape), np.zeros((LAGS, len(slots))), np.zeros(LAGS)
    best = longest = LAGS - 1
    for lag in range(LAGS - 1, -1, -1):
        _expose(arms, experiment, slots, now_ms, lag, exposure)
        for a in range(len(slots)):
            all_clicks = 0.0
            for period in range(experiment["periods"]):
                due[lag, a] += exposure[a, period]
                if clicks[a, period] > 0:
                    all_clicks += clicks[a, period]
                    fits[lag] += clicks[a, period] * math.log(exposure[a, period] + 0.01)
            fits[lag] -= all_clicks * math.log(due[lag, a] + 0.01)
        if fits[lag] > max(fits[best], fits[LAGS - 1] + tuning.LAG_EVIDENCE):
            best = lag
        if fits[lag] > fits[best] - tuning.LAG_EVIDENCE and now_ms > experiment["start_ms"][0]:
            longest = max(lag - 1, 0)  # the truth may lie between two that were tried

    _expose(arms, experiment, slots, now_ms, best, exposure)
    least_due = np.zeros(len(slots))
    for a in range(len(slots)):
        least_due[a] = due[longest, a] / due[best, a] if due[best, a] else 0.0
    others = np.zeros((len(BRACKET), len(slots), experiment["periods"]))
    for i in range(len(BRACKET)):
        _expose(arms, experiment, slots, now_ms, BRACKET[i], others[i])
    return exposure, least_due, others


@kernel
def _expose(
    arms: Table, experiment: Record, slots: Integers, now_ms: int, lag: int, exposure: Floats
) -> None:
    mean_ms = experiment["window_ms"] / (2 << lag) if lag < LAGS - 1 else 1e-9
    waiting, last = np.zeros(len(slots)), experiment["periods"] - 1
    for period in range(last + 1):
        start_ms = experiment["start_ms"][period]
        close_ms = min(experiment["start_ms"][period + 1] - 1, now_ms) if period < last else now_ms
        end_ms = min(experiment["end_ms"][period], close_ms)
        # The period's traffic, and the pause after it, in mean lags.
        busy, pause = max(end_ms - start_ms + 1, 0) / mean_ms, (close_ms - end_ms) / mean_ms
        old_left = math.exp(-min(busy + pause, 50.0))
        new_left = (math.exp(-min(pause, 50.0)) - old_left) / busy if busy else 1.0
        passed = elapsed(experiment, period, now_ms)
        for a, slot in enumerate(slots):
            new = arms[slot]["shown"][period] * passed
            exposure[a, period] = waiting[a] * (1 - old_left) + new * (1 - new_left)
            waiting[a] = waiting[a] * old_left + new * new_left
