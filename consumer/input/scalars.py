"""Reads the values at many positions of a msgpack buffer: as hashes, as numbers or as text."""

import math
from typing import Any, NamedTuple

import msgpack
import numpy as np
from numpy.typing import NDArray

from consumer.core.events import NO_ID
from consumer.core.ids import MAX_DIGITS, hash_bytes, hash_integer, mix
from consumer.core.limits import MAX_FIELD_BYTES
from consumer.core.native.jit import kernel
from consumer.core.native.packed import (
    BOOLEAN,
    EXTENSION,
    FLOAT,
    MAP,
    NIL,
    SIGNED,
    TEXT,
    UNSIGNED,
    Bytes,
    array_header,
    big_endian,
    header,
    integer,
)
from consumer.core.spelling import spelling
from consumer.kafka.records.values import Values

Positions = NDArray[np.int64]
Kinds = NDArray[np.uint8]

ABSENT = 0  # the position of a value that is not there, is null or is ""
BLOCKED = 1  # of one whose path meets something that is no map; its kind is INVALID

OVERSIZED, TIMESTAMP = MAP + 1, MAP + 2  # kinds, beyond those of msgpack's tags

_TIMESTAMP_TYPE = 0xFF
_FALSE, _TRUE = np.frombuffer(b"false", np.uint8), np.frombuffer(b"true", np.uint8)


class Hashed(NamedTuple):
    keys: NDArray[np.uint64]
    kinds: Kinds
    last_kind: int  # the greatest, which tells at a glance if all are acceptable


def hashes(data: Bytes, at: Positions) -> Hashed:
    """12, 12.0 and "12" hash alike, and so do true and "true". What is no name gives NO_ID."""
    keys, kinds = np.empty(len(at), np.uint64), np.empty(len(at), np.uint8)
    return Hashed(keys, kinds, _hash(data, at, keys, kinds))


def numbers(data: Bytes, at: Positions) -> tuple[NDArray[np.float64], Kinds]:
    """A boolean is 0 or 1, a timestamp is in seconds, and any other value is NaN."""
    values, kinds = np.empty(len(at)), np.empty(len(at), np.uint8)
    _read_numbers(data, at, values, kinds)
    return values, kinds


def spellings(data: Bytes, at: Positions) -> list[str]:
    """Each value as a name, or "" if it is none. Bytes that are not UTF-8 become surrogates."""
    positions = at.tolist()
    distinct = list(dict.fromkeys(positions))  # a record's items share its values
    starts, sizes = np.array(distinct, np.int64), np.empty(len(distinct), np.int64)
    _measure(data, starts, sizes)
    listed = array_header(len(starts)) + Values(data, starts, sizes).joined()
    spelt = dict(zip(distinct, map(_spell, msgpack.unpackb(listed, raw=True)), strict=True))
    return list(map(spelt.__getitem__, positions))


def _spell(value: Any) -> str:
    if type(value) is bytes:
        return value.decode(errors="surrogateescape")
    if type(value) is float:
        if math.isnan(value):
            return ""
        if len(repr(value)) > 12 and abs(value) < 2**24 and float(np.float32(value)) == value:
            value = float(str(np.float32(value)))  # 9.99, sent in 32 bits
    return spelling(value) or ""


@kernel
def _float(data: Bytes, start: int, size: int) -> float:
    if size == 4:
        return float(np.uint32(big_endian(data, start, size)).view(np.float32))
    return float(np.uint64(big_endian(data, start, size)).view(np.float64))


@kernel
def _hash(data: Bytes, at: Positions, keys: NDArray[np.uint64], kinds: Kinds) -> int:
    digits, last_kind = np.empty(MAX_DIGITS, np.uint8), NIL
    for i in range(len(at)):
        kind, start, size = header(data, at[i])
        key, magnitude, negative = np.uint64(NO_ID), np.uint64(0), False
        if kind == TEXT:
            if size <= MAX_FIELD_BYTES:
                key = hash_bytes(data, start, size)
            else:
                kind = OVERSIZED
        elif kind == BOOLEAN:
            word = _TRUE if data[start] & 1 else _FALSE
            key = hash_bytes(word, 0, len(word))
        elif kind == FLOAT:
            value = _float(data, start, size)
            if value != value:  # NaN is how a data frame says that a value is missing
                kind = NIL
            elif abs(value) < (1 << 24 if size == 4 else 1 << 53) and value == int(value):
                kind, magnitude, negative = SIGNED, np.uint64(abs(value)), value < 0
            else:
                key = mix(big_endian(data, start, size))
        elif UNSIGNED <= kind <= SIGNED:
            magnitude, negative = integer(data, kind, start, size)
        if UNSIGNED <= kind <= SIGNED:
            key = hash_integer(magnitude, negative, digits)
        keys[i], kinds[i], last_kind = key, kind, max(last_kind, kind)
    return last_kind


@kernel
def _read_numbers(data: Bytes, at: Positions, values: NDArray[np.float64], kinds: Kinds) -> None:
    for i in range(len(at)):
        kind, start, size = header(data, at[i])
        value = np.nan
        if kind == TEXT:
            kind = OVERSIZED if size > MAX_FIELD_BYTES else TEXT if size else NIL
        elif UNSIGNED <= kind <= SIGNED:
            magnitude, negative = integer(data, kind, start, size)
            value = -float(magnitude) if negative else float(magnitude)
        elif kind == FLOAT:
            value = _float(data, start, size)
        elif kind == BOOLEAN:
            value = float(data[start] & 1)
        elif kind == EXTENSION and size in (5, 9, 13) and data[start] == _TIMESTAMP_TYPE:
            # Seconds alone, or nanoseconds and then seconds: in 30 and 34 bits, or 32 and 64.
            first = np.int64(big_endian(data, start + 1, 8 if size == 9 else 4)).item()
            kind, value = TIMESTAMP, float(first)
            if size == 9:
                value = (first & (1 << 34) - 1) + (first >> 34 & (1 << 30) - 1) / 1e9
            elif size == 13:
                value = np.int64(big_endian(data, start + 5, size - 5)).item() + first / 1e9
        values[i], kinds[i] = value, kind


@kernel
def _measure(data: Bytes, starts: Positions, sizes: NDArray[np.int64]) -> None:
    """Sets each value's size in the buffer. One that is no name is replaced by nil."""
    for i in range(len(starts)):
        kind, start, size = header(data, starts[i])
        if kind <= FLOAT and size <= MAX_FIELD_BYTES:
            sizes[i] = start + size - starts[i]
        else:
            starts[i], sizes[i] = ABSENT, 1
