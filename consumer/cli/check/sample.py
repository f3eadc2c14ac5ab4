"""The newest input records, and what Kafka holds of the experiments."""

from collections import deque
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import dataclass

from consumer.admin.states import current_standings
from consumer.core.commands import Standing
from consumer.errors import InputError
from consumer.kafka.port import Chunk, Partition, RefusedError
from consumer.kafka.records.values import Values
from consumer.kafka.scan import read_tails
from consumer.kafka.tuned import TunedCluster
from consumer.settings import Settings
from consumer.topics import Layout
from consumer.worker.warm import warm_up

MAX_TOPIC_BYTES = 512 << 20


@dataclass(frozen=True)
class TopicSample:
    partitions: list[list[Chunk]]  # those that have records
    compacted: bool  # by its config, if that may be read

    @property
    def chunks(self) -> list[Chunk]:
        return [chunk for chunks in self.partitions for chunk in chunks]

    @property
    def records(self) -> int:
        return sum(len(chunk.values) + len(chunk.unreadable) for chunk in self.chunks)

    @property
    def gaps(self) -> int:
        """Offsets that compaction has emptied."""
        return sum(count for chunk in self.chunks for _, count in chunk.gaps)


@dataclass(frozen=True)
class Sample:
    topics: Mapping[str, TopicSample]
    standings: Mapping[str, Standing] | None  # None if Kafka does not let us read them


def take_sample(settings: Settings, records: int) -> Sample:
    names = settings.input_topics
    with closing(TunedCluster(settings.bootstrap_servers, settings.kafka)) as cluster:
        topics = cluster.topics(names)
        if missing := [name for name in names if name not in topics]:
            raise InputError(
                f"there is no topic {' or '.join(missing)}; set impression_topics and click_topics"
                + ", and each goal's topics" * bool(settings.goals)
            )
        warm_up(settings)  # after the errors that need no wait; it says so if it has to compile
        tails = {name: _tail(cluster, name, topics[name].partitions, records) for name in names}
        return Sample(tails, _standings(cluster, Layout(settings.name)))


def size_of(chunk: Chunk) -> int:
    return int(Values.of(chunk.values).sizes.sum())


def _tail(cluster: TunedCluster, topic: str, partition_count: int, records: int) -> TopicSample:
    compacted = False
    with suppress(RefusedError):
        compacted = "compact" in cluster.configs(topic).get("cleanup.policy", "")
    kept = {Partition(topic, number): deque[Chunk]() for number in range(partition_count)}
    room = dict.fromkeys(kept, MAX_TOPIC_BYTES // partition_count)
    with closing(cluster.chunk_reader()) as reader:
        for at, chunks in read_tails(cluster, reader, kept, -(-records // partition_count)):
            kept[at].extend(chunks)
            room[at] -= sum(map(size_of, chunks))
            while room[at] < 0 and len(kept[at]) > 1:
                room[at] += size_of(kept[at].popleft())
    return TopicSample([list(chunks) for chunks in kept.values() if chunks], compacted)


def _standings(cluster: TunedCluster, layout: Layout) -> dict[str, Standing] | None:
    try:
        own = cluster.topics([layout.journal, layout.decisions])
        return current_standings(cluster, layout, own[layout.journal]) if len(own) == 2 else {}
    except RefusedError:
        return None
