"""What every stored record is wrapped in: four letters, a version, a CRC-32C, then msgpack."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import msgpack
import msgspec
from crc32c import crc32c

from consumer.errors import StateError

_HEADER = struct.Struct(">4sBI")


@dataclass(frozen=True)
class Envelope:
    noun: str
    magic: bytes
    version: int

    def seal(self, value: object) -> bytes:
        body: bytes = msgpack.packb(value)
        return _HEADER.pack(self.magic, self.version, crc32c(body)) + body

    def open(self, record: bytes | None) -> memoryview:
        if record is None or len(record) < _HEADER.size or not record.startswith(self.magic):
            raise StateError(f"not a {self.noun} record of any known format version")
        _, version, checksum = _HEADER.unpack_from(record)
        if version != self.version:
            raise StateError(
                f"{self.noun} format version {version} is unknown to this release, which reads "
                f"version {self.version}; upgrade ucb-stream"
            )
        body = memoryview(record)[_HEADER.size :]
        if crc32c(body) != checksum:
            raise StateError(f"a {self.noun} record is damaged: its checksum is wrong")
        return body

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Around the code that takes a body apart."""
        try:
            yield
        except (msgspec.DecodeError, ValueError, TypeError, KeyError, OverflowError) as error:
            raise StateError(f"a {self.noun} record is damaged: {error}") from error
