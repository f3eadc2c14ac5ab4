"""The least that a click's two hops can take: `relay ADDRESS INPUT JOURNAL DECISIONS`.

Each hop has a thread, which passes records on unread.
"""

import itertools
import sys
import threading

from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition


def pass_on(address, source, target):
    connection = {"bootstrap.servers": address, "socket.nagle.disable": True}
    consumer = Consumer(connection | {"group.id": "relay", "enable.auto.commit": False})
    consumer.assign([TopicPartition(source, 0, OFFSET_BEGINNING)])
    producer = Producer(connection | {"linger.ms": 0, "enable.idempotence": True})
    while True:
        if message := consumer.poll(1):
            producer.produce(target, message.value())
        producer.poll(0)


def main(address, *topics):
    for hop in itertools.pairwise(topics):
        threading.Thread(target=pass_on, args=(address, *hop)).start()


if __name__ == "__main__":
    main(*sys.argv[1:])
