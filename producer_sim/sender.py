"""Sends whole record batches, over kafka-python's connections."""

import itertools
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from typing import Any

from kafka import KafkaAdminClient, TopicPartition, errors
from kafka.net.compat import KafkaNetClient
from kafka.protocol.producer import ProduceRequest

from consumer import UcbError, client_options
from consumer.kafka.internals.probe import answering_server

PATIENCE_S = 60  # how long an outage may last
_TIMEOUT_MS = 10_000
_DEFAULTS: dict[str, Any] = {"reconnect_backoff_max_ms": 1_000, "bootstrap_timeout_ms": _TIMEOUT_MS}


class Sender:
    """Each batch is acknowledged before the next is sent. A retry may repeat one."""

    def __init__(
        self, bootstrap_servers: str | Sequence[str], kafka: Mapping[str, Any] | None = None
    ) -> None:
        self._options = _DEFAULTS | client_options("admin", bootstrap_servers, kafka)
        self._options["bootstrap_servers"] = [answering_server(self._options)]
        self._turns: dict[str, Iterator[int]] = {}
        with self._explained():
            # The connection pool under each of the library's clients.
            self._client = KafkaNetClient(**self._options)
            self._client.check_version(timeout_ms=_TIMEOUT_MS)

    def close(self) -> None:
        self._client.close()

    def hosts(self) -> list[str]:
        """Where the brokers say that they are."""
        return [broker.host for broker in self._client.cluster.brokers()]

    def ensure_topics(self, topics: Iterable[str], partitions: int, **settings: Any) -> None:
        """Create those of the topics that are missing."""
        with self._explained(), closing(KafkaAdminClient(**self._options)) as admin:
            if missing := set(topics) - set(admin.list_topics()):
                new = {topic: {"num_partitions": partitions, **settings} for topic in missing}
                admin.create_topics(new, wait_for_metadata=True)

    def send(self, topic: str, batch: bytes, partition: int | None = None) -> None:
        """Without a partition, the topic's partitions take turns."""
        deadline = time.monotonic() + PATIENCE_S
        with self._explained():
            while True:
                try:
                    return self._send_once(topic, batch, partition)
                except errors.KafkaError as error:
                    if not error.retriable or time.monotonic() > deadline:
                        raise
                    self._client.cluster.add_topic(topic)
                    self._client.poll(_TIMEOUT_MS, self._client.cluster.request_update())

    def _send_once(self, topic: str, batch: bytes, partition: int | None) -> None:
        cluster = self._client.cluster
        if not (partitions := cluster.partitions_for_topic(topic)):
            raise errors.UnknownTopicOrPartitionError(topic)
        if partition is None:
            partition = next(self._turns.setdefault(topic, itertools.count())) % len(partitions)
        leader = cluster.leader_for_partition(TopicPartition(topic, partition))
        if leader is None or leader < 0:
            raise errors.LeaderNotAvailableError(topic)
        data = ProduceRequest.TopicProduceData
        request = ProduceRequest(
            transactional_id=None,
            acks=-1,
            timeout_ms=_TIMEOUT_MS,
            topic_data=[
                data(
                    name=topic,
                    partition_data=[data.PartitionProduceData(index=partition, records=batch)],
                )
            ],
            max_version=9,
        )
        response = self._client.send_and_receive(leader, request, _TIMEOUT_MS)
        if code := response.responses[0].partition_responses[0].error_code:
            raise errors.for_code(code)(topic)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except errors.KafkaError as error:
            servers = ", ".join(self._options["bootstrap_servers"])
            raise UcbError(f"cannot write to Kafka at {servers}: {error}") from error
