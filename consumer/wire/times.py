"""The time field of an event, in any of the ways that producers write one."""

import math
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from consumer.core import limits
from consumer.core.jit import kernel

_UNITS_MS = np.array([1e3, 1, 1e-3, 1e-6])  # seconds to nanoseconds
_NEXT_UNIT_FROM = [1e11, 1e14, 1e17]  # each is the year 5138 in one unit, and 1973 in the next

# The least and the most that each byte may be, in an ISO time that has seconds.
_LEAST = np.frombuffer(b"0000-00-00 00:00:00", np.uint8)
_MOST = np.frombuffer(b"9999-99-99t99:99:59", np.uint8)
_SECONDS_AT = 17
_ZERO, _NINE = b"09"
_ZONE_STARTS = tuple(b"Z+-")
_LONGEST = 63  # characters, so that the bytes fit in a str 8


def parse_times(values: Sequence[Any]) -> NDArray[np.float64]:
    """NaN for what is no time. The unit of an epoch time is the one that puts it after 1973."""
    # Neighbours in a stream mostly share their minute, so each run of them is parsed once.
    texts = [value if type(value) is str and len(value) <= _LONGEST else "" for value in values]
    packed = np.frombuffer(msgspec.msgpack.encode(texts), np.uint8)
    seconds, runs, firsts, zones_at = _split_off_seconds(packed, len(texts))
    epochs = [
        _epoch(f"{texts[i][:_SECONDS_AT]}00{texts[i][zone_at:]}" if zone_at else values[i])
        for i, zone_at in zip(firsts.tolist(), zones_at.tolist(), strict=True)
    ]
    times = np.array(epochs, np.float64)[runs] + seconds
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
    packed: NDArray[np.uint8], count: int
) -> tuple[NDArray[np.float64], NDArray[np.intp], NDArray[np.intp], NDArray[np.intp]]:
    """For a msgpack array of texts: the seconds and the run of each.

    Then for each run: its first text, and where the zone starts in that, or 0 if it has no seconds.
    """
    seconds, runs = np.zeros(count), np.empty(count, np.intp)
    firsts, zones_at = np.empty(count, np.intp), np.empty(count, np.intp)
    at, run = 1 if count < 16 else 3 if count < 65536 else 5, -1
    last, last_zone_at = packed[:0], 0
    for i in range(count):
        is_short = packed[at] < 0xC0
        start = at + (1 if is_short else 2)
        at = start + np.int64(packed[start - 1] & (0x1F if is_short else 0xFF)).item()
        text = packed[start:at]
        seconds[i], zone_at = _seconds(text)
        if not (zone_at and last_zone_at and _same_but_seconds(text, zone_at, last, last_zone_at)):
            run += 1
            firsts[run], zones_at[run] = i, zone_at
            last, last_zone_at = text, zone_at
        runs[i] = run
    return seconds, runs, firsts[: run + 1], zones_at[: run + 1]


@kernel
def _seconds(text: NDArray[np.uint8]) -> tuple[float, int]:
    """The seconds of an ISO time and where they end, or zeros."""
    if len(text) < len(_LEAST):
        return 0.0, 0
    for at in range(len(_LEAST)):
        if not _LEAST[at] <= text[at] <= _MOST[at]:
            return 0.0, 0
    digits = 10.0 * (text[_SECONDS_AT] - _ZERO) + text[_SECONDS_AT + 1] - _ZERO
    at, scale = len(_LEAST), 1.0
    if at + 1 < len(text) and text[at] == ord(".") and _ZERO <= text[at + 1] <= _NINE:
        at += 1
        while at < len(text) and _ZERO <= text[at] <= _NINE:
            digits, scale, at = 10 * digits + text[at] - _ZERO, 10 * scale, at + 1
    # Anything but a zone after them is for `fromisoformat` to judge, with the seconds in place.
    return (digits / scale, at) if at == len(text) or text[at] in _ZONE_STARTS else (0.0, 0)


@kernel
def _same_but_seconds(
    text: NDArray[np.uint8], zone_at: int, other: NDArray[np.uint8], other_zone_at: int
) -> bool:
    if len(text) - zone_at != len(other) - other_zone_at:
        return False
    same = True
    for at in range(_SECONDS_AT):
        same &= text[at] == other[at]
    for at in range(len(text) - zone_at):
        same &= text[zone_at + at] == other[other_zone_at + at]
    return same
