"""From an experiment's tally to its decision. Deciding changes nothing."""

import zlib
from collections.abc import Sequence
from itertools import compress
from math import isfinite
from typing import NamedTuple

import numpy as np

from consumer.core.decision import ArmDecision, Decision, Gain
from consumer.core.experiment import Config
from consumer.core.stats.assess import (
    CLICKS,
    GAIN,
    GAIN_UPPER,
    IMPRESSIONS,
    INDEX,
    MEAN,
    REWARD,
    WEIGHT,
    assess,
)
from consumer.core.stats.lift import lift
from consumer.core.stats.policies import POLICIES
from consumer.core.stats.records import NOBODY, Flags, Floats, Integers
from consumer.core.stats.tally import Tally

_UNADJUSTED = np.zeros((0, 0, 0))


class Assessment(NamedTuple):
    """What is known of an experiment before any policy has a say. See `assess`."""

    table: Floats
    winner: int
    silent: bool
    evicted: int
    capped: int
    design_effect: float


def assessment(
    tally: Tally, experiment: int, slots: Integers, active: Flags, control: int
) -> Assessment:
    """`control` is a place among `slots`, or NOBODY."""
    tables = tally.arms, tally.experiments, tally.shared
    return Assessment(*assess(*tables, experiment, slots, active, control, _UNADJUSTED))


def arm_decisions(table: Floats, arms: Sequence[str], control: int) -> tuple[ArmDecision, ...]:
    """The table's columns. Until a policy has filled them in, index and weight are 0."""
    rows = table[: GAIN_UPPER + 1].tolist()
    if 0 in rows[IMPRESSIONS]:
        for row in rows[MEAN : INDEX + 1]:
            row[:] = (v if n else None for v, n in zip(row, rows[IMPRESSIONS], strict=True))
    columns = [map(int, rows[IMPRESSIONS]), map(int, rows[CLICKS]), *rows[REWARD : WEIGHT + 1]]
    if control != NOBODY:
        columns.append(gains := list(map(_gain, *rows[GAIN:], strict=True)))
        gains[control] = None
    return tuple(map(ArmDecision, arms, *columns, strict=True))


def decide(
    tally: Tally,
    experiment: int,
    config: Config,
    *,
    name: str,
    arms: Sequence[str],
    slots: Integers,
    active: Flags,
    epoch: str,
    version: int,
    time_ms: int,
    known: Assessment | None = None,
) -> Decision:
    """`arms` are in name order, and at least one is active. The others get no weight.

    `known` takes the place of the tally's own assessment.
    """
    control = arms.index(config.control) if config.control in arms else NOBODY
    known = known or assessment(tally, experiment, slots, active, control)
    best, leader = POLICIES[config.policy](
        known.table,
        active,
        known.silent,
        float(config.exploration),
        float(config.min_weight),
        zlib.crc32(name.encode()) << 24,
    )
    holdout, measured_lift = config.holdout or None, None
    if holdout:
        served, held_out = tally.experiments[experiment]["groups"].tolist()
        measured_lift = lift(served, held_out, known.design_effect)
    dropped = {"evicted": known.evicted, "capped": known.capped}
    return Decision(
        name,
        epoch,
        version,
        time_ms,
        config.policy,
        best_arm=arms[best],
        leader=None if leader == NOBODY else arms[leader],
        winner=arms[leader] if NOBODY != leader == known.winner else None,
        arms=arm_decisions(known.table, arms, control),
        holdout=holdout,
        lift=measured_lift,
        holdout_arms=tuple(compress(arms, active)) if holdout and not active.all() else None,
        control=None if control == NOBODY else config.control,
        dropped={reason: count for reason, count in dropped.items() if count} or None,
    )


def _gain(estimate: float, lower: float, upper: float) -> Gain | None:
    if isfinite(estimate + lower + upper):
        return Gain(estimate, lower, upper)
    if not isfinite(estimate) and not (isfinite(lower) and lower > -1):
        return None
    return Gain(*(value if isfinite(value) else None for value in (estimate, lower, upper)))
