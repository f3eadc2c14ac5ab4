"""Each arm's standing under a policy, from what the tally holds."""

import math

import numpy as np
from numpy.typing import NDArray

from consumer.core.native import Table
from consumer.core.native.jit import kernel
from consumer.core.stats.bounds import interval
from consumer.core.stats.delay import clicks_known_ms, ripeness
from consumer.core.stats.evidence import is_winner
from consumer.core.stats.index import ample, caution_after, highest, kl_index, ucb1_radius
from consumer.core.stats.noise import Noise, pooled_noise, tamed
from consumer.core.stats.periods import remembered
from consumer.core.stats.records import NOBODY, PAST, Floats, Record, Slots
from consumer.core.stats.seasons import SHOWN, fit
from consumer.core.stats.weights import play_forward, serve_side_by_side, total

# The rows of a table of standings, which has a column for each arm.
IMPRESSIONS, CLICKS, REWARD, MEAN, LOWER, UPPER, INDEX, WEIGHT, ESTIMATE = range(9)

PRIOR_CLICKS = 3.0  # an arm's rate is drawn toward the pooled one as if by this many clicks
HORIZON = 1.0  # weights look this far ahead, beside the impressions so far
HORIZON_CLICKS = 5.0  # and far enough for this many clicks
SEASONAL_HORIZON = 8.0  # an arm that catches up in a rush has no rival to be compared with
HEADROOM = 1.5  # an arm may have all the traffic once it is 1 / this as ripe as the experiment


@kernel
def assess(
    arms: Table,
    experiments: Table,
    shards: Table,
    number: int,
    slots: Slots,
    active: NDArray[np.bool_],
    plain: bool,
    exploration: float,
    min_weight: float,
    seed: int,
) -> tuple[Floats, int, int, bool]:
    """The standings, the best arm, the leader and whether it has won. `plain` means `ucb1`."""
    experiment, shard = experiments[number], shards[0]
    table = np.zeros((ESTIMATE + 1, len(slots)))
    playing, rivals, count, tried = slots.copy(), slots.copy(), 0, 0
    for a, slot in enumerate(slots):
        arm = arms[slot]
        table[IMPRESSIONS, a], table[CLICKS, a] = arm["impressions"], arm["clicks"]
        table[REWARD, a], table[MEAN, a] = arm["reward"], arm["reward"] / arm["impressions"]
        table[INDEX, a], table[ESTIMATE, a] = math.inf, -math.inf
        if active[a]:
            rivals[count], playing[tried] = slot, a
            count += 1
            tried += arm["impressions"] > 0
    round_ = 1 + total(table[IMPRESSIONS])
    if plain:
        _ucb1(table, round_, exploration)
    else:
        _kl_ucb(table, arms, experiment, shard, slots, playing[:tried], count)

    seed += int(round_)
    best = _highest_active(table[INDEX], active, seed)
    leader = _highest_active(table[ESTIMATE], active, seed) if tried else NOBODY
    floor = min(min_weight, 1 / count)
    for a in range(len(slots)):
        if not active[a]:
            continue
        if not table[IMPRESSIONS, a]:
            weight = 1 / (count - tried if plain else count)
        elif plain:
            weight = 1.0 if a == best else 0.0
        else:
            weight = table[WEIGHT, a] * tried / count
        table[WEIGHT, a] = floor + max(1 - floor * count, 0.0) * weight

    read_ms = min(shard["impressions_ms"], shard["clicks_ms"])
    won = tried == count and is_winner(arms, experiment, rivals[:count], slots[leader], read_ms)
    return table, best, leader, won


@kernel
def _ucb1(table: Floats, round_: float, exploration: float) -> None:
    for a, shown in enumerate(table[IMPRESSIONS]):
        if shown:
            mean, radius = table[MEAN, a], ucb1_radius(shown, round_, exploration)
            table[LOWER, a], table[ESTIMATE, a] = mean - radius, mean
            table[UPPER, a] = table[INDEX, a] = mean + radius


