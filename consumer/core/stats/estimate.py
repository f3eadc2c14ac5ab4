"""Each arm's rate now, and how sure that is.

What is known of an arm is kept as clicks and exposure: a Gamma distribution over its rate. The
history's steady stretches are added to that one by one. At each cut between two, four explanations
compete, and are weighed by how well they predict the new stretch:

- Nothing changed. The counts simply add up.
- The level moved: all rates changed by one factor, as in a season. The old exposure is rescaled,
  and what was learnt about how the arms compare is kept.
- An arm moved by itself, as when its link breaks. Its old counts are nearly worthless.
- There was an upheaval, in which about half of the arms moved.

Their results are blended into one Gamma for each arm, with the same mean and variance. So when the
only arm being served gets worse, and nothing says whether the others did too, those become
uncertain. They are then served, and that decides the matter.
"""

import math
from typing import NamedTuple

import numpy as np

from consumer.core.native.jit import kernel
from consumer.core.stats import tuning
from consumer.core.stats.changes import find_stretches
from consumer.core.stats.divergence import split_evidence
from consumer.core.stats.history import History, total
from consumer.core.stats.prior import add_prior, usual
from consumer.core.stats.records import ZERO, Floats, Integers, Record

STEADY, LEVEL, ARM, UPHEAVAL = range(4)
SOME_CLICKS = 0.5  # imagined at a cut, so that an arm without clicks has a rate


class Estimates(NamedTuple):
    # By arm:
    rate: Floats  # in clicks for each impression
    impressions: Floats  # how many, at a steady rate, would leave as much doubt
    steady_since: Integers  # the period in which its rate last clearly changed,
    suspect_since: Integers  # in which it last may have,
    comparable_since: Integers  # and in which it last clearly changed apart from the others
    # How far a season has taken all rates below and above where they are; 1 if none is seen.
    lowest_level: float
    highest_level: float
    unrest: float  # the chance that rates have changed, and not by a season


@kernel
def estimate(history: History, shared: Record) -> Estimates:
    count, periods = history.clicks.shape
    clicks, exposure = np.zeros(count), np.zeros(count)
    new_clicks, new_exposure = np.zeros(count), np.zeros(count)
    since = np.zeros((3, count), np.int64)
    ends, start = find_stretches(history), ZERO
    turns, last_move, rises, falls, lowest, highest = 0.0, 0.0, 0.0, 0.0, 1.0, 1.0
    unrest = 0.0
    while start < periods:
        for a in range(count):
            new_clicks[a] = total(history.clicks[a], start, ends[start])
            new_exposure[a] = total(history.seasonal[a], start, ends[start])
            if not start:
                clicks[a], exposure[a] = new_clicks[a], new_exposure[a]
        if start:
            cut = _cross_cut(clicks, exposure, new_clicks, new_exposure, turns)
            move = cut.level_chance * math.log(cut.factor)
            turns += cut.level_chance * (move * last_move < 0)
            last_move, unrest = move, max(unrest, 1 - cut.steady_chance)
            lowest, highest = min(lowest / math.exp(move), 1.0), max(highest / math.exp(move), 1.0)
            # A fall at the very end may be no more than clicks that are late.
            sure = start < history.complete - 1 and history.ripe[start] >= tuning.CLEAR_RIPENESS
            for a in range(count):
                evidence = max(cut.level_evidence, cut.arm_evidence[a])
                if evidence > tuning.SUSPECT_EVIDENCE:
                    since[1, a] = start
                if sure and evidence > tuning.CLEAR_EVIDENCE:
                    since[0, a] = start
                    if cut.arm_evidence[a] > cut.level_evidence + tuning.CLEAR_EVIDENCE / 2:
                        since[2, a] = start
            if cut.level_evidence > tuning.SUSPECT_EVIDENCE:
                rises += cut.level_chance * (move > 0)
                falls += cut.level_chance * (move < 0)
        start = ends[start]

    usual_rate, usual_variance = usual(shared)
    rates = add_prior(clicks, exposure, usual_rate / history.noise.dispersion, usual_variance)
    if min(rises, falls) < 0.5:
        lowest = highest = 1.0
    return Estimates(
        rates,
        exposure,
        since[0],
        since[1],
        since[2],
        lowest,
        highest,
        unrest * max(1 - turns / tuning.TURNS, 0.0),
    )


