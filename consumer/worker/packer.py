"""Turns input records into journal records and dead letters."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable

import numpy as np
from numpy.typing import NDArray

from consumer.core.commands import Control, Skip, SkipReason, Source
from consumer.core.events import ROW, Events, Table
from consumer.core.limits import MAX_DEAD_LETTER_BYTES
from consumer.decoding import event_decoder
from consumer.kafka.log import Chunk, Partition
from consumer.layout import Layout, shard_of
from consumer.settings import Settings
from consumer.wire import blocks, journal
from consumer.wire.events import Decoded
from consumer.worker.clock import Clock
from consumer.worker.cursor import Cursor
from consumer.worker.gathering import Gathering
from consumer.worker.outbox import Outbox

log = logging.getLogger(__name__)

_MAX_ROWS = 1 << 18
_MAX_SPANS = 10_000
_MAX_NAMES = 250_000  # then they are forgotten, or a flood of unique ones would fill the memory
_WARN_INTERVAL_S = 60.0


class Packer:
    _shards: NDArray[np.int16]  # by code of experiment

    def __init__(
        self, settings: Settings, outbox: Outbox, clock: Clock, confirm: Callable[[], object]
    ) -> None:
        """`confirm` raises unless the topics are still those that the cursors stand for."""
        self._settings, self._outbox, self._clock, self._confirm = settings, outbox, clock, confirm
        self._gathering = Gathering(settings.decision_interval_ms / 1000)
        self._layout = Layout(settings.name)
        self._forget_names()
        self._rows: Table = np.empty(_MAX_ROWS, ROW)
        self._count = 0
        self._runs: list[tuple[Source, int]] = []
        self._packed: dict[int, int] = {}  # by shard, the rows in hand when it was last sent some
        self._spans: dict[Source, list[tuple[int, int, SkipReason]]] = defaultdict(list)
        self._front_ms = 0
        self._next_warning_s = -np.inf

    @property
    def due_s(self) -> float:
        """When to `flush`."""
        return self._gathering.due_s

    def add(self, partition: Partition, cursor: Cursor, chunk: Chunk) -> None:
        for first, last, reason, data in chunk.unreadable:
            reason = f"unreadable batch of offsets {first} to {last}: {reason}"
            self._dead_letter(partition, first, reason, data)
            self.skip(cursor.source, first, last + 1 - first, "unreadable_batch")
        if chunk.values:
            if (
                self._count + len(chunk.values) > _MAX_ROWS
                or len(self._spans[cursor.source]) > _MAX_SPANS
            ):
                self.flush()
            decoded = self._decoder.decode(chunk.values, chunk.times_ms, cursor.sides)
            if decoded.malformed or decoded.ignored:
                self._drop(partition, cursor.source, chunk, decoded)
            if len(decoded.rows):
                decoded.rows["offset"] = chunk.offsets[decoded.rows["offset"]]
                self._take(cursor, decoded.rows)
        cursor.offset = chunk.next_offset

    def end_fetch(self) -> None:
        """Send the shards of quiet experiments their rows, ahead of the rest."""
        quiet = self._gathering.note(
            self._rows["experiment"][: self._count], self._clock.elapsed_s()
        )
        if len(quiet):
            self._pack(set(self._route()[quiet].tolist()))
            self._outbox.flush()

    def skip(self, source: Source, first: int, count: int, reason: SkipReason) -> None:
        spans = self._spans[source]
        if spans and spans[-1][2] == reason and spans[-1][0] + spans[-1][1] == first:
            first, earlier, _ = spans.pop()
            count += earlier
        spans.append((first, count, reason))

    def broadcast(self, command: Control) -> None:
        """To every shard, behind all the rows so far."""
        self.flush()
        record = journal.encode(command)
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
        self._gathering.sent()
        if len(self._decoder.experiments) + len(self._decoder.arms) > _MAX_NAMES:
            self._forget_names()
        self._outbox.flush()

    def _pack(self, shards: Iterable[int]) -> None:
        if self._count or any(self._spans.values()):
            self._confirm()
        if not self._count:
            return
        decoder, firsts = self._decoder, {shard: self._packed.get(shard, 0) for shard in shards}
        events = Events(decoder.experiments.known, decoder.arms.known, self._rows[: self._count])
        for shard, record in blocks.split(
            events, self._runs, self._route(), self._front_ms, firsts
        ):
            self._outbox.put(shard, Partition(self._layout.journal, shard), record)
        self._packed |= dict.fromkeys(firsts, self._count)

    def _route(self) -> NDArray[np.int16]:
        if new := self._decoder.experiments.known[len(self._shards) :]:
            shards = [shard_of(name, self._settings.shards) for name in new]
            self._shards = np.concatenate([self._shards, shards], dtype=np.int16)
        return self._shards

    def _forget_names(self) -> None:
        self._decoder = event_decoder(self._settings)
        self._shards = np.zeros(0, np.int16)

    def _take(self, cursor: Cursor, rows: Table) -> None:
        cursor.note_times(rows, self._clock.wall_ms(), self._settings.rules.grace_ms)
        self._front_ms = max(self._front_ms, cursor.times.front_ms)
        # As bytes, since numpy would copy a structured array field by field.
        self._rows[self._count : self._count + len(rows)].view(np.uint8)[:] = rows.view(np.uint8)
        self._count += len(rows)
        same_run = self._runs and self._runs[-1][0] == cursor.source
        self._runs.append((cursor.source, len(rows) + (self._runs.pop()[1] if same_run else 0)))

    def _drop(self, partition: Partition, source: Source, chunk: Chunk, decoded: Decoded) -> None:
        offsets = chunk.offsets.tolist()
        for index in sorted([*decoded.malformed, *decoded.ignored]):
            reason = decoded.malformed.get(index)
            self.skip(source, offsets[index], 1, "ignored_type" if reason is None else "malformed")
            if reason is not None:
                self._dead_letter(partition, offsets[index], reason, chunk.values[index])

    def _dead_letter(
        self, origin: Partition, offset: int, reason: str, value: bytes | None
    ) -> None:
        headers = {"reason": reason, **origin._asdict(), "offset": offset}
        if value and len(value) > MAX_DEAD_LETTER_BYTES:
            value, headers["truncated"] = value[:MAX_DEAD_LETTER_BYTES], "true"
        self._outbox.send_unordered(
            Partition(self._layout.dead_letters, 0),
            value,
            [(key, str(text).encode()) for key, text in headers.items()],
        )
        if (now_s := self._clock.elapsed_s()) >= self._next_warning_s:
            self._next_warning_s = now_s + _WARN_INTERVAL_S
            log.warning(
                "%s offset %d went to %s: %r (at most one a minute is logged)",
                *(origin, offset, self._layout.dead_letters, reason),
            )
