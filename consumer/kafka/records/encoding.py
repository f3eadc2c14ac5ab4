"""Many records in Kafka's format at once, since a producer's `send` takes 20 µs for each.

A record is a run of pieces: numbers, and strings that each follow their length. Every piece is
made as a column, for all the records, and the columns are then interleaved.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from consumer.core.native.packed import Bytes
from consumer.kafka.port import Records
from consumer.kafka.records.values import Values

Integers = NDArray[np.int64]

_MOST_FRAMING_BYTES = 5  # for each number


def most_bytes(records: Records) -> Integers:
    """A bound on each one's size."""
    fixed = sum(map(len, records.headers)) + _MOST_FRAMING_BYTES * (7 + 2 * len(records.headers))
    columns = records.keys, records.values, *records.headers.values()
    sizes: Integers = np.sum([Values.of(column).sizes for column in columns], axis=0)
    return sizes + fixed


def encode(records: Records) -> memoryview:
    """What follows the header of their batch."""
    count = len(records.keys)
    pieces = [
        Values.repeated(b"\0\0", count),  # no attributes, and the batch's own time
        _numbers(np.arange(count)),
        *_strings(records.keys),
        *_strings(records.values),
        _numbers(np.full(count, len(records.headers))),
    ]
    for name, column in records.headers.items():
        pieces += [*_strings(Values.repeated(name.encode(), count)), *_strings(column)]
    sizes = np.sum([np.maximum(piece.sizes, 0) for piece in pieces], axis=0)
    return _interleaved([_numbers(sizes), *pieces])


def varints(numbers: Integers) -> tuple[Bytes, Integers]:
    """A row of bytes for each, and how many of them it uses.

    Zigzag, then seven bits a byte, with the top bit set while more follow.
    """
    rest = (numbers << 1) ^ (numbers >> 63)
    cells = np.empty((len(numbers), max(1, -(-int(rest.max()).bit_length() // 7))), np.uint8)
    lengths = np.ones(len(numbers), np.int64)
    for place in range(cells.shape[1]):
        more = rest > 0x7F
        cells[:, place] = rest & 0x7F | more << 7
        lengths += more
        rest >>= 7
    return cells, lengths


def _numbers(numbers: Integers) -> Values:
    cells, lengths = varints(numbers)
    return Values(cells.reshape(-1), np.arange(len(numbers)) * cells.shape[1], lengths)


def _strings(column: Sequence[bytes | None]) -> tuple[Values, Values]:
    strings = Values.of(column)
    return _numbers(strings.sizes), strings


def _interleaved(pieces: list[Values]) -> memoryview:
    offsets = np.cumsum([0, *(len(piece.data) for piece in pieces[:-1])])
    starts = np.stack([piece.starts for piece in pieces], axis=1) + offsets
    sizes = np.stack([piece.sizes for piece in pieces], axis=1)
    data = np.concatenate([piece.data for piece in pieces])
    return Values(data, starts.reshape(-1), sizes.reshape(-1)).joined()
