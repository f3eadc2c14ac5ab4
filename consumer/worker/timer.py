"""The timer for what a stage does now and then, rather than for each record.

Ingest takes a checkpoint on it, and decide does its upkeep. It is due a second after there was
work, and every two seconds otherwise, since those chores are most of what an idle worker does.
"""

import math

from consumer.worker.clock import Clock

_PERIOD_S = 1.0
_IDLE_PERIOD_S = 2.0


class Timer:
    """It is due at once, until it is first restarted."""

    def __init__(self, clock: Clock) -> None:
        self.due_s = -math.inf
        self._clock = clock

    @property
    def is_due(self) -> bool:
        return self._clock.elapsed_s() >= self.due_s

    def restart(self) -> None:
        self.due_s = self._clock.elapsed_s() + _IDLE_PERIOD_S

    def bring_forward(self, within_s: float = _PERIOD_S) -> None:
        """There has been work, which should not wait for the idle period."""
        self.due_s = min(self.due_s, self._clock.elapsed_s() + within_s)
