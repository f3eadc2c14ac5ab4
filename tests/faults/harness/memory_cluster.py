"""The worker's port to Kafka, on a `MemoryKafka`. test_port.py holds it to the real thing."""

from enum import Enum, auto

import numpy as np

from consumer.errors import StateError
from consumer.kafka.port import (
    Chunk,
    OutOfRangeError,
    RefusedError,
    Topic,
    UnavailableError,
    Unreadable,
)


class Fate(Enum):
    """What becomes of a send."""

    PROMPT = auto()
    SLOW = auto()  # lands by the time that the sender has waited for it
    LOST = auto()
    UNACKNOWLEDGED = auto()  # lands, and the sender is told that it failed
    LATE = auto()  # the sender is told that it failed, and it lands some time after


class Network:
    """All that lies between one client and Kafka. This one is perfect."""

    def call(self, name):
        """Comes before every request. May raise, or let the rest of the world move on."""

    def fate(self, partition):
        return Fate.PROMPT

    def portion(self, partition, available):
        """How many offsets a fetch brings."""
        return available

    def delay(self, send):
        """Call `send.land()` at some later time."""

    def hears_of_rebalance(self):
        return True

    def detects_truncation(self):
        """A client that knows its leader's epoch tells a log that shrank from a bad offset."""
        return False


class MemoryCluster:
    def __init__(self, kafka, network=None):
        self.kafka, self.network = kafka, network or Network()
        self.members = []

    def topics(self, names):
        self.network.call("topics")
        stored = self.kafka.topics
        return {n: Topic(stored[n].id, len(stored[n].logs)) for n in names if n in stored}

    def configs(self, topic):
        self.network.call("configs")
        return dict(self.kafka.topics[topic].configs)

    def create(self, specs, replication_factor):
        for name, spec in specs.items():
            self.network.call("create")
            if name not in self.kafka.topics:
                self.kafka.create(name, *spec)

    def offsets(self, partitions, edge):
        self.network.call("offsets")
        return {partition: getattr(self.kafka.log(partition), edge) for partition in partitions}

    def commits(self, group):
        self.network.call("commits")
        return dict(self.kafka.groups[group].commits)

    def trim(self, partition, offset):
        self.network.call("trim")
        if not self.kafka.may_trim:
            raise RefusedError("Kafka denied access to a topic")
        log = self.kafka.log(partition)
        if offset > log.end:
            raise UnavailableError(f"no such offset in {partition}")
        log.trim(offset)
        self.network.call("trimmed")

    def reader(self):
        return _Reader(self)

    def record_member(self, group, topic):
        return _Member(self, group, [topic])

    def chunk_member(self, group, topics):
        return _ChunkMember(self, group, topics)

    def writer(self):
        return _Writer(self)

    def close(self):
        pass


class _Reader:
    def __init__(self, cluster):
        self._kafka, self._network = cluster.kafka, cluster.network
        self._positions, self._paused = {}, set()

    def poll(self, timeout_s):
        self._network.call("poll")
        logs = {at: self._kafka.log(at) for at in self._positions if at not in self._paused}
        if lost := [at for at, g in logs.items() if not g.start <= self._positions[at] <= g.end]:
            shrunk = any(self._positions[at] > logs[at].end for at in lost)
            if shrunk and self._network.detects_truncation():
                raise StateError("Kafka has lost records that were already read")
            raise OutOfRangeError(lost)
        fetched = {}
        for at, log in logs.items():
            start = self._positions[at]
            if start < log.stable and (count := self._network.portion(at, log.stable - start)):
                self._positions[at] = start + count
                if items := self._items(log, start, start + count):
                    fetched[at] = items
        return fetched

    def seek(self, partition, offset):
        self._positions[partition] = offset
        self._paused.discard(partition)

    def position(self, partition):
        return self._positions[partition]

    def pause(self, partitions):
        self._paused = set(partitions)

    def close(self):
        pass

    def _items(self, log, start, stop):
        return log.read(start, stop)


