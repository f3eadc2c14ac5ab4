"""Keeping an experiment's whole history in a fixed number of periods.

A new period opens every few hundred impressions. When there is no room, neighbours are merged, so
that periods grow with age. Two that differ are merged last, which keeps the moment of a change.

Merging could mislead. If all rates were higher in one of the two, the arm that was served more in
that one would look better (Simpson's paradox). So a merge leaves two notes for each arm:

- `season` is the impressions to add, for each to count as much as its time was worth.
- `unmatched` is how far the merged counts overstate its overlap with the other arms. An arm with
  n of a period's N impressions has an overlap of n (1 - n / N), so arms served in turn have none.
"""

import math

import numpy as np

from consumer.core.experiment import HOUR_MS
from consumer.core.native import Table
from consumer.core.native.jit import kernel
from consumer.core.stats import tuning
from consumer.core.stats.clock import SPAN
from consumer.core.stats.history import History
from consumer.core.stats.records import Integers, Record

LEAST_IMPRESSIONS = 32  # however long they take
MERGES = 6  # at once, to share the cost of reading the history


@kernel
def period_at(experiment: Record, time_ms: int) -> int:
    period: int = max(experiment["periods"] - 1, 0)
    while period and time_ms < experiment["start_ms"][period]:
        period -= 1
    return period


@kernel
def is_full(experiment: Record, time_ms: int) -> bool:
    """Whether an impression that is later than all before it starts a new period."""
    newest = experiment["periods"] - 1
    shown = experiment["shown"][newest]
    # After an arm is added periods are short again, to tell how ripe its few impressions are.
    recent = experiment["impressions"] - experiment["impressions_at_last_arm"]
    quota = max(
        tuning.PERIOD_IMPRESSIONS,
        tuning.PERIOD_IMPRESSIONS_PER_ARM * experiment["arm_count"],
        min(recent // tuning.PERIOD_GROWTH, tuning.MOST_PERIOD_IMPRESSIONS),
    )
    longest_ms = min(HOUR_MS, experiment["half_life_ms"] / 4)
    too_long = time_ms - experiment["start_ms"][newest] > longest_ms
    return bool(shown >= quota or (too_long and shown >= LEAST_IMPRESSIONS))


@kernel
def arm_slots(arms: Table, experiment: Record) -> Integers:
    slots = np.zeros(experiment["arm_count"], np.int64)
    slot = experiment["first_arm"]
    for a in range(len(slots)):
        slots[a], slot = slot, arms[slot]["sibling"]
    return slots


@kernel
def make_room(arms: Table, experiment: Record, slots: Integers, history: History) -> None:
    """Merge the pairs of neighbours that are smallest for their age, and most alike."""
    pairs = experiment["periods"] - 1
    costs, level_ratios, younger = np.zeros(pairs), np.zeros(pairs), 0.0
    for period in range(pairs - 1, -1, -1):
        level_ratios[period], evidence = _compare(history, period)
        size = experiment["shown"][period] + experiment["shown"][period + 1]
        costs[period] = size / (younger + 1) ** tuning.AGE_POWER
        costs[period] *= 1 + min(evidence / tuning.KEPT_EVIDENCE, 100.0)
        younger += experiment["shown"][period + 1]

    chosen = np.zeros(pairs, np.int64)
    for _ in range(MERGES):
        cheapest = 0
        for period in range(pairs):
            cheapest = period if costs[period] < costs[cheapest] else cheapest
        chosen[cheapest] = 1
        for period in range(max(cheapest - 1, 0), min(cheapest + 2, pairs)):
            costs[period] = math.inf
    for period in range(pairs - 1, -1, -1):
        if chosen[period]:
            _merge(arms, experiment, slots, period, level_ratios[period])


@kernel
def mend(arms: Table, experiment: Record, earliest_ms: int, latest_ms: int) -> None:
    """Take back the edges that a run of wrong clocks set while it was believed.

    Many impressions beyond the plausible times are no such run: then the latest are a backlog.
    """
    starts_ms, ends_ms = experiment["start_ms"], experiment["end_ms"]
    # While the clock's sample spans the whole experiment, it also tells when that began.
    too_early = experiment["impressions"] <= SPAN and starts_ms[0] < earliest_ms - HOUR_MS
    too_late = ends_ms[experiment["periods"] - 1] > latest_ms + experiment["window_ms"]
    if not too_early and not too_late:
        return
    slots, last, beyond = arm_slots(arms, experiment), period_at(experiment, latest_ms), 0.0
    for period in range(last + 1, experiment["periods"]):
        beyond += experiment["shown"][period]
    if too_late and beyond <= SPAN:
        while experiment["periods"] - 1 > last:
            _merge(arms, experiment, slots, last, 1.0)
        starts_ms[last] = min(starts_ms[last], latest_ms) if last else earliest_ms
        ends_ms[last] = latest_ms
        experiment["clicked_ms"] = min(experiment["clicked_ms"], latest_ms)
    if too_early:
        for period in range(period_at(experiment, earliest_ms) - 1, -1, -1):
            _merge(arms, experiment, slots, period, 1.0)
        starts_ms[0], ends_ms[0] = earliest_ms, max(ends_ms[0], earliest_ms)


@kernel
def _compare(history: History, period: int) -> tuple[float, float]:
    """The next period's rates over this one's, by Mantel-Haenszel, and evidence of any change."""
    later = earlier = tuning.LEVEL_PRIOR_CLICKS
    evidence = 0.0
    for a in range(len(history.clicks)):
        first, second = history.seasonal[a, period], history.seasonal[a, period + 1]
        if first and second:
            share = second / (first + second)
            before = max(history.clicks[a, period], 0.0) * share
            after = max(history.clicks[a, period + 1], 0.0) * (1 - share)
            earlier, later = earlier + before, later + after
            variance = before * (1 - share) + after * share
            evidence = max(evidence, (after - before) ** 2 / (2 * variance + 1))
    return later / earlier, evidence


@kernel
def _merge(
    arms: Table, experiment: Record, slots: Integers, period: int, level_ratio: float
) -> None:
    """Add the next period to this one, and close the gap."""
    first, second = max(experiment["shown"][period], 1.0), max(experiment["shown"][period + 1], 1.0)
    worth = (first + second) / (first + level_ratio * second)
    last = experiment["periods"] = experiment["periods"] - 1
    for slot in slots:
        arm = arms[slot]
        shown, earned = arm["shown"], arm["earned"]
        season, unmatched = arm["season"], arm["unmatched"]
        one, other = shown[period], shown[period + 1]
        weighted = one + season[period] + level_ratio * (other + season[period + 1])
        season[period] = worth * weighted - one - other
        lost = (one / first - other / second) ** 2 * first * second / (first + second)
        unmatched[period] += unmatched[period + 1] + lost
        shown[period] += other
        earned[period] += earned[period + 1]
        for p in range(period + 1, last):
            shown[p], earned[p] = shown[p + 1], earned[p + 1]
            season[p], unmatched[p] = season[p + 1], unmatched[p + 1]
        shown[last] = earned[last] = season[last] = unmatched[last] = 0.0

    shown, starts_ms, ends_ms = experiment["shown"], experiment["start_ms"], experiment["end_ms"]
    shown[period] += shown[period + 1]
    ends_ms[period] = ends_ms[period + 1]
    for p in range(period + 1, last):
        shown[p], starts_ms[p], ends_ms[p] = shown[p + 1], starts_ms[p + 1], ends_ms[p + 1]
    shown[last] = 0.0