@kernel
def estimate_recent(history: History, shared: Record) -> tuple[Floats, Floats]:
    """A second opinion on rates and impressions, which just forgets the past at an even pace."""
    count, periods = history.clicks.shape
    period_clicks, all_clicks = np.zeros(periods), 0.0
    for a in range(count):
        for period in range(periods):
            rewarded = min(max(history.clicks[a, period], 0.0), history.exposure[a, period])
            period_clicks[period] += rewarded
            all_clicks += rewarded
    half_life = max(tuning.RECENT_CLICKS * count, tuning.RECENT_PART * all_clicks)
    clicks, exposure, age = np.zeros(count), np.zeros(count), 0.0
    for period in range(periods - 1, -1, -1):
        kept = 0.5 ** ((age + period_clicks[period] / 2) / half_life)
        age += period_clicks[period]
        for a in range(count):
            clicks[a] += kept * history.clicks[a, period]
            exposure[a] += kept * history.exposure[a, period]
    for a in range(count):
        clicks[a] = max(clicks[a], 0.0)
    usual_rate, usual_variance = usual(shared)
    rates = add_prior(clicks, exposure, usual_rate / history.noise.dispersion, usual_variance)
    return rates, exposure


class _Cut(NamedTuple):
    factor: float  # by which all rates seem to have moved
    steady_chance: float  # that nothing changed
    level_chance: float  # that all rates moved
    level_evidence: float  # for that, against no change
    arm_evidence: Floats  # that each arm moved by itself, against no change


