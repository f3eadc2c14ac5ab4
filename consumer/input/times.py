"""The time field of an event, in any of the ways that producers write one."""

import math
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from consumer.core import limits
from consumer.core.ids import first_item, hash_bytes, mix, text_at
from consumer.core.native.jit import kernel

Bytes = NDArray[np.uint8]

_UNITS_MS = np.array([1e3, 1, 1e-3, 1e-6])  # seconds to nanoseconds
_NEXT_UNIT_FROM = [1e11, 1e14, 1e17]  # each is the year 5138 in one unit, and 1973 in the next

# The least and the most that each byte may be, in an ISO time that has seconds.
_LEAST = np.frombuffer(b"0000-00-00 00:00:00", np.uint8)
_MOST = np.frombuffer(b"9999-99-99t99:99:59", np.uint8)
_SECONDS_AT = 17
_ZERO, _NINE = b"09"
_ZONE_STARTS = tuple(b"Z+-")
_REMEMBERED = 4096  # minutes; one that is pushed out is only parsed again


def parse_times(values: Sequence[Any]) -> NDArray[np.float64]:
    """NaN for what is no time. The unit of an epoch time is the one that puts it after 1973."""
    # The times of a stream fall in few minutes and zones, and each of those is parsed once.
    texts = [value if type(value) is str else "" for value in values]
    packed = np.frombuffer(msgspec.msgpack.encode(texts), np.uint8)
    seconds, groups, firsts, zones_at = _split_off_seconds(packed, len(texts))
    epochs = [
        _epoch(f"{texts[i][:_SECONDS_AT]}00{texts[i][zone_at:]}" if zone_at else values[i])
        for i, zone_at in zip(firsts.tolist(), zones_at.tolist(), strict=True)
    ]
    times = np.array(epochs, np.float64)[groups] + seconds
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


@kernel
def _split_off_seconds(
    packed: Bytes, count: int
) -> tuple[NDArray[np.float64], NDArray[np.intp], NDArray[np.intp], NDArray[np.intp]]:
    """For a msgpack array of texts: the seconds of each, and its group, which shares the rest.

    Then for each group: its first text, and where its zone starts, or 0 if it has no seconds.
    """
    seconds, groups = np.zeros(count), np.empty(count, np.intp)
    firsts, zones_at = np.empty(count, np.intp), np.empty(count, np.intp)
    known_keys, known_groups = np.zeros(_REMEMBERED, np.uint64), np.empty(_REMEMBERED, np.intp)
    end, found = first_item(count), 0
    for i in range(count):
        start, end = text_at(packed, end)
        seconds[i], zone = _seconds(packed, start, end)
        key = np.uint64(0)
        if zone:
            key = mix(hash_bytes(packed, start, _SECONDS_AT)) + hash_bytes(packed, zone, end - zone)
        slot = key % np.uint64(_REMEMBERED)
        if not key or known_keys[slot] != key:
            known_keys[slot], known_groups[slot] = key, found
            firsts[found], zones_at[found] = i, zone - start if zone else 0
            found += 1
        groups[i] = known_groups[slot]
    return seconds, groups, firsts[:found], zones_at[:found]


@kernel
def _seconds(data: Bytes, start: int, end: int) -> tuple[float, int]:
    """The seconds of an ISO time and where they end, or zeros."""
    at = start + len(_LEAST)
    fits = at <= end
    for i in range(len(_LEAST) if fits else 0):
        byte = data[np.uint64(start + i)]
        fits &= (_LEAST[i] <= byte) & (byte <= _MOST[i])
    if not fits:
        return 0.0, 0
    digits, scale = 10.0 * (data[at - 2] - _ZERO) + data[at - 1] - _ZERO, 1.0
    if at + 1 < end and data[at] == ord(".") and _ZERO <= data[at + 1] <= _NINE:
        at += 1
        while at < end and _ZERO <= data[at] <= _NINE:
            if scale < 1e6:
                digits, scale = 10 * digits + data[at] - _ZERO, 10 * scale
            at += 1
    # Anything but a zone after them is for `fromisoformat` to judge, with the seconds in place.
    return (digits / scale, at) if at == end or data[at] in _ZONE_STARTS else (0.0, 0)
