"""A warning about something that may happen to every record."""

import logging
import math

from consumer.worker.clock import Clock

log = logging.getLogger(__name__)

_INTERVAL_S = 60.0


class OccasionalWarning:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._next_s = -math.inf

    def log(self, message: str, *arguments: object) -> None:
        if (now_s := self._clock.elapsed_s()) >= self._next_s:
            self._next_s = now_s + _INTERVAL_S
            log.warning(message + " (at most one a minute is logged)", *arguments)
