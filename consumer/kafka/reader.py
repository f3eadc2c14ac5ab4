"""A consumer that reads from where it is told, and says so when it cannot."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

from kafka import KafkaConsumer, TopicPartition, errors

from consumer.errors import StateError
from consumer.kafka.errors import translated
from consumer.kafka.port import OutOfRangeError, Partition

ALL_RECORDS = 1 << 30  # of a fetch, at once
_CLOSE_TIMEOUT_MS = 1_000


class KafkaReader:
    def __init__(self, consumer: KafkaConsumer) -> None:
        self._consumer = consumer
        self._sought: set[TopicPartition] = set()

    def poll(self, timeout_s: float) -> Mapping[Partition, Sequence[Any]]:
        with translated():
            try:
                fetched = self._fetch(timeout_s)
            except errors.LogTruncationError as error:
                partitions = ", ".join(str(Partition(*each)) for each in error.divergent_offsets)
                raise StateError(
                    f"Kafka has lost records of {partitions} that were already read; "
                    "see docs/guarantees.md"
                ) from error
            except errors.OffsetOutOfRangeError as error:
                raise OutOfRangeError([Partition(*each) for each in error.args[0]]) from error
        return {Partition(*partition): items for partition, items in fetched.items()}

    def seek(self, partition: Partition, offset: int) -> None:
        target = TopicPartition(*partition)
        self._sought.add(target)
        if target not in self._consumer.assignment():
            self._consumer.assign(list(self._sought))
        self._consumer.seek(target, offset)
        self._consumer.resume(target)

    def position(self, partition: Partition) -> int:
        return int(self._consumer.position(TopicPartition(*partition), timeout_ms=0))

    def pause(self, partitions: Collection[Partition]) -> None:
        paused = {TopicPartition(*partition) for partition in partitions}
        self._consumer.pause(*paused)
        self._consumer.resume(*self._sought - paused)

    def close(self) -> None:
        with suppress(errors.KafkaError):
            self._consumer.close(autocommit=False, timeout_ms=_CLOSE_TIMEOUT_MS)

    def _fetch(self, timeout_s: float) -> dict[Any, list[Any]]:
        return dict(self._consumer.poll(1000 * timeout_s, ALL_RECORDS))
