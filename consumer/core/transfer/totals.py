"""Counts of which only the totals are known.

They join an experiment's oldest period, as traffic that the arms had side by side and whose rewards
have all arrived. So they weigh in full, until newer counts show that the rates have changed.
"""

from typing import NamedTuple

import numpy as np

from consumer.core.native.lookup import MISSING
from consumer.core.portable import SegmentTotals, Totals
from consumer.core.segments.cells import Cells
from consumer.core.stats.caps import LARGEST_CAP
from consumer.core.stats.records import FIRST_REWARDS, Floats, Integers, Record
from consumer.core.stats.tally import LARGEST_TOTAL, Tally

_LARGEST_REWARD = 4  # is taken to be this many times the root mean square


class Added(NamedTuple):
    """By arm: the whole reward, and the capped sums that estimates go by."""

    reward: Floats
    earned: Floats
    squares: Floats


def add_totals(tally: Tally, number: int, slots: Integers, totals: Totals, time_ms: int) -> Added:
    arms, experiment = tally.arms, tally.experiments[number]
    shown, clicks = np.array(totals.impressions, np.int64), np.array(totals.clicks, np.int64)
    reward, cap = np.array(totals.reward, np.float64), experiment["max_reward"] or LARGEST_CAP
    squares = np.minimum(totals.squares, clicks * cap**2)
    most = np.sqrt(clicks * squares)  # rewards with these squares cannot add up to more
    earned = reward.clip(-most, most)
    if not shown.any() and not clicks.any():
        return Added(reward, earned, squares)

    if not experiment["periods"]:
        began_ms = max(time_ms - experiment["window_ms"], 0)
        experiment["start_ms"][0] = experiment["end_ms"][0] = experiment["horizon_ms"] = began_ms
        experiment["periods"], experiment["clicked_ms"] = 1, time_ms
    arms["first_ms"][slots[arms["impressions"][slots] == 0]] = experiment["start_ms"][0]
    arms["impressions"][slots] += shown
    arms["clicks"][slots] += clicks
    arms["reward"][slots] = _sum(arms["reward"][slots], reward)
    arms["shown"][slots, 0] += shown
    arms["earned"][slots, 0] += earned
    arms["squares"][slots] += squares
    experiment["shown"][0] += shown.sum()
    # None of them is a recent impression, or one of a silence between two clicks.
    for field in "impressions", "impressions_at_last_arm", "impressions_at_last_click":
        experiment[field] += shown.sum()

    if squares.any():
        experiment["graded"] |= bool(((reward != clicks) | (squares != clicks)).any())
        experiment["losses"] -= earned.clip(max=0).sum()
        sizes = np.sqrt(squares / np.maximum(clicks, 1))
        sizes *= _LARGEST_REWARD if experiment["graded"] else 1
        arms["largest"][slots] = np.maximum(arms["largest"][slots], sizes.clip(max=squares**0.5))
        _note_sizes(experiment, int(clicks.sum()), float(squares.sum()))
    return Added(reward, earned, squares)


def add_segment_totals(
    cells: Cells,
    number: int,
    slots: Integers,
    segments: list[tuple[int, SegmentTotals]],
    whole: Added,
) -> None:
    """Each is given after its number. It gets the share of the capped sums that its reward has."""
    for segment, totals in segments:
        if not segment:
            continue
        places = cells.places(number, slots, np.full(len(slots), segment))
        placed, reward = places != MISSING, np.array(totals.reward, np.float64)
        with np.errstate(all="ignore"):
            share = np.nan_to_num(reward / whole.reward).clip(-1, 1)
        table, places = cells.table, places[placed]
        shown = np.array(totals.impressions, np.int64)[placed]
        table["impressions"][places] += shown
        table["reward"][places] = _sum(table["reward"][places], reward[placed])
        table["shown"][places, 0] += shown
        table["earned"][places, 0] += (share * whole.earned)[placed]
        table["squares"][places] += (abs(share) * whole.squares)[placed]


def _note_sizes(experiment: Record, count: int, squares: float) -> None:
    """While it has only its first few rewards, the tally would book them afresh without these."""
    count += experiment["sizes"]
    experiment["sizes"] = max(count, FIRST_REWARDS + 1)
    experiment["size_squares"] = (
        (experiment["size_squares"] + squares) / count * experiment["sizes"]
    )


def _sum(reward: Floats, more: Floats) -> Floats:
    with np.errstate(over="ignore"):
        return (reward + more).clip(-LARGEST_TOTAL, LARGEST_TOTAL)
