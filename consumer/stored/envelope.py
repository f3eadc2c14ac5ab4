"""What every stored record is wrapped in: four letters, a version, a CRC-32C, then msgpack."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import msgpack
import msgspec
from crc32c import crc32c

from consumer.errors import StateError

VERSION = 2  # the one that is written; every earlier one is read

_HEADER = struct.Struct(">4sBI")


def checksum(version: int, body: bytes | memoryview) -> int:
    """It starts from the version, so that a damaged version byte shows too."""
    return crc32c(body, version - 1)


@dataclass(frozen=True)
class Envelope:
    noun: str
    magic: bytes

    def seal(self, value: object) -> bytes:
        body: bytes = msgpack.packb(value)
        return _HEADER.pack(self.magic, VERSION, checksum(VERSION, body)) + body

    def open(self, record: bytes | None) -> tuple[int, memoryview]:
        """The format version and the body."""
        if record is None or len(record) < _HEADER.size or not record.startswith(self.magic):
            raise StateError(f"not a {self.noun} record of any known format version")
        _, version, expected = _HEADER.unpack_from(record)
        if not 1 <= version <= VERSION:
            raise StateError(
                f"{self.noun} format version {version} is unknown to this release, which reads "
                f"versions up to {VERSION}; upgrade ucb-stream"
            )
        body = memoryview(record)[_HEADER.size :]
        if checksum(version, body) != expected:
            raise StateError(f"a {self.noun} record is damaged: its checksum is wrong")
        return version, body

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Around the code that takes a body apart."""
        try:
            yield
        except (msgspec.DecodeError, ValueError, TypeError, KeyError, OverflowError) as error:
            raise StateError(f"a {self.noun} record is damaged: {error}") from error
