"""When each experiment and each arm was last seen, and which learnt arms are still in play."""

import numpy as np
from numpy.typing import NDArray

from consumer.core.events import CLICK, WITHDRAWN
from consumer.core.native import Table
from consumer.core.native.growth import grown
from consumer.core.native.jit import kernel

EXPERIMENT = np.dtype([("impressions", "i8"), ("last_ms", "i8"), ("learnt", "?")], align=True)
ARM = np.dtype(
    [
        ("experiment", "i8"),  # its number, or NO_EXPERIMENT in a free slot
        ("last_ms", "i8"),  # of its last impression
        ("seen_at", "i8"),  # how many impressions its experiment had had by then
        ("in_play", "?"),  # from an impression until it is retired
    ],
    align=True,
)
NO_EXPERIMENT = -1


class Activity:
    def __init__(self) -> None:
        self.experiments = np.zeros(0, EXPERIMENT)
        self.arms = np.zeros(0, ARM)

    def open_experiment(self, number: int) -> None:
        self.experiments = grown(self.experiments, number + 1)
        self.experiments[number] = 0, 0, True

    def open_arm(self, number: int, slot: int) -> None:
        self.arms = grown(self.arms, slot + 1)
        self.arms[slot] = number, 0, 0, False

    def close_experiment(self, number: int, slots: list[int]) -> None:
        self.experiments[number] = 0
        self.arms[slots] = NO_EXPERIMENT, 0, 0, False

    def add(self, outcomes: Table, changed: NDArray[np.bool_]) -> None:
        """Note the outcomes, and set `changed` for their experiments."""
        _note(outcomes, self.experiments, self.arms, changed)

    def silent_since(self, time_ms: int) -> NDArray[np.intp]:
        """The numbers of the learnt experiments with no event since then, longest silent first."""
        last_ms = self.experiments["last_ms"]
        numbers = np.flatnonzero((last_ms < time_ms) & self.experiments["learnt"])
        return numbers[np.argsort(last_ms[numbers], kind="stable")]


@kernel
def _note(outcomes: Table, experiments: Table, arms: Table, changed: NDArray[np.bool_]) -> None:
    for i in range(len(outcomes)):
        outcome = outcomes[i]
        changed[outcome.experiment] = True
        experiment = experiments[outcome.experiment]
        experiment.last_ms = max(experiment.last_ms, outcome.time_ms)
        if not outcome.flags & (CLICK | WITHDRAWN):
            experiment.impressions += 1
            arm = arms[outcome.slot]
            arm.last_ms = max(arm.last_ms, outcome.time_ms)
            arm.seen_at, arm.in_play = experiment.impressions, True
