import random

import pytest

from consumer.kafka.port import Partition, UnavailableError
from consumer.kafka.scan import Scan, read_tails, readable, scan
from tests.faults.harness.memory_cluster import MemoryCluster, Network
from tests.faults.harness.memory_kafka import MemoryKafka


def filled(sizes, portion):
    """A cluster with partitions of these sizes, whose fetches bring `portion(available)`."""
    network = Network()
    network.portion = lambda partition, available: portion(available)
    cluster = MemoryCluster(MemoryKafka(), network)
    cluster.kafka.create("orders", len(sizes), {})
    partitions = [Partition("orders", number) for number in range(len(sizes))]
    for partition, size in zip(partitions, sizes, strict=True):
        for _ in range(size):
            cluster.kafka.log(partition).append(b"order")
    return cluster, partitions


@pytest.mark.parametrize("seed", range(20))
def test_spans_and_tails_come_whole_however_fetches_fall(seed):
    rng = random.Random(seed)
    sizes = [rng.choice([0, 1, rng.randrange(60)]) for _ in range(rng.randint(1, 5))]
    cluster, partitions = filled(sizes, lambda available: rng.randint(0, available))
    held = {at: range(rng.randint(0, n), n) for at, n in zip(partitions, sizes, strict=True)}
    for partition, offsets in held.items():
        cluster.trim(partition, offsets.start)
        assert [r.offset for some in scan(cluster, partition) for r in some] == list(offsets)
    length = rng.randint(1, 40)
    tails = read_tails(cluster, cluster.reader(), partitions, length)
    expected = [(at, offset) for at, offsets in held.items() for offset in offsets[-length:]]
    assert sorted((at, record.offset) for at, record in tails) == expected


def test_a_tail_goes_on_past_what_is_trimmed_meanwhile():
    cluster, [partition] = filled([10], lambda available: 1)
    tail = read_tails(cluster, cluster.reader(), [partition], 8)
    assert next(tail)[1].offset == 2
    cluster.trim(partition, 7)
    assert [record.offset for _, record in tail] == [7, 8, 9]


def test_only_a_partition_with_something_left_can_stall():
    cluster, [empty, stuck] = filled([0, 3], lambda available: 0)
    assert Scan(cluster.reader(), readable(cluster, [empty])).poll(60) == {}
    with pytest.raises(UnavailableError, match=r"could not read orders\[1\] to its end"):
        Scan(cluster.reader(), readable(cluster, [empty, stuck])).poll(60)
