"""64-bit hashes of ids. They are stored in journals and snapshots, so they can never change."""

from collections.abc import Sequence

import msgspec
import numpy as np
from numpy.typing import NDArray

from consumer.core.events import NO_ID
from consumer.core.native.jit import kernel

# The first bytes of msgpack's maps, arrays, booleans, floats and extensions.
_OTHER_TAGS = frozenset([*range(0x80, 0xA0), 0xC2, 0xC3, *range(0xC7, 0xCC), *range(0xD4, 0xD9)])
_OTHER_TAGS |= frozenset(range(0xDC, 0xE0))


def hash_ids(ids: Sequence[object]) -> NDArray[np.uint64]:
    """3, "3" and b"3" hash alike; None and "" give NO_ID; any other type is a TypeError.

    An id may also be still encoded, as a `msgspec.Raw` of msgpack.
    """
    # Packing the list is the quickest way to bring mixed Python objects into one buffer.
    try:
        packed = msgspec.msgpack.encode(ids)
    except OverflowError:  # an integer of more than 64 bits
        packed = msgspec.msgpack.encode([str(id_) if type(id_) is int else id_ for id_ in ids])
    keys = np.empty(len(ids), np.uint64)
    _hash_packed(np.frombuffer(packed, np.uint8), keys)
    return keys


def join_ids(parts: Sequence[NDArray[np.uint64]]) -> NDArray[np.uint64]:
    """Overwrites the first part. An id that lacks a part is no id: it would not be unique."""
    for part in parts[1:]:
        _extend(parts[0], part)
    return parts[0]


def salts(values: Sequence[object]) -> NDArray[np.uint64]:
    """For each name or number, a word that keeps its ids apart from others' when XORed with them.

    Its own hash would not do: hash(1) ^ hash(2) is hash(2) ^ hash(1).
    """
    return join_ids([np.ones(len(values), np.uint64), hash_ids(values)])


def is_id(id_: object) -> bool:
    """Whether `hash_ids` takes it."""
    if isinstance(id_, msgspec.Raw):
        return memoryview(id_)[0] not in _OTHER_TAGS
    return id_ is None or type(id_) in (str, bytes, int)


@kernel
def mix(value: np.uint64) -> np.uint64:
    """The SplitMix64 finaliser: one to one, and every bit in moves every bit out."""
    value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return value ^ (value >> np.uint64(31))


@kernel
def _extend(keys: NDArray[np.uint64], more: NDArray[np.uint64]) -> None:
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
def first_item(count: int) -> int:
    """Where it lies in a msgpack array of so many."""
    return 1 if count < 16 else 3 if count < 65536 else 5


@kernel
def text_at(data: NDArray[np.uint8], at: int) -> tuple[int, int]:
    """Where the bytes of a msgpack str or bin start and end."""
    tag = np.int64(data[at]).item()
    if tag <= 0xBF:
        return at + 1, at + 1 + tag - 0xA0
    width = 1 << (tag - (0xD9 if tag >= 0xD9 else 0xC4))
    start = at + 1 + width
    return start, start + np.int64(_read(data, at + 1, width)).item()


@kernel
def hash_bytes(data: NDArray[np.uint8], start: int, size: int) -> np.uint64:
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
    return hash_bytes(text, start, len(text) - start)


@kernel
def _hash_packed(data: NDArray[np.uint8], keys: NDArray[np.uint64]) -> None:
    """Walk a msgpack array that `hash_ids` has just written, and so is well formed."""
    text = np.empty(21, np.uint8)
    at = first_item(len(keys))
    for i in range(len(keys)):
        tag = np.int64(data[at]).item()
        at += 1
        if 0xA0 <= tag <= 0xBF or 0xD9 <= tag <= 0xDB or 0xC4 <= tag <= 0xC6:
            at, end = text_at(data, at - 1)
            size = end - at
            keys[i] = hash_bytes(data, at, size)
        elif tag == 0xC0:  # nil
            size = 0
            keys[i] = NO_ID
        elif tag <= 0x7F or tag >= 0xE0:  # fixint
            size = 0
            keys[i] = _hash_integer(np.uint64(min(tag, 0x100 - tag)), tag >= 0xE0, text)
        elif 0xCC <= tag <= 0xD3:  # uint, int
            size = 1 << (tag & 3)
            magnitude = _read(data, at, size)
            negative = tag >= 0xD0 and data[at] >= 0x80
            if negative:
                magnitude = (~magnitude & ~np.uint64(0) >> np.uint64(64 - 8 * size)) + np.uint64(1)
            keys[i] = _hash_integer(magnitude, negative, text)
        else:
            raise TypeError("an id is a string, an integer or bytes")
        at += size
