"""The values of many records in one buffer, so that none needs a Python object until asked for."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from consumer.core.native.jit import kernel
from consumer.core.native.memory import copy
from consumer.core.native.packed import Bytes

NULL = -1  # the size of a null value


class Values(Sequence[bytes | None]):
    def __init__(self, data: Bytes, starts: NDArray[np.int64], sizes: NDArray[np.int64]) -> None:
        self.data, self.starts, self.sizes = data, starts, sizes

    @classmethod
    def of(cls, values: Sequence[bytes | None]) -> Values:
        if isinstance(values, Values):
            return values
        present = [value or b"" for value in values]
        lengths = np.fromiter(map(len, present), np.int64, len(values))
        sizes, empty = lengths.copy(), np.flatnonzero(lengths == 0).tolist()
        sizes[[index for index in empty if values[index] is None]] = NULL
        data = np.frombuffer(bytearray().join(present), np.uint8)
        return cls(data, lengths.cumsum() - lengths, sizes)

    @classmethod
    def repeated(cls, value: bytes, count: int) -> Values:
        data = np.frombuffer(bytearray(value), np.uint8)
        return cls(data, np.zeros(count, np.int64), np.full(count, len(value)))

    def __len__(self) -> int:
        return len(self.sizes)

    def __getitem__(self, index: Any) -> Any:
        """A value by its index, or `Values` by a slice or an array of indexes."""
        start, size = self.starts[index], self.sizes[index]
        if isinstance(start, np.ndarray):
            return Values(self.data, start, size)
        return None if size == NULL else self.data[start : start + size].tobytes()

    def __iter__(self) -> Iterator[bytes | None]:
        data = self.data.data
        for start, size in zip(self.starts.tolist(), self.sizes.tolist(), strict=True):
            yield None if size == NULL else data[start : start + size].tobytes()

    def start_with(self, prefix: bytes) -> NDArray[np.bool_]:
        alike = self.sizes >= len(prefix)
        for place, byte in enumerate(prefix):
            alike[alike] = self.data[self.starts[alike] + place] == byte
        return alike

    def without_first(self, count: int) -> Values:
        """Each value less so many bytes, which it must have."""
        return Values(self.data, self.starts + count, self.sizes - count)

    def joined(self, after_each: bytes = b"") -> memoryview:
        suffix = np.frombuffer(bytearray(after_each), np.uint8)
        return _join(self.data, self.starts, np.maximum(self.sizes, 0), suffix).data


@kernel
def _join(data: Bytes, starts: NDArray[np.int64], sizes: NDArray[np.int64], suffix: Bytes) -> Bytes:
    total = len(sizes) * len(suffix)
    for size in sizes:
        total += size
    joined, at = np.empty(total, np.uint8), 0
    for i in range(len(sizes)):
        copy(joined, at, data, starts[i], sizes[i])
        if len(suffix):
            copy(joined, at + sizes[i], suffix, 0, len(suffix))
        at += sizes[i] + len(suffix)
    return joined
