"""Running a policy along a log, a batch of rows to each decision.

The policy learns from a row with the chance of its importance, so it sees each arm as often as it
asks to, or as often as the log has it if that is less. This is the rejection sampling of Dudík,
Erhan, Langford and Li (2012). A batch's weights depend only on earlier rows, so nothing is judged
on what it has learnt from.

Live, it would have had more rows of the arms that it favours, and so would have learnt sooner. To
see how much that matters, it is run once more at full pace, on rewards drawn from each arm's rows.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from consumer import Engine
from producer_sim.tables.log import Log
from producer_sim.world import Floats, Integers

LEAST_BATCH = 50  # rows
BATCH_GROWTH = 0.02  # of the rows so far: ten million rows take some 470 decisions

_EXPERIMENT = "backtest"


@dataclass(frozen=True)
class Play:
    importances: Floats  # of each row
    rows: int  # that the policy learnt from
    ends: Integers  # of the batches
    weights: Floats  # a row for each batch, and a column for each arm

    @property
    def selections(self) -> Floats:
        """The impressions that the policy would have given each arm."""
        return np.diff(self.ends, prepend=0) @ self.weights


def play(log: Log, probabilities: Floats, policy: str, seed: int) -> Play:
    learner, random = _Learner(log, policy), np.random.default_rng(seed)
    importances, rows, ends, weights = np.empty(len(log.shown)), 0, [], []
    for batch in _batches(len(log.shown)):
        ends.append(batch[-1] + 1)
        weights.append(learner.weights())
        importances[batch] = weights[-1][log.shown[batch]] / probabilities[batch]
        seen = batch[random.random(len(batch)) < importances[batch]]
        learner.learn(seen, log.shown[seen], log.rewards[seen])
        rows += len(seen)
    return Play(importances, rows, np.array(ends), np.array(weights))


def live_advantage(log: Log, played: Play, policy: str, seed: int) -> float:
    """How much more an impression earns when the policy learns from all of its own traffic."""
    if policy == "even":
        return 0.0
    learner, random = _Learner(log, policy), np.random.default_rng([seed, 1])
    counts = np.bincount(log.shown)
    by_arm, starts = log.rewards[np.argsort(log.shown, kind="stable")], np.cumsum(counts) - counts
    selections = np.zeros(len(counts))
    for batch in _batches(len(log.shown)):
        weights = learner.weights()
        selections += len(batch) * weights
        shown = random.choice(len(counts), len(batch), p=weights)
        learner.learn(batch, shown, by_arm[starts[shown] + random.integers(counts[shown])])
    means = np.bincount(log.shown, log.rewards) / counts
    return float((selections - played.selections) @ means / len(log.shown))


def _batches(rows: int) -> Iterator[Integers]:
    start = 0
    while start < rows:
        stop = min(rows, start + max(LEAST_BATCH, int(BATCH_GROWTH * start)))
        yield np.arange(start, stop)
        start = stop


class _Learner:
    """One of the worker's policies, with arms named by their numbers, or else an even split."""

    def __init__(self, log: Log, policy: str) -> None:
        self._times_ms, self._count = log.times_ms, len(log.arms)
        self._engine = None if policy == "even" else Engine()
        if self._engine:
            self._engine.declare(_EXPERIMENT, np.arange(self._count), policy=policy)

    def weights(self) -> Floats:
        weights = np.full(self._count, 1 / self._count)
        if self._engine:
            for arm in self._engine.decide(_EXPERIMENT).arms:
                weights[int(arm.arm)] = arm.weight
        return weights

    def learn(self, rows: Integers, shown: Integers, rewards: Floats) -> None:
        if self._engine:
            times_ms = rows if self._times_ms is None else self._times_ms[rows]
            paid = rewards != 0
            self._engine.impressions(_EXPERIMENT, shown, times_ms=times_ms)
            self._engine.clicks(
                _EXPERIMENT, arms=shown[paid], rewards=rewards[paid], times_ms=times_ms[paid]
            )
