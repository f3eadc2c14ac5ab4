"""The job on Quix Streams, exactly once. Its state is scoped by message key: the experiment."""

import gc
import struct
import sys
import time

import msgspec
from confluent_kafka import TopicPartition
from quixstreams import Application, message_context
from quixstreams.models.serializers import Deserializer, Serializer

from tests.benchmarks.peers import job

HELD = struct.Struct(">bq")  # the kind and the time; an impression's arm follows
SHOWN, EARLY, CLICKED = range(3)


class Events(Deserializer):
    def __call__(self, value, ctx):
        return job.decode(value)


class Decisions(Serializer):
    def __call__(self, value, ctx):
        return job.encode(value)


class Job:
    def __init__(self, ends):
        self._ends = ends
        self._counts = {}  # a copy of what the store holds, to save reading it for each event
        self._changed = set()
        self._due = 0

    def __call__(self, event, _key, time_ms, _headers, state):
        counts = self._counts.get(event.experiment)
        if counts is None:
            stored = state.get_bytes("counts")
            counts = self._counts[event.experiment] = msgspec.msgpack.decode(stored or b"\x80")
        if self._count(event, time_ms, counts, state):
            state.set_bytes("counts", job.encode(counts))
            self._changed.add(event.experiment)
        # Quix has no timers, so the last change goes out with a partition's last record.
        context = message_context()
        last = context.offset + 1 >= self._ends[context.topic, context.partition]
        if not last and time.monotonic() < self._due:
            return ()
        changed, self._changed = self._changed, set()
        self._due = time.monotonic() + job.DECISION_INTERVAL_S
        return [job.decision(experiment, self._counts[experiment]) for experiment in changed]

    def _count(self, event, time_ms, counts, state):
        key, held = event.impression_id, state.get_bytes(event.impression_id)
        kind, held_ms = HELD.unpack_from(held) if held else (None, 0)
        if event.arm is not None and kind in (None, EARLY):
            arm = counts.setdefault(event.arm, [0, 0])
            arm[0] += 1
            if kind is None or not -job.GRACE_MS <= held_ms - time_ms <= job.WINDOW_MS:
                state.set_bytes(key, HELD.pack(SHOWN, time_ms) + event.arm.encode())
                return True
        elif event.arm is None and kind == SHOWN:
            if not -job.GRACE_MS <= time_ms - held_ms <= job.WINDOW_MS:
                return False
            arm = counts[held[HELD.size :].decode()]
        else:
            if kind is None:
                state.set_bytes(key, HELD.pack(EARLY, time_ms))
            return False
        arm[1] += 1
        state.set_bytes(key, HELD.pack(CLICKED, time_ms))
        return True


def main(address, impressions, clicks, name, folder):
    app = Application(
        broker_address=address,
        consumer_group=name,
        auto_offset_reset="earliest",
        processing_guarantee="exactly-once",
        commit_interval=1,
        consumer_poll_timeout=0.05,
        consumer_extra_config=job.LIBRDKAFKA_TUNING,
        producer_extra_config={"linger.ms": 50},
        state_dir=folder,
        loglevel="WARNING",
    )
    with app.get_consumer(auto_commit_enable=False) as consumer:
        topics = consumer.list_topics().topics
        ends = {
            (topic, partition): consumer.get_watermark_offsets(TopicPartition(topic, partition))[1]
            for topic in (impressions, clicks)
            for partition in topics[topic].partitions
        }
    shown, clicked = (
        app.dataframe(app.topic(topic, value_deserializer=Events()))
        for topic in (impressions, clicks)
    )
    decisions = shown.concat(clicked).apply(Job(ends), stateful=True, metadata=True, expand=True)
    output = app.topic(f"{name}.decisions", value_serializer=Decisions(), key_serializer="str")
    decisions.to_topic(output, key=lambda decision: decision["experiment"])
    gc.freeze()
    gc.set_threshold(100_000)
    app.run()


if __name__ == "__main__":
    main(*sys.argv[1:])
