"""From an experiment's cells to its assessment as a whole, and to each segment's weights.

The model says how good a mix of visitors each arm had in each period. With its exposure weighted by
that, `stats` estimates the rate that the arm would have if it were shown to everyone. A segment's
estimate is that rate times the arm's effect there, with the doubt of both. So where segments agree,
each is served just as the whole experiment would be.
"""

import math
from operator import add
from typing import NamedTuple

import numpy as np
from msgspec import structs

from consumer.core import limits
from consumer.core.decision import Segment
from consumer.core.experiment import Config
from consumer.core.native import Table
from consumer.core.segments import standardise, tuning
from consumer.core.segments.cells import Cells
from consumer.core.segments.directory import Segments
from consumer.core.segments.effects import Effects, fit
from consumer.core.segments.layout import Layout, lay_out
from consumer.core.segments.strata import (
    TINY,
    Strata,
    add_up,
    place_cells,
    read_strata,
    since_last_change,
)
from consumer.core.stats import assess as rows
from consumer.core.stats.history import History, read_history
from consumer.core.stats.policies import POLICIES
from consumer.core.stats.policy import Assessment, assessment
from consumer.core.stats.records import NOBODY, Flags, Floats, Integers
from consumer.core.stats.report import gain
from consumer.core.stats.tally import Tally

_ESTIMATES = (rows.RATE, rows.EFFECTIVE_IMPRESSIONS), (rows.RECENT_RATE, rows.RECENT_IMPRESSIONS)


class Segmented(NamedTuple):
    """What is known of an experiment that has cells."""

    whole: Assessment
    layout: Layout
    effects: Effects
    # Exact totals, by arm and segment:
    impressions: Floats
    reward: Floats


def assess(
    tally: Tally,
    cells: Cells,
    segments: Segments,
    number: int,
    slots: Integers,
    active: Flags,
    control: int,
) -> Segmented:
    """`control` is a place among `slots`, or NOBODY."""
    experiment, shared, arms = tally.experiments[number], tally.shared[0], tally.arms.take(slots)
    layout = lay_out(tuple(segments.contexts), len(slots))
    own, places = place_cells(cells.of(number), slots, layout)
    shape = len(slots), len(layout.contexts)
    totals = _totals(own, places, shape, arms)
    history = read_history(tally.arms, experiment, shared, slots)
    if len(history.other_lags):  # most clicks have no impression, and so no segment
        alike = Effects(np.ones(shape), np.zeros(shape), [0.0] * len(layout.groupings))
        whole = assessment(tally, number, slots, active, control)
        return Segmented(whole, layout, alike, *totals)

    restarted = bool(cells.experiments["restarted"][number])
    readings = read_strata(own, places, shape[1], arms, history, restarted)
    strata, start = readings[0], since_last_change(readings[0], layout)
    for each in readings:
        each.clicks[:, :, :start] = each.exposure[:, :, :start] = 0
    effects = fit(strata, layout.groupings)

    exposure = np.einsum("asp,as->ap", strata.exposure, effects.mix)
    adjusted = np.array([strata.clicks.sum(1), exposure], order="C")
    graded = tally.experiments.take([number])
    graded["graded"] = 1  # weighted exposure is no count of trials, which binomial bounds need
    whole = Assessment(
        *rows.assess(tally.arms, graded, tally.shared, 0, slots, active, control, adjusted)
    )
    _report(whole.table, readings, history, active, control)
    fair = not whole.evicted and experiment["half_life_ms"] == math.inf
    winner = _winner(whole.table, readings, history, active) if fair else NOBODY
    tables = whole.table, tally.arms, tally.experiments
    winner = rows.wait_for_slow_arms(*tables, number, slots, active, control, winner)
    if start := _last_fall(adjusted[0], exposure, whole.table):
        since = Strata(strata.clicks[:, :, start:], strata.exposure[:, :, start:], strata.inflation)
        effects = fit(since, layout.groupings)
    return Segmented(whole._replace(winner=winner), layout, effects, *totals)


def allocate(
    known: Segmented, config: Config, arms: list[str], active: Flags
) -> tuple[Segment, ...]:
    """The decision's segments. Call it once the policy has filled in the table of the whole."""
    layout, whole = known.layout, known.whole.table
    tables = np.repeat(whole[None], len(layout.contexts), axis=0)
    own, mix, doubt = tables[1:], known.effects.mix.T[1:], tuning.DOUBT * known.effects.doubt.T[1:]
    for rate, impressions in _ESTIMATES:
        own[:, rate] = whole[rate] * mix
        own[:, impressions] = 1 / (mix / whole[impressions] + own[:, rate] * doubt)
    own[:, rows.IMPRESSIONS] = own[:, rows.EFFECTIVE_IMPRESSIONS] * (whole[rows.IMPRESSIONS] > 0)
    own[:, rows.MEAN] = own[:, rows.RATE] * whole[rows.DISPERSION] - whole[rows.OFFSET]

    policy, settings = (
        POLICIES[config.policy],
        (float(config.exploration), float(config.min_weight)),
    )
    shown, reward = known.impressions.T.astype(np.int64).tolist(), known.reward.T.tolist()
    listed = []
    for row in _serving_order(layout, known.effects):
        if row or any(shown[row]) or any(reward[row]):
            best, _ = policy(tables[row], active, known.whole.silent, *settings, row << 24)
            values = zip(config.segment_by, layout.contexts[row], strict=True)
            listed.append(
                Segment(
                    {attribute: value for attribute, value in values if value},
                    arms[best],
                    tuple(shown[row]),
                    tuple(reward[row]),
                    tuple((tables[row] if row else whole)[rows.WEIGHT].tolist()),
                )
            )
    return tuple(listed if len(listed) <= limits.MAX_SEGMENTS else _less_one(listed))


