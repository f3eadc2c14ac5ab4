"""Turns the statistics of format version 1 into a tally.

Totals carry over exactly. Version 1 also kept counts by period, but in up to 40 of them, of which
the first held all that was old; the oldest are added together until they fit. What it did not keep
is guessed: see each function.
"""

from collections.abc import Mapping

import numpy as np

from consumer.core.native import Table
from consumer.core.stats import records
from consumer.core.stats.records import NOBODY, PERIODS, Record
from consumer.core.stats.tally import Tally

OLD_OVERLAP = 0.5  # how much of the oldest period's traffic is taken to have been side by side
FREAK = 1_000  # times the usual size: version 1 capped no reward

_ARM_FIELDS = ("impressions", "clicks", "reward", "squares", "sibling")
_EXPERIMENT_FIELDS = (
    "window_ms",
    "half_life_ms",
    "holdout",
    "first_arm",
    "arm_count",
    "clicked_ms",
    "delays",
    "graded",
    "groups",
    "lift_after_ms",
)


def upgraded_tally(old: Mapping[str, Table]) -> Tally:
    """`old` has an array for each field of each table, such as "arms.clicks"."""
    tally = Tally()
    tally.arms = np.zeros(len(old["arms.clicks"]), records.ARM)
    tally.experiments = np.zeros(len(old["experiments.newest"]), records.EXPERIMENT)
    for field in _ARM_FIELDS:
        tally.arms[field] = old[f"arms.{field}"]
    for field in _EXPERIMENT_FIELDS:
        tally.experiments[field] = old[f"experiments.{field}"]
    for field in "impressions_ms", "clicks_ms", "first_ms", "delays":
        tally.shared[field] = old[f"shard.{field}"]

    for number in np.flatnonzero(old["experiments.newest"]).tolist():
        experiment = tally.experiments[number]
        slots: list[int] = []
        slot = experiment["first_arm"]
        while slot != NOBODY and len(slots) < experiment["arm_count"]:
            slots.append(slot)
            slot = tally.arms["sibling"][slot]
        arms = tally.arms[slots]
        _carry_periods(old, number, slots, experiment, arms)
        _drop_freaks(experiment, arms)
        _guess_sizes(experiment, arms, old["experiments.signed"][number])
        if old["experiments.unjoined"][number]:  # they were counted as having no delay
            experiment["unjoined"], experiment["delays"][0] = experiment["delays"][0], 0
        tally.arms[slots] = arms
    return tally


def _carry_periods(
    old: Mapping[str, Table], number: int, slots: list[int], experiment: Record, arms: Table
) -> None:
    end = int(old["experiments.newest"][number]) + 1
    has_past = old["experiments.shown"][number, 0] > 0
    # The old period that starts each new one.
    starts = [0, *range(max(end - PERIODS + 1, 1 if has_past else 2), end)]
    count = experiment["periods"] = len(starts)
    for field in "shown", "earned":
        arms[field][:, :count] = np.add.reduceat(old[f"arms.{field}"][slots, :end], starts, axis=1)
    shown = experiment["shown"][:] = arms["shown"].sum(axis=0)
    starts_ms, ends_ms = old["experiments.start_ms"][number], old["experiments.end_ms"][number]
    experiment["start_ms"][:count] = starts_ms[[0 if has_past else 1, *starts[1:]]]
    experiment["end_ms"][:count] = ends_ms[np.array([*starts[1:], end]) - 1]
    if has_past:
        oldest = arms["shown"][:, 0]
        arms["season"][:, 0] = old["arms.past_swing"][slots]
        arms["unmatched"][:, 0] = (1 - OLD_OVERLAP) * oldest * (1 - oldest / max(shown[0], 1))

    experiment["impressions"] = experiment["impressions_at_last_click"] = arms["impressions"].sum()
    experiment["sampled_ms"][:] = experiment["start_ms"][count - 1]
    experiment["samples"] = records.CLOCK_SAMPLES


def _drop_freaks(experiment: Record, arms: Table) -> None:
    """A freak reward is nearly all of its arm's squares, and of its period's reward."""
    rewarded = arms["squares"] > 0
    if not rewarded.any():
        return
    usual_square = (arms["squares"] / np.maximum(arms["clicks"], 1))[rewarded].min()
    for arm in arms:
        size, period = np.sqrt(arm["squares"]), np.abs(arm["earned"]).argmax()
        earned = arm["earned"][period]
        if size > FREAK * np.sqrt(usual_square) and abs(earned) > size / 2:
            arm["earned"][period] -= np.copysign(size, earned)
            arm["squares"] = usual_square * arm["clicks"]
            experiment["capped"] += 1


def _guess_sizes(experiment: Record, arms: Table, signed: bool) -> None:
    """Single rewards were not kept, so their sizes are told from the sums of their squares."""
    squares, clicks = arms["squares"].sum(), max(arms["clicks"].sum(), 1)
    if not squares:
        return
    experiment["sizes"] = max(clicks, records.FIRST_REWARDS)
    experiment["size_squares"] = squares / clicks * experiment["sizes"]
    size = np.sqrt(squares / clicks)
    arms["largest"] = np.minimum(np.sqrt(arms["squares"]), 4 * size if experiment["graded"] else 1)
    if signed:
        experiment["losses"] = max(size * clicks - arms["earned"].sum(), size) / 2
