"""The policies one round at a time, when each reward is known before the next choice."""

import math

import numpy as np

from consumer.core.native.jit import kernel
from consumer.core.stats.index import FIRST, ample, caution_after, highest, kl_index, ucb1_radius
from consumer.core.stats.noise import pooled_noise, tamed
from consumer.core.stats.records import Floats, Slots
from consumer.core.stats.weights import total

# The rows of a table of totals, which has a column for each arm. A click is a reward other than 0.
PULLS, REWARD, SQUARES, CLICKS, GRADED, SIGNED, INDEX = range(7)


def new_totals(arm_count: int) -> Floats:
    return np.zeros((INDEX + 1, arm_count))


@kernel
def choose(totals: Floats, plain: bool, exploration: float, seed: int) -> int:
    """The arm to pull next. `plain` means `ucb1`."""
    pulls, indexes = totals[PULLS], totals[INDEX]
    round_, noise, caution = 1 + total(pulls), (1.0, 0.0), 0.0
    if not plain:
        graded, signed = total(totals[GRADED]) > 0, total(totals[SIGNED]) > 0
        noise = pooled_noise(pulls, totals[REWARD], totals[SQUARES], graded, signed)
        caution = caution_after(total(totals[CLICKS]))
    for a, shown in enumerate(pulls):
        mean = totals[REWARD, a] / shown
        if not shown:
            indexes[a] = math.inf
        elif plain:
            indexes[a] = mean + ucb1_radius(shown, round_, exploration)
        else:
            indexes[a] = kl_index(mean, shown, ample(round_, len(pulls)), caution, noise)
    return highest(indexes, FIRST if seed == FIRST else seed + int(round_))


@kernel
def record(totals: Floats, arm: int, reward: float) -> None:
    reward = tamed(reward)
    totals[PULLS, arm] += 1
    totals[REWARD, arm] += reward
    totals[SQUARES, arm] += reward * reward
    totals[CLICKS, arm] += reward != 0
    totals[GRADED, arm] += reward != 0 and reward != 1
    totals[SIGNED, arm] += reward < 0


@kernel
def play(
    totals: Floats, plain: bool, exploration: float, seed: int, rewards: Floats, chosen: Slots
) -> None:
    for round_ in range(len(rewards)):
        arm = chosen[round_] = choose(totals, plain, exploration, seed)
        record(totals, arm, rewards[round_, arm])
