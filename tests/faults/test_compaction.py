"""A compacted input topic loses events, and each is counted as lost once."""

import random
import time

import pytest
from confluent_kafka import ConsumerGroupTopicPartitions, TopicPartition
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from producer_sim.broker import Broker
from tests.faults.harness.invariants import drops, published
from tests.faults.harness.memory_cluster import Fate
from tests.faults.harness.operating import Job, done
from tests.faults.harness.world import World
from tests.support.commands import ucb
from tests.support.producing import TIMEOUT_S, Writer, create_topics, read, write
from tests.support.recount import START_MS, Event

EVENT = {"experiment": "x", "arm": "a"}


@pytest.mark.parametrize("seed", range(10))
def test_gaps_count_once_through_failed_sends_crashes_and_rewinds(seed):
    rng, world = random.Random(seed), World(seed, inputs={"impressions": 1, "clicks": 1})
    [log], [partition] = world.logs("impressions"), world.kafka.partitions("impressions")
    world.portion = lambda _, available: rng.randint(1, available)
    world.fate = lambda at: rng.choice([*Fate, *[Fate.PROMPT] * 100])
    world.start()
    for _ in range(30):
        first = log.end
        for _ in range(10):
            world.produce([Event(False, "x", "a", None, START_MS)])
            world.produce_bad(partition, rng.choice(["malformed", "unreadable_batch"]))
        log.remove(rng.sample(range(first, log.end), rng.choice([0, 1, 15, 20])))
        world.turn()
        if rng.random() < 0.2:
            world.living[0].kill()
            world.start()
        if rng.random() < 0.2:
            for group in world.kafka.groups.values():
                group.commits.clear()
    del world.fate, world.portion
    world.settle()
    assert drops(world)["lost_to_compaction"] == len(log.compacted)
    assert published(world)["x"]["a"][0] + sum(drops(world).values()) == log.end


def test_check_fails_on_a_compacted_topic_before_it_has_lost_anything(broker, tmp_path):
    job = Job(broker.address, tmp_path)
    create_topics(job.address, {job.impressions: 1}, {"cleanup.policy": "compact,delete"})
    create_topics(job.address, {job.clicks: 1})
    with Writer(job.address) as writer:
        for topic in job.impressions, job.clicks:
            writer.send(topic, EVENT | {"impression_id": 1}, key="user")
    status, output = ucb(job, "check")
    assert status == 1
    assert f"Problem: {job.impressions} is compacted" in output
    assert output.count("Problem") == 1


@pytest.mark.slow
def test_what_kafkas_cleaner_removed_is_counted_and_markers_and_aborts_are_not(tmp_path):
    with Broker(tmp_path, properties={"log.cleaner.backoff.ms": 100}) as broker:
        job = Job(broker.address, tmp_path)
        eager = {"cleanup.policy": "compact", "segment.ms": "1", "min.cleanable.dirty.ratio": "0"}
        create_topics(job.address, {job.impressions: 1}, eager)
        create_topics(job.address, {job.clicks: 1})
        write(job.address, job.clicks, [EVENT])
        rng = random.Random(0)
        with Writer(job.address, compression_type="lz4", batch_num_messages=100) as writer:
            keys = [f"user-{rng.randrange(700)}" for _ in range(3_000)]
            for key in keys:
                writer.send(job.impressions, EVENT, key=key)
            writer.flush()
            time.sleep(0.1)
            writer.send(job.impressions, b"junk", key="closes the segment")
        kept, deadline_s = len(set(keys)), time.monotonic() + TIMEOUT_S
        while len(read(job.address, job.impressions)) > kept + 1:
            assert time.monotonic() < deadline_s, "Kafka did not compact the topic"
        delete = ConfigEntry(
            "cleanup.policy", "delete", incremental_operation=AlterConfigOpType.SET
        )
        topic = ConfigResource("topic", job.impressions, incremental_configs=[delete])
        done(job.admin.incremental_alter_configs([topic]))

        writer = Writer(job.address, transactional_id=job.name)
        writer.producer.init_transactions(TIMEOUT_S)
        for finish in "commit", "abort", "commit":
            writer.producer.begin_transaction()
            for number in range(10):
                writer.send(job.impressions, EVENT, key=f"{finish}-{number}-{rng.random()}")
            writer.flush()
            getattr(writer.producer, f"{finish}_transaction")(TIMEOUT_S)

        lost = {"name": "ucb_events_dropped_total", "reason": "lost_to_compaction"}
        with job.worker() as worker:
            worker.wait_counts("x", {"a": (kept + 20, 1)})
            worker.wait_until(lambda: worker.metric(**lost))
            assert worker.metric(**lost) == len(keys) - kept
            assert worker.log.count(f"compaction removed records of {job.impressions}[0]") == 1
            assert worker.stop() == 0

            start = [TopicPartition(job.impressions, 0, 0)]
            rewind = ConsumerGroupTopicPartitions(f"{job.name}.ingest", start)
            done(job.admin.alter_consumer_group_offsets([rewind]))
            write(job.address, job.impressions, [b"junk"])
            worker.start().wait_until(
                lambda: worker.metric("ucb_events_dropped_total", reason="malformed") == 2
            )
            assert worker.metric(**lost) == len(keys) - kept

        status, output = ucb(job, "check")
        assert status == 1
        assert f"compaction has removed {len(keys) - kept:,} of the last" in output