@kernel
def _cross_cut(
    clicks: Floats, exposure: Floats, new_clicks: Floats, new_exposure: Floats, turns: float
) -> _Cut:
    """Add a stretch to `clicks` and `exposure`. `turns` is how often the level has turned."""
    count, first = len(clicks), ZERO
    pooled = (total(clicks, first, count) + SOME_CLICKS) / (total(exposure, first, count) + 1)
    for a in range(count):
        if exposure[a]:
            clicks[a] += SOME_CLICKS
            exposure[a] += SOME_CLICKS / max(pooled, clicks[a] / exposure[a] / 2)
    factor, factor_cost = _level_factor(clicks, exposure, new_clicks, new_exposure)

    # For each explanation: its log odds, and each arm's mean and variance under it.
    odds, means, variances = np.zeros(4), np.zeros((4, count)), np.zeros((4, count))
    own_chances, moved, level_evidence = np.zeros((4, count)), np.zeros(count), -factor_cost
    all_new = total(new_exposure, first, count) + 1
    odds[UPHEAVAL], arm_odds = tuning.UPHEAVAL_LOG_ODDS, -math.inf
    for a in range(count):
        old, seen, new, shown = clicks[a], exposure[a], new_clicks[a], new_exposure[a]
        if not seen + shown:
            continue
        means[STEADY, a] = (old + new) / (seen + shown)
        variances[STEADY, a] = means[STEADY, a] / (seen + shown)
        means[LEVEL, a] = (old + new) / (seen / factor + shown)
        # The impressions of an arm that is served alone are all spent on finding the factor.
        compared = shown * min(tuning.ALONE * (1 - shown / all_new), 1.0)
        variances[LEVEL, a] = means[LEVEL, a] / (seen / factor + compared)
        left = min(tuning.MOVED_CLICKS / old, 1.0) if seen else 1.0
        means[ARM, a] = (left * old + new) / (left * seen + shown)
        variances[ARM, a] = means[ARM, a] / (left * seen + shown)
        steady = _log_likelihood(old, seen, new, shown)
        level_evidence += _log_likelihood(old, seen / factor, new, shown) - steady
        moved[a] = _log_likelihood(left * old, left * seen, new, shown) - steady
        odds[UPHEAVAL] += _log_sum(0.0, moved[a]) - math.log(2)
        arm_odds = _log_sum(arm_odds, moved[a])
    odds[LEVEL] = tuning.LEVEL_LOG_ODDS + tuning.SEASON_LOG_ODDS * min(turns, 2.0) + level_evidence
    odds[ARM] = tuning.ARM_LOG_ODDS + arm_odds - math.log(count)

    levels = np.zeros(4)  # the clicks that each explanation expects of the new stretch
    for a in range(count):
        if exposure[a] + new_exposure[a]:
            own_chances[ARM, a] = math.exp(moved[a] - arm_odds)
            own_chances[UPHEAVAL, a] = 1 / (1 + math.exp(-moved[a]))
        step, moved_variance = means[ARM, a] - means[STEADY, a], variances[ARM, a]
        for explanation in range(4):
            if explanation >= ARM:
                chance = own_chances[explanation, a]
                means[explanation, a] = means[STEADY, a] + chance * step
                unmoved_variance = variances[STEADY, a] + chance * step**2
                variances[explanation, a] = (
                    chance * moved_variance + (1 - chance) * unmoved_variance
                )
            levels[explanation] += means[explanation, a] * new_exposure[a]

    all_odds, level = _log_sum(_log_sum(odds[0], odds[1]), _log_sum(odds[2], odds[3])), 0.0
    for explanation in range(4):
        odds[explanation] = math.exp(odds[explanation] - all_odds)
        level += odds[explanation] * levels[explanation]
    for a in range(count):
        mean = square = 0.0
        for explanation in range(4):
            # Doubt about the level is shared by all arms, and so is no reason to explore.
            scale = level / levels[explanation] if levels[explanation] else 1.0
            mean += odds[explanation] * scale * means[explanation, a]
            moment = means[explanation, a] ** 2 + variances[explanation, a]
            square += odds[explanation] * scale**2 * moment
        if mean > 0:
            exposure[a] = mean / max(square - mean**2, 1e-14 * square)
            imagined = min(SOME_CLICKS / (mean * exposure[a]), 0.5) if clicks[a] else 0.0
            exposure[a] *= 1 - imagined
            clicks[a] = mean * exposure[a]
        else:
            exposure[a] += new_exposure[a]
    return _Cut(factor, odds[STEADY], odds[LEVEL], level_evidence, moved)


@kernel
def _level_factor(
    clicks: Floats, exposure: Floats, new_clicks: Floats, new_exposure: Floats
) -> tuple[float, float]:
    """The factor by which all rates seem to have moved, and the nats that fitting it costs."""
    factor, information = 1.0, 0.0
    for _ in range(2):  # Mantel-Haenszel, and again with the weights that its answer implies
        after = before = 1 / tuning.LEVEL_SPREAD**2 / 2
        information = 0.0
        for a in range(len(clicks)):
            if exposure[a] and new_exposure[a]:
                share = factor * new_exposure[a] / (exposure[a] + factor * new_exposure[a])
                after += new_clicks[a] * (1 - share)
                before += clicks[a] * share / factor
                information += (clicks[a] + new_clicks[a]) * share * (1 - share)
        factor = after / before
    surprise = (math.log(factor) / tuning.LEVEL_SPREAD) ** 2
    return factor, (surprise + math.log1p(information * tuning.LEVEL_SPREAD**2)) / 2


@kernel
def _log_likelihood(
    clicks: float, exposure: float, new_clicks: float, new_exposure: float
) -> float:
    """Of the new counts given the old: negative binomial by Stirling, less a constant."""
    if not exposure or not new_exposure:
        return 0.0
    evidence = split_evidence(clicks, exposure, new_clicks, new_exposure)
    return -evidence - math.log1p(new_clicks / clicks) / 2


@kernel
def _log_sum(one: float, other: float) -> float:
    """log(exp(one) + exp(other))"""
    return max(one, other) + math.log1p(math.exp(-abs(one - other)))
