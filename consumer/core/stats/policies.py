"""The policies. Each takes the table that `assess` made, and says which arms to serve."""

import math
from typing import Protocol

import numpy as np

from consumer.core.native.jit import kernel
from consumer.core.stats.allocate import allocate
from consumer.core.stats.assess import (
    DISPERSION,
    EFFECTIVE_IMPRESSIONS,
    IMPRESSIONS,
    INDEX,
    LOWER,
    MEAN,
    OFFSET,
    RATE,
    RECENT_IMPRESSIONS,
    RECENT_RATE,
    UNREST,
    UPPER,
    WEIGHT,
)
from consumer.core.stats.history import total
from consumer.core.stats.indexes import highest, kl_indexes, ucb1_radius
from consumer.core.stats.records import NOBODY, Flags, Floats


class Policy(Protocol):
    def __call__(
        self,
        table: Floats,
        active: Flags,
        silent: bool,
        exploration: float,
        min_weight: float,
        seed: int,
    ) -> tuple[int, int]:
        """Fill in INDEX and WEIGHT. Gives the places of the best arm and of the leader."""


@kernel
def kl_ucb(
    table: Floats, active: Flags, silent: bool, exploration: float, min_weight: float, seed: int
) -> tuple[int, int]:
    places, tried, in_play = np.zeros(len(active), np.int64), 0, 0.0
    for a in range(len(active)):
        table[INDEX, a] = table[RATE, a] * table[DISPERSION, a] - table[OFFSET, a]
        table[WEIGHT, a] = 1.0  # an untried arm gets an even share
        if active[a] and table[IMPRESSIONS, a]:
            places[tried] = a
            in_play += table[IMPRESSIONS, a]
            tried += 1
    if tried:
        own = np.zeros((len(table), tried))
        for row in range(RATE, RECENT_IMPRESSIONS + 1):
            for i in range(tried):
                own[row, i] = table[row, places[i]]
        rates, impressions = own[RATE], own[EFFECTIVE_IMPRESSIONS]
        recent = own[RECENT_RATE], own[RECENT_IMPRESSIONS]
        indexes = kl_indexes(rates, impressions, in_play)
        shares = allocate(rates, impressions, *recent, table[UNREST, 0], silent)
        for i in range(tried):
            a = places[i]
            table[INDEX, a] = indexes[i] * table[DISPERSION, a] - table[OFFSET, a]
            table[WEIGHT, a] = shares[i] * tried
    seed += int(total(table[IMPRESSIONS], 0, len(active))) + 1
    _keep_floor(table[WEIGHT], active, min_weight)
    return _best(table, active, seed), _leader(table, table[RATE], active, seed)


@kernel
def ucb1(
    table: Floats, active: Flags, silent: bool, exploration: float, min_weight: float, seed: int
) -> tuple[int, int]:
    round_ = 1 + total(table[IMPRESSIONS], 0, len(active))
    for a in range(len(active)):
        radius = ucb1_radius(table[IMPRESSIONS, a], round_, exploration)
        table[LOWER, a] = table[MEAN, a] - radius
        table[UPPER, a] = table[INDEX, a] = table[MEAN, a] + radius
    seed += int(round_)
    best = _best(table, active, seed)
    for a in range(len(active)):
        table[WEIGHT, a] = a == best or not table[IMPRESSIONS, a]
    _keep_floor(table[WEIGHT], active, min_weight)
    return best, _leader(table, table[MEAN], active, seed)


POLICIES: dict[str, Policy] = {"kl-ucb": kl_ucb, "ucb1": ucb1}


@kernel
def _best(table: Floats, active: Flags, seed: int) -> int:
    """The arm in play with the highest index. An untried one comes first."""
    indexes = np.zeros(len(active))
    for a in range(len(active)):
        index = table[INDEX, a] if table[IMPRESSIONS, a] else math.inf
        indexes[a] = index if active[a] else -math.inf
    return highest(indexes, seed)


@kernel
def _leader(table: Floats, rates: Floats, active: Flags, seed: int) -> int:
    """The tried arm in play with the highest rate, or NOBODY."""
    allowed = np.zeros(len(active))
    for a in range(len(active)):
        allowed[a] = rates[a] if active[a] and table[IMPRESSIONS, a] else -math.inf
    leader = highest(allowed, seed)
    return leader if allowed[leader] > -math.inf else NOBODY


@kernel
def _keep_floor(weights: Floats, active: Flags, min_weight: float) -> None:
    """Give each arm in play `min_weight`, and share out the rest in proportion to `weights`."""
    count = all_weights = 0.0
    for a in range(len(active)):
        count += active[a]
        all_weights += active[a] * weights[a]
    floor = min(min_weight, 1 / count)
    for a in range(len(active)):
        share = floor + max(1 - floor * count, 0.0) * weights[a] / all_weights
        weights[a] = share if active[a] else 0.0
