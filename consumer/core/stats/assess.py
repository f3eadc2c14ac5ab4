"""The compiled path from an experiment's counts to a table of results, with a column an arm."""

import math

import numpy as np

from consumer.core.native import Table
from consumer.core.native.jit import kernel
from consumer.core.stats import tuning
from consumer.core.stats.allocate import is_silent
from consumer.core.stats.delay import may_catch_up
from consumer.core.stats.estimate import estimate, estimate_recent
from consumer.core.stats.history import read_history, replace_counts
from consumer.core.stats.records import NOBODY, Flags, Floats, Integers
from consumer.core.stats.report import beats_all, bounds, gain, rate_ratio

# The table's rows. A policy fills in INDEX and WEIGHT.
IMPRESSIONS, CLICKS, REWARD, MEAN, LOWER, UPPER, INDEX, WEIGHT = range(8)
GAIN, GAIN_LOWER, GAIN_UPPER = range(8, 11)
# On the scale of `noise`, with what takes that back to rewards.
RATE, EFFECTIVE_IMPRESSIONS, RECENT_RATE, RECENT_IMPRESSIONS = range(11, 15)
DISPERSION, OFFSET, UNREST = range(15, 18)
STEADY_SINCE, COMPARABLE_SINCE, HAS_SEASON = range(18, 21)  # see `Estimates`
ROWS = 21


@kernel
def assess(
    arms: Table,
    experiments: Table,
    shared_table: Table,
    number: int,
    slots: Integers,
    active: Flags,
    control: int,
    adjusted: Floats,
) -> tuple[Floats, int, bool, int, int, float]:
    """Estimate and report. `control` and the winner are places among `slots`, or NOBODY.

    `adjusted` is empty, or has tables of clicks and exposure to use in place of the history's.

    Gives the table, the winner, whether clicks have stopped, the counts of evicted impressions and
    of capped rewards, and the design effect.
    """
    experiment, shared = experiments[number], shared_table[0]
    if not experiment["periods"]:
        table = np.zeros((ROWS, len(slots)))
        for a in range(len(slots)):
            table[GAIN, a] = table[GAIN_LOWER, a] = math.nan
        return table, NOBODY, False, 0, 0, 1.0
    history = read_history(arms, experiment, shared, slots)
    if len(adjusted):
        replace_counts(history, adjusted[0], adjusted[1])
    table = np.zeros((ROWS, len(slots)))
    estimates, noise = estimate(history, shared), history.noise
    recent_rates, recent_impressions = estimate_recent(history, shared, estimates.comparable_since)

    rivals, evicted, leader = 0, 0, NOBODY
    for a in range(len(slots)):
        rivals += active[a]
    for a, slot in enumerate(slots):
        arm = arms[slot]
        evicted += arm["evicted"]
        table[IMPRESSIONS, a], table[CLICKS, a] = arm["impressions"], arm["clicks"]
        table[REWARD, a], table[MEAN, a] = arm["reward"], arm["reward"] / arm["impressions"]
        table[LOWER, a], table[UPPER, a] = bounds(history, estimates, a, max(rivals, 1))
        table[RATE, a] = estimates.rate[a]
        pending = tuning.PENDING_WORTH * history.pending[a] / noise.inflation[a]
        table[EFFECTIVE_IMPRESSIONS, a] = estimates.impressions[a] + pending
        table[RECENT_RATE, a] = recent_rates[a]
        table[RECENT_IMPRESSIONS, a] = recent_impressions[a] + pending
        table[DISPERSION, a], table[OFFSET, a] = noise.dispersion, noise.offset
        table[UNREST, a] = estimates.unrest
        table[HAS_SEASON, a] = estimates.highest_level > estimates.lowest_level
        table[STEADY_SINCE, a] = estimates.steady_since[a]
        table[COMPARABLE_SINCE, a] = estimates.comparable_since[a]
        if active[a] and (leader == NOBODY or estimates.rate[a] > estimates.rate[leader]):
            leader = a

    if control != NOBODY:
        mean = estimates.rate[control] * noise.dispersion - noise.offset
        baseline = mean, table[LOWER, control], table[UPPER, control]
        for a in range(len(slots)):
            ratio = rate_ratio(history, estimates, a, control, rivals)
            gains = gain(ratio, noise.offset, baseline)
            table[GAIN, a], table[GAIN_LOWER, a], table[GAIN_UPPER, a] = gains

    # Evicting costs the arms with slow clicks most. Faded counts would give luck endless tries.
    fair = not evicted and experiment["half_life_ms"] == math.inf
    won = fair and beats_all(history, estimates, leader, active, rivals)
    winner = leader if won else NOBODY
    winner = wait_for_slow_arms(table, arms, experiments, number, slots, active, control, winner)
    silent, capped = is_silent(experiment), experiment["capped"]
    return table, winner, silent, evicted, capped, noise.design_effect


@kernel
def wait_for_slow_arms(
    table: Floats,
    arms: Table,
    experiments: Table,
    number: int,
    slots: Integers,
    active: Flags,
    control: int,
    winner: int,
) -> int:
    """Opens the gains that clicks still to come could move, and gives the winner if it stands."""
    experiment = experiments[number]
    for a, slot in enumerate(slots):
        if control != NOBODY and a != control:
            if may_catch_up(arms[slot], arms[slots[control]], experiment):
                table[GAIN_UPPER, a] = math.inf
            if may_catch_up(arms[slots[control]], arms[slot], experiment):
                table[GAIN_LOWER, a] = min(table[GAIN_LOWER, a], -1.0)
        is_rival = winner != NOBODY and a != winner and active[a]
        if is_rival and may_catch_up(arms[slot], arms[slots[winner]], experiment):
            winner = NOBODY
    return winner
