"""One bad record, on a worker whose own topics are not as it would have made them."""

from contextlib import closing

import pytest
from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    AlterConfigOpType,
    ConfigEntry,
    ConfigResource,
    ResourcePatternType,
    ResourceType,
)

from consumer.errors import InputError
from consumer.kafka.cluster import KafkaCluster
from consumer.kafka.port import Partition, RefusedError
from consumer.settings import Settings
from consumer.topics import Layout
from consumer.worker.bootstrap import open_topics
from producer_sim.broker import Broker
from tests.faults.harness.operating import (
    Job,
    assert_readable,
    done,
    overlapped,
    refusal,
    wait_logged,
)
from tests.faults.test_operations_on_state import OPEN_ACLS
from tests.support.producing import create_topics, read, write
from tests.support.registry import MockRegistry

THE_FIX = "set max.message.bytes=1048588"


def spoil(job, worker, *values):
    """Send bad records and a good one behind them, and wait for that to count."""
    write(job.address, job.impressions, values, partition=0)
    job.show(1)
    job.wait_counted(worker)


def wait_letters(job, worker, count):
    topic = f"{job.name}.dead-letters"
    return worker.wait_until(lambda: len(found := read(job.address, topic)) >= count and found)


def limit_size(job, topic, size):
    entry = ConfigEntry("max.message.bytes", str(size), incremental_operation=AlterConfigOpType.SET)
    resource = ConfigResource("topic", topic, incremental_configs=[entry])
    done(job.admin.incremental_alter_configs([resource]))


def set_acl(job, kind, name, operation, permission):
    acl = AclBinding(kind, name, ResourcePatternType.LITERAL, "User:*", "*", operation, permission)
    done(job.admin.create_acls([acl]))


@overlapped
def test_a_compacted_dead_letter_topic_takes_every_letter_under_its_own_key(job):
    job.create_inputs()
    create_topics(job.address, {f"{job.name}.dead-letters": 1}, {"cleanup.policy": "compact"})
    with job.worker() as worker:
        spoil(job, worker, b"junk", b"junk", None)
        assert len({letter.key() for letter in wait_letters(job, worker, 3)}) == 3


@overlapped
def test_deleted_dead_letters_are_created_again_and_deleted_decisions_stop_the_worker(job):
    job.create_inputs()
    with job.worker() as worker:
        spoil(job, worker, b"before")
        wait_letters(job, worker, 1)
        done(job.admin.delete_topics([f"{job.name}.dead-letters"]))
        spoil(job, worker, b"after")
        wait_logged(worker, "has been created again")
        assert {letter.value() for letter in wait_letters(job, worker, 1)} == {b"after"}
        worker.wait_until(
            lambda: worker.metric("ucb_events_dropped_total", reason="malformed") == 2
        )

        done(job.admin.delete_topics([f"{job.name}.decisions"]))
        assert f"{job.name}.decisions was deleted" in refusal(worker, warnings=6)
        job.wait_counted(worker.start())


@overlapped
def test_deleted_snapshots_are_taken_again_and_a_deleted_journal_stops_the_worker(job):
    def snapshots():
        return worker.metric("ucb_snapshots_total") or 0

    job.create_inputs()
    with job.worker(shards=1, snapshot_interval="500ms") as worker:
        worker.wait_until(lambda: job.show(2_000) or snapshots())
        job.wait_counted(worker)
        job.wait_quiet(worker, job.journal, job.snapshots, quiet_s=2)
        before = snapshots()
        done(job.admin.delete_topics([job.snapshots]))
        wait_logged(worker, f"{job.snapshots} was deleted, and has been created again")
        worker.wait_until(lambda: snapshots() > before)
        assert worker.stop() == 0
        job.show(1)
        job.wait_counted(worker.start())

        done(job.admin.delete_topics([job.journal]))
        assert f"{job.journal} was deleted" in refusal(worker, warnings=8)


@overlapped
def test_a_negative_schema_id_is_a_dead_letter(job):
    job.create_inputs()
    with MockRegistry() as registry, job.worker(schema_registry_url=registry.url) as worker:
        spoil(job, worker, b"\0\xff\xff\xff\xff{}", b"\0\x80\0\0\0{}", b"\0\x7f\xff\xff\xff{}")
        reasons = [dict(letter.headers())["reason"] for letter in wait_letters(job, worker, 3)]
    assert [b"negative id" in reason for reason in reasons] == [True, True, False]
    assert registry.requests == [f"/schemas/ids/{2**31 - 1}"]


@overlapped
def test_a_size_limit_that_is_lowered_later_is_named_and_nothing_is_lost(job):
    topic, large = f"{job.name}.dead-letters", b"?" * 200_000
    job.create_inputs()
    with job.worker() as worker:
        worker.wait_ready()
        limit_size(job, topic, 100_000)
        job.show(5)
        job.wait_counted(worker)
        write(job.address, job.impressions, [large], partition=0)
        assert f"cannot write to {topic}: a record is too large; {THE_FIX}" in refusal(worker)
        limit_size(job, topic, 1_048_588)
        spoil(job, worker.start())
        assert wait_letters(job, worker, 1)[0].value() == large


@pytest.mark.parametrize("index", range(5))
def test_a_small_size_limit_is_named_at_the_start_and_in_a_send(broker, name, index):
    specs = Layout(name).specs(1)
    topic = list(specs)[index]
    create_topics(
        broker.address, {topic: 1}, specs[topic].configs | {"max.message.bytes": "100000"}
    )
    with closing(KafkaCluster(broker.address)) as cluster:
        with pytest.raises(InputError, match=f"{topic} has max.message.bytes=100000.*{THE_FIX}"):
            open_topics(cluster, Settings(name=name, shards=1))
        with closing(cluster.writer()) as writer, pytest.raises(RefusedError) as raised:
            writer.send(Partition(topic, 0), bytes(200_000), b"key").offset()
        raised.match(f"{topic}.*{THE_FIX}")


@pytest.mark.slow
def test_where_topics_are_compacted_by_default_and_then_may_not_be_created(tmp_path):
    with Broker(tmp_path, properties=OPEN_ACLS | {"log.cleanup.policy": "compact"}) as broker:
        job = Job(broker.address, tmp_path)
        topic = f"{job.name}.dead-letters"
        job.create_inputs(config={"cleanup.policy": "delete"})
        with job.worker() as worker:
            spoil(job, worker, b"junk")
            wait_letters(job, worker, 1)
            assert_readable(worker, warnings=1)
            with closing(KafkaCluster(job.address)) as cluster:
                assert cluster.configs(topic)["cleanup.policy"] == "delete"

            on_topic = ResourceType.TOPIC, topic
            on_cluster = ResourceType.BROKER, "kafka-cluster"
            set_acl(job, *on_cluster, AclOperation.ALL, AclPermissionType.ALLOW)
            set_acl(job, *on_cluster, AclOperation.CREATE, AclPermissionType.DENY)
            for operation in AclOperation.WRITE, AclOperation.DELETE:  # not to see its configs
                set_acl(job, *on_topic, operation, AclPermissionType.ALLOW)
            assert worker.stop() == 0
            spoil(job, worker.start())

            done(job.admin.delete_topics([topic]))
            line = refusal(worker)
            assert f"{topic} was deleted, and must be created again: Kafka denied access" in line
