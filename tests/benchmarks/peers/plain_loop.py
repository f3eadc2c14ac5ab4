"""The job as a loop over dicts. A crash loses its state, and it never forgets an id."""

import gc
import sys
import time
from collections import defaultdict

from tests.benchmarks.peers import job
from tests.benchmarks.peers.job import GRACE_MS, WINDOW_MS, decode

CLICKED = ()


def confluent_kafka(address, topics, group):
    from confluent_kafka import Consumer, Producer

    connection = {"bootstrap.servers": address}
    reading = {"group.id": group, "auto.offset.reset": "earliest", "enable.auto.commit": False}
    consumer = Consumer(connection | reading | job.LIBRDKAFKA_TUNING)
    consumer.subscribe(topics)

    def poll():
        return ((m.value(), m.timestamp()[1]) for m in consumer.consume(2_000, 0.02))

    return poll, Producer(connection).produce


def kafka_python(address, topics, group):
    from kafka import KafkaConsumer, KafkaProducer

    consumer = KafkaConsumer(
        *topics,
        bootstrap_servers=address,
        group_id=group,
        auto_offset_reset="earliest",
        enable_auto_commit=False,
        max_poll_records=2_000,
        max_partition_fetch_bytes=job.FETCH_BYTES,
        fetch_max_wait_ms=10,
    )
    while not consumer.assignment() and not (first := consumer.poll(10_000, max_records=1)):
        pass  # short polls can keep it from ever joining
    polled = [first]

    def poll():
        batches = polled.pop() if polled else consumer.poll(20)
        return ((r.value, r.timestamp) for records in batches.values() for r in records)

    return poll, KafkaProducer(bootstrap_servers=address).send


def main(library, address, impressions, clicks, name, _folder):
    gc.disable()
    connect = {"confluent-kafka": confluent_kafka, "kafka-python": kafka_python}[library]
    poll, send = connect(address, [impressions, clicks], name)
    # For each experiment: its impressions by id, its clicks that came first, and its counts.
    experiments = defaultdict(lambda: ({}, {}, defaultdict(lambda: [0, 0])))
    changed, due = set(), 0
    while True:
        for value, time_ms in poll():
            event = decode(value)
            shown, early, counts = experiments[event.experiment]
            changed.add(event.experiment)
            key = event.impression_id
            if event.arm is not None:
                if key in shown:
                    continue
                arm = counts[event.arm]
                arm[0] += 1
                if key in early and -GRACE_MS <= early.pop(key) - time_ms <= WINDOW_MS:
                    arm[1] += 1
                    shown[key] = CLICKED
                else:
                    shown[key] = arm, time_ms
            elif (impression := shown.get(key)) is None:
                early.setdefault(key, time_ms)
            elif impression and -GRACE_MS <= time_ms - impression[1] <= WINDOW_MS:
                impression[0][1] += 1
                shown[key] = CLICKED
        if time.monotonic() >= due:
            due = time.monotonic() + job.DECISION_INTERVAL_S
            for experiment in changed:
                decision = job.decision(experiment, experiments[experiment][2])
                send(f"{name}.decisions", job.encode(decision), experiment.encode())
            changed.clear()


if __name__ == "__main__":
    main(*sys.argv[1:])
