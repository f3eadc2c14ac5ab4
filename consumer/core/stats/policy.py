"""From an experiment's tally to its decision. Deciding changes nothing."""

import zlib
from collections.abc import Sequence
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from consumer.core.decision import ArmDecision, Decision
from consumer.core.experiment import Config
from consumer.core.stats.assess import CLICKS, IMPRESSIONS, INDEX, MEAN, REWARD, WEIGHT, assess
from consumer.core.stats.lift import lift
from consumer.core.stats.records import NOBODY, Slots
from consumer.core.stats.tally import Tally


def decide(
    tally: Tally,
    experiment: int,
    config: Config,
    *,
    name: str,
    arms: Sequence[str],
    slots: Slots,
    active: NDArray[np.bool_],
    epoch: str,
    version: int,
    time_ms: int,
) -> Decision:
    """`arms` are in name order, and at least one is active. The others get no weight."""
    table, best, leader, won = assess(
        tally.arms,
        tally.experiments,
        tally.shard,
        experiment,
        slots,
        active,
        config.policy == "ucb1",
        float(config.exploration),
        float(config.min_weight),
        zlib.crc32(name.encode()) << 24,
    )
    rows = table.tolist()
    if 0 in rows[IMPRESSIONS]:
        for row in rows[MEAN : INDEX + 1]:
            row[:] = (v if n else None for v, n in zip(row, rows[IMPRESSIONS], strict=True))
    counts = map(int, rows[IMPRESSIONS]), map(int, rows[CLICKS])
    holdout = config.holdout or None
    return Decision(
        name,
        epoch,
        version,
        time_ms,
        config.policy,
        best_arm=arms[best],
        leader=None if leader == NOBODY else arms[leader],
        winner=arms[leader] if won else None,
        arms=tuple(map(ArmDecision, arms, *counts, *rows[REWARD : WEIGHT + 1])),
        holdout=holdout,
        lift=lift(*tally.experiments[experiment]["groups"].tolist()) if holdout else None,
        holdout_arms=tuple(compress(arms, active)) if holdout and not active.all() else None,
    )
