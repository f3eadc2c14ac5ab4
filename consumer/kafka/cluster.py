"""A real Kafka cluster, as `port.Cluster` describes one, through the library's own clients."""

import threading
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from kafka import KafkaAdminClient, KafkaConsumer, TopicPartition, errors
from kafka.admin import ConfigResource, ConfigResourceType, OffsetSpec
from kafka.net.compat import KafkaNetClient
from kafka.net.manager import KafkaConnectionManager
from kafka.net.selector import NetworkSelector
from kafka.protocol.metadata import MetadataRequest

from consumer.kafka.creation import create_topics
from consumer.kafka.errors import translated
from consumer.kafka.internals.probe import answering_server
from consumer.kafka.options import Kind, client_options
from consumer.kafka.port import (
    Commit,
    Edge,
    Partition,
    Reader,
    Record,
    RefusedError,
    Topic,
    Writer,
)
from consumer.kafka.read_ahead import reading_ahead
from consumer.kafka.reader import KafkaReader
from consumer.kafka.writer import ClosingProducer, KafkaWriter, Producer
from consumer.topics import TopicSpec

_TOO_OLD = "ucb-stream needs Kafka 2.8 or later, whose topics have ids"
_METADATA_WITH_IDS = 10  # the request's version

_EVERY_CLIENT = {
    "client_id": "ucb-stream",
    "bootstrap_timeout_ms": 5_000,
    "request_timeout_ms": 10_000,
    "reconnect_backoff_max_ms": 1_000,
    "metadata_max_age_ms": 5_000,  # how soon a group notices new partitions
}
# Users may override the tuning, but not what exactness rests on.
_TUNING: dict[Kind, dict[str, Any]] = {
    "admin": {},
    "consumer": {
        "metrics_enabled": False,
        "max_partition_fetch_bytes": 4 << 20,
        "fetch_max_bytes": 8 << 20,
        "session_timeout_ms": 8_000,
        "heartbeat_interval_ms": 1_000,
        "max_poll_interval_ms": 60_000,  # also how long a join waits for a coordinator that hangs
    },
    "producer": {
        "linger_ms": 0,
        "metrics_enabled": False,
        "max_block_ms": 5_000,
        "delivery_timeout_ms": 20_000,
    },
}
_EXACTNESS: dict[Kind, dict[str, Any]] = {
    "admin": {},
    "consumer": {
        "enable_auto_commit": False,
        "auto_offset_reset": "none",
        "isolation_level": "read_committed",
        "allow_auto_create_topics": False,
    },
    "producer": {"acks": -1, "enable_idempotence": True, "allow_auto_create_topics": False},
}
_CLIENTS = {"admin": KafkaAdminClient, "consumer": KafkaConsumer, "producer": ClosingProducer}


class Connected(NamedTuple):
    client: Any
    manager: KafkaConnectionManager  # of the client's connections


