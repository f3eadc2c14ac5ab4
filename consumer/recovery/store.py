"""Restoring a shard from its snapshots, taking one, and trimming what that makes needless.

A snapshot is a shard as it was at one journal offset, cut into numbered pieces. Writers may crash,
or write at the same time, so the snapshots topic holds the pieces of several *attempts*, mixed. A
restore reads the topic twice: once to find the complete attempt with the highest offset, and once
to load it. The journal is trimmed only after a complete attempt has been read back.

A shard depends only on its journal, so any writer's snapshot is right, even that of a worker that
has lost the shard. Each task is a generator that does a little work at a time, so that other
shards' decisions go on.
"""

import logging
from collections.abc import Generator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from consumer.core.experiment import Rules
from consumer.core.shard import Shard
from consumer.errors import StateError
from consumer.kafka.port import Cluster, Partition, RefusedError, UnavailableError, Writer
from consumer.kafka.scan import extent, scan
from consumer.stored import snapshot
from consumer.topics import Layout

log = logging.getLogger(__name__)

_PIECES_AT_ONCE = 4


@dataclass
class _Attempt:
    """The pieces that one writer stored of one snapshot."""

    name: str
    offset: int  # in the journal
    first: int  # this and `last` are offsets in the snapshots topic
    last: int = 0
    pieces: int = 0  # found so far, with none missing before them
    complete: bool = False


class Restored(NamedTuple):
    shard: Shard
    replay: range  # the journal offsets that lie between the snapshot and the present


class SnapshotStore:
    """One shard's snapshots and journal. Tasks yield the number of records that remain."""

    def __init__(self, cluster: Cluster, layout: Layout, epoch: str, number: int) -> None:
        self.journal = Partition(layout.journal, number)
        self.trim_denied = False
        self._snapshots = Partition(layout.snapshots, number)
        self._cluster, self._epoch = cluster, epoch

    def restore(self) -> Generator[int, None, Restored]:
        # Asked first: the journal is trimmed only once a snapshot is in place.
        start = self._cluster.offsets([self.journal], "start")[self.journal]
        attempts = yield from self._catalogue()
        complete = [attempt for attempt in attempts if attempt.complete]
        best = max(complete, key=lambda attempt: attempt.offset, default=None)
        offset = best.offset if best else 0
        if offset < start:
            raise StateError(
                f"{self.journal} starts at offset {start}, but no snapshot in {self._snapshots} "
                "reaches that far, so counts would be lost; see docs/guarantees.md"
            )
        shard = (yield from self._load(best)) if best else Shard(Rules())
        return Restored(shard, range(offset, self.check_end(offset)))

    def check_end(self, offset: int) -> int:
        end = self._cluster.offsets([self.journal], "end")[self.journal]
        if end < offset:
            raise StateError(
                f"{self.journal} now ends at offset {end}, but was read up to {offset}: Kafka has "
                "lost records; see docs/guarantees.md"
            )
        return end

    def save(self, writer: Writer, shard: Shard, offset: int, name: str) -> Generator[int]:
        """Store the shard as it is when the task is first advanced, read that back, and trim."""
        pieces = snapshot.encode(shard, self._epoch, offset, name)
        while some := list(islice(pieces, _PIECES_AT_ONCE)):
            receipts = [writer.send(self._snapshots, piece) for piece in some]
            writer.push()
            yield 0
            for receipt in receipts:
                receipt.offset()

        attempts = yield from self._catalogue()
        if not any(attempt.complete and attempt.offset >= offset for attempt in attempts):
            raise UnavailableError(f"a snapshot could not be read back from {self._snapshots}")
        # A later snapshot that is still being written may have begun before this one.
        keep_from = min(attempt.first for attempt in attempts if attempt.offset >= offset)
        try:
            self._cluster.trim(self.journal, offset)
            self._cluster.trim(self._snapshots, keep_from)
        except RefusedError as error:
            if not self.trim_denied:
                log.warning(
                    "%s cannot be trimmed, so it will keep growing: %s", self.journal, error
                )
            self.trim_denied = True
        else:
            self.trim_denied = False

    def _catalogue(self) -> Generator[int, None, list[_Attempt]]:
        attempts: dict[str, _Attempt] = {}
        offsets = extent(self._cluster, self._snapshots)
        remaining = len(offsets)
        for records in scan(self._cluster, self._snapshots, offsets):
            for record in records:
                piece = self._decode(record.offset, record.value)
                if piece.epoch != self._epoch:
                    continue
                attempt = attempts.setdefault(
                    piece.attempt, _Attempt(piece.attempt, piece.offset, record.offset)
                )
                if piece.index == attempt.pieces:
                    attempt.pieces, attempt.last = attempt.pieces + 1, record.offset
                    attempt.complete = piece.section == "end"
            remaining -= len(records)
            yield remaining + len(offsets)
        return list(attempts.values())

    def _load(self, attempt: _Attempt) -> Generator[int, None, Shard]:
        assembler, index = snapshot.Assembler(), 0
        offsets = range(attempt.first, attempt.last + 1)
        for records in scan(self._cluster, self._snapshots, offsets):
            for record in records:
                piece = self._decode(record.offset, record.value)
                if (piece.attempt, piece.index) == (attempt.name, index):
                    index += 1
                    if shard := assembler.add(piece):
                        return shard
            yield attempt.pieces - index
        raise UnavailableError(f"{self._snapshots} changed while it was read")

    def _decode(self, offset: int, value: bytes | None) -> snapshot.Piece:
        try:
            return snapshot.decode(value)
        except StateError as error:
            raise StateError(f"{self._snapshots} offset {offset}: {error}") from None
