"""One unbroken run over some input partitions, from their committed offsets on.

At each checkpoint, the rows are acknowledged, then their progress is reported to the shards, and
only then are their offsets committed. So the journal holds everything below a committed offset, and
knows that it does.
"""

import logging
from collections.abc import Iterator
from contextlib import suppress

from consumer.core.records import Configure, Progress, Report, Source
from consumer.errors import StateError
from consumer.kafka.port import (
    BatchWriter,
    Chunk,
    Member,
    OutOfRangeError,
    Partition,
    UnavailableError,
)
from consumer.settings import Settings
from consumer.worker.clock import Clock
from consumer.worker.ingest.inputs import Inputs
from consumer.worker.ingest.outbox import Outbox
from consumer.worker.ingest.packer import Packer
from consumer.worker.timer import Timer

log = logging.getLogger(__name__)

_PAUSED_CHECKPOINT_S = 0.2  # a paused partition may be waiting for another worker's commit


class IngestTask:
    def __init__(
        self,
        member: Member[Iterator[Chunk]],
        writer: BatchWriter,
        inputs: Inputs,
        settings: Settings,
        clock: Clock,
    ) -> None:
        self.inputs = inputs
        self.timer = Timer(clock)  # for the next checkpoint
        self._member, self._clock = member, clock
        self._outbox = Outbox(writer)
        self._packer = Packer(settings, self._outbox, clock, inputs.topics.confirm)
        self._paused: set[Partition] = set()
        self._reported: dict[Source, Progress] = {}

        self._packer.broadcast(Configure(settings.rules))
        for partition, cursor in inputs.own.items():
            # With its offsets expired, the group cannot tell what it missed; the journal can.
            if cursor.offset and cursor.offset == inputs.log_starts[partition]:
                self._packer.skip(cursor.source, 0, cursor.offset, "lost_to_retention")
            member.seek(partition, cursor.offset or 0)

    def read(self) -> int:
        """Take in one fetch, and send what is due. Returns how many records it had."""
        self._pause_those_ahead()
        until_s = min(self.timer.due_s, self._packer.batching.due_s)
        try:
            fetched = self._member.poll(max(0.0, until_s - self._clock.elapsed_s()))
        except OutOfRangeError as error:
            for partition in error.partitions:
                self._cross_gap(partition)
            return 0
        except StateError:  # a topic created again can look like one that has lost records
            self.inputs.topics.confirm()
            raise
        count = 0
        for partition, fetches in fetched.items():
            for chunks in fetches:
                for chunk in chunks:
                    self._packer.add(partition, self.inputs.own[partition], chunk)
                    count += len(chunk.values)
            self.inputs.own[partition].update_watermarks()
        if fetched:
            self._packer.end_fetch()
        if self._packer.batching.should_send(count, self._clock.elapsed_s()):
            self._packer.flush()
        return count

    def checkpoint(self) -> None:
        """Send all that is in hand, report how far the input has come, and commit."""
        listed_ms = self._clock.wall_ms()
        self.inputs.refresh(self._clock.elapsed_s())
        self._packer.flush()
        self._outbox.drain()
        progress = self.inputs.progress()
        if has_moved := progress != self._reported:
            self._packer.broadcast(Report(listed_ms, progress))
            self._outbox.drain()
            self._reported = progress
        self._commit()
        self.timer.restart()
        if has_moved:
            self.timer.bring_forward()

    def _commit(self) -> None:
        if commits := self.inputs.uncommitted():
            with suppress(UnavailableError):  # which only means more to read again
                self._member.commit(commits)

    def _pause_those_ahead(self) -> None:
        if (paused := self.inputs.too_far_ahead()) != self._paused:
            self._member.pause(paused)
            self._paused = paused
        if paused:
            self.timer.bring_forward(_PAUSED_CHECKPOINT_S)

    def _cross_gap(self, partition: Partition) -> None:
        held, cursor = self.inputs.extent(partition), self.inputs.own[partition]
        offset = cursor.offset or 0
        if offset > held.stop:
            raise StateError(
                f"{partition} now ends at offset {held.stop}, but was read up to {offset}: Kafka "
                "has lost records, and new ones would be taken for repeats; see docs/guarantees.md"
            )
        if offset < held.start:
            log.warning(
                "offsets %d to %d of %s were deleted before this worker read them; "
                "see the topic's retention",
                *(offset, held.start - 1, partition),
            )
            self._packer.skip(cursor.source, offset, held.start - offset, "lost_to_retention")
            cursor.offset = held.start
            self._member.seek(partition, held.start)
            self._paused.discard(partition)
