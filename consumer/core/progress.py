"""How far in event time one partition has come, when any event's clock may be wrong.

Events reach a partition roughly in time order, so their times say how far it has come. But a phone
may be a day fast and send a burst, so no single time, and no short run of them, can be believed.
Each side of a partition, impressions or one goal, therefore keeps its last few thousand times, and
draws two figures from them:

- The *latest* time is the best guess at the present. Statistics go by it, and no count depends on
  it.
- The *safe* time is one that seven in eight of those events have passed. Ids expire by it. A burst
  from a fast clock is outvoted, and so are a few slow clocks. If many events are behind, it stays
  behind with them, which only means that ids are held for longer.

Neither is a running maximum: both go back when later events contradict them.

On a quiet partition, thousands of events may take days. So once a partition has been read to its
end, only the events of the last few seconds vote, and at least the last three.
"""

import numpy as np
from numpy.typing import NDArray

from consumer.core.events import STALE
from consumer.core.native import Table
from consumer.core.native.jit import kernel
from consumer.core.records import Watermark

VOTERS = 4096  # a power of two
VOTING_PERIOD_S = 5.0
_LEAST_VOTERS = 3
_OUTVOTED = 8  # one in this many may be behind the safe time


class RecentTimes:
    """The last event times of one partition, by side."""

    def __init__(self, sides: int) -> None:
        self._rings = np.zeros((sides, VOTERS), np.int64)
        self._counts = np.zeros(sides, np.int64)
        self._safe_ms = np.zeros(sides, np.int64)  # the highest so far
        self._resumed_ms = np.zeros(sides, np.int64)
        # The counts at two moments, a voting period apart, at which the partition was at its end.
        self._counts_at_end: list[list[int]] = []
        self._at_end_s = -np.inf

    def resume(self, side: int, latest_ms: int) -> None:
        """Where an earlier reader had come to, in case the next events are from a slow clock."""
        self._resumed_ms[side] = latest_ms

    def add(self, rows: Table, now_ms: int, grace_ms: int) -> tuple[int, int]:
        """Returns how many rows were given another time, and how many are behind the safe time.

        A time in the future or before 1970 is replaced. A row that is far behind its neighbours is
        flagged as STALE.
        """
        known = self._rings, self._counts, self._safe_ms, self._resumed_ms
        return _add(*known, rows, now_ms, grace_ms)

    def reached_end(self, now_s: float) -> None:
        if now_s - self._at_end_s >= VOTING_PERIOD_S:
            self._counts_at_end = [*self._counts_at_end[-1:], self._counts.tolist()]
            self._at_end_s = now_s

    def is_quiet(self, side: int) -> bool:
        """Whether too few events have come of late to say where the partition stands."""
        recent = self._recent(side)
        return recent is not None and recent < _LEAST_VOTERS

    def watermark(self, side: int) -> Watermark:
        count, ring, recent = int(self._counts[side]), self._rings[side], self._recent(side)
        if count < _LEAST_VOTERS:
            return Watermark(None, None)
        latest_ms = self._latest_ms(side)
        voters = len(ring) if recent is None else min(max(recent, _LEAST_VOTERS), len(ring))
        if voters > count:
            return Watermark(latest_ms, None)
        votes = ring[np.arange(count - voters, count) & (len(ring) - 1)]
        votes.partition(voters // _OUTVOTED)
        safe_ms = int(votes[voters // _OUTVOTED])
        self._safe_ms[side] = max(self._safe_ms[side], safe_ms)
        return Watermark(latest_ms, safe_ms)

    def usual_ms(self, side: int) -> int:
        """The time of the events that are being read now, whatever a few of their clocks say."""
        return _usual_ms(self._rings[side], int(self._counts[side]))

    @property
    def front_ms(self) -> int:
        """A high guess at the time of the events that are being read now."""
        return max(map(self._latest_ms, range(len(self._counts))))

    def _latest_ms(self, side: int) -> int:
        newest_ms = _median_of_three(self._rings[side], int(self._counts[side]), 1)
        return max(newest_ms, self.usual_ms(side))

    def _recent(self, side: int) -> int | None:
        """How many events came in the last voting period or two. None during a first backlog."""
        if len(self._counts_at_end) < 2:
            return None
        return int(self._counts[side]) - self._counts_at_end[0][side]


@kernel
def _median_of_three(ring: NDArray[np.int64], count: int, stride: int) -> int:
    """Of the newest time, and those one and two strides before it."""
    mask, newest = len(ring) - 1, max(count - 1, 0)
    stride = min(stride, newest // 2)
    a, b, c = ring[newest & mask], ring[newest - stride & mask], ring[newest - 2 * stride & mask]
    return int(max(min(a, b), min(max(a, b), c)))


@kernel
def _usual_ms(ring: NDArray[np.int64], count: int) -> int:
    """A recent time that a short burst cannot move."""
    return _median_of_three(ring, count, max(len(ring) // 64, 8))


@kernel
def _add(
    rings: NDArray[np.int64],
    counts: NDArray[np.int64],
    safe_ms: NDArray[np.int64],
    resumed_ms: NDArray[np.int64],
    rows: Table,
    now_ms: int,
    grace_ms: int,
) -> tuple[int, int]:
    future_ms = now_ms + grace_ms
    # For a partition that opens with wild times, and so has none to give them.
    first_sane_ms = now_ms
    for i in range(len(rows)):
        if 0 <= rows[i].time_ms <= future_ms:
            first_sane_ms = rows[i].time_ms
            break
    usual_ms = np.zeros(len(rings), np.int64)
    for side in range(len(rings)):
        usual_ms[side] = _usual_ms(rings[side], counts[side])

    retimed = straggling = 0
    for i in range(len(rows)):
        row = rows[i]
        side = row.side
        count = counts[side]
        if not 0 <= row.time_ms <= future_ms:
            row.time_ms = _median_of_three(rings[side], count, 1) if count else first_sane_ms
            retimed += 1
            continue
        if not count & 7:
            usual_ms[side] = _usual_ms(rings[side], count)
        earlier_ms = resumed_ms[side] if count < rings.shape[1] else 0
        if row.time_ms < max(usual_ms[side], safe_ms[side], earlier_ms) - grace_ms:
            row.flags |= STALE
            straggling += row.time_ms < safe_ms[side] - grace_ms
        rings[side, count & rings.shape[1] - 1] = row.time_ms
        counts[side] = count + 1
    return retimed, straggling
