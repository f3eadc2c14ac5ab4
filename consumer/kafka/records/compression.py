"""Kafka's four codecs, decompressing into a buffer so that no batch can outgrow it."""

from collections.abc import Callable
from typing import Any

import cramjam
import numpy as np
from numpy.typing import NDArray

Bytes = NDArray[np.uint8]

_XERIAL_MAGIC = b"\x82SNAPPY\x00"
_XERIAL_HEADER_BYTES = 16


def decompress(codec: int, data: Bytes, into: Bytes) -> int:
    """Returns the size. Raises ValueError if the data is damaged or does not fit."""
    if codec not in _CODECS:
        raise ValueError(f"unknown compression codec {codec}")
    try:
        return _CODECS[codec](data, into)
    except cramjam.DecompressionError as error:
        raise ValueError(str(error)) from None


def _snappy(data: Bytes, into: Bytes) -> int:
    """librdkafka writes one raw block; Java writes several, each after its length."""
    if data[: len(_XERIAL_MAGIC)].tobytes() != _XERIAL_MAGIC:
        return cramjam.snappy.decompress_raw_into(data.data, into.data)
    at, size = _XERIAL_HEADER_BYTES, 0
    while at < len(data):
        start = at + 4
        at = start + int.from_bytes(data[start - 4 : start].tobytes())
        size += cramjam.snappy.decompress_raw_into(data[start:at].data, into[size:].data)
    return size


def _none(data: Bytes, into: Bytes) -> int:
    into[: len(data)] = data
    return len(data)


_CODECS: dict[int, Callable[[Any, Any], int]] = {
    0: _none,
    1: cramjam.gzip.decompress_into,
    2: _snappy,
    3: cramjam.lz4.decompress_into,
    4: cramjam.zstd.decompress_into,
}