class KafkaCluster:
    """Connects on first use. Threads may share it, but not its readers."""

    def __init__(
        self, bootstrap_servers: str | Sequence[str], kafka: Mapping[str, Any] | None = None
    ) -> None:
        self._options: dict[Kind, dict[str, Any]] = {
            kind: _EVERY_CLIENT | tuning | client_options(kind, bootstrap_servers, kafka) | exact
            for (kind, tuning), exact in zip(_TUNING.items(), _EXACTNESS.values(), strict=True)
        }
        self._connected: Connected | None = None
        self._connecting = threading.Lock()

    @property
    def admin(self) -> KafkaAdminClient:
        return self._shared().client

    def topics(self, names: Collection[str]) -> dict[str, Topic]:
        found = {}
        with translated():
            for topic in self._metadata(names).topics:
                error = errors.for_code(topic.error_code)
                if error is errors.UnknownTopicOrPartitionError:
                    continue
                if error is not errors.NoError:
                    raise error(topic.name)
                if topic.topic_id is None:
                    raise RefusedError(
                        f"{_TOO_OLD}, and {topic.name} has none; raise the brokers' "
                        "inter.broker.protocol.version"
                    )
                found[topic.name] = Topic(topic.topic_id.hex, len(topic.partitions))
        return found

    def configs(self, topic: str) -> dict[str, str]:
        resource = ConfigResource(ConfigResourceType.TOPIC, topic)
        with translated():
            described = self.admin.describe_configs([resource], config_filter="all")
            configs = described["topic"][topic]
            if not configs:  # the library hides the error
                known = topic in self.topics([topic])
                error = errors.TopicAuthorizationFailedError if known else errors.KafkaError
                raise error(f"DescribeConfigs on {topic}")
        return {key: config["value"] for key, config in configs.items()}

    def create(self, specs: Mapping[str, TopicSpec], replication_factor: int | None) -> None:
        existing = self.topics(specs)
        if missing := {name: spec for name, spec in specs.items() if name not in existing}:
            with translated():
                # The library's `describe_cluster` fails on brokers before 3.7.
                copies = replication_factor or min(3, len(self._metadata([]).brokers))
                create_topics(self.admin, missing, copies)

    def offsets(self, partitions: Collection[Partition], edge: Edge) -> dict[Partition, int]:
        spec = OffsetSpec.EARLIEST if edge == "start" else OffsetSpec.LATEST
        isolation = "read_committed" if edge == "stable" else "read_uncommitted"
        specs = {TopicPartition(*partition): spec for partition in partitions}
        with translated():
            found = self.admin.list_partition_offsets(specs, isolation, timeout_ms=2_000)
        return {Partition(*partition): each.offset for partition, each in found.items()}

    def commits(self, group: str) -> dict[Partition, Commit]:
        with translated():
            found = self.admin.list_group_offsets(group)[group]
        return {
            Partition(*partition): Commit(each.offset, each.metadata or "")
            for partition, each in found.items()
            if each.offset >= 0
        }

    def trim(self, partition: Partition, offset: int) -> None:
        with translated():
            self.admin.delete_records({TopicPartition(*partition): offset}, timeout_ms=2_000)

    def reader(self) -> Reader[Record]:
        return KafkaReader(
            self._connect("consumer", **reading_ahead(self._options["consumer"])).client
        )

    def writer(self) -> Writer:
        return KafkaWriter(lambda: Producer(self._connect("producer").client))

    def close(self) -> None:
        connected, self._connected = self._connected, None
        if connected:
            connected.client.close()

    def _metadata(self, topics: Collection[str]) -> Any:
        """Ingest asks before each send, and `describe_topics` costs several times as much."""
        manager = self._shared().manager
        wanted = [MetadataRequest.MetadataRequestTopic(name=name) for name in topics]
        request = MetadataRequest(topics=wanted, allow_auto_topic_creation=False)
        if manager.broker_version_data.api_version(MetadataRequest) < _METADATA_WITH_IDS:
            raise RefusedError(f"{_TOO_OLD}, and this cluster is older")
        return manager.run(manager.send, request)

    def _shared(self) -> Connected:
        with self._connecting:
            self._connected = self._connected or self._connect("admin")
            return self._connected

    def _connect(self, kind: Kind, **extra: Any) -> Connected:
        options = self._options[kind] | extra
        made: list[tuple[KafkaNetClient, KafkaConnectionManager]] = []

        def net_client(**configs: Any) -> KafkaNetClient:
            loop, manager = self._network(configs)
            made.append((KafkaNetClient(loop, manager), manager))
            return made[0][0]

        with translated():
            options["bootstrap_servers"] = [answering_server(options)]
            try:
                return Connected(_CLIENTS[kind](**options, kafka_client=net_client), made[0][1])
            except BaseException:
                for net, _ in made:  # a constructor that fails leaves its thread running
                    net.close()
                raise

    def _network(self, configs: dict[str, Any]) -> tuple[NetworkSelector, KafkaConnectionManager]:
        """The event loop and the connections of a new client."""
        loop = NetworkSelector(**configs)
        return loop, KafkaConnectionManager(loop, **configs)
