"""When the rows in hand should go to the journal.

A block has a fixed cost in both stages. A busy experiment's next decision must wait anyway, so its
rows gather for a while, which keeps the way clear for a quiet experiment's to go at once.
"""

import math

import numpy as np
from numpy.typing import NDArray

from consumer.core.native.growth import grown

ENOUGH_ROWS = 10_000  # to make the fixed cost small
_LONGEST_WAIT_S = 0.05


class Batching:
    def __init__(self, decision_interval_s: float) -> None:
        self.due_s = math.inf  # for all the rows
        self._interval_s = decision_interval_s
        self._wait_s = min(decision_interval_s / 2, _LONGEST_WAIT_S)
        self._busy_until_s = np.zeros(0)  # by code of experiment
        self._noted = 0

    def note(self, experiments: NDArray[np.int32], now_s: float) -> NDArray[np.int32]:
        """After each fetch, with the experiment of every row in hand. Returns the quiet ones."""
        is_enough = len(experiments) >= ENOUGH_ROWS
        self.due_s = now_s if is_enough else min(self.due_s, now_s + self._wait_s)
        new, self._noted = experiments[self._noted :], len(experiments)
        if is_enough or not len(new):
            return new[:0]
        self._busy_until_s = grown(self._busy_until_s, new.max() + 1)
        quiet = new[self._busy_until_s[new] <= now_s]
        self._busy_until_s[new] = now_s + self._interval_s
        return quiet

    def sent(self) -> None:
        self.due_s, self._noted = math.inf, 0