class _Member(_Reader):
    def __init__(self, cluster, group, topics):
        super().__init__(cluster)
        self.group, self.topics = cluster.kafka.groups[group], list(topics)
        self._generation, self._assigned = None, []
        cluster.members.append(self)

    def rebalanced(self):
        self._network.call("rebalanced")
        group = self.group
        if self._generation == group.generation:
            return None
        if self._generation is not None and not self._network.hears_of_rebalance():
            return None
        if self not in group.members:
            group.members.append(self)
            self._kafka.rebalance(group)
        self._generation, self._positions, self._paused = group.generation, {}, set()
        self._assigned = sorted(at for at, owner in group.owners.items() if owner is self)
        return list(self._assigned)

    def seek(self, partition, offset):
        assert partition in self._assigned, f"{partition} is not this member's"
        super().seek(partition, offset)

    def drop(self, partition):
        self._positions.pop(partition, None)

    def commit(self, commits):
        self._network.call("commit")
        if self._generation != self.group.generation:
            raise UnavailableError("the group has moved on")
        self.group.commits.update(commits)
        self._kafka.writes += 1
        self._network.call("committed")

    def close(self):
        self._kafka.expel(self)


class _ChunkMember(_Member):
    def _items(self, log, start, stop):
        chunks = []
        for at in sorted(log.damaged.intersection(range(start, stop)) - log.compacted):
            unreadable = Unreadable(at, at, "its checksum is wrong", log.history[at].value)
            chunks += [_chunk(log, start, at), _chunk(log, at + 1, at + 1, unreadable)]
            start = at + 1
        return [iter([*chunks, _chunk(log, start, stop)])]


def _chunk(log, start, stop, *unreadable):
    records = log.read(start, stop)
    gaps = [(at, 1) for at in range(start, stop) if at in log.compacted]
    offsets = np.array([record.offset for record in records], np.int64)
    times_ms = np.array([record.time_ms for record in records], np.int64)
    return Chunk(offsets, times_ms, [r.value for r in records], stop, list(unreadable), gaps)


class _Writer:
    def __init__(self, cluster):
        self._cluster = cluster
        self._last = {}  # by partition, the newest send that is to succeed

    def send(self, partition, value, key=None, headers=()):
        return self._send(partition, [(value, key, headers)])

    def send_batch(self, partition, records):
        columns = zip(*records.headers.values(), strict=True)
        headers = (list(zip(records.headers, texts, strict=True)) for texts in columns)
        return self._send(partition, list(zip(records.values, records.keys, headers, strict=True)))

    def _send(self, partition, records):
        kafka, network = self._cluster.kafka, self._cluster.network
        network.call(f"send to {partition.topic}")
        kafka.writes += 1
        fate = network.fate(partition)
        send = _Send(network, kafka.log(partition), records, fate)
        if fate in (Fate.PROMPT, Fate.SLOW):  # only these keep their order
            send.ahead, self._last[partition] = self._last.get(partition), send
        if fate in (Fate.PROMPT, Fate.UNACKNOWLEDGED):
            send.land()
        elif fate is not Fate.LOST:
            network.delay(send)
        return send

    def push(self):
        pass

    def close(self):
        pass


class _Send:
    def __init__(self, network, log, records, fate):
        self.ahead = None
        self._network, self._log, self._records, self._fate = network, log, records, fate
        self._offset = None

    def land(self):
        ahead, self.ahead = self.ahead, None
        if ahead:
            ahead.land()
        if self._offset is None:
            self._offset, *_ = [self._log.append(*record) for record in self._records]

    def done(self):
        return self._fate is not Fate.SLOW or self._offset is not None

    def offset(self):
        if self._fate is Fate.SLOW:
            self._network.call("wait")
            self.land()
        elif self._fate is not Fate.PROMPT:
            raise UnavailableError("the send timed out")
        return self._offset
