"""Swings in the rate that all arms share.

Pooled means flatter an arm that happened to be served in good times. So reward is fitted as
arm × period, and an impression then counts for as much as its period was worth.
"""

import math

import numpy as np

from consumer.core.native import Table
from consumer.core.native.jit import kernel
from consumer.core.stats.noise import reward_unit
from consumer.core.stats.records import PAST, Floats, Slots

NEAR_CLICKS = 15.0  # periods this many clicks apart still say much about each other
DOUBT_CLICKS = 0.5  # imagined at the ordinary rate, for periods that have none
SHOWN = 1.0  # the log evidence at which a season is believed
ROUNDS = 5


@kernel
def fit(
    arms: Table, slots: Slots, ripe: Floats, kept: Floats, swing: float
) -> tuple[Floats, Floats]:
    """Each period's worth, and the log evidence up to each that there is a season at all.

    `kept` is how much of a period is remembered, and `swing` the evidence of the past.
    """
    periods, unit = len(ripe), _unit(arms, slots)
    worth, evidence = np.ones(periods), np.full(periods, swing)
    got, due, near = np.zeros(periods), np.zeros(periods), np.zeros(periods)
    for slot in slots:
        for period in range(1, periods):
            got[period] += arms[slot]["earned"][period] / unit

    _expect(arms, slots, ripe, kept, worth, 0.0, unit, due)
    surplus = expected = 0.0
    for period in range(1, periods):
        # Bet that a period departs from the pooled rates as those before it did.
        bet = max(surplus / (expected + DOUBT_CLICKS), -0.99)
        gain = got[period] * math.log1p(bet) - due[period] * bet
        evidence[period] = max(evidence[period - 1] + gain, 0.0)
        near[period] = math.exp(-due[period] / NEAR_CLICKS)
        surplus = surplus * near[period] + got[period] - due[period]
        expected = expected * near[period] + due[period]

    for _ in range(ROUNDS):
        _expect(arms, slots, ripe, kept, worth, 1.0, unit, due)
        local_got, local_due = _smooth(got, near), _smooth(due, near)
        for period in range(1, periods):
            worth[period] = (local_got[period] + DOUBT_CLICKS) / (local_due[period] + DOUBT_CLICKS)
    return worth, evidence


@kernel
def _unit(arms: Table, slots: Slots) -> float:
    reward = squares = 0.0
    for slot in slots:
        reward += arms[slot]["reward"]
        squares += arms[slot]["squares"]
    return reward_unit(reward, squares)


@kernel
def _expect(
    arms: Table,
    slots: Slots,
    ripe: Floats,
    kept: Floats,
    worth: Floats,
    seasonal: float,
    unit: float,
    due: Floats,
) -> None:
    """Fill `due` with the clicks that the arms' rates would have brought to ordinary periods."""
    due.fill(0.0)
    for slot in slots:
        arm = arms[slot]
        earned, exposure = 0.0, seasonal * arm["past_swing"] * ripe[PAST] * kept[PAST]
        for period in range(len(ripe)):
            earned += arm["earned"][period] * kept[period]
            exposure += arm["shown"][period] * kept[period] * ripe[period] * worth[period]
        rate = earned / unit / max(exposure, 1.0)
        for period in range(1, len(ripe)):
            due[period] += rate * arm["shown"][period] * ripe[period]


@kernel
def _smooth(values: Floats, near: Floats) -> Floats:
    """Each period's value, plus its neighbours' as far as they are near."""
    sums = np.zeros(len(values))
    earlier = later = 0.0
    for period in range(1, len(values)):
        earlier = earlier * near[period] + values[period]
        sums[period] += earlier
        mirror = len(values) - period
        sums[mirror] += later * near[mirror]
        later = later * near[mirror] + values[mirror]
    return sums
