"""One suite for the in-memory Kafka and the real one, so that the simulation means something."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress

import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewPartitions

from consumer.kafka.cluster import KafkaCluster
from consumer.kafka.port import Commit, OutOfRangeError, Partition, UnavailableError
from consumer.kafka.tuned import TunedCluster
from consumer.topics import KEEP_ALL, TopicSpec
from tests.faults.harness.memory_cluster import MemoryCluster
from tests.faults.harness.memory_kafka import MemoryKafka
from tests.support.producing import TIMEOUT_S, connection


class Rig:
    """A topic of two partitions. Subclasses do what the port cannot."""

    def __init__(self, cluster, topic, stack):
        self.cluster, self.topic = stack.enter_context(closing(cluster)), topic
        self.zero, self.one = Partition(topic, 0), Partition(topic, 1)
        self.closing = lambda client: stack.enter_context(closing(client))
        self.create()
        self.writer = self.closing(cluster.writer())

    def create(self):
        self.cluster.create({self.topic: TopicSpec(2, KEEP_ALL)}, None)
        until(lambda: self.cluster.offsets([self.zero, self.one], "end"))

    def fill(self, partition, count):
        receipts = [self.writer.send(partition, b"%d" % number) for number in range(count)]
        return [receipt.offset() for receipt in receipts]

    def edges(self, partition):
        edges = "start", "stable", "end"
        return [self.cluster.offsets([partition], edge)[partition] for edge in edges]

    def member(self):
        return self.closing(self.cluster.record_member(self.topic, self.topic))


class InMemory(Rig):
    def delete(self):
        self.cluster.kafka.delete(self.topic)

    def add_partition(self):
        self.cluster.kafka.add_partitions(self.topic, 1)

    def begin(self, value):
        log = self.cluster.kafka.log(self.zero)
        log.begin()
        log.append(value, time_ms=1234)
        return log.finish

    def rebalance(self, members):
        self.cluster.kafka.assign = lambda at, present: present[at.partition % len(present)]
        return [member.rebalanced() for member in reversed(members)][::-1]


class OnKafka(Rig):
    def __init__(self, kind, address, *arguments):
        self._connection = connection(address)
        self._admin = AdminClient(self._connection)
        options = {"heartbeat_interval_ms": 100, "metadata_max_age_ms": 200}
        super().__init__(kind(address, options), *arguments)

    def delete(self):
        self._admin.delete_topics([self.topic])[self.topic].result(TIMEOUT_S)

    def add_partition(self):
        self._admin.create_partitions([NewPartitions(self.topic, 3)])[self.topic].result(TIMEOUT_S)

    def begin(self, value):
        producer = Producer(self._connection | {"transactional.id": self.topic})
        producer.init_transactions(TIMEOUT_S)
        producer.begin_transaction()
        producer.produce(self.topic, value, partition=0, timestamp=1234)
        producer.flush(TIMEOUT_S)
        return lambda commit: (
            producer.commit_transaction if commit else producer.abort_transaction
        )(TIMEOUT_S)

    def rebalance(self, members):
        with ThreadPoolExecutor() as threads:  # a join waits for every member
            return list(threads.map(lambda member: until(member.rebalanced), members))


@pytest.fixture(params=["in memory", "on Kafka"])
def rig(request, name):
    with ExitStack() as stack:
        if request.param == "in memory":
            yield InMemory(MemoryCluster(MemoryKafka()), name, stack)
        else:
            kind = KafkaCluster if request.param == "stock clients" else TunedCluster
            yield OnKafka(kind, request.getfixturevalue("broker").address, name, stack)


also_stock = pytest.mark.parametrize(
    "rig", ["in memory", "on Kafka", "stock clients"], indirect=True
)


def until(attempt):
    deadline_s = time.monotonic() + TIMEOUT_S
    while time.monotonic() < deadline_s:
        with suppress(UnavailableError):
            if result := attempt():
                return result
        time.sleep(0.01)
    raise AssertionError("it never happened")


def read_to(reader, partition, end):
    """All that comes from any partition, until this one is at `end`."""
    found = []

    def arrived():
        found.extend(item for items in reader.poll(0.05).values() for item in items)
        return reader.position(partition) >= end

    until(arrived)
    return found


def offsets(records):
    return [record.offset for record in records]


def test_a_topic_is_created_once_and_has_a_new_id_when_created_again(rig):
    first = rig.cluster.topics([rig.topic, f"{rig.topic}.absent"])
    rig.cluster.create({rig.topic: TopicSpec(5, {})}, None)
    assert rig.cluster.topics([rig.topic]) == first
    assert first[rig.topic].partitions == 2
    assert KEEP_ALL.items() <= rig.cluster.configs(rig.topic).items()

    member = rig.member()
    until(member.rebalanced)
    member.commit({rig.zero: Commit(1)})
    member.close()
    rig.delete()
    until(lambda: not rig.cluster.topics([rig.topic]) and not rig.cluster.commits(rig.topic))
    with pytest.raises(UnavailableError):
        rig.edges(rig.zero)
    rig.create()
    assert rig.cluster.topics([rig.topic])[rig.topic].id != first[rig.topic].id


@also_stock
def test_records_come_back_in_order_from_where_the_reader_is_put(rig):
    assert rig.fill(rig.zero, 5) == rig.fill(rig.one, 5) == [0, 1, 2, 3, 4]
    rig.writer.send(rig.zero, None, b"key", [("epoch", b"e")]).offset()
    reader = rig.closing(rig.cluster.reader())
    reader.seek(rig.zero, 4)
    assert [(r.offset, r.key, r.value, list(r.headers)) for r in read_to(reader, rig.zero, 6)] == [
        (4, None, b"4", []),
        (5, b"key", None, [("epoch", b"e")]),
    ]
    reader.seek(rig.one, 0)
    reader.pause([rig.one])
    reader.seek(rig.zero, 2)
    assert offsets(read_to(reader, rig.zero, 6)) == [2, 3, 4, 5]
    reader.pause([])
    assert offsets(read_to(reader, rig.one, 5)) == [0, 1, 2, 3, 4]


@also_stock
@pytest.mark.parametrize("position", [2, 9])
def test_a_reader_out_of_range_says_so_and_loses_nothing_of_other_partitions(rig, position):
    rig.fill(rig.zero, 5), rig.fill(rig.one, 5)
    rig.cluster.trim(rig.one, 3)
    rig.cluster.trim(rig.one, 1)
    assert rig.edges(rig.one) == [3, 5, 5]
    reader, found = rig.closing(rig.cluster.reader()), []
    reader.seek(rig.zero, 0)
    reader.seek(rig.one, position)
    with pytest.raises(OutOfRangeError) as raised:
        until(lambda: found.extend(reader.poll(0.05).get(rig.zero, ())))
    assert list(raised.value.partitions) == [rig.one]
    assert reader.position(rig.one) == position
    reader.seek(rig.one, 5)
    assert offsets(found + read_to(reader, rig.zero, 5)) == [0, 1, 2, 3, 4]


def test_chunks_hold_committed_records_and_pass_the_rest(rig):
    finish = rig.begin(b"aborted")
    assert rig.edges(rig.zero) == [0, 0, 1]
    finish(False)
    rig.begin(b"kept")(True)
    until(lambda: rig.edges(rig.zero) == [0, 4, 4])
    member = rig.closing(rig.cluster.chunk_member(rig.topic, [rig.topic]))
    until(member.rebalanced)
    member.seek(rig.zero, 0)
    chunks = [chunk for fetch in read_to(member, rig.zero, 4) for chunk in fetch]
    rows = [row for c in chunks for row in zip(c.offsets, c.times_ms, c.values, strict=True)]
    assert rows == [(2, 1234, b"kept")]
    assert chunks[-1].next_offset == 4


def test_a_member_reads_only_what_it_has_sought_since_the_last_rebalance(rig):
    rig.fill(rig.zero, 3), rig.fill(rig.one, 3)
    member = rig.member()
    assert until(member.rebalanced) == [rig.zero, rig.one]
    assert member.rebalanced() is None
    member.seek(rig.zero, 0)
    member.seek(rig.one, 0)
    member.drop(rig.one)
    assert offsets(read_to(member, rig.zero, 3)) == [0, 1, 2]

    rig.add_partition()
    assert len(until(member.rebalanced)) == 3
    rig.fill(rig.zero, 3)
    member.seek(rig.one, 1)
    assert offsets(read_to(member, rig.one, 3)) == [1, 2]
    assert not member.poll(0.1)


def test_members_share_partitions_and_their_commits_outlive_them(rig):
    first, second = rig.member(), rig.member()
    until(first.rebalanced)
    first.commit({rig.zero: Commit(7, "note")})
    assert sorted(rig.rebalance([first, second])) == [[rig.zero], [rig.one]]
    first.close()
    assert until(second.rebalanced) == [rig.zero, rig.one]
    assert rig.cluster.commits(rig.topic) == {rig.zero: Commit(7, "note")}
