"""Each policy's estimate on one log, or the reason why it has none."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from consumer import InputError
from producer_sim.backtest.estimate import Estimate, estimate
from producer_sim.backtest.play import Play, live_advantage, play
from producer_sim.backtest.support import logged_probabilities, require_support
from producer_sim.tables.log import Log


@dataclass(frozen=True)
class Backtest:
    logged_mean: float
    plays: dict[str, Play] = field(default_factory=dict)
    estimates: dict[str, Estimate] = field(default_factory=dict)
    refused: dict[str, str] = field(default_factory=dict)


def backtest(log: Log, policies: Iterable[str], seed: int) -> Backtest:
    probabilities = logged_probabilities(log)
    result = Backtest(float(log.rewards.mean()))
    extremes = log.rewards.min(), log.rewards.max()
    for policy in policies:
        played = result.plays[policy] = play(log, probabilities, policy, seed)
        try:
            require_support(log, played)
        except InputError as error:
            result.refused[policy] = str(error)
        else:
            mean, lower, upper = estimate(log.rewards, played.importances, log.units)
            # That second run reuses rows, so it may widen the interval but not move the mean.
            advantage = live_advantage(log, played, policy, seed)
            bounds = lower + min(advantage, 0), upper + max(advantage, 0)
            possible = (float(bound) for bound in np.clip(bounds, *extremes))
            result.estimates[policy] = Estimate(mean, *possible)
    return result
