"""How far in event time one partition has come, for impressions and for clicks.

Progress is the running maximum of the minimum of the last three times, so one wild timestamp
moves nothing.
"""

import numpy as np
from numpy.typing import NDArray

from consumer.core.commands import SideName
from consumer.core.events import CLICK, STALE, Table
from consumer.core.jit import kernel

UNKNOWN = -1
SIDES: tuple[SideName, ...] = ("impressions", "clicks")  # indexed by a row's CLICK flag

# For each side: its progress, its last time, and the one before that.
Tracks = NDArray[np.int64]


def new_tracks() -> Tracks:
    return np.full((len(SIDES), 3), UNKNOWN, np.int64)


def progress_ms(tracks: Tracks, side: int) -> int | None:
    time_ms = int(tracks[side, 0])
    return None if time_ms == UNKNOWN else time_ms


@kernel
def follow(tracks: Tracks, rows: Table, now_ms: int, grace_ms: int) -> None:
    """Advance `tracks` over `rows`. Flags stale rows, and re-times those from the future."""
    latest_ms = now_ms + grace_ms
    # For a partition that opens with wild times, and so has no progress to give them.
    first_sane_ms = now_ms
    for i in range(len(rows)):
        if 0 <= rows[i].time_ms <= latest_ms:
            first_sane_ms = rows[i].time_ms
            break
    for i in range(len(rows)):
        row = rows[i]
        side = row.flags & CLICK
        progress, last, before = tracks[side, 0], tracks[side, 1], tracks[side, 2]
        if not 0 <= row.time_ms <= latest_ms:
            row.time_ms = first_sane_ms if progress == UNKNOWN else progress
            continue
        if row.time_ms < progress - grace_ms:
            row.flags |= STALE
        tracks[side, 0] = max(progress, min(row.time_ms, last, before))
        tracks[side, 1], tracks[side, 2] = row.time_ms, last
