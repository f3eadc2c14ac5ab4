"""The first stage: input partitions to the journal.

Only acknowledged offsets are committed or reported. After a rebalance or a failed send, all that
is in hand is thrown away and every partition is read again from its committed offset.
"""

import logging
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from consumer.core.commands import Configure, Progress, Report, Source
from consumer.errors import StateError
from consumer.kafka.log import (
    Chunk,
    Cluster,
    Commit,
    Member,
    OutOfRangeError,
    Partition,
    Topic,
    UnavailableError,
)
from consumer.layout import Layout
from consumer.settings import Settings
from consumer.wire.charter import Charter
from consumer.worker.clock import Clock
from consumer.worker.founding import check_epoch, input_topics
from consumer.worker.outbox import Outbox
from consumer.worker.packer import Packer
from consumer.worker.progress import Inputs
from consumer.worker.scan import extent
from consumer.worker.watchdog import Watchdog

log = logging.getLogger(__name__)

SURVEY_INTERVAL_S = 1.0
_PAUSED_SURVEY_INTERVAL_S = 0.2  # a paused partition may be waiting for another worker's commit


@dataclass
class _Run:
    """All that lasts from one reading of the committed offsets until the next."""

    inputs: Inputs
    outbox: Outbox
    packer: Packer
    next_survey_s: float = 0.0
    paused: set[Partition] = field(default_factory=set)
    committed: dict[Partition, Commit] = field(default_factory=dict)
    reported: dict[Source, Progress] = field(default_factory=dict)


class Ingest:
    def __init__(
        self, cluster: Cluster, settings: Settings, charter: Charter, clock: Clock
    ) -> None:
        self.records_read = 0
        self.lag: dict[tuple[str, int], int] = {}
        self.watchdog = Watchdog()
        self._cluster, self._settings, self._charter = cluster, settings, charter
        self._clock = clock
        self._layout = Layout(settings.name)
        self._writer = cluster.writer()
        self._member: Member[Iterator[Chunk]] | None = None
        self._topics: dict[str, Topic] = {}
        self._assigned: list[Partition] = []
        self._run: _Run | None = None

    def step(self) -> None:
        if self._member is None:
            self._topics = {}
            self._confirm_topics()
            self._member = self._cluster.chunk_member(self._layout.ingest_group, self._topics)
        member = self._member
        if (assigned := member.rebalanced()) is not None:
            log.info("reading %s", ", ".join(map(str, assigned)) or "no input partitions")
            self._assigned, self._run = assigned, None
        # Put back only if the step succeeds.
        run, self._run = self._run or self._start(member), None
        if self._clock.elapsed_s() >= run.next_survey_s:
            self._survey(member, run)
        self._read(member, run)
        self._run = run

    def close(self) -> None:
        if self._member and self._run:
            with suppress(UnavailableError):
                self._commit(self._member, self._run)
        self._leave()
        self._writer.close()

    def _leave(self) -> None:
        member, self._member, self._run, self.lag = self._member, None, None, {}
        if member:
            member.close()

    def _confirm_topics(self) -> None:
        """Fetches go by name, and a topic created again under its name is a new source."""
        names = input_topics(self._settings)
        topics = self._cluster.topics([*names, self._layout.journal])
        check_epoch(topics, self._layout, self._charter)
        missing = [name for name in names if name not in topics]
        replaced = [
            name
            for name, known in self._topics.items()
            if name in topics and topics[name].id != known.id
        ]
        if missing or replaced:
            self._leave()
            raise UnavailableError(
                f"waiting for input topics to be created: {', '.join(missing)}"
                if missing
                else f"{', '.join(replaced)} was created again, and will be read from its start"
            )
        self._topics = {name: topics[name] for name in names}

    def _start(self, member: Member[Iterator[Chunk]]) -> _Run:
        self._confirm_topics()
        if any(at.partition >= self._topics[at.topic].partitions for at in self._assigned):
            raise UnavailableError("waiting for the brokers to agree on new partitions")
        inputs = Inputs(self._cluster, self._settings, self._charter, self._topics, self._assigned)
        outbox = Outbox(self._writer)
        packer = Packer(self._settings, outbox, self._clock)
        packer.broadcast(Configure(self._settings.rules))
        run = _Run(inputs, outbox, packer)
        for partition, cursor in inputs.own.items():
            # With its offsets expired, the group cannot tell what it missed; the journal can.
            if cursor.offset == inputs.log_starts[partition] != 0:
                packer.skip(cursor.source, 0, inputs.log_starts[partition], "lost_to_retention")
            member.seek(partition, cursor.offset or 0)
        return run

    def _read(self, member: Member[Iterator[Chunk]], run: _Run) -> None:
        if (paused := run.inputs.too_far_ahead()) != run.paused:
            member.pause(paused)
            run.paused = paused
        now_s = self._clock.elapsed_s()
        if paused:
            run.next_survey_s = min(run.next_survey_s, now_s + _PAUSED_SURVEY_INTERVAL_S)
        try:
            fetched = member.poll(max(0.0, run.next_survey_s - now_s))
        except OutOfRangeError as error:
            for partition in error.partitions:
                self._cross_gap(member, run, partition)
            return
        if not fetched:
            return
        self._confirm_topics()
        for partition, fetches in fetched.items():
            for chunks in fetches:
                for chunk in chunks:
                    run.packer.add(partition, run.inputs.own[partition], chunk)
                    self.records_read += len(chunk.values)
        run.packer.flush()

    def _cross_gap(self, member: Member[Iterator[Chunk]], run: _Run, partition: Partition) -> None:
        held = extent(self._cluster, partition)
        self._confirm_topics()
        cursor = run.inputs.own[partition]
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
            run.packer.skip(cursor.source, offset, held.start - offset, "lost_to_retention")
            cursor.offset = held.start
            member.seek(partition, held.start)
            run.paused.discard(partition)

    def _commit(self, member: Member[Iterator[Chunk]], run: _Run) -> None:
        run.packer.flush()
        run.outbox.settle()
        commits = run.inputs.commits()
        if changed := {at: each for at, each in commits.items() if run.committed.get(at) != each}:
            # A commit that fails only means more to read again.
            with suppress(UnavailableError):
                member.commit(changed)
                run.committed = commits

    def _survey(self, member: Member[Iterator[Chunk]], run: _Run) -> None:
        listed_ms, inputs = self._clock.wall_ms(), run.inputs
        self._confirm_topics()
        surveyed = True
        try:
            inputs.survey(self._topics, self._clock.elapsed_s())
        except UnavailableError as error:  # one partition without a leader must not stop the rest
            log.warning("stream time is held: %s", error)
            surveyed = False
        self._commit(member, run)
        if surveyed and (progress := inputs.progress()) != run.reported:
            run.packer.broadcast(Report(listed_ms, progress))
            run.reported = progress
        self.lag = inputs.lag()
        run.next_survey_s = self._clock.elapsed_s() + SURVEY_INTERVAL_S

        moving = inputs.own.keys() - inputs.too_far_ahead()
        unread = {at: inputs.own[at].offset or 0 for at in moving if surveyed and inputs.behind(at)}
        if self.watchdog.should_reconnect(unread, self._clock.elapsed_s()):
            self._leave()
            raise UnavailableError("reconnecting to the input")
