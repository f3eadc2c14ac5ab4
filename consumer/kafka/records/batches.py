"""The record batches of one fetch: where they lie, and which of them hold committed records."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from consumer.core.native import Table
from consumer.core.native.jit import kernel
from consumer.core.native.memory import copy
from consumer.kafka.records.compression import Bytes

HEADER = np.dtype(
    [
        ("base_offset", ">i8"),
        ("length", ">i4"),  # of all that follows it
        ("leader_epoch", ">i4"),
        ("magic", "i1"),
        ("crc", ">u4"),  # of all that follows it
        ("attributes", ">i2"),
        ("last_offset_delta", ">i4"),
        ("base_time_ms", ">i8"),
        ("max_time_ms", ">i8"),
        ("producer_id", ">i8"),
        ("producer_epoch", ">i2"),
        ("base_sequence", ">i4"),
        ("count", ">i4"),
    ]
)
HEADER_BYTES = HEADER.itemsize
CHECKED_FROM = 21  # where, in a batch, the part under the CRC starts
_LENGTH_FROM = 12

CODEC_MASK = 0x07
LOG_APPEND_TIME = 0x08
_TRANSACTIONAL = 0x10
_CONTROL = 0x20


class Batches:
    """The whole batches in `data`. The broker may have cut the last one short."""

    def __init__(self, data: bytes | memoryview) -> None:
        self.data: Bytes = np.frombuffer(data, np.uint8)
        self.data.flags.writeable = False  # one type for the kernels, whatever the source
        bounds, headers = _locate(self.data)
        self.starts, self.ends = bounds[:-1], bounds[1:]
        self.headers: Table = headers.reshape(-1).view(HEADER)
        self.current = (self.headers["magic"] == 2) & (self.ends - self.starts >= HEADER_BYTES)
        deltas = np.where(self.current, self.headers["last_offset_delta"].clip(0), 0)
        self.last_offsets = self.headers["base_offset"] + deltas

    def __len__(self) -> int:
        return len(self.headers)

    def first_offset(self, index: int) -> int:
        if self.current[index]:
            return int(self.headers["base_offset"][index])
        # In the formats before Kafka 0.11, a batch states only its last offset.
        return int(self.last_offsets[index - 1]) + 1 if index else 0

    def committed(self, aborted: Iterable[tuple[int, int]]) -> NDArray[np.bool_]:
        """`aborted` has the first offset and the producer of each aborted transaction."""
        attributes = np.where(self.current, self.headers["attributes"], 0)
        keep: NDArray[np.bool_] = attributes & _CONTROL == 0
        upcoming = sorted(aborted, reverse=True)
        if not upcoming:
            return keep
        aborting = set()
        for index in np.flatnonzero(attributes & _TRANSACTIONAL).tolist():
            while upcoming and upcoming[-1][0] <= self.last_offsets[index]:
                aborting.add(upcoming.pop()[1])
            producer = int(self.headers["producer_id"][index])
            if keep[index]:
                keep[index] = producer not in aborting
            else:  # a producer has one transaction at a time, and any marker ends it
                aborting.discard(producer)
        return keep


@kernel
def _locate(data: Bytes) -> tuple[NDArray[np.int64], Bytes]:
    bounds = [0]
    while bounds[-1] + _LENGTH_FROM <= len(data):
        length = 0
        for at in range(bounds[-1] + _LENGTH_FROM - 4, bounds[-1] + _LENGTH_FROM):
            length = length * 256 + data[at]
        if bounds[-1] + _LENGTH_FROM + length > len(data):
            break
        bounds.append(bounds[-1] + _LENGTH_FROM + length)
    headers = np.zeros((len(bounds) - 1, HEADER_BYTES), np.uint8)
    for i in range(len(headers)):
        size = min(HEADER_BYTES, bounds[i + 1] - bounds[i])
        copy(headers, i * HEADER_BYTES, data, bounds[i], size)
    return np.array(bounds), headers