@kernel
def _kl_ucb(
    table: Floats,
    arms: Table,
    experiment: Record,
    shard: Record,
    slots: Slots,
    playing: Slots,
    count: int,
) -> None:
    """`playing` are the places of the tried arms among the `count` active ones."""
    ripe, come = ripeness(experiment, shard, clicks_known_ms(experiment, shard))
    earned, shown, ripened, unweighted, seasonal = _exposures(arms, experiment, slots, ripe)
    noise = _noise(table, arms, experiment, slots)
    all_shown, all_ripened = total(shown), max(total(ripened), 1.0)
    clicks = total(table[CLICKS]) * min(all_shown / max(total(table[IMPRESSIONS]), 1.0), 1.0)
    pooled, per_click = tamed(total(earned) / all_ripened), all_ripened / max(clicks, 1.0)
    prior, caution = PRIOR_CLICKS * per_click, caution_after(clicks)

    in_play = 0.0
    for a in playing:
        in_play += shown[a]
    means, enough = np.zeros(len(slots)), ample(in_play + 1, count)
    for a, slot in enumerate(slots):
        if table[IMPRESSIONS, a]:
            # A young impression is not yet a miss: credit it with the rate of the ripe ones.
            rate = table[ESTIMATE, a] = (earned[a] + prior * pooled) / (ripened[a] + prior)
            means[a] = tamed((earned[a] + max(shown[a] - ripened[a], 0.0) * rate) / shown[a])
            means[a] = means[a] if noise[1] else min(means[a], noise[0])
            table[INDEX, a] = kl_index(means[a], shown[a], enough, caution, noise)
            bounds = interval(arms[slot], earned[a], unweighted[a], come, count, noise)
            table[LOWER, a], table[UPPER, a] = bounds

    # An arm whose clicks are still on their way is held to an even share.
    own_means, own_shown, caps = (
        np.zeros(len(playing)),
        np.zeros(len(playing)),
        np.ones(len(playing)),
    )
    for i, a in enumerate(playing):
        own_means[i], own_shown[i] = means[a], shown[a]
        lag = ripened[a] / shown[a] * all_shown / all_ripened
        caps[i] = min(max(HEADROOM * lag, 1.000001 / len(playing)), 1.0)
    horizon = max((SEASONAL_HORIZON if seasonal else HORIZON) * in_play, HORIZON_CLICKS * per_click)
    shares = play_forward(own_means, own_shown, caps, horizon, caution, noise)
    serve_side_by_side(shares, own_means, own_shown, caps, per_click, noise)
    for i, a in enumerate(playing):
        table[WEIGHT, a] = shares[i]


@kernel
def _exposures(
    arms: Table, experiment: Record, slots: Slots, ripe: Floats
) -> tuple[Floats, Floats, Floats, Floats, bool]:
    """By arm, as far as remembered: reward, impressions and ripe impressions.

    Impressions count for what their season was worth. Then come the ripe ones without that, and
    whether a season shows.
    """
    kept, worth, seasonal = remembered(experiment, len(ripe) - 1), np.ones(len(ripe)), False
    if not experiment["signed"]:
        fitted, evidence = fit(arms, slots, ripe, kept, experiment["swing"])
        if evidence[-1] >= SHOWN:
            worth, seasonal = fitted, True
    count = len(slots)
    earned, shown, ripened, plain = (
        np.zeros(count),
        np.zeros(count),
        np.zeros(count),
        np.zeros(count),
    )
    for a, slot in enumerate(slots):
        arm = arms[slot]
        if seasonal:
            shown[a] = arm["past_swing"] * kept[PAST]
            ripened[a] = shown[a] * ripe[PAST]
        for period in range(len(ripe)):
            impressions = arm["shown"][period] * kept[period]
            earned[a] += arm["earned"][period] * kept[period]
            shown[a] += impressions * worth[period]
            ripened[a] += impressions * worth[period] * ripe[period]
            plain[a] += impressions * ripe[period]
        shown[a], ripened[a] = max(shown[a], 1e-9), max(ripened[a], 0.0)
    return earned, shown, ripened, plain, seasonal


@kernel
def _noise(table: Floats, arms: Table, experiment: Record, slots: Slots) -> Noise:
    squares = np.zeros(len(slots))
    for a, slot in enumerate(slots):
        squares[a] = arms[slot]["squares"]
    graded, signed = experiment["graded"] > 0, experiment["signed"] > 0
    return pooled_noise(table[IMPRESSIONS], table[REWARD], squares, graded, signed)


@kernel
def _highest_active(values: Floats, active: NDArray[np.bool_], seed: int) -> int:
    allowed = values.copy()
    for a in range(len(values)):
        allowed[a] = values[a] if active[a] else -math.inf
    return highest(allowed, seed)
