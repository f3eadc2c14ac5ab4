"""Snapshots: a shard in pieces that each fit a Kafka record.

The sections come in order: the state, the entries of each of the join's queues, and an end.
"""

from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any, Literal

import msgspec
import numpy as np
from msgspec import Struct

from consumer.core.join.entries import WIDE_ENTRY
from consumer.core.native import Table
from consumer.core.native.queue import FrozenQueue, Queue
from consumer.core.shard import Shard
from consumer.stored import state, version_1
from consumer.stored.envelope import Envelope

ENVELOPE = Envelope("snapshot", b"UCBS")
PIECE_BYTES = 900_000

Section = Literal["state", "impressions", "rewards", "repeats", "credits", "end", "clicks"]

# Each entry has its key, its packed time, slot and flags, and when it is due.
_ENTRY = [("key", "<u8"), ("packed", "<i8"), ("due_s", "<u4")]
_ENTRIES = {
    "impressions": np.dtype(_ENTRY),
    "repeats": np.dtype([*_ENTRY, ("cohort", "<u4")]),
    "credits": np.dtype([*_ENTRY, ("amount", "<f8")]),
    "rewards": np.dtype(
        [*_ENTRY, ("amount", "<f8"), ("reward_id", "<u8"), ("name_salt", "<u8"), ("goal", "u1")]
    ),
    "clicks": np.dtype([*_ENTRY, ("amount", "<f8")]),  # the rewards of format version 1
}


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
        *(
            _entries(section, queue.freeze(), _stored(section, queue))
            for section, queue in shard.join.queues.items()
        ),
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
            queue = shard.join.queues["rewards" if piece.section == "clicks" else piece.section]
            stored = np.frombuffer(piece.data, _stored(piece.section, queue))
            entries = _in_memory(stored, queue.dtype)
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
    arms = sum(len(tally.arms) for tally in shard.goals.tallies.values())
    cells = sum(len(each.table) for each in shard.goals.cells.values())
    return 20 * len(shard.join) + 500 * (arms + cells) + 1000 * len(shard.ended)


def _stored(section: str, queue: Queue) -> np.dtype[Any]:
    return _ENTRIES["repeats" if queue.dtype == WIDE_ENTRY else section]


def _entries(
    section: str, frozen: FrozenQueue, dtype: np.dtype[Any]
) -> Iterator[tuple[str, memoryview]]:
    for entries in frozen.drain(PIECE_BYTES // dtype.itemsize):
        yield section, entries[list(dtype.names or ())].astype(dtype).view(np.uint8).data


def _in_memory(stored: Table, dtype: np.dtype[Any]) -> Table:
    entries = np.zeros(len(stored), dtype)
    entries[list(stored.dtype.names or ())] = stored
    return entries
