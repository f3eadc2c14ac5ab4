"""A reader whose partitions come from a consumer group.

The library joins a group inside `poll`, under that call's short timeout, and throws away a join
that completes between two calls. A busy member could then rebalance for ever. So here joining is a
step of its own, with a long timeout, and fetching never starts one.
"""

import time
from collections.abc import Collection, Iterable, Mapping

from kafka import ConsumerRebalanceListener, KafkaConsumer, OffsetAndMetadata, TopicPartition

from consumer.kafka.errors import translated
from consumer.kafka.internals.fetching import TunedReader
from consumer.kafka.port import Commit, Partition, UnavailableError

# Longer than a session, which is how long a rebalance waits for a member that has died.
_JOIN_TIMEOUT_MS = 12_000
_REQUEST_TIMEOUT_MS = 5_000


class _Listener(ConsumerRebalanceListener):  # type: ignore[misc]
    """Runs on the library's thread, where it would block heartbeats, so it only takes note."""

    assigned: list[TopicPartition] | None = None

    def on_partitions_revoked(self, revoked: Iterable[TopicPartition]) -> None:
        self.assigned = None

    def on_partitions_assigned(self, assigned: Iterable[TopicPartition]) -> None:
        self.assigned = sorted(assigned)


class KafkaMember(TunedReader):
    def __init__(self, consumer: KafkaConsumer, topics: Collection[str]) -> None:
        super().__init__(consumer)
        self._listener = _Listener()
        self._undescribed = list(topics)
        consumer.subscribe(list(topics), listener=self._listener)

    def rebalanced(self) -> list[Partition] | None:
        self._await_metadata()
        with translated():
            if not self._keep_membership():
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

    def _keep_membership(self) -> bool:
        """Join the group again if it asks. False if that did not finish in time."""
        coordinator = self._consumer._coordinator
        if coordinator.need_rejoin() or coordinator.coordinator_unknown():
            return bool(coordinator.poll(timeout_ms=_JOIN_TIMEOUT_MS))
        coordinator.poll_heartbeat()  # all that `poll` would do, but for a trip to the other thread
        return True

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
