"""The first stage: input partitions to the journal.

After a rebalance or any failure, all that is in hand is thrown away and every partition is read
again from its committed offset. The shards drop what they have already seen.
"""

import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

from consumer.errors import UcbError
from consumer.kafka.port import Chunk, Member, Partition, UnavailableError, WorkerCluster
from consumer.settings import Settings
from consumer.stored.charter import Charter
from consumer.topics import Layout
from consumer.worker.bootstrap import InputTopics, TopicsChangedError
from consumer.worker.clock import Clock
from consumer.worker.ingest.batching import rest_s
from consumer.worker.ingest.inputs import Inputs
from consumer.worker.ingest.task import IngestTask
from consumer.worker.watchdog import Watchdog

log = logging.getLogger(__name__)

_MAX_LISTED = 12


class Ingest:
    def __init__(
        self, cluster: WorkerCluster, settings: Settings, charter: Charter, clock: Clock
    ) -> None:
        self.records_read = 0
        self.lag: dict[tuple[str, int], int] = {}
        self.odd_times = Counter[str]()
        self.watchdog = Watchdog()
        self._cluster, self._settings, self._charter = cluster, settings, charter
        self._clock = clock
        self._writer = cluster.writer()
        self._topics = InputTopics(cluster, settings, charter)
        self._member: Member[Iterator[Chunk]] | None = None
        self._assigned: list[Partition] = []
        self._task: IngestTask | None = None

    def step(self) -> float:
        """Returns how long to rest."""
        began_s, read = self._clock.cpu_s(), self.records_read
        try:
            self._step(self._member or self._join())
        except TopicsChangedError:
            self._leave()
            raise
        return rest_s(self.records_read - read, self._clock.cpu_s() - began_s)

    def close(self) -> None:
        if self._task:
            with suppress(UcbError):  # without it, the next worker only has more to read again
                self._task.checkpoint()
        self._leave()
        self._writer.close()

    def _step(self, member: Member[Iterator[Chunk]]) -> None:
        if (assigned := member.rebalanced()) is not None:
            log.info("reading %s", _listed(assigned))
            self._assigned, self._task = assigned, None
        # Put back only if the step succeeds.
        task, self._task = self._task or self._resume(member), None
        if task.timer.is_due:
            task.checkpoint()
            self._watch(task.inputs)
        self.records_read += task.read()
        self._task = task

    def _join(self) -> Member[Iterator[Chunk]]:
        group = Layout(self._settings.name).ingest_group
        self._member = self._cluster.chunk_member(group, self._topics.confirm())
        return self._member

    def _leave(self) -> None:
        member, self._member, self._task = self._member, None, None
        self._assigned, self.lag = [], {}
        if member:
            member.close()

    def _resume(self, member: Member[Iterator[Chunk]]) -> IngestTask:
        inputs = Inputs(self._cluster, self._settings, self._charter, self._topics, self._assigned)
        return IngestTask(member, self._writer, inputs, self._settings, self._clock)

    def _watch(self, inputs: Inputs) -> None:
        self.lag = inputs.lag()
        self.odd_times = self.odd_times + inputs.take_odd_times()
        if self.watchdog.should_reconnect(inputs.unread(), self._clock.elapsed_s()):
            self._leave()
            raise UnavailableError("reconnecting to the input")


def _listed(partitions: list[Partition]) -> str:
    if len(partitions) > _MAX_LISTED:
        counts = Counter(partition.topic for partition in partitions)
        return "partitions: " + ", ".join(f"{count} of {topic}" for topic, count in counts.items())
    return ", ".join(map(str, partitions)) or "no input partitions"
