"""Where in an experiment's history the rates may have changed.

This is binary segmentation. Try every edge between periods, cut at the one where the rates before
and after differ most, and do the same within each part. The rates may differ for one arm, or by a
little for all arms together. The bar is low, since `estimate` goes on to weigh each cut.
"""

import math

import numpy as np

from consumer.core.native.jit import kernel
from consumer.core.stats import tuning
from consumer.core.stats.divergence import split_evidence
from consumer.core.stats.history import History, total
from consumer.core.stats.records import Integers


@kernel
def find_stretches(history: History) -> Integers:
    """For each period that starts a stretch of steady rates, the period that starts the next."""
    periods = len(history.ripe)
    ends, start = np.zeros(periods + 1, np.int64), 0
    ends[0] = periods
    while start < periods and not history.in_turn:
        cut = _best_cut(history, start, ends[start])
        if cut:
            ends[cut], ends[start] = ends[start], cut
        else:
            start = ends[start]
    return ends


@kernel
def _best_cut(history: History, start: int, end: int) -> int:
    """The period that the likeliest change comes before, or 0 if none is likely enough."""
    count = len(history.clicks)
    surplus, variance = np.zeros(end), np.zeros(end)
    # With more arms, one of them looks odd by chance more often.
    handicap = math.log(max(count / 2, 1.0))
    best, most, largest = 0, tuning.SPLIT_EVIDENCE, 0.0
    for a in range(count):
        clicks = total(history.clicks[a], start, end)
        exposure = total(history.seasonal[a], start, end)
        if not clicks or not exposure:
            continue
        largest = max(largest, history.largest[a])
        late_clicks = late_share = 0.0
        for cut in range(end - 1, start, -1):
            late_clicks += history.clicks[a, cut]
            late_share += history.seasonal[a, cut] / exposure
            if not 0 < late_share < 1 - 1e-9:
                continue
            expected = clicks * late_share
            excess = min(max(late_clicks, 0.0), clicks) - expected
            surplus[cut] += excess
            variance[cut] += expected * (1 - late_share)
            # One large order is no change, so the evidence must stand without it.
            size = abs(excess) - history.largest[a]
            # Pearson's statistic is never less than the evidence, and needs no logarithm.
            if size > 0 and size * size > (most + handicap) * expected * (1 - late_share):
                late = expected + math.copysign(size, excess)
                evidence = split_evidence(late, late_share, clicks - late, 1 - late_share)
                if evidence - handicap > most:
                    best, most = cut, evidence - handicap
    for cut in range(start + 1, end):
        size = max(abs(surplus[cut]) - largest, 0.0)
        evidence = size * size / (2 * variance[cut] + size + 1e-9)
        if evidence > most:
            best, most = cut, evidence
    return best
