"""Topics and events, through confluent-kafka: a client that shares no code with the worker's."""

import json
import time

import msgpack
from confluent_kafka import Consumer, KafkaError, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

TIMEOUT_S = 60

# Tests choose their events' times freely, and none of them should expire or be refused.
ANY_TIME = {"retention.ms": "-1", "message.timestamp.after.max.ms": str(2**63 - 1)}


def connection(address):
    return {"bootstrap.servers": address, "log_level": 2}


def create_topics(address, partitions, config=None):
    """Create topics, given as {topic: partition count}, and wait until they can be read."""
    admin = AdminClient(connection(address))
    config = {key: v for key, v in (ANY_TIME | (config or {})).items() if v is not None}
    topics = [NewTopic(topic, count, config=config) for topic, count in partitions.items()]
    for future in admin.create_topics(topics).values():
        future.result(TIMEOUT_S)
    deadline = time.monotonic() + TIMEOUT_S
    while not partitions.keys() <= admin.list_topics(timeout=TIMEOUT_S).topics.keys():
        assert time.monotonic() < deadline, f"{list(partitions)} never appeared"
        time.sleep(0.02)


def create_inputs(address, name, impressions=2, clicks=2, config=None):
    """Create the input topics that a `Worker` of this name reads, and return their names."""
    partitions = {f"{name}.impressions": impressions, f"{name}.clicks": clicks}
    create_topics(address, partitions, config)
    return tuple(partitions)


def as_json(event):
    return json.dumps(event).encode()


class Writer:
    """Sends events. Leaving its `with` block waits for every acknowledgement.

    Options are librdkafka's, with underscores for dots: `compression_type="zstd"`.
    """

    def __init__(self, address, encode=msgpack.packb, **options):
        dotted = {key.replace("_", "."): value for key, value in options.items()}
        self._errors = []
        self._encode = encode
        self.producer = Producer(
            connection(address)
            | {"enable.idempotence": True, "delivery.report.only.error": True}
            | {"on_delivery": lambda error, _: error and self._errors.append(error)}
            | dotted
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.flush()

    def send(self, topic, event, *, time_ms=0, partition=-1, key=None):
        """Bytes and None go as they are; anything else is encoded. The time defaults to now."""
        value = event if event is None or isinstance(event, bytes) else self._encode(event)
        while True:
            try:
                return self.producer.produce(topic, value, key, partition, timestamp=time_ms)
            except BufferError:
                self.producer.poll(0.02)

    def flush(self):
        assert self.producer.flush(TIMEOUT_S) == 0, "some events were not acknowledged"
        assert not self._errors, self._errors[0]


def write(address, topic, events, *, time_ms=0, partition=-1, **options):
    with Writer(address, **options) as writer:
        for event in events:
            writer.send(topic, event, time_ms=time_ms, partition=partition)


class Tail:
    """Reads a topic from its start, outside any group. The topic need not exist yet."""

    def __init__(self, address, topic):
        self._topic = topic
        self._assigned = False
        options = {"group.id": "tail", "enable.auto.commit": False, "fetch.wait.max.ms": 50}
        options |= {"auto.offset.reset": "earliest", "enable.partition.eof": True}
        self._consumer = Consumer(connection(address) | options)
        self._unread = set()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._consumer.close()

    def poll(self, timeout_s=0.05):
        """The messages that have come since the last call, as soon as there is one."""
        if not self._assigned and not self._assign():
            time.sleep(timeout_s)
            return []
        first = self._consumer.poll(timeout_s)
        polled = [] if first is None else [first, *self._consumer.consume(10_000, 0)]
        for message in polled:
            if message.error() and message.error().code() == KafkaError._PARTITION_EOF:
                self._unread.discard(message.partition())
        return [message for message in polled if not message.error()]

    def read_all(self):
        """Every message that the topic holds; none if there is no such topic."""
        messages = self.poll()
        deadline = time.monotonic() + TIMEOUT_S
        while self._unread:
            assert time.monotonic() < deadline, f"could not read {self._topic} to its end"
            messages += self.poll()
        return messages

    def _assign(self):
        metadata = self._consumer.list_topics(timeout=TIMEOUT_S).topics.get(self._topic)
        if metadata and metadata.partitions:
            self._unread = set(metadata.partitions)
            self._consumer.assign([TopicPartition(self._topic, p, -2) for p in self._unread])
            self._assigned = True
        return self._assigned


def read(address, topic):
    """Every message in a topic, as confluent-kafka's `Message`."""
    with Tail(address, topic) as tail:
        return tail.read_all()
