"""An experiment's counts, put in the form that the statistics work on.

That is a table of clicks and one of exposure, each with a row for an arm and a column for a period.
Exposure is impressions, counted as far as their clicks have had time to arrive. So an arm's clicks
in a period are about Poisson, with a mean of its rate times its exposure.
"""

import math
from typing import NamedTuple

import numpy as np

from consumer.core.native import Table
from consumer.core.native.jit import kernel
from consumer.core.stats.delay import counted_until, ripeness
from consumer.core.stats.lag import lagged_exposure
from consumer.core.stats.noise import Noise, measure_noise
from consumer.core.stats.records import Floats, Integers, Record


class History(NamedTuple):
    # By arm and period:
    clicks: Floats  # rewards on the scale of `noise`; a refund can make a cell negative
    exposure: Floats
    seasonal: Floats  # exposure, weighted by how good a time it was within its period
    overlap: Floats  # the share of it that came side by side with other arms'
    other_lags: Floats  # tables like `seasonal` that may be the true one, if clicks lack ids
    # By arm:
    pending: Floats  # impressions that are not yet exposure
    least_ripe: Floats  # the true exposure may be only this share of the table's,
    most_ripe: Floats  # or this multiple of it
    largest: Floats  # the most clicks that one impression brought
    # By period:
    ripe: Floats
    remembered: Floats  # what the half-life has left
    complete: int  # how many periods have been read on every partition
    in_turn: bool  # whether arms were served one after another, and never side by side
    noise: Noise


@kernel
def read_history(arms: Table, experiment: Record, shared: Record, slots: Integers) -> History:
    count, periods = len(slots), experiment["periods"]
    noise = measure_noise(arms, experiment, slots)
    now_ms, sure_ms = counted_until(experiment, shared)
    ripe, ripest = ripeness(arms, experiment, shared, slots, now_ms)
    clicks, exposure = np.zeros((count, periods)), np.zeros((count, periods))
    least_ripe, all_clicks = np.zeros(count), 0
    for a, slot in enumerate(slots):
        least_ripe[a] = ripest
        all_clicks += arms[slot]["clicks"]
        for period in range(periods):
            clicks[a, period] = arms[slot]["earned"][period] / noise.dispersion
            exposure[a, period] = arms[slot]["shown"][period] * ripe[a, period]
    lagged = 2 * experiment["unjoined"] > all_clicks
    other_lags = np.zeros((0, count, periods))
    if lagged:
        exposure, least_ripe, other_lags = lagged_exposure(arms, experiment, slots, clicks, now_ms)

    kept, complete = np.zeros(periods), 0
    for period in range(periods):
        kept[period] = _remembered(experiment, period)
        complete += experiment["start_ms"][period] <= sure_ms
        if lagged:
            for a in range(count + 1):
                ripe[a, period] = experiment["start_ms"][period] <= now_ms
    seasonal, overlap = np.zeros((count, periods)), np.zeros((count, periods))
    pending, most_ripe, largest = np.zeros(count), np.zeros(count), np.zeros(count)
    offset = noise.offset / noise.dispersion
    for a, slot in enumerate(slots):
        arm, exposed = arms[slot], 0.0
        for period in range(periods):
            shown, weight = arm["shown"][period], kept[period] if ripe[a, period] else 0.0
            clicks[a, period] = weight * (clicks[a, period] + offset * exposure[a, period])
            exposure[a, period] *= weight
            exposed += exposure[a, period]
            pending[a] += shown * kept[period] - exposure[a, period]
            season = max(1 + arm["season"][period] / max(shown, 1.0), 0.0)
            seasonal[a, period] = exposure[a, period] * season
            for lag in range(len(other_lags)):
                other_lags[lag, a, period] *= weight * season
            matched = shown * (1 - shown / max(experiment["shown"][period], 1.0))
            overlap[a, period] = max(1 - arm["unmatched"][period] / max(matched, 1e-9), 0.0)
        pending[a] = max(pending[a], 0.0)
        most_ripe[a] = 1 + pending[a] / exposed if lagged and exposed else 1.0
        largest[a] = arm["largest"] / noise.dispersion
    return History(
        clicks,
        exposure,
        seasonal,
        overlap,
        other_lags,
        pending,
        least_ripe,
        most_ripe,
        largest,
        ripe[count],
        kept,
        complete,
        _in_turn(arms, slots, periods),
        noise,
    )


@kernel
def replace_counts(history: History, clicks: Floats, exposure: Floats) -> None:
    for a in range(len(clicks)):
        for period in range(len(history.ripe)):
            before, after = history.exposure[a, period], exposure[a, period]
            history.seasonal[a, period] *= after / before if before else 0.0
            history.clicks[a, period], history.exposure[a, period] = clicks[a, period], after


@kernel
def _in_turn(arms: Table, slots: Integers, periods: int) -> bool:
    """Whether no two arms were both being served across an edge between periods."""
    edges = tried = 0
    for slot in slots:
        first, last = periods, -1
        for period in range(periods):
            if arms[slot]["shown"][period]:
                first, last = min(first, period), period
        edges += max(last - first, 0)
        tried += last >= 0
    return tried > 1 and periods > 1 and edges < periods


@kernel
def _remembered(experiment: Record, period: int) -> float:
    """What is left of a period under the half-life, on average over its span."""
    if experiment["half_life_ms"] == math.inf:
        return 1.0
    mean_life_ms = experiment["half_life_ms"] / math.log(2)
    start_ms, end_ms = experiment["start_ms"][period], experiment["end_ms"][period]
    age = (experiment["end_ms"][experiment["periods"] - 1] - end_ms) / mean_life_ms
    span = (end_ms - start_ms + 1) / mean_life_ms
    return float(math.exp(-min(age, 40.0)) * -math.expm1(-span) / span)


@kernel
def total(values: Floats, start: int, end: int) -> float:
    """The sum of `values[start:end]`, or 0 if that is negative."""
    result = 0.0
    for i in range(start, end):
        result += values[i]
    return max(result, 0.0)
