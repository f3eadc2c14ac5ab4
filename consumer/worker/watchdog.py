"""Notices a partition that has records to read and does not move.

A fresh connection cures most such stalls, so the stage is first told to reconnect. If the partition
still does not move, the health check fails, and whatever runs the worker can restart it.
"""

import logging
from collections.abc import Mapping

from consumer.kafka.port import Partition

log = logging.getLogger(__name__)

RECONNECT_AFTER_S = 30.0
UNHEALTHY_AFTER_S = 100.0
_LONGEST_GAP_S = 5.0  # time in which Kafka could not even be asked does not count


class Watchdog:
    def __init__(self) -> None:
        self.problem: str | None = None
        self._stalls: dict[Partition, tuple[int, float]] = {}  # position, and seconds there
        self._observed_s = 0.0

    def should_reconnect(self, unread: Mapping[Partition, int], now_s: float) -> bool:
        """`unread` has the position of each partition that should be moving."""
        passed_s, self._observed_s = min(now_s - self._observed_s, _LONGEST_GAP_S), now_s
        before, self._stalls = self._stalls, {}
        problem, reconnect = None, False
        for partition, position in unread.items():
            last_position, stalled_s = before.get(partition, (None, 0.0))
            total_s = stalled_s + passed_s if position == last_position else 0.0
            self._stalls[partition] = position, total_s
            stall = f"{partition} has been stuck at offset {position} for {total_s:.0f} s"
            if total_s // RECONNECT_AFTER_S > stalled_s // RECONNECT_AFTER_S:
                log.warning("%s; reconnecting", stall)
                reconnect = True
            if total_s >= UNHEALTHY_AFTER_S:
                problem = stall
        self.problem = problem
        return reconnect
