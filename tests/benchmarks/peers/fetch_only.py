"""The limit: fetch every byte over a bare socket, and read only the batches' headers."""

import socket
import struct
import sys
import time

from confluent_kafka import Producer

from tests.benchmarks.peers import job

BATCH = struct.Struct(">qi11xi")  # first offset, length, last offset less the first


def fetch(connection, buffer, topic, partition, offset):
    """A Fetch request of version 4. Returns the partition's end, and the batches that came."""
    name = topic.encode()
    request = struct.pack(">hhih", 1, 4, 0, -1)  # key, version, correlation id, no client id
    request += struct.pack(">iiiib", -1, 0, 1, job.FETCH_BYTES, 0)
    request += struct.pack(">ih", 1, len(name)) + name
    request += struct.pack(">iiqi", 1, partition, offset, job.FETCH_BYTES)
    connection.sendall(len(request).to_bytes(4) + request)
    size = int.from_bytes(connection.recv(4, socket.MSG_WAITALL))
    assert connection.recv_into(buffer, size, socket.MSG_WAITALL) == size
    reply = struct.Struct(f">{22 + len(name)}xhq16x")
    error, end = reply.unpack_from(buffer)
    assert error == 0, f"Kafka's error {error}"
    return end, buffer[reply.size : size]


def main(address, impressions, clicks, name, _folder):
    producer = Producer({"bootstrap.servers": address, "linger.ms": 0})
    topics = producer.list_topics().topics
    host, port = address.split(":")
    connection = socket.create_connection((host, int(port)))
    buffer = memoryview(bytearray(2 * job.FETCH_BYTES))
    records = 0
    for topic in impressions, clicks:
        for partition in topics[topic].partitions:
            offset, end = 0, 1
            while offset < end:
                end, batches = fetch(connection, buffer, topic, partition, offset)
                while len(batches) >= BATCH.size:
                    first, length, last = BATCH.unpack_from(batches)
                    if 12 + length <= len(batches):  # the last one is usually cut off
                        offset, records = first + last + 1, records + last + 1
                    batches = batches[12 + length :]
    report = job.decision("fetched", {"records": [records, 0]})
    producer.produce(f"{name}.decisions", job.encode(report), partition=0)
    producer.flush()
    time.sleep(600)  # its memory is read while it lives


if __name__ == "__main__":
    main(*sys.argv[1:])
