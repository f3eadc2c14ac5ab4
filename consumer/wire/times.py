"""The time field of an event, in any of the ways that producers write one."""

import math
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

import numpy as np
from numpy.typing import NDArray

from consumer.core import limits

_UNITS_MS = np.array([1e3, 1, 1e-3, 1e-6])  # seconds to nanoseconds
_NEXT_UNIT_FROM = [1e11, 1e14, 1e17]  # each is the year 5138 in one unit, and 1973 in the next


def parse_times(values: Iterable[Any]) -> NDArray[np.float64]:
    """NaN for what is no time. The unit of an epoch time is the one that puts it after 1973."""
    # A busy stream has many events to the millisecond, and they come one after another.
    epochs, last, epoch = [], None, math.nan
    for value in values:
        if value != last:
            last, epoch = value, _epoch(value)
        epochs.append(epoch)
    times = np.array(epochs, np.float64)
    times[np.isinf(times)] = np.nan
    units = np.searchsorted(_NEXT_UNIT_FROM, times, side="right")
    times_ms: NDArray[np.float64] = times.clip(-1) * _UNITS_MS[units]
    return times_ms.round()


def _epoch(value: object) -> float:
    """From a number, also in quotes, or a date, which is in UTC unless it says otherwise."""
    try:
        if type(value) is int or type(value) is float:
            return float(value)
        if type(value) is str:
            if value.replace(".", "", 1).isdigit():
                return float(value)
            value = datetime.fromisoformat(value)
        if type(value) is datetime:
            seconds = (value if value.tzinfo else value.replace(tzinfo=UTC)).timestamp()
            return min(seconds, limits.MAX_TIME_MS / 1000)
    except (ValueError, OverflowError):
        pass
    return math.nan
