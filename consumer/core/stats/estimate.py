"""Each arm's rate now, and how sure that is.

What is known of an arm is kept as clicks and exposure: a Gamma distribution over its rate. The
history's steady stretches are added to that one by one. At each cut between two, three explanations
compete, and are weighed by how well they predict the new stretch:

- Nothing changed. The counts simply add up.
- The level moved: all rates changed by one factor, as in a season. The old exposure is rescaled,
  and what was learnt about how the arms compare is kept.
- An arm moved by itself, as when its link breaks. Its old counts are nearly worthless.

Their results are blended into one Gamma for each arm, with the same mean and variance. So when the
only arm being served gets worse, and nothing says whether the others did too, those become
uncertain. They are then served, and that decides the matter.

If arms were only ever served in turn, nothing tells the effects of time from those of the arms.
Then the plain totals stand, with no allowance for delay or change.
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
from consumer.core.stats.records import Floats, Integers, Record

STEADY, LEVEL, ARM = range(3)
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
    drift: float  # in the log level: a move that has only just been seen may well go on
    unrest: float  # 1 if rates have clearly changed, and less the more it looks like a season


@kernel
def estimate(history: History, shared: Record) -> Estimates:
    count, periods = history.clicks.shape
    clicks, exposure = np.zeros(count), np.zeros(count)
    new_clicks, new_exposure = np.zeros(count), np.zeros(count)
    since, inflation = np.zeros((3, count), np.int64), history.noise.inflation
    ends, start = find_stretches(history), 0
    season = rises = falls = drift = unrest = 0.0
    lowest = highest = 1.0
    while start < periods:
        for a in range(count):
            new_clicks[a] = total(history.clicks[a], start, ends[start]) / inflation[a]
            new_exposure[a] = total(history.seasonal[a], start, ends[start]) / inflation[a]
            if not start:
                clicks[a], exposure[a] = new_clicks[a], new_exposure[a]
            if history.in_turn:
                exposure[a] = total(history.exposure[a], 0, periods) + history.pending[a]
                exposure[a] /= inflation[a]
        if start:
            cut = _cross_cut(clicks, exposure, new_clicks, new_exposure, season)
            move = cut.level_chance * math.log(cut.factor)
            drift = abs(move) * min(tuning.DRIFT_CLICKS / (total(new_clicks, 0, count) + 1), 1.0)
            rises, falls = rises + max(move, 0.0), falls + max(-move, 0.0)
            season = min(min(rises, falls) / tuning.SEASON_SWING, 1.0)
            lowest, highest = min(lowest / math.exp(move), 1.0), max(highest / math.exp(move), 1.0)
            # A fall at the very end may be no more than clicks that are late.
            sure = start < history.complete - 1 and history.ripe[start] >= tuning.CLEAR_RIPENESS
            for a in range(count):
                evidence = max(cut.level_evidence, cut.arm_evidence[a])
                if evidence > tuning.SUSPECT_EVIDENCE:
                    since[1, a] = start
                if evidence > tuning.CLEAR_EVIDENCE:
                    unrest = 1.0
                if sure and evidence > tuning.CLEAR_EVIDENCE:
                    since[0, a] = start
                    if cut.arm_evidence[a] > cut.level_evidence + tuning.CLEAR_EVIDENCE / 2:
                        since[2, a] = start
        start = ends[start]

    usual_rate, usual_variance = usual(shared)
    rates = add_prior(clicks, exposure, usual_rate / history.noise.dispersion, usual_variance)
    if min(rises, falls) < tuning.LEAST_SWING:
        lowest = highest = 1.0
    unrest *= 1 - season
    return Estimates(rates, exposure, since[0], since[1], since[2], lowest, highest, drift, unrest)


@kernel
def estimate_recent(history: History, shared: Record, since: Integers) -> tuple[Floats, Floats]:
    """A second opinion on rates and impressions, which just forgets the past at an even pace.

    An arm's counts from before its period in `since` are left out.
    """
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
            if period >= since[a]:
                clicks[a] += kept * history.clicks[a, period] / history.noise.inflation[a]
                exposure[a] += kept * history.exposure[a, period] / history.noise.inflation[a]
    for a in range(count):
        clicks[a] = max(clicks[a], 0.0)
    usual_rate, usual_variance = usual(shared)
    rates = add_prior(clicks, exposure, usual_rate / history.noise.dispersion, usual_variance)
    return rates, exposure


class _Cut(NamedTuple):
    factor: float  # by which all rates seem to have moved
    level_chance: float  # that all rates moved
    level_evidence: float  # for that, against no change
    arm_evidence: Floats  # that each arm moved by itself, against no change


@kernel
def _cross_cut(
    clicks: Floats, exposure: Floats, new_clicks: Floats, new_exposure: Floats, season: float
) -> _Cut:
    """Add a stretch to `clicks` and `exposure`. `season`, 0 to 1, is how plain a season is."""
    count = len(clicks)
    youth = max(1 - total(clicks, 0, count) / tuning.SETTLED_CLICKS, 0.0)
    pooled = (total(clicks, 0, count) + SOME_CLICKS) / (total(exposure, 0, count) + 1)
    for a in range(count):
        if exposure[a]:
            clicks[a] += SOME_CLICKS
            exposure[a] += SOME_CLICKS / max(pooled, clicks[a] / exposure[a] / 2)
    factor, factor_cost = _level_factor(clicks, exposure, new_clicks, new_exposure)

    # Each arm's mean and variance under each explanation, and the evidence for those.
    means, variances, arm_evidence = np.zeros((3, count)), np.zeros((3, count)), np.zeros(count)
    level_evidence, any_arm_evidence = -factor_cost, -math.inf
    for a in range(count):
        old, seen, new, shown = clicks[a], exposure[a], new_clicks[a], new_exposure[a]
        if not seen + shown:
            continue
        left = min(tuning.MOVED_CLICKS / old, 1.0) if seen else 1.0
        steady = 0.0
        for explanation in range(3):
            kept = left if explanation == ARM else 1.0
            kept_exposure = seen / factor if explanation == LEVEL else kept * seen
            means[explanation, a] = (kept * old + new) / (kept_exposure + shown)
            variances[explanation, a] = means[explanation, a] / (kept_exposure + shown)
            likelihood = _log_likelihood(kept * old, kept_exposure, new, shown)
            if explanation == STEADY:
                steady = likelihood
            elif explanation == LEVEL:
                level_evidence += likelihood - steady
            else:
                arm_evidence[a] = likelihood - steady
        any_arm_evidence = _log_sum(any_arm_evidence, arm_evidence[a])

    for a in range(count):  # if an arm moved, it may have been another
        chance = math.exp(min(arm_evidence[a] - any_arm_evidence, 0.0))
        step = means[ARM, a] - means[STEADY, a]
        means[ARM, a] = means[STEADY, a] + chance * step
        unmoved_variance = variances[STEADY, a] + chance * step**2
        variances[ARM, a] = chance * variances[ARM, a] + (1 - chance) * unmoved_variance

    level_odds = tuning.LEVEL_LOG_ODDS + tuning.SEASON_LOG_ODDS * season + level_evidence
    arm_odds = tuning.ARM_LOG_ODDS + tuning.YOUTH_LOG_ODDS * youth
    arm_odds += any_arm_evidence - math.log(count)
    all_odds = _log_sum(0.0, _log_sum(level_odds, arm_odds))
    chances = math.exp(-all_odds), math.exp(level_odds - all_odds), math.exp(arm_odds - all_odds)
    _blend(clicks, exposure, new_exposure, chances, means, variances)
    return _Cut(factor, chances[LEVEL], level_evidence, arm_evidence)


@kernel
def _blend(
    clicks: Floats,
    exposure: Floats,
    new_exposure: Floats,
    chances: tuple[float, float, float],
    means: Floats,
    variances: Floats,
) -> None:
    """Set `clicks` and `exposure` to the Gammas that match the mixture of the explanations."""
    levels, level = np.zeros(3), 0.0  # the clicks that each expects of the new stretch
    for explanation in range(3):
        for a in range(len(clicks)):
            levels[explanation] += means[explanation, a] * new_exposure[a]
        level += chances[explanation] * levels[explanation]
    for a in range(len(clicks)):
        mean = square = 0.0
        for explanation in range(3):
            # Doubt about the level is shared by all arms, and so is no reason to explore.
            scale = level / levels[explanation] if levels[explanation] else 1.0
            mean += chances[explanation] * scale * means[explanation, a]
            moment = means[explanation, a] ** 2 + variances[explanation, a]
            square += chances[explanation] * scale**2 * moment
        if mean > 0:
            exposure[a] = mean / max(square - mean**2, 1e-14 * square)
            imagined = min(SOME_CLICKS / (mean * exposure[a]), 0.5) if clicks[a] else 0.0
            exposure[a] *= 1 - imagined
            clicks[a] = mean * exposure[a]
        else:
            exposure[a] += new_exposure[a]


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
