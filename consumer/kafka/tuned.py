"""The worker's cluster: patched clients, and membership of consumer groups."""

from collections.abc import Collection, Iterator
from typing import Any

from kafka.coordinator.assignors.roundrobin import RoundRobinPartitionAssignor
from kafka.coordinator.assignors.sticky.sticky_assignor import StickyPartitionAssignor

from consumer.errors import UcbError
from consumer.kafka.cluster import KafkaCluster
from consumer.kafka.internals.event_loop import EventLoop
from consumer.kafka.internals.fetching import TunedReader, yield_chunks
from consumer.kafka.internals.manager import LastingManager
from consumer.kafka.internals.membership import KafkaMember
from consumer.kafka.internals.sending import SteppedProducer, SteppedWriter
from consumer.kafka.port import BatchWriter, Chunk, Commit, Member, Partition, Reader, Record


class TunedCluster(KafkaCluster):
    def commits(self, group: str) -> dict[Partition, Commit]:
        manager = self._shared().manager
        try:
            return super().commits(group)
        except UcbError:
            manager.forget_coordinators()
            raise

    def reader(self) -> Reader[Record]:
        return TunedReader(self._connect("consumer").client)

    def chunk_reader(self) -> Reader[Iterator[Chunk]]:
        consumer = self._connect("consumer").client
        yield_chunks(consumer)
        return TunedReader(consumer)

    def record_member(self, group: str, topic: str) -> Member[Record]:
        # Sticky, because a shard that moves has to be restored.
        return KafkaMember(self._group_consumer(group, StickyPartitionAssignor), [topic])

    def chunk_member(self, group: str, topics: Collection[str]) -> Member[Iterator[Chunk]]:
        consumer = self._group_consumer(group, RoundRobinPartitionAssignor)
        yield_chunks(consumer)
        return KafkaMember(consumer, topics)

    def writer(self) -> BatchWriter:
        return SteppedWriter(lambda: SteppedProducer(self._connect("producer").client))

    def _group_consumer(self, group: str, assignor: type) -> Any:
        options = {"group_id": group, "partition_assignment_strategy": [assignor]}
        return self._connect("consumer", **options).client

    def _network(self, configs: dict[str, Any]) -> tuple[EventLoop, LastingManager]:
        loop = EventLoop(**configs)
        return loop, LastingManager(loop, self._options["admin"]["bootstrap_servers"], **configs)
