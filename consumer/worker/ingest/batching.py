"""When ingest sends the rows in hand to the journal, and when it fetches again.

A fetch and a block each have a fixed cost, so both should be large, unless somebody is waiting.

- The rows of a *quiet* experiment, one that has had none for a `decision_interval`, go at once.
- A busy experiment's next decision must wait anyway, so its rows gather for up to half of that.
- A large fetch means a backlog. Rows then gather for as long as the next fetch is ready too.
- After a small fetch ingest rests. Back to back, small fetches would keep the GIL from decide.
"""

import math

import numpy as np
from numpy.typing import NDArray

from consumer.core.native.growth import grown

ENOUGH_ROWS = 10_000  # to make the fixed cost small
_LONGEST_WAIT_S = 0.05
_REST_PER_WORK = 2.0
_LONGEST_REST_S = 0.025


class Batching:
    def __init__(self, decision_interval_s: float) -> None:
        self.due_s = math.inf  # for all the rows in hand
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
        self._busy_until_s = grown(self._busy_until_s, int(new.max()) + 1)
        quiet = new[self._busy_until_s[new] <= now_s]
        self._busy_until_s[new] = now_s + self._interval_s
        return quiet

    def should_send(self, fetched: int, now_s: float) -> bool:
        """After a fetch of that many records, which may be none."""
        return fetched < ENOUGH_ROWS and now_s >= self.due_s

    def sent(self) -> None:
        self.due_s, self._noted = math.inf, 0


def rest_s(fetched: int, work_s: float) -> float:
    """How long to rest after a fetch of that many records, which took that much CPU time."""
    return min(_REST_PER_WORK * work_s, _LONGEST_REST_S) if fetched < ENOUGH_ROWS else 0.0
