"""Kafka record batches, built a column at a time: a producer's `send` is too slow per event."""

import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from crc32c import crc32c
from numpy.typing import NDArray

from consumer.kafka.records.encoding import varints

Bytes = NDArray[np.uint8]
Integers = NDArray[np.int64]

MAX_BATCH_BYTES = 900_000  # under Kafka's default limit of 1 MiB

_UNCHECKED_HEADER = struct.Struct(">qiibI")  # offset, length, leader epoch, magic, checksum
_CHECKED_HEADER = struct.Struct(">hiqqqhii")
_NO_PRODUCER = (-1, -1, -1)  # its id, epoch and sequence
_UUID_DIGITS = np.setdiff1d(np.arange(36), [8, 13, 18, 23])


@dataclass(frozen=True)
class Column:
    """A byte string for each row: as many of the row's cells as its length says."""

    cells: Bytes
    lengths: Integers

    @classmethod
    def of(cls, strings: Sequence[bytes]) -> Self:
        cells = np.array(strings, "S").view(np.uint8).reshape(len(strings), -1)
        return cls(cells, np.array([len(string) for string in strings]))

    @classmethod
    def full(cls, cells: Bytes) -> Self:
        return cls(cells, np.full(len(cells), cells.shape[1]))

    def take(self, rows: NDArray[np.integer]) -> Self:
        return type(self)(self.cells.take(rows, axis=0), self.lengths[rows])

    def only(self, rows: NDArray[np.bool_]) -> Self:
        """The same, but empty in the other rows."""
        return type(self)(self.cells, self.lengths * rows)


@dataclass(frozen=True)
class Codec:
    number: int  # as a batch's attributes give it
    compress: Callable[[bytes], bytes]


UNCOMPRESSED = Codec(0, bytes)


def uuids(high: NDArray[np.integer] | int, low: NDArray[np.integer]) -> Column:
    """The usual 36 characters, from two halves of 64 bits."""
    halves = np.empty((len(low), 2), ">u8")
    halves[:, 0], halves[:, 1] = high, low
    cells = np.full((len(low), 36), ord("-"), np.uint8)
    cells[:, _UUID_DIGITS] = np.frombuffer(halves.data.hex().encode(), np.uint8).reshape(-1, 32)
    return Column.full(cells)


def record_batches(
    values: Sequence[Column],
    times_ms: Integers,
    *,
    keys: Column | None = None,
    batch_bytes: int = MAX_BATCH_BYTES,
    codec: Codec = UNCOMPRESSED,
) -> Iterator[bytes]:
    """Batches of at least one record each. A record's value is its row of each of `values`."""
    count = len(times_ms)
    if count == 0:
        return
    value_lengths = _lengths(values)
    framing_bytes = 16 + (keys.cells.shape[1] if keys else 0)
    per_batch = max(1, batch_bytes // (int(value_lengths.max()) + framing_bytes))
    starts = np.arange(0, count, per_batch)
    earliest_ms = np.minimum.reduceat(times_ms, starts)
    latest_ms = np.maximum.reduceat(times_ms, starts)
    batch, offset = np.divmod(np.arange(count), per_batch)
    zero = Column.full(np.zeros((count, 1), np.uint8))
    body = [
        zero,  # attributes
        _varints(times_ms - earliest_ms[batch]),
        _varints(offset),
        *([_varints(keys.lengths), keys] if keys else [_varints(np.full(count, -1))]),
        _varints(value_lengths),
        *values,
        zero,  # headers
    ]
    records = [_varints(_lengths(body)), *body]
    data = _flatten(records)
    ends = np.cumsum(np.add.reduceat(_lengths(records), starts)).tolist()
    sizes = np.diff(starts, append=count).tolist()
    for start, end, size, first_ms, last_ms in zip(
        [0, *ends[:-1]], ends, sizes, earliest_ms.tolist(), latest_ms.tolist(), strict=True
    ):
        header = _CHECKED_HEADER.pack(
            codec.number, size - 1, first_ms, last_ms, *_NO_PRODUCER, size
        )
        checked = header + codec.compress(data[start:end])
        length = len(checked) + 9  # counted from the leader epoch
        yield _UNCHECKED_HEADER.pack(0, length, 0, 2, crc32c(checked)) + checked


def _lengths(columns: Sequence[Column]) -> Integers:
    return sum((column.lengths for column in columns[1:]), columns[0].lengths)


def _flatten(columns: Sequence[Column]) -> bytes:
    cells = np.hstack([column.cells for column in columns])
    used = np.ones(cells.shape, bool)
    left = 0
    for column in columns:
        for cell in range(column.lengths.min(), column.cells.shape[1]):
            used[:, left + cell] = cell < column.lengths
        left += column.cells.shape[1]
    return cells[used].tobytes()


def _varints(numbers: Integers) -> Column:
    return Column(*varints(numbers))