def _less_one(listed: list[Segment]) -> list[Segment]:
    """Make room for the last, which has no attributes. The smallest goes where it is served."""
    place = min(range(len(listed) - 1), key=lambda place: sum(listed[place].impressions))
    gone = listed.pop(place)
    heir = next(i for i, s in enumerate(listed) if s.context.items() <= gone.context.items())
    listed[heir] = structs.replace(
        listed[heir],
        impressions=tuple(map(add, listed[heir].impressions, gone.impressions, strict=True)),
        reward=tuple(map(add, listed[heir].reward, gone.reward, strict=True)),
    )
    return listed


def _totals(
    cells: Table, places: Integers, shape: tuple[int, int], arms: Table
) -> tuple[Floats, Floats]:
    """Impressions and reward. All that is in no other segment is in the one with no attributes."""
    shown, reward = (add_up(cells[field], places, shape) for field in ("impressions", "reward"))
    shown[:, 0] = arms["impressions"] - shown[:, 1:].sum(1)
    with np.errstate(over="ignore", invalid="ignore"):  # totals stop at the largest float
        left = arms["reward"] - reward[:, 1:].sum(1)
        is_rounding = np.abs(left - reward[:, 0]) <= 1e-9 * np.abs(reward).max(1)
    reward[:, 0] = np.where(is_rounding, reward[:, 0], left)
    return shown, np.nan_to_num(reward)


def _last_fall(arms_clicks: Floats, exposure: Floats, table: Floats) -> int:
    """The period in which all rates fell sharply, if no season explains that, or else 0.

    Each segment sees little but its best arm. So if their best arms change places, that looks just
    like a bad day for all arms. The effects have to be learnt again to tell which it was.
    """
    start = int(table[rows.STEADY_SINCE].min())
    if not start or table[rows.HAS_SEASON, 0]:
        return 0
    clicks = np.cumsum([0, *arms_clicks.sum(0)])
    due = np.cumsum([0, *(exposure * table[rows.RATE, :, None]).sum(0)])
    # What came since is compared with as much from just before, so that a slow drift is no fall.
    since, earlier = due[-1] - due[start], max(2 * due[start] - due[-1], 0.0)
    before = (clicks[start] - np.interp(earlier, due, clicks)) / (due[start] - earlier + TINY)
    return start if clicks[-1] - clicks[start] < tuning.SHARP_FALL * before * since else 0


def _report(
    table: Floats, readings: list[Strata], history: History, active: Flags, control: int
) -> None:
    """Put standardised means, bounds and gains in the table."""
    rivals, noise = max(int(active.sum()), 1), history.noise
    # The table's own bounds stay, since they allow for seasons and for suspected changes.
    for strata in readings:
        lower, upper = standardise.bounds(strata, history, table[rows.STEADY_SINCE], rivals)
        table[rows.LOWER] = np.minimum(table[rows.LOWER], lower)
        table[rows.UPPER] = np.maximum(table[rows.UPPER], upper)
    table[rows.UPPER] = table[rows.UPPER].clip(max=1 if noise.binary else None)
    is_exposed = readings[0].exposure.any((1, 2))  # or else the raw mean is all there is
    table[rows.MEAN, is_exposed] = standardise.means(readings[0], history)[is_exposed]
    if control != NOBODY:
        mean = table[rows.RATE, control] * noise.dispersion - noise.offset
        baseline = mean, table[rows.LOWER, control], table[rows.UPPER, control]
        ratios = _rate_ratios(table, readings, history, control, rivals)
        gains = [gain(ratio, noise.offset, baseline) for ratio in ratios]
        table[rows.GAIN : rows.GAIN_UPPER + 1] = np.transpose(gains)


def _winner(table: Floats, readings: list[Strata], history: History, active: Flags) -> int:
    leader, rivals = int(np.where(active, table[rows.RATE], -np.inf).argmax()), int(active.sum())
    ratios = _rate_ratios(table, readings, history, leader, rivals)
    beaten = sum(ratios[a][2] < 1 for a in np.flatnonzero(active).tolist() if a != leader)
    return leader if 0 < beaten == rivals - 1 else NOBODY


def _rate_ratios(
    table: Floats, readings: list[Strata], history: History, other: int, rivals: int
) -> list[tuple[float, float, float]]:
    """By the first reading, with bounds that take in all of them."""
    since = table[rows.COMPARABLE_SINCE]
    found = np.array([standardise.rate_ratios(r, history, since, other, rivals) for r in readings])
    columns = found[0, :, 0], found[:, :, 1].min(0), found[:, :, 2].max(0)
    return list(zip(*(column.tolist() for column in columns), strict=True))


def _serving_order(layout: Layout, effects: Effects) -> list[int]:
    """The rows with most attributes first, and then those whose attributes matter most."""
    is_given = layout.is_given
    importance = (is_given * effects.variances[: is_given.shape[1]]).sum(1)
    order: list[int] = np.lexsort((-importance, -is_given.sum(1))).tolist()
    return order
