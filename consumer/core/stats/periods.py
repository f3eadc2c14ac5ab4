"""Keeping an experiment's history in a fixed number of periods.

When they run out, the oldest are settled into the past if their clicks have come. If not,
neighbours are merged.
"""

import math

import numpy as np

from consumer.core.native import Table
from consumer.core.native.jit import kernel
from consumer.core.stats.delay import ripeness
from consumer.core.stats.evidence import settle_evidence
from consumer.core.stats.records import PAST, PERIODS, Floats, Record, Slots
from consumer.core.stats.seasons import fit

LEAST_ROWS = 32
USUAL_ROWS = 250
GROWTH = 256  # later on, a period holds one part in this many of the rows so far
BATCH = 8  # periods freed at once, to share the cost
RIPE = 0.97


@kernel
def open_period(arms: Table, experiment: Record, shard: Record, time_ms: int) -> None:
    if experiment["newest"] == PERIODS - 1:
        slots = _slots(arms, experiment)
        if not _settle(arms, experiment, shard, slots):
            for _ in range(BATCH // 2):
                _merge(arms, experiment, slots, _cheapest_pair(experiment), 1)
    experiment["newest"] += 1
    experiment["start_ms"][experiment["newest"]] = time_ms
    experiment["end_ms"][experiment["newest"]] = time_ms
    experiment["calm_rows"] += experiment["filled"]
    experiment["filled"] = 0
    least = max(USUAL_ROWS, 16 * experiment["arm_count"])
    experiment["quota"] = max(least, experiment["calm_rows"] // GROWTH)


@kernel
def remembered(experiment: Record, last: int) -> Floats:
    """How much is left of each period at the end of period `last`. The past fades from its end."""
    kept = np.ones(last + 1)
    if experiment["half_life_ms"] < math.inf:
        for period in range(last + 1):
            end_ms = experiment["end_ms"][period]
            middle_ms = (experiment["start_ms"][period] + end_ms) / 2 if period else end_ms
            age_ms = max(experiment["end_ms"][last] - middle_ms, 0.0)
            kept[period] = 0.5 ** min(age_ms / experiment["half_life_ms"], 60.0)
    return kept


@kernel
def _slots(arms: Table, experiment: Record) -> Slots:
    slots = np.zeros(experiment["arm_count"], np.int64)
    slot = experiment["first_arm"]
    for a in range(len(slots)):
        slots[a], slot = slot, arms[slot]["sibling"]
    return slots


@kernel
def _settle(arms: Table, experiment: Record, shard: Record, slots: Slots) -> bool:
    """Move the oldest periods into the past, if any is ripe and has been read to its end."""
    ripe, come = ripeness(experiment, shard, shard["clicks_ms"])
    read_ms = min(shard["impressions_ms"], shard["clicks_ms"])
    whole = 0
    while whole + 1 < experiment["newest"] and experiment["end_ms"][whole + 1] <= read_ms:
        if experiment["shown"][whole + 1] and ripe[whole + 1] * come < RIPE:
            break
        whole += 1
    last = min(whole, BATCH)
    if not last:
        return False

    if not experiment["graded"]:
        settle_evidence(arms, experiment, slots, last)
    worth = np.ones(last + 1)
    if not experiment["signed"]:
        kept = remembered(experiment, whole)
        worth, swings = fit(arms, slots, ripe[: whole + 1], kept, experiment["swing"])
        experiment["swing"] = swings[last]
    kept = remembered(experiment, last)
    for slot in slots:
        arm = arms[slot]
        arm["past_swing"] *= kept[PAST]
        for period in range(last + 1):
            arm["shown"][period] *= kept[period]
            arm["earned"][period] *= kept[period]
            arm["past_swing"] += arm["shown"][period] * (worth[period] - 1)
    if not experiment["shown"][PAST]:
        experiment["start_ms"][PAST] = experiment["start_ms"][1]
    _merge(arms, experiment, slots, PAST, last)
    return True


@kernel
def _cheapest_pair(experiment: Record) -> int:
    """The first of the two neighbours that are smallest for their age."""
    shown, younger = experiment["shown"], 1.0
    cheapest, least = 1, math.inf
    for period in range(experiment["newest"] - 1, 0, -1):
        younger += shown[period + 1]
        cost = (shown[period] + shown[period + 1]) / math.sqrt(younger)
        if cost <= least:
            cheapest, least = period, cost
    return cheapest


@kernel
def _merge(arms: Table, experiment: Record, slots: Slots, into: int, count: int) -> None:
    """Add the next `count` periods to period `into`, and close the gap."""
    for slot in slots:
        _absorb(arms[slot]["shown"], into, count)
        _absorb(arms[slot]["earned"], into, count)
    _absorb(experiment["shown"], into, count)
    experiment["newest"] -= count
    for period in range(into, experiment["newest"] + 1):
        experiment["end_ms"][period] = experiment["end_ms"][period + count]
        if period > into:
            experiment["start_ms"][period] = experiment["start_ms"][period + count]


@kernel
def _absorb(values: Floats, into: int, count: int) -> None:
    for period in range(into + 1, into + count + 1):
        values[into] += values[period]
    for period in range(into + 1, PERIODS):
        values[period] = values[period + count] if period + count < PERIODS else 0.0
