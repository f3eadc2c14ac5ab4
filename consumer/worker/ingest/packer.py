"""Turns input records into journal records and dead letters.

Decoded rows gather in one table, in the order of reading. A `flush` splits the table into a block
for each shard. A shard with a quiet experiment is sent its part earlier, and the flush then sends
it only the rest. Offsets that gave no row are journalled too, as `Skip`s, so that each is counted
once however often it is read.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import repeat

import numpy as np
from numpy.typing import NDArray

from consumer.core.events import ROW, Events
from consumer.core.native import Table
from consumer.core.records import Control, Skip, SkipReason, Source
from consumer.input.decoder import Decoded, Decoder
from consumer.kafka.port import Chunk, Partition
from consumer.kafka.records.values import Values
from consumer.settings import Settings
from consumer.stored import blocks, journal
from consumer.topics import Layout, shard_of
from consumer.worker.clock import Clock
from consumer.worker.ingest.batching import Batching
from consumer.worker.ingest.cursor import Cursor
from consumer.worker.ingest.dead_letters import DeadLetters
from consumer.worker.ingest.occasional import OccasionalWarning
from consumer.worker.ingest.outbox import Outbox

_MAX_ROWS = 1 << 18
_MAX_SPANS = 10_000
_MAX_NAMES = 250_000  # then they are forgotten, or a flood of unique ones would fill the memory

_Span = tuple[int, int, SkipReason]  # a first offset and a count


class Packer:
    _shards: NDArray[np.int16]  # by code of experiment

    def __init__(
        self, settings: Settings, outbox: Outbox, clock: Clock, confirm: Callable[[], object]
    ) -> None:
        """`confirm` raises unless the topics are still those that the cursors stand for."""
        self._settings, self._outbox, self._clock, self._confirm = settings, outbox, clock, confirm
        self.batching = Batching(settings.decision_interval_ms / 1000)
        self._layout = Layout(settings.name)
        self._forget_names()
        self._rows: Table = np.empty(_MAX_ROWS, ROW)
        self._count = 0
        self._runs: list[tuple[Source, int]] = []
        self._packed: dict[int, int] = {}  # by shard, the rows in hand when it was last sent some
        self._spans: dict[Source, list[_Span]] = defaultdict(list)
        self._front_ms = 0
        self._dead_letters = DeadLetters(self._layout.dead_letters, outbox, clock)
        self._gap_warning = OccasionalWarning(clock)

    def add(self, partition: Partition, cursor: Cursor, chunk: Chunk) -> None:
        if (
            self._count + len(chunk.values) > _MAX_ROWS
            or len(self._spans[cursor.source]) > _MAX_SPANS
        ):
            self.flush()
        spans = self._missing(partition, cursor.source, chunk)
        if chunk.values:
            decoded = self._decoder.decode(chunk.values, chunk.times_ms, cursor.sides)
            if decoded.malformed or decoded.ignored:
                spans += self._dropped(partition, cursor.source, chunk, decoded)
            if len(decoded.rows):
                decoded.rows["offset"] = chunk.offsets[decoded.rows["offset"]]
                self._take(cursor, decoded.rows)
        for span in sorted(spans):
            self.skip(cursor.source, *span)
        cursor.offset = chunk.next_offset

    def end_fetch(self) -> None:
        """Send the shards of quiet experiments their rows, ahead of the rest."""
        quiet = self.batching.note(self._rows["experiment"][: self._count], self._clock.elapsed_s())
        if len(quiet):
            shards = set(self._route()[quiet].tolist())
            self._pack(range(self._settings.shards) if blocks.EVERY_SHARD in shards else shards)
            self._outbox.flush()

    def skip(self, source: Source, first: int, count: int, reason: SkipReason) -> None:
        spans = self._spans[source]
        if spans and spans[-1][2] == reason and spans[-1][0] + spans[-1][1] == first:
            first, earlier, _ = spans.pop()
            count += earlier
        spans.append((first, count, reason))

    def broadcast(self, control: Control) -> None:
        """To every shard, behind all the rows so far."""
        self.flush()
        record = journal.encode(control)
        for shard in range(self._settings.shards):
            self._outbox.put(shard, Partition(self._layout.journal, shard), record)
        self._outbox.flush()

    def flush(self) -> None:
        self._pack(range(self._settings.shards))
        # Any shard could count these, so long as it is always the same one.
        for source, spans in self._spans.items():
            for start in range(0, len(spans), _MAX_SPANS):
                record = journal.encode(Skip(source, spans[start : start + _MAX_SPANS]))
                self._outbox.put(source, Partition(self._layout.journal, 0), record)
        self._count, self._runs, self._packed = 0, [], {}
        self._spans.clear()
        self.batching.sent()
        if len(self._decoder) > _MAX_NAMES:
            self._forget_names()
        self._outbox.flush()

    def _pack(self, shards: Iterable[int]) -> None:
        if self._count or any(self._spans.values()):
            self._confirm()
        if not self._count:
            return
        decoder, firsts = self._decoder, {shard: self._packed.get(shard, 0) for shard in shards}
        names = decoder.experiments.known, decoder.arms.known
        rows, settings = self._rows[: self._count], self._settings
        events = Events(*names, rows, settings.sides, decoder.contexts.known, settings.segment_by)
        for shard, record in blocks.split(
            events, self._runs, self._route(), self._settings.shards, self._front_ms, firsts
        ):
            self._outbox.put(shard, Partition(self._layout.journal, shard), record)
        self._packed |= dict.fromkeys(firsts, self._count)

    def _route(self) -> NDArray[np.int16]:
        if new := self._decoder.experiments.known[len(self._shards) :]:
            count = self._settings.shards
            shards = [shard_of(name, count) if name else blocks.EVERY_SHARD for name in new]
            self._shards = np.concatenate([self._shards, shards], dtype=np.int16)
        return self._shards

    def _forget_names(self) -> None:
        self._decoder = Decoder(self._settings)
        self._shards = np.zeros(0, np.int16)

    def _take(self, cursor: Cursor, rows: Table) -> None:
        cursor.note_times(rows, self._clock.wall_ms(), self._settings.rules.grace_ms)
        self._front_ms = max(self._front_ms, cursor.times.front_ms)
        if self._count + len(rows) > len(self._rows):  # a record may hold many events
            self._rows = np.resize(self._rows, self._count + len(rows))
        # As bytes, since numpy would copy a structured array field by field.
        self._rows[self._count : self._count + len(rows)].view(np.uint8)[:] = rows.view(np.uint8)
        self._count += len(rows)
        same_run = self._runs and self._runs[-1][0] == cursor.source
        self._runs.append((cursor.source, len(rows) + (self._runs.pop()[1] if same_run else 0)))

    def _missing(self, partition: Partition, source: Source, chunk: Chunk) -> list[_Span]:
        """The offsets that gave no record."""
        spans: list[_Span] = [(first, count, "lost_to_compaction") for first, count in chunk.gaps]
        if spans:
            self._gap_warning.log(
                "compaction removed records of %s, from offset %d, before this worker read them; "
                "set cleanup.policy=delete on the topic",
                *(partition, spans[0][0]),
            )
        for first, last, reason, data in chunk.unreadable:
            reason = f"unreadable batch of offsets {first} to {last}: {reason}"
            self._dead_letters.send(partition, source, [first], [reason], Values.of([data]))
            spans.append((first, last + 1 - first, "unreadable_batch"))
        return spans

    def _dropped(
        self, partition: Partition, source: Source, chunk: Chunk, decoded: Decoded
    ) -> list[_Span]:
        """The records that gave no event, or not all of theirs."""
        spans = _spans(chunk.offsets[decoded.ignored], "ignored_type")
        if decoded.malformed:
            indexes = sorted(decoded.malformed)
            reasons = list(map(decoded.malformed.__getitem__, indexes))
            picked = np.array(indexes)
            offsets, values = chunk.offsets[picked], Values.of(chunk.values)[picked]
            self._dead_letters.send(partition, source, offsets.tolist(), reasons, values)
            spans += _spans(offsets, "malformed")
        return spans


def _spans(offsets: NDArray[np.int64], reason: SkipReason) -> list[_Span]:
    firsts = np.flatnonzero(np.diff(offsets, prepend=-2) != 1)
    counts = np.diff(firsts, append=len(offsets)).tolist()
    return list(zip(offsets[firsts].tolist(), counts, repeat(reason)))
