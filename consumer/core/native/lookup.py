"""A map from 64-bit hashes to small integers, which kernels can read."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from consumer.core.native import Table
from consumer.core.native.jit import kernel
from consumer.core.native.queue import ENTRY, Handle, Queue, entry, newest

MISSING = -1
_FLAG_BITS = 8


class Lookup:
    def __init__(self) -> None:
        self._queue = Queue(ENTRY, page_bits=12)
        self.handle = self._queue.handle

    def __len__(self) -> int:
        return len(self._queue)

    def add(self, keys: NDArray[np.uint64], values: ArrayLike) -> None:
        entries = np.zeros(len(keys), ENTRY)
        entries["key"], entries["packed"] = keys, np.asarray(values) << _FLAG_BITS
        self._queue.extend(entries)

    def get(self, keys: NDArray[np.uint64]) -> NDArray[np.int32]:
        return _get(self.handle, keys)


@kernel
def look_up(queue: Handle, key: np.uint64) -> int:
    number = newest(queue, key)
    return int(entry(queue, number).packed >> _FLAG_BITS) if number else MISSING


@kernel
def _get(handle: Table, keys: NDArray[np.uint64]) -> NDArray[np.int32]:
    values, queue = np.empty(len(keys), np.int32), handle[0]
    for i in range(len(keys)):
        values[i] = look_up(queue, keys[i])
    return values
