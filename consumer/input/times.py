"""The time field of an event, in any of the ways that producers write one.

Python takes microseconds to parse a time, but the times of a stream differ mostly in their seconds.
So a kernel reads the seconds, and groups the texts by all the rest. Python parses only the first
text of each group, and the others follow from it by the difference in seconds.
"""

import math
import re
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from consumer.core import limits
from consumer.core.ids import hash_bytes, mix
from consumer.core.native.jit import kernel
from consumer.core.native.packed import BOOLEAN, FLOAT, NIL, TEXT, Bytes, header
from consumer.input.scalars import TIMESTAMP, Positions, numbers, spellings

_UNITS_MS = np.array([1e3, 1, 1e-3, 1e-6])  # seconds to nanoseconds
_NEXT_UNIT_FROM = np.array([1e11, 1e14, 1e17])  # the year 5138 in one unit, and 1973 in the next

# Java adds a region in brackets. BigQuery, Go and others add UTC, which may follow an offset.
_ISO = re.compile(r"(.*?)( ?(?:UTC|GMT))?(?:\[([\w/+-]+)\])?", re.S)
_ISO_START = "0000-00-00?00:00:00"  # in a pattern, 0 is any digit and ? any character
_PATTERNS = {"%Y": "0000", "%b": "???", "%a": "???"} | {f"%{c}": "00" for c in "ymdHIMS"}

_ZERO, _NINE = b"09"
_POINTS = tuple(b".,")
_REMEMBERED = 4096  # groups; one that is pushed out is only parsed again


class Times:
    def __init__(self, time_format: str = "") -> None:
        self._format = time_format
        pattern = _start_of(time_format) if time_format else _ISO_START
        self._least = np.array([_ZERO if c == "0" else 0 if c == "?" else ord(c) for c in pattern])
        self._most = np.array([_NINE if c == "0" else 255 if c == "?" else ord(c) for c in pattern])
        self._least, self._most = self._least.astype(np.uint8), self._most.astype(np.uint8)
        if pattern:
            self._most[-2] = ord("5")  # leap seconds, and what is no second, are parsed apart
        self._bare_fraction = "%S%f" in time_format
        self._unseparated = re.findall("^(?:%[YymdHMS]){2,}|^", time_format)[0]

    def read(self, data: Bytes, at: Positions) -> NDArray[np.float64]:
        """In milliseconds, at least -1, or NaN. An epoch time's unit puts it after 1973."""
        times, kinds = numbers(data, at)
        times[kinds == BOOLEAN] = np.nan
        written = (kinds > NIL) & (kinds <= FLOAT) if self._format else kinds == TEXT
        if len(indexes := written.nonzero()[0]):
            times[indexes] = self._parse(data, at[indexes])
        times[np.isinf(times)] = np.nan
        if np.count_nonzero(stamped := kinds == TIMESTAMP):
            times[stamped] = np.minimum(times[stamped], limits.MAX_TIME_MS / 1000)
        units = _NEXT_UNIT_FROM.searchsorted(times, side="right")
        times_ms: NDArray[np.float64] = np.maximum(times, -1e-3) * _UNITS_MS[units]
        return times_ms.round()

    def _parse(self, data: Bytes, at: Positions) -> NDArray[np.float64]:
        seconds, groups = np.empty(len(at)), np.empty(len(at), np.int64)
        firsts = _group(data, at, self._least, self._most, self._bare_fraction, seconds, groups)
        epochs = np.array([self._epoch(text) for text in spellings(data, at[firsts])])
        times: NDArray[np.float64] = (epochs - seconds[firsts])[groups] + seconds
        return times

    def _epoch(self, text: str) -> float:
        """From a number in quotes, or a date, which is in UTC unless it says otherwise."""
        try:
            if self._format:
                time = datetime.strptime(text, self._format)
                # strptime would take 202701324 for the 3rd, by reading one digit as the day.
                if not text.startswith(time.strftime(self._unseparated)):
                    return math.nan
            elif text.replace(".", "", 1).isdigit():
                return float(text)
            else:
                time = _from_iso(text)
            seconds = (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()
        except ValueError, OverflowError, KeyError, OSError:  # the last two, for a region
            return math.nan
        return min(seconds, limits.MAX_TIME_MS / 1000 + 60)


def _from_iso(text: str) -> datetime:
    parts = _ISO.fullmatch(text)
    assert parts
    time = datetime.fromisoformat(re.sub(r" (?=[+-][0-9:]+$)", "", parts[1]))
    return time.replace(tzinfo=ZoneInfo(parts[3])) if parts[3] and not time.tzinfo else time


def _start_of(time_format: str) -> str:
    """The pattern of a time up to its seconds, or "" if they lie at no fixed place."""
    before, seconds, _ = time_format.partition("%S")
    parts = re.findall("%.?|.", before + seconds, re.S)
    pattern = "".join(_PATTERNS.get(part, part) for part in parts)
    return pattern if seconds and "%" not in pattern and pattern.isascii() else ""


@kernel
def _group(
    data: Bytes,
    at: Positions,
    least: Bytes,
    most: Bytes,
    bare_fraction: bool,
    seconds: NDArray[np.float64],
    groups: NDArray[np.int64],
) -> NDArray[np.int64]:
    """Sets the seconds and the group of each value. Returns the first of each group.

    `least` and `most` bound each byte up to the seconds. A value that does not fit them has no
    seconds, and shares a group only with its equals.
    """
    firsts, found = np.empty(len(at), np.int64), 0
    known_keys, known_groups = np.zeros(_REMEMBERED, np.uint64), np.empty(_REMEMBERED, np.int64)
    for i in range(len(at)):
        kind, start, size = header(data, at[i])
        end, rest = start + size, start + len(least)
        fits = (kind == TEXT) & (start < rest <= end)
        for place in range(len(least) if fits else 0):
            byte = data[np.uint64(start + place)]
            fits &= (least[place] <= byte) & (byte <= most[place])
        if fits:
            digits, scale = 10.0 * (data[rest - 2] - _ZERO) + data[rest - 1] - _ZERO, 1.0
            point = rest < end and data[rest] in _POINTS
            key = hash_bytes(data, start, len(least) - 2) + np.uint64(data[rest] if point else 0)
            rest += point
            while (point or bare_fraction) and rest < end and _ZERO <= data[rest] <= _NINE:
                if scale < 1e6:
                    digits, scale = 10 * digits + data[rest] - _ZERO, 10 * scale
                rest += 1
            key = mix(mix(key) + np.uint64(size)) + hash_bytes(data, rest, end - rest)
            seconds[i] = digits / scale
        else:
            key, seconds[i] = hash_bytes(data, at[i], end - at[i]), 0.0
        slot = key % np.uint64(_REMEMBERED)
        if known_keys[slot] != key or not key:
            known_keys[slot], known_groups[slot], firsts[found] = key, found, i
            found += 1
        groups[i] = known_groups[slot]
    return firsts[:found]
