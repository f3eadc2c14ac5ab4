"""The policies one round at a time, when each reward is known before the next choice.

There are no times here, so rates are taken to be steady and only totals are kept. The scale, the
prior and the indexes are the worker's.
"""

import math

import numpy as np

from consumer.core.native.jit import kernel
from consumer.core.stats import tuning
from consumer.core.stats.caps import LARGEST_CAP, clip
from consumer.core.stats.history import total
from consumer.core.stats.indexes import FIRST, highest, kl_indexes, ucb1_radius
from consumer.core.stats.noise import poisson_scale
from consumer.core.stats.prior import add_prior
from consumer.core.stats.records import Floats, Integers

POLICIES = ("kl-ucb", "ucb1")  # compiled code knows a policy by its place here
UCB1 = POLICIES.index("ucb1")

# The rows of a table of totals, which has a column for each arm.
PULLS, REWARD, SQUARES, LOSSES = range(4)


def new_totals(arm_count: int) -> Floats:
    return np.zeros((LOSSES + 1, arm_count))


@kernel
def choose(totals: Floats, policy: int, exploration: float, seed: int) -> int:
    """The arm to pull next."""
    pulls, count = totals[PULLS], totals.shape[1]
    all_pulls, indexes = total(pulls, 0, count), np.zeros(count)
    if policy == UCB1:
        for a in range(count):
            radius = ucb1_radius(pulls[a], all_pulls + 1, exploration)
            indexes[a] = totals[REWARD, a] / pulls[a] + radius
    else:
        losses, squares = total(totals[LOSSES], 0, count), totals[SQUARES]
        offset, dispersion, inflation = poisson_scale(pulls, totals[REWARD], squares, losses)
        clicks, exposure = np.zeros(count), np.zeros(count)
        for a in range(count):
            clicks[a] = (totals[REWARD, a] + offset * pulls[a]) / dispersion / inflation[a]
            exposure[a] = pulls[a] / inflation[a]
        rates = add_prior(clicks, exposure, 0.0, tuning.USUAL_SPREAD**2)
        indexes = kl_indexes(rates, exposure, all_pulls)
    for a in range(count):
        indexes[a] = indexes[a] if pulls[a] else math.inf
    return highest(indexes, FIRST if seed == FIRST else seed + int(all_pulls) + 1)


@kernel
def record(totals: Floats, arm: int, reward: float) -> None:
    reward = clip(reward, LARGEST_CAP)
    totals[PULLS, arm] += 1
    totals[REWARD, arm] += reward
    totals[SQUARES, arm] += reward * reward
    totals[LOSSES, arm] -= min(reward, 0.0)


@kernel
def play(
    totals: Floats, policy: int, exploration: float, seed: int, rewards: Floats, chosen: Integers
) -> None:
    for round_ in range(len(rewards)):
        arm = chosen[round_] = choose(totals, policy, exploration, seed)
        record(totals, arm, rewards[round_, arm])
