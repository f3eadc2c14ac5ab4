"""How much each arm gains or loses in each segment, and how sure that is.

The model is a Poisson regression with random effects:

    log rate = the segment's level + the arm's own effect + the arm's effect in each of the
               segment's groups

The groups are its value of each attribute, and of their combinations. Within one grouping the
effects are drawn from a normal distribution, whose spread is unknown. A few spreads are tried side
by side and weighed by their likelihood. So if devices do not matter, their effects stay near 0 and
all devices share their evidence; if they do, each soon goes by its own.

The fit is by backfitting: each grouping in turn explains what the others have left. That is a
two-way table of arms by groups, which needs no matrix to be solved.
"""

from typing import NamedTuple

import numpy as np

from consumer.core.segments import tuning
from consumer.core.segments.layout import Grouping
from consumer.core.segments.strata import TINY, Strata, add_up
from consumer.core.stats.records import Floats


class Effects(NamedTuple):
    # By arm and segment:
    mix: Floats  # the arm's rate there, over its rate if it were shown to everyone
    doubt: Floats  # the variance of the log rate, beyond that of the arm's own effect
    variances: list[float]  # of each grouping's effects


def fit(strata: Strata, groupings: list[Grouping]) -> Effects:
    clicks = np.maximum(strata.clicks.sum(2), 0) / strata.inflation
    exposure = _without_seasons(strata.clicks, strata.exposure) / strata.inflation
    rate = (clicks.sum() + 0.5) / (exposure.sum() + 1)
    arms, effects = np.zeros((len(clicks), 1)), np.zeros((len(groupings), *clicks.shape))
    tables = [np.zeros((len(clicks), grouping.size)) for grouping in groupings]
    doubts, learnt = np.zeros_like(effects), [0.0] * len(groupings)
    places = [np.arange(len(clicks))[:, None] * g.size + g.groups for g in groupings]

    def current_rates() -> Floats:
        relative = rate * np.exp(arms + effects.sum(0))
        due = (exposure * relative).sum(0) + tuning.LEVEL_CLICKS
        rates: Floats = relative * (clicks.sum(0) + tuning.LEVEL_CLICKS) / due
        return rates

    for _ in range(tuning.SWEEPS):
        for k, grouping in enumerate(groupings):
            seen, due = (
                add_up(table.ravel(), places[k].ravel(), (len(clicks), grouping.size))
                for table in (clicks, exposure * current_rates())
            )
            is_single = len(grouping.places) == 1
            odds = tuning.ATTRIBUTE_ODDS if is_single else tuning.COMBINATION_ODDS
            arms, tables[k], doubt, learnt[k] = _fit_table(seen, due, arms + tables[k], odds)
            effects[k], doubts[k] = tables[k][:, grouping.groups], doubt[:, grouping.groups]
    rates, traffic = current_rates(), strata.exposure.sum((0, 2)) + TINY
    overall = (rates * (traffic / traffic.sum())).sum(1, keepdims=True)
    return Effects(rates / overall, doubts.sum(0), learnt)


def _without_seasons(clicks: Floats, exposure: Floats) -> Floats:
    """Exposure by cell, with each period's weighted by how good a time it was for all cells."""
    by_cell, by_period = np.maximum(clicks.sum(2), 0), np.maximum(clicks.sum((0, 1)), 0)
    levels, prior = np.ones(len(by_period)), tuning.SEASON_CLICKS
    for _ in range(tuning.STEPS):
        rates = by_cell / (np.einsum("asp,p->as", exposure, levels) + TINY)
        levels = (by_period + prior) / (np.einsum("asp,as->p", exposure, rates) + prior)
    weighted: Floats = np.einsum("asp,p->as", exposure, levels)
    return weighted


def _fit_table(
    seen: Floats, due: Floats, before: Floats, odds: tuple[float, ...]
) -> tuple[Floats, Floats, Floats, float]:
    """The arms' own effects, their effects in each group, the doubt in those, and their variance.

    `seen` is clicks, and `due` is how many the effects `before` would lead one to expect.
    """
    due, damping = due + 1e-9, tuning.DAMPING_CLICKS
    # Each cell's log rate as its own clicks have it, with a variance of 1 / due.
    observed = before + np.log((seen + damping) / (due + damping)) * (due + damping) / due
    variance, prior = np.square(tuning.SPREADS)[:, None, None], tuning.ARM_SPREAD**-2
    weights = due / (1 + variance * due)  # by variance tried, arm and group
    by_arm, by_group = weights.sum(2, keepdims=True) + prior, weights.sum(1, keepdims=True)
    shares = weights / by_group
    levels = np.zeros_like(by_group)
    for _ in range(tuning.STEPS):
        arms = (weights * (observed - levels)).sum(2, keepdims=True) / by_arm
        arms -= arms.sum(1, keepdims=True) / len(seen)
        levels = (shares * (observed - arms)).sum(1, keepdims=True)
    left = observed - arms - levels

    # The restricted likelihood: what was spent on the arms and the levels is not evidence.
    misfit = (weights * left**2 + np.log1p(variance * due)).sum((1, 2))
    misfit += (prior * arms**2 + np.log(by_arm)).sum((1, 2)) + np.log(by_group).sum((1, 2))
    misfit -= np.log(by_arm.sum((1, 2)))
    chances = np.array(odds) * np.exp((misfit.min() - misfit) / 2)
    chances = (chances / chances.sum())[:, None, None]

    trust = variance * weights  # in a cell's own clicks
    effects = trust * left
    # A cell that leans on its arm and its level inherits the doubt in those.
    inherited = 1 / by_arm + variance * (shares**2).sum(1, keepdims=True)
    doubt = variance * (1 - trust) + (1 - trust) ** 2 * inherited
    doubt = (chances * doubt).sum(0) - 1 / (due.sum(1, keepdims=True) + prior)
    learnt = float((chances * variance).sum())
    return (chances * arms).sum(0), (chances * effects).sum(0), np.maximum(doubt, 0), learnt
