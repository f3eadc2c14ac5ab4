"""Consumers that read from where they are told, and say so when they cannot."""

import time
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from kafka import (
    ConsumerRebalanceListener,
    KafkaConsumer,
    OffsetAndMetadata,
    TopicPartition,
    errors,
)

from consumer.errors import StateError
from consumer.kafka.errors import translated
from consumer.kafka.internals import fetching
from consumer.kafka.port import Commit, OutOfRangeError, Partition, UnavailableError

# Longer than a session, which is how long a rebalance waits for a member that has died.
_JOIN_TIMEOUT_S = 12.0
_REQUEST_TIMEOUT_MS = 5_000
_CLOSE_TIMEOUT_MS = 1_000


class KafkaReader:
    def __init__(self, consumer: KafkaConsumer) -> None:
        self._consumer = consumer
        self._sought: set[TopicPartition] = set()
        fetching.fetch_partitions_together(consumer)

    def poll(self, timeout_s: float) -> Mapping[Partition, Sequence[Any]]:
        with translated():
            try:
                fetched = fetching.fetch(self._consumer, timeout_s)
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
        return fetching.position(self._consumer, partition)

    def pause(self, partitions: Collection[Partition]) -> None:
        paused = {TopicPartition(*partition) for partition in partitions}
        self._consumer.pause(*paused)
        self._consumer.resume(*self._sought - paused)

    def close(self) -> None:
        with suppress(errors.KafkaError):
            self._consumer.close(autocommit=False, timeout_ms=_CLOSE_TIMEOUT_MS)


class _Listener(ConsumerRebalanceListener):  # type: ignore[misc]
    """Runs on the library's thread, where it would block heartbeats, so it only takes note."""

    assigned: list[TopicPartition] | None = None

    def on_partitions_revoked(self, revoked: Iterable[TopicPartition]) -> None:
        self.assigned = None

    def on_partitions_assigned(self, assigned: Iterable[TopicPartition]) -> None:
        self.assigned = sorted(assigned)


class KafkaMember(KafkaReader):
    def __init__(self, consumer: KafkaConsumer, topics: Collection[str]) -> None:
        super().__init__(consumer)
        self._listener = _Listener()
        self._undescribed = list(topics)
        consumer.subscribe(list(topics), listener=self._listener)

    def rebalanced(self) -> list[Partition] | None:
        self._await_metadata()
        with translated():
            if not fetching.keep_membership(self._consumer, _JOIN_TIMEOUT_S):
                raise UnavailableError("Kafka is unavailable (no answer from the consumer group)")
        assigned, self._listener.assigned = self._listener.assigned, None
        if assigned is None:
            return None
        # The library keeps the positions of partitions that stay, which may be past lost sends.
        self._consumer.pause(*assigned)
        self._sought.clear()
        return [Partition(*partition) for partition in assigned]

    def drop(self, partition: Partition) -> None:
        self._sought.discard(TopicPartition(*partition))
        self._consumer.pause(TopicPartition(*partition))

    def commit(self, commits: Mapping[Partition, Commit]) -> None:
        offsets = {TopicPartition(*at): OffsetAndMetadata(*each) for at, each in commits.items()}
        with translated():
            self._consumer.commit(offsets, timeout_ms=_REQUEST_TIMEOUT_MS)

    def _await_metadata(self) -> None:
        """A member that joins without it shares out no partitions, as if there were none."""
        deadline_s = time.monotonic() + _REQUEST_TIMEOUT_MS / 1000
        while self._undescribed:
            # The public method would describe every topic in the cluster.
            if self._consumer._cluster.partitions_for_topic(self._undescribed[-1]):
                self._undescribed.pop()
            elif time.monotonic() > deadline_s:
                raise UnavailableError(f"Kafka has not described {self._undescribed[-1]} yet")
            else:
                self._consumer._net.hand_over()
                time.sleep(0.01)
