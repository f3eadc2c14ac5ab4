"""An experiment's cells as tables of clicks and exposure, like those of its `History`.

Each table has an axis for arms, one for segments and one for periods.
"""

import math
from typing import NamedTuple

import numpy as np

from consumer.core.native import Table
from consumer.core.segments import tuning
from consumer.core.segments.layout import Layout
from consumer.core.stats.history import History
from consumer.core.stats.records import Floats, Integers

TINY = 1e-30


class Strata(NamedTuple):
    clicks: Floats
    exposure: Floats
    inflation: Floats  # by segment: how its rewards scatter, beside those of all segments


def place_cells(cells: Table, slots: Integers, layout: Layout) -> tuple[Table, Integers]:
    """The cells of these arms, and where each lies in a flat table by arm and segment."""
    order = np.argsort(slots)
    arms = order.take(np.searchsorted(slots[order], cells["slot"]), mode="clip")
    is_listed = slots[arms] == cells["slot"]
    places = arms * len(layout.contexts) + layout.rows[cells["segment"]]
    return (cells, places) if is_listed.all() else (cells[is_listed], places[is_listed])


def add_up(values: Floats, places: Integers, shape: tuple[int, int]) -> Floats:
    """A table by arm and segment, and by period too if the cells' values are."""
    width = math.prod(values.shape[1:])
    flat = (places[:, None] * width + np.arange(width)).ravel() if width > 1 else places
    sums = np.bincount(flat, values.ravel(), math.prod(shape) * width)
    return sums.astype(np.float64, copy=False).reshape(*shape, *values.shape[1:])


def read_strata(
    cells: Table, places: Integers, size: int, arms: Table, history: History, restarted: bool
) -> list[Strata]:
    """`arms` are the tally's records, and `size` is the number of segments.

    If one arm's clicks are slower than another's, the cause may be the arm or the segments that it
    is served to, and cells cannot tell. There are then three readings: a middle one to serve by,
    and the two extremes, which reports must allow for. Otherwise there is one.
    """
    periods, shape, noise = len(history.ripe), (len(arms), size), history.noise
    shown = add_up(cells["shown"][:, :periods], places, shape)
    earned = add_up(cells["earned"][:, :periods], places, shape)
    all_shown, all_earned = arms["shown"][:, :periods], arms["earned"][:, :periods]

    # What the tally has and the cells lack. Unassigned impressions had no attributes.
    counted = np.bincount(places // size, cells["impressions"], len(arms))
    unassigned = np.maximum(all_shown - shown.sum(1), 0) * (arms["impressions"] > counted)[:, None]
    surplus = all_earned - earned.sum(1)
    if unassigned.any() and not restarted:
        shown[:, 0] += unassigned
        earned[:, 0] += surplus * (unassigned > 0)
    # The rest is clicks without ids, and first rewards whose cap the tally has since revised.
    surplus *= unassigned == 0
    if surplus.any():
        sizes = np.abs(earned) + TINY * shown
        earned += sizes / (sizes.sum(1, keepdims=True) + TINY**2) * surplus[:, None]

    squares = np.minimum(add_up(cells["squares"], places, shape), arms["squares"][:, None]).sum(0)
    inflation = _inflation(shown.sum((0, 2)), earned.sum((0, 2)), squares, history)
    inflation = np.where(unassigned.any() & (np.arange(size) == 0), 1, inflation)

    def reading(counts_for: Floats) -> Strata:
        """That is the share of impressions, by arm and period, that is ripe and remembered."""
        exposure = shown * counts_for[:, None]
        clicks = earned * (history.remembered * (counts_for > 0))[:, None]
        return Strata((clicks + noise.offset * exposure) / noise.dispersion, exposure, inflation)

    own = history.exposure / (all_shown + TINY)
    common = (all_shown > 0) * history.ripe * history.remembered
    is_same = np.abs(own - common).max(initial=0) < 1e-6
    return [*map(reading, [own] if is_same else [(own + common) / 2, own, common])]


def since_last_change(strata: Strata, layout: Layout) -> int:
    """The first period since an arm's standing in some group of visitors last clearly changed."""
    if strata.clicks.shape[2] < 2:
        return 0
    clicks = np.maximum(strata.clicks, 0) / strata.inflation[:, None]
    # If no cell's rate had changed, its clicks would be spread over time as its exposure is.
    expected = strata.exposure * (clicks.sum(2) / (strata.exposure.sum(2) + TINY))[:, :, None]
    members = np.array(
        [
            grouping.groups == group
            for grouping in layout.groupings
            for group in range(1, min(grouping.size, 1 + tuning.WATCHED_VALUES))
            if len(grouping.places) == 1
        ],
        np.float64,
    ).reshape(-1, len(layout.contexts))
    clicks, expected = (np.einsum("gs,asp->agp", members, table) for table in (clicks, expected))
    start = 0
    while cut := _clearest_change(clicks[:, :, start:], expected[:, :, start:]):
        start += cut
    return start


def _inflation(shown: Floats, earned: Floats, squares: Floats, history: History) -> Floats:
    """One segment's orders may be ten times another's, and then its sums say less."""
    noise = history.noise
    scatter = np.maximum(squares - earned**2 / (shown + TINY), 0) * noise.design_effect
    clicks = np.maximum(earned + noise.offset * shown, 0) / noise.dispersion
    prior = tuning.NOISE_CLICKS
    inflation: Floats = (scatter / noise.dispersion**2 + prior) / (clicks + prior)
    return inflation


def _clearest_change(clicks: Floats, expected: Floats) -> int:
    """By arm, group and period. Gives the period that a change came before, or 0.

    A season moves all arms of a group together. So the score test asks whether an arm's clicks
    came later, or earlier, than those of the group's other arms would have it.
    """
    if clicks.shape[2] < 2 or not clicks.size:
        return 0
    sums = np.stack([clicks, expected]).cumsum(3)
    sums = np.stack([sums, sums.sum(1, keepdims=True) - sums], axis=1)  # the arm, and the others
    early, due_early = sums[..., :-1]
    late, due_late = np.maximum(sums[..., -1:] - sums[..., :-1], 0)
    share = due_late / (due_early + due_late + TINY)
    for _ in range(2):
        factor = ((late * (1 - share)).sum(0) + 0.5) / (
            (early * (1 - share) * due_late / (due_early + TINY)).sum(0) + 0.5
        )
        share = factor * due_late / (due_early + factor * due_late + TINY)
    excess, variance = late - (early + late) * share, (early + late) * share * (1 - share)
    weight = variance[1] / (variance.sum(0) + TINY)
    score = np.abs(weight * excess[0] - (1 - weight) * excess[1])
    evidence = score**2 / (2 * weight * variance[0] + score + 1)
    by_cut = evidence.max((0, 1))
    bar = tuning.CHANGE_EVIDENCE + math.log(clicks.shape[0] * clicks.shape[1])
    return int(by_cut.argmax()) + 1 if by_cut.max() > bar else 0
