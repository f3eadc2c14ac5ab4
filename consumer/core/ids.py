"""64-bit hashes of ids. They are stored in journals and snapshots, so they can never change."""

from collections.abc import Sequence

import msgspec
import numpy as np
from numpy.typing import NDArray

from consumer.core.events import NO_ID
from consumer.core.jit import kernel

ID_TYPES = frozenset({str, bytes, int, type(None)})


def hash_ids(ids: Sequence[object]) -> NDArray[np.uint64]:
    """3, "3" and b"3" hash alike; None and "" give NO_ID; any other type is a TypeError."""
    # Packing the list is the quickest way to bring mixed Python objects into one buffer.
    try:
        packed = msgspec.msgpack.encode(ids)
    except OverflowError:
        return hash_ids([str(id_) if type(id_) is int else _checked(id_) for id_ in ids])
    keys = np.empty(len(ids), np.uint64)
    _hash_packed(np.frombuffer(packed, np.uint8), keys)
    return keys


def _checked(id_: object) -> object:
    if type(id_) not in ID_TYPES:
        raise TypeError("an id is a string, an integer or bytes")
    return id_


@kernel
def mix(value: np.uint64) -> np.uint64:
    """The SplitMix64 finaliser: one to one, and every bit in moves every bit out."""
    value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return value ^ (value >> np.uint64(31))


@kernel
def join_ids(keys: NDArray[np.uint64], more: NDArray[np.uint64]) -> None:
    """Extend `keys` by one more part. An id that lacks a part is no id: it would not be unique."""
    for i in range(len(keys)):
        whole = keys[i] != NO_ID and more[i] != NO_ID
        keys[i] = max(mix(mix(keys[i]) + more[i]), np.uint64(1)) if whole else np.uint64(NO_ID)


@kernel
def _read(data: NDArray[np.uint8], start: int, size: int) -> np.uint64:
    word = np.uint64(0)
    for i in range(size):
        word = word << np.uint64(8) | data[np.uint64(start + i)]
    return word


@kernel
def _hash_bytes(data: NDArray[np.uint8], start: int, size: int) -> np.uint64:
    if size == 0:
        return np.uint64(NO_ID)
    key = mix(np.uint64(size))
    for word in range(size // 8):
        key = mix(key ^ _read(data, start + 8 * word, 8))
    return max(mix(key ^ _read(data, start + size - size % 8, size % 8)), np.uint64(1))


@kernel
def _hash_integer(magnitude: np.uint64, negative: bool, text: NDArray[np.uint8]) -> np.uint64:
    start = len(text)
    while magnitude or start == len(text):
        start -= 1
        text[start] = np.uint64(ord("0")) + magnitude % np.uint64(10)
        magnitude //= np.uint64(10)
    if negative:
        start -= 1
        text[start] = ord("-")
    return _hash_bytes(text, start, len(text) - start)


@kernel
def _hash_packed(data: NDArray[np.uint8], keys: NDArray[np.uint64]) -> None:
    """Walk a msgpack array that `hash_ids` has just written, and so is well formed."""
    text = np.empty(21, np.uint8)
    at = 1 if len(keys) < 16 else 3 if len(keys) < 65536 else 5
    for i in range(len(keys)):
        tag = np.int64(data[at]).item()
        at += 1
        if 0xA0 <= tag <= 0xBF:  # fixstr
            size = tag - 0xA0
            keys[i] = _hash_bytes(data, at, size)
        elif 0xD9 <= tag <= 0xDB or 0xC4 <= tag <= 0xC6:  # str, bin
            width = 1 << (tag - (0xD9 if tag >= 0xD9 else 0xC4))
            size = width + np.int64(_read(data, at, width)).item()
            keys[i] = _hash_bytes(data, at + width, size - width)
        elif tag == 0xC0:  # nil
            size = 0
            keys[i] = NO_ID
        elif tag <= 0x7F or tag >= 0xE0:  # fixint
            size = 0
            keys[i] = _hash_integer(np.uint64(min(tag, 0x100 - tag)), tag >= 0xE0, text)
        elif 0xCC <= tag <= 0xD3:  # uint, or a negative int
            size = 1 << (tag & 3)
            magnitude = _read(data, at, size)
            if tag >= 0xD0:
                magnitude = (~magnitude & ~np.uint64(0) >> np.uint64(64 - 8 * size)) + np.uint64(1)
            keys[i] = _hash_integer(magnitude, tag >= 0xD0, text)
        else:
            raise TypeError("an id is a string, an integer or bytes")
        at += size
