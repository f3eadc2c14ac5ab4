"""Snapshots: a shard in pieces that each fit a Kafka record.

The sections come in order: the state, the pending impressions, the waiting clicks, and an end.
"""

from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any, Literal

import msgspec
import numpy as np
from msgspec import Struct

from consumer.core.native import Table
from consumer.core.native.queue import FrozenQueue, Queue
from consumer.core.shard import Shard
from consumer.stored import state, version_1
from consumer.stored.envelope import Envelope

ENVELOPE = Envelope("snapshot", b"UCBS")
PIECE_BYTES = 900_000

Section = Literal["state", "impressions", "clicks", "end"]

# Each entry's key, its packed time, slot and flags, when it is due, and a click's reward.
_ENTRY = [("key", "<u8"), ("packed", "<i8"), ("due_s", "<u4")]
_ENTRIES = {"impressions": np.dtype(_ENTRY), "clicks": np.dtype([*_ENTRY, ("reward", "<f8")])}


class Piece(Struct):
    epoch: str
    offset: int  # the first journal offset that the snapshot does not hold
    attempt: str  # keeps apart the pieces of two writers
    index: int
    section: Section
    data: memoryview
    version: int = 0  # of the format, which only the envelope stores


def encode(shard: Shard, epoch: str, offset: int, attempt: str) -> Iterator[bytes]:
    """The shard as it is now. It may go on changing while the pieces are taken."""
    first = memoryview(msgspec.msgpack.encode(state.store(shard)))
    sections = chain(
        (("state", first[at : at + PIECE_BYTES]) for at in range(0, len(first), PIECE_BYTES)),
        _entries("impressions", shard.join.impressions.freeze()),
        _entries("clicks", shard.join.clicks.freeze()),
        [("end", memoryview(b""))],
    )
    header = {"epoch": epoch, "offset": offset, "attempt": attempt}
    return (
        ENVELOPE.seal(header | {"index": index, "section": section, "data": data})
        for index, (section, data) in enumerate(sections)
    )


def decode(record: bytes | None) -> Piece:
    version, body = ENVELOPE.open(record)
    with ENVELOPE.reading():
        piece = msgspec.msgpack.decode(body, type=Piece)
    piece.version = version
    return piece


class Assembler:
    """Builds a shard from one snapshot's pieces, given in order."""

    def __init__(self) -> None:
        self._state = bytearray()
        self._shard: Shard | None = None
        self._upgrade_impressions: Callable[[Table], None] | None = None

    def add(self, piece: Piece) -> Shard | None:
        """Returns the shard with the last piece."""
        with ENVELOPE.reading():
            if piece.section == "state":
                self._state += piece.data
                return None
            shard = self._shard = self._shard or self._restore(piece.version)
            if piece.section == "end":
                return shard
            queue: Queue = getattr(shard.join, piece.section)
            entries = _in_memory(np.frombuffer(piece.data, _ENTRIES[piece.section]), queue.dtype)
            if self._upgrade_impressions and piece.section == "impressions":
                self._upgrade_impressions(entries)
            shard.join.restore(queue, entries, shard.roster.slot_count)
            return None

    def _restore(self, version: int) -> Shard:
        data, self._state = self._state, bytearray()
        if version == 1:
            upgraded, self._upgrade_impressions = version_1.snapshot_state(data)
            return state.restore(upgraded)
        return state.restore(msgspec.msgpack.decode(data, type=state.State))


def size_of(shard: Shard) -> int:
    """Roughly the bytes that `encode` would give."""
    return 20 * len(shard.join) + 500 * shard.roster.slot_count + 1000 * len(shard.ended)


def _entries(section: str, frozen: FrozenQueue) -> Iterator[tuple[str, memoryview]]:
    dtype = _ENTRIES[section]
    for entries in frozen.drain(PIECE_BYTES // dtype.itemsize):
        yield section, entries[list(dtype.names or ())].astype(dtype).view(np.uint8).data


def _in_memory(stored: Table, dtype: np.dtype[Any]) -> Table:
    entries = np.zeros(len(stored), dtype)
    entries[list(stored.dtype.names or ())] = stored
    return entries
