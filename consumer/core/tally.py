"""The counts of every experiment in a shard, as a pure function of its outcomes."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from consumer.core.events import CLICK, Table
from consumer.core.experiment import Config
from consumer.core.jit import kernel

ARM = np.dtype([("impressions", "i8"), ("clicks", "i8"), ("reward", "f8")])


class Tally:
    """Experiments and arms ("slots") are small numbers, which the caller hands out."""

    def __init__(self) -> None:
        self.arms: Table = np.zeros(8, ARM)

    @property
    def impressions(self) -> NDArray[np.int64]:
        return self.arms["impressions"]

    def open_experiment(self, experiment: int, config: Config) -> None: ...

    def configure(self, experiment: int, config: Config) -> None: ...

    def open_arm(self, experiment: int, slot: int) -> None:
        if slot >= len(self.arms):
            self.arms = np.concatenate([self.arms, np.zeros(slot + 1, ARM)])
        self.arms[slot] = 0

    def close_experiment(self, experiment: int) -> None: ...

    def add(self, outcomes: Table) -> None:
        _add(self.arms, outcomes)

    def advance(self, impressions_ms: int | None, clicks_ms: int | None) -> None: ...

    def state(self) -> dict[str, NDArray[Any]]:
        return {name: self.arms[name].copy() for name in ARM.names or ()}

    @classmethod
    def from_state(cls, state: Mapping[str, NDArray[Any]]) -> Self:
        tally = cls()
        tally.arms = np.zeros(len(state["impressions"]), ARM)
        for name in ARM.names or ():
            tally.arms[name] = state[name]
        return tally


@kernel
def _add(arms: Table, outcomes: Table) -> None:
    for outcome in outcomes:
        arm = arms[outcome["slot"]]
        if outcome["flags"] & CLICK:
            arm["clicks"] += 1
            arm["reward"] = min(max(arm["reward"] + outcome["reward"], -1e300), 1e300)
        else:
            arm["impressions"] += 1
