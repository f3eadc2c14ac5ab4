"""Finds the learnt arms that are no longer being shown.

A withdrawn ad keeps its weight, since no impression ever lowers its bound. So an arm is retired
when it has been silent for the timeout, though its weight called for impressions. Its next
impression brings it back.

Weights come from the policy, on which the fold must not depend. So the shard's owner keeps these
accounts for itself, and changes the shard only by a `Retire` record. A new owner starts afresh.
"""

from dataclasses import dataclass

import numpy as np

from consumer.core.decision import served_shares
from consumer.core.records import Retire
from consumer.core.roster import Experiment
from consumer.core.shard import Shard

OWED_TO_RETIRE = 50
_REVIEWS_PER_TIMEOUT = 8
_REVIEWS_AT_ONCE = 50  # each costs a decision


@dataclass
class _Account:
    """A silent arm, as it stood at its last impression or review."""

    time_ms: int
    impressions: int  # its experiment's
    weight: float = 0.0
    owed: float = 0.0  # the impressions that its weight has called for since it was last shown


@dataclass
class _Review:
    time_ms: int
    accounts: dict[tuple[str, int], _Account]  # by arm, and the `seen_at` of its last impression


class Retirement:
    def __init__(self) -> None:
        self._reviews: dict[int, _Review] = {}  # the last of each experiment, by serial

    def review(self, shard: Shard, now_ms: int) -> list[Retire]:
        """`now_ms` is a time that impressions have surely reached."""
        due_ms = now_ms - shard.rules.arm_timeout_ms // _REVIEWS_PER_TIMEOUT
        silent = _with_arms_passed_over(shard, due_ms)
        self._reviews = {e.serial: self._reviews.get(e.serial) or _Review(0, {}) for e in silent}
        silent.sort(key=lambda experiment: self._reviews[experiment.serial].time_ms)
        return [
            retirement
            for experiment in silent[:_REVIEWS_AT_ONCE]
            if self._reviews[experiment.serial].time_ms <= due_ms
            for retirement in self._review(shard, experiment, now_ms)
        ]

    def _review(self, shard: Shard, experiment: Experiment, now_ms: int) -> list[Retire]:
        timeout_ms, earlier = shard.rules.arm_timeout_ms, self._reviews[experiment.serial].accounts
        review = self._reviews[experiment.serial] = _Review(now_ms, {})
        impressions = int(shard.activity.experiments["impressions"][experiment.number])
        decision = shard.decide(experiment.name, "", 0, 0)
        if decision is None or decision.ended:
            return []
        retirements = []
        for arm, share in zip(decision.arms, served_shares(decision), strict=True):
            weight = min(arm.weight, share)  # a client may serve by segment, or may not
            _, last_ms, seen_at, in_play = shard.activity.arms[experiment.slots[arm.arm]].item()
            before = earlier.get((arm.arm, seen_at)) or _Account(last_ms, seen_at)
            # A weight that rose a moment ago called for nothing. In a backlog a whole timeout can
            # pass between reviews, and then the present weight is all there is to go by.
            in_one_leap = now_ms - before.time_ms >= timeout_ms
            steady_weight = weight if in_one_leap else min(weight, before.weight)
            owed = before.owed + steady_weight * (impressions - before.impressions)
            review.accounts[arm.arm, seen_at] = _Account(now_ms, impressions, weight, owed)
            if in_play and owed >= OWED_TO_RETIRE and now_ms - last_ms >= timeout_ms:
                retirements.append(Retire(experiment.name, arm.arm, seen_at))
        return retirements


def _with_arms_passed_over(shard: Shard, since_ms: int) -> list[Experiment]:
    """The learnt experiments that have gone on while an arm in play has not been shown."""
    arms = shard.activity.arms
    arms = arms[arms["in_play"] & (arms["last_ms"] <= since_ms)]
    experiments = shard.activity.experiments[arms["experiment"]]
    passed_over = experiments["learnt"] & (
        experiments["impressions"] >= arms["seen_at"] + OWED_TO_RETIRE
    )
    numbers = np.unique(arms["experiment"][passed_over]).tolist()
    return [shard.roster.by_number[number] for number in numbers]
