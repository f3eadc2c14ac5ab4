"""The note that ingest stores with each committed offset. It is how workers learn each other's
progress.
"""

from collections.abc import Mapping

import msgspec
from msgspec import Struct

from consumer.core.records import SideName, Watermark
from consumer.stored.schema import Time


class Note(Struct):
    epoch: str
    source: str
    fields: int | None = None  # a checksum of the writer's `[fields]`
    # The latest and the safe time. A note of format version 1 has neither.
    watermarks: dict[SideName, tuple[Time | None, Time | None]] = {}


def encode(epoch: str, source: str, fields: int, watermarks: Mapping[SideName, Watermark]) -> str:
    times = {side: (mark.latest_ms, mark.safe_ms) for side, mark in watermarks.items()}
    return msgspec.json.encode(Note(epoch, source, fields, times)).decode()


def decode(metadata: str) -> Note | None:
    """None if no worker wrote it."""
    try:
        return msgspec.json.decode(metadata, type=Note)
    except msgspec.DecodeError:
        return None
