"""The private parts of kafka-python that we use, on a real broker."""

import inspect

import pytest
from kafka.consumer.fetcher import Fetcher
from kafka.net.selector import NetworkSelector
from kafka.net.transport import KafkaSSLTransport, KafkaTCPTransport
from kafka.producer.sender import Sender

from consumer.kafka.port import Partition
from consumer.kafka.tuned import TunedCluster
from tests.support.producing import TIMEOUT_S, Writer, create_topics, write
from tests.support.publishing import eventually


def read(address, topic, start, end):
    cluster = TunedCluster(address)
    reader, partition, values = cluster.chunk_reader(), Partition(topic, 0), []
    reader.seek(partition, start)

    def reached_the_end():
        for chunks in reader.poll(0.1).get(partition, ()):
            values.extend(value for chunk in chunks for value in chunk.values)
        return reader.position(partition) == end

    eventually(reached_the_end)
    reader.close()
    return values


def test_what_we_replace_is_still_there():
    unpack = inspect.signature(Fetcher.PartitionRecords._unpack_records)
    assert list(unpack.parameters)[:3] == ["self", "tp", "records"]
    assert "_maybe_skip_record" in vars(Fetcher.PartitionRecords)
    assert "self._sock_recv()" in inspect.getsource(KafkaTCPTransport._read_from_sock)
    assert "_read_from_sock" not in vars(KafkaSSLTransport)
    assert "self.run_once()" in inspect.getsource(Sender.run)
    assert "self._poll_once()" in inspect.getsource(NetworkSelector.run_forever)


@pytest.mark.parametrize("codec", ["none", "gzip", "snappy", "lz4", "zstd"])
def test_each_codec_from_the_middle_of_a_batch(broker, name, codec):
    create_topics(broker.address, {name: 1})
    values = [b"value %d " % number * 5 for number in range(20_000)]
    write(broker.address, name, values, compression_type=codec, linger_ms=100)
    assert read(broker.address, name, 7, len(values)) == values[7:]


def test_only_committed_transactions_are_read(broker, name):
    create_topics(broker.address, {name: 1})
    writer = Writer(broker.address, transactional_id=name)
    writer.producer.init_transactions(TIMEOUT_S)
    for value in b"kept", b"aborted", b"also kept", b"aborted":
        writer.producer.begin_transaction()
        writer.send(name, value)
        writer.flush()
        if value == b"aborted":
            writer.producer.abort_transaction(TIMEOUT_S)
        else:
            writer.producer.commit_transaction(TIMEOUT_S)
    assert read(broker.address, name, 0, 8) == [b"kept", b"also kept"]
