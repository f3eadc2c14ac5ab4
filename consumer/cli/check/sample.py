"""The newest input events, read as the worker would read them."""

from collections import Counter, deque
from contextlib import closing, suppress
from dataclasses import dataclass, field

import numpy as np

from consumer.cli.check.suggest import Event, flatten
from consumer.core.events import ROW
from consumer.core.native import Table
from consumer.input.decoder import Decoder
from consumer.input.formats import whole_records
from consumer.input.schemas import schemas_for
from consumer.kafka.port import Partition, RefusedError
from consumer.kafka.scan import read_tails
from consumer.kafka.tuned import TunedCluster
from consumer.settings import Settings

MAX_EXAMPLES = 20_000  # of a topic
MAX_EXAMPLE_BYTES = 16 << 10


@dataclass
class TopicSample:
    sides: tuple[int, ...]
    records: int = 0
    ignored: int = 0
    compacted: bool = False  # by its config, if that may be read
    gaps: int = 0  # offsets that compaction has emptied
    malformed: Counter[str] = field(default_factory=Counter)
    rows: Table = field(default_factory=lambda: np.zeros(0, ROW))
    whole_since_ms: int | None = None  # None if the sample is all that the topic ever held
    examples: list[bytes] = field(default_factory=list)


class Sampler:
    def __init__(self, cluster: TunedCluster, settings: Settings) -> None:
        self._cluster, self._settings = cluster, settings
        self._decoder = Decoder(settings)

    def sample(self, topic: str, partition_count: int, records: int) -> TopicSample:
        sample = TopicSample(self._settings.sides_of(topic))
        with suppress(RefusedError):
            sample.compacted = "compact" in self._cluster.configs(topic).get("cleanup.policy", "")
        partitions = [Partition(topic, number) for number in range(partition_count)]
        examples = {p: deque[bytes](maxlen=MAX_EXAMPLES // partition_count + 1) for p in partitions}
        length = -(-records // partition_count)
        parts, started, starts_ms = [sample.rows], set(), []
        with closing(self._cluster.chunk_reader()) as reader:
            for partition, chunks in read_tails(self._cluster, reader, partitions, length):
                for chunk in chunks:
                    decoded = self._decoder.decode(chunk.values, chunk.times_ms, sample.sides)
                    sample.records += len(chunk.values) + len(chunk.unreadable)
                    sample.gaps += sum(count for _, count in chunk.gaps)
                    sample.ignored += len(decoded.ignored)
                    sample.malformed.update(decoded.malformed.values())
                    sample.malformed.update(batch.reason for batch in chunk.unreadable)
                    parts.append(decoded.rows)
                    examples[partition].extend(
                        value for value in chunk.values if value and len(value) <= MAX_EXAMPLE_BYTES
                    )
                    if len(decoded.rows) and partition not in started:
                        started.add(partition)
                        if chunk.offsets[0] > 0:
                            starts_ms.append(int(decoded.rows["time_ms"][0]))
        sample.rows = np.concatenate(parts, dtype=ROW)
        sample.whole_since_ms = max(starts_ms, default=None)
        sample.examples = [value for values in examples.values() for value in values]
        return sample

    def events(self, sample: TopicSample) -> list[Event]:
        """The examples that are maps, whatever their fields."""
        records = whole_records(sample.examples, schemas_for(self._settings))
        return [dict(flatten(record)) for record in records if isinstance(record, dict)]
