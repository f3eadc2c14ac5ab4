"""When experiments and arms were last seen, and which learnt arms are still in play.

A withdrawn ad keeps its weight, since no impression ever lowers its bound. So a learnt arm is
retired when it has been silent for the timeout though its weight called for impressions. Its next
impression brings it back.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from consumer.core.events import CLICK, Table
from consumer.core.growth import grown
from consumer.core.jit import kernel
from consumer.core.roster import Experiment

OWED_TO_RETIRE = 50
_REVIEWS_PER_TIMEOUT = 8
_REVIEWS_AT_ONCE = 50  # each costs a decision

EXPERIMENT = np.dtype([("impressions", "i8"), ("last_ms", "i8"), ("declared", "?")], align=True)
ARM = np.dtype(
    [
        ("experiment", "i8"),
        ("last_ms", "i8"),
        # At the arm's last impression or review:
        ("marked_ms", "i8"),
        ("marked_impressions", "i8"),  # its experiment's
        ("marked_weight", "f8"),
        ("owed", "f8"),  # impressions that its weight has called for since the last one
        ("in_play", "?"),
    ],
    align=True,
)


class Activity:
    def __init__(self) -> None:
        self.experiments = np.zeros(0, EXPERIMENT)
        self.arms = np.zeros(0, ARM)

    def restore(self, experiments: Table, arms: Table) -> None:
        self.experiments, self.arms = experiments.astype(EXPERIMENT), arms.astype(ARM)

    def fit(self, experiments: int, slots: int) -> None:
        self.experiments = grown(self.experiments, experiments)
        self.arms = grown(self.arms, slots)

    def forget(self, experiment: Experiment) -> None:
        self.experiments[experiment.number] = 0
        self.arms[list(experiment.slots.values())] = 0

    def add(self, outcomes: Table, changed: NDArray[np.bool_]) -> None:
        """Note the outcomes, and set `changed` for their experiments."""
        _note(outcomes, self.experiments, self.arms, changed)

    def idle(self, since_ms: int) -> NDArray[np.intp]:
        """The numbers, some unused, of undeclared experiments with no event since then."""
        experiments = self.experiments
        return np.flatnonzero((experiments["last_ms"] < since_ms) & ~experiments["declared"])

    def review(
        self, time_ms: int, timeout_ms: int, weights_of: Callable[[int], dict[int, float]]
    ) -> list[int]:
        """Retire the arms that are due. Returns the numbers of their experiments."""
        arms = self.arms
        silent = np.flatnonzero(
            arms["in_play"] & (arms["marked_ms"] <= time_ms - timeout_ms // _REVIEWS_PER_TIMEOUT)
        )
        silent = silent[~self.experiments["declared"][arms["experiment"][silent]]]
        totals = self.experiments["impressions"][arms["experiment"][silent]]
        passed_over = totals > arms["marked_impressions"][silent]
        arms["marked_ms"][silent[~passed_over]] = time_ms
        silent = silent[passed_over]

        longest_first = silent[np.argsort(arms["marked_ms"][silent], kind="stable")]
        numbers = list(dict.fromkeys(arms["experiment"][longest_first].tolist()))
        changed = []
        for number in numbers[:_REVIEWS_AT_ONCE]:
            weights = weights_of(number)
            for slot in silent[arms["experiment"][silent] == number].tolist():
                if self._charge(slot, weights.get(slot, 0.0), time_ms, timeout_ms):
                    changed.append(number)
        return changed

    def _charge(self, slot: int, weight: float, time_ms: int, timeout_ms: int) -> bool:
        arm = self.arms[slot]
        total = self.experiments["impressions"][arm["experiment"]]
        # A weight that rose a moment ago called for nothing. In a backlog a whole timeout can
        # pass between reviews, and then the present weight is all there is to go by.
        in_one_leap = time_ms - arm["marked_ms"] >= timeout_ms
        steady_weight = weight if in_one_leap else min(weight, arm["marked_weight"])
        arm["owed"] += steady_weight * (total - arm["marked_impressions"])
        arm["marked_ms"], arm["marked_impressions"], arm["marked_weight"] = time_ms, total, weight
        arm["in_play"] = arm["owed"] < OWED_TO_RETIRE or time_ms - arm["last_ms"] < timeout_ms
        return not arm["in_play"]


@kernel
def _note(outcomes: Table, experiments: Table, arms: Table, changed: NDArray[np.bool_]) -> None:
    for i in range(len(outcomes)):
        outcome = outcomes[i]
        changed[outcome.experiment] = True
        experiment = experiments[outcome.experiment]
        experiment.last_ms = max(experiment.last_ms, outcome.time_ms)
        if not outcome.flags & CLICK:
            experiment.impressions += 1
            arm = arms[outcome.slot]
            arm.experiment = outcome.experiment
            arm.last_ms = arm.marked_ms = max(arm.last_ms, outcome.time_ms)
            arm.marked_impressions = experiment.impressions
            arm.marked_weight = arm.owed = 0.0
            arm.in_play = True
