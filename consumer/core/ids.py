"""64-bit hashes of ids. They are stored in journals and snapshots, so they can never change."""

from collections.abc import Sequence

import msgspec
import numpy as np
from numpy.typing import NDArray

from consumer.core.events import NO_ID
from consumer.core.native.jit import kernel
from consumer.core.native.packed import TEXT, big_endian, header, integer

MAX_DIGITS = 21  # of a 64-bit integer, with its sign


def hash_ids(ids: Sequence[object]) -> NDArray[np.uint64]:
    """3, "3" and b"3" hash alike; None and "" give NO_ID; any other type is a TypeError."""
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
def hash_bytes(data: NDArray[np.uint8], start: int, size: int) -> np.uint64:
    if size == 0:
        return np.uint64(NO_ID)
    key = mix(np.uint64(size))
    for word in range(size // 8):
        key = mix(key ^ big_endian(data, start + 8 * word, 8))
    return max(mix(key ^ big_endian(data, start + size - size % 8, size % 8)), np.uint64(1))


@kernel
def hash_integer(magnitude: np.uint64, negative: bool, text: NDArray[np.uint8]) -> np.uint64:
    """The hash of its digits, which it writes in `text`."""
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
    text = np.empty(MAX_DIGITS, np.uint8)
    _, at, _ = header(data, 0)
    for i in range(len(keys)):
        kind, start, size = header(data, at)
        if kind > TEXT:
            raise TypeError("an id is a string, an integer or bytes")
        if kind == TEXT or not size:
            keys[i] = hash_bytes(data, start, size)
        else:
            magnitude, negative = integer(data, kind, start, size)
            keys[i] = hash_integer(magnitude, negative, text)
        at = start + size
