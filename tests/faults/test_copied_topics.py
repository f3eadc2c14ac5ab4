"""Topics that were copied, as a mirror does: the same records, under new topic ids."""

import uuid
from contextlib import closing
from itertools import combinations

import pytest
from confluent_kafka import ConsumerGroupTopicPartitions, TopicPartition

from consumer import Admin
from consumer.errors import StateError
from consumer.kafka.cluster import KafkaCluster
from consumer.settings import Settings
from consumer.topics import Layout
from consumer.worker.bootstrap import open_topics
from producer_sim.broker import Broker
from tests.faults.harness.operating import Job, done, refusal
from tests.support.commands import ucb
from tests.support.producing import Writer, read

PARTS = "journal", "snapshots", "charter", "decisions"
REFUSAL = "copied from another cluster"


@pytest.fixture(scope="module")
def original(broker, tmp_path_factory):
    """A stopped job that has written to all of its topics."""
    job = Job(broker.address, tmp_path_factory.mktemp("job"))
    job.create_inputs()
    with job.worker(snapshot_interval="100ms") as worker:
        worker.wait_until(lambda: job.show(2_000) or worker.metric("ucb_snapshots_total"))
        job.wait_counted(worker)
        assert worker.stop() == 0
    with job.worker() as worker:  # and some that no snapshot has taken out of the journal
        job.show(100)
        job.wait_counted(worker)
        assert worker.stop() == 0
    return job


def copy(original, job, parts, *, offsets):
    with closing(KafkaCluster(job.address)) as cluster:
        cluster.create(Layout(job.name).specs(2), None)
    job.create_inputs()
    with Writer(job.address) as writer:
        for part in "impressions", *parts:
            for m in read(original.address, f"{original.name}.{part}"):
                writer.send(f"{job.name}.{part}", m.value(), key=m.key(), partition=m.partition())
    if offsets:
        with closing(KafkaCluster(original.address)) as cluster:
            commits = cluster.commits(f"{original.name}.ingest")
        renamed = [
            TopicPartition(topic.replace(original.name, job.name), number, *commit)
            for (topic, number), commit in commits.items()
        ]
        group = ConsumerGroupTopicPartitions(f"{job.name}.ingest", renamed)
        done(job.admin.alter_consumer_group_offsets([group]))


def start(job):
    with closing(KafkaCluster(job.address)) as cluster:
        return open_topics(cluster, Settings(name=job.name, shards=2))


@pytest.mark.parametrize("offsets", [False, True])
@pytest.mark.parametrize("parts", [*combinations(PARTS, 1), PARTS], ids="+".join)
def test_any_part_of_a_copy_is_refused_and_nothing_is_written(original, parts, offsets):
    job = Job(original.address, None)
    copy(original, job, parts, offsets=offsets)
    before = job.offsets(*Layout(job.name).topics)
    with pytest.raises(StateError, match=REFUSAL):
        start(job)
    assert job.offsets(*Layout(job.name).topics) == before


def test_a_copy_into_topics_that_a_worker_had_begun_is_refused(original):
    job = Job(original.address, None)
    start(job)
    copy(original, job, PARTS, offsets=False)
    with pytest.raises(StateError, match=REFUSAL):
        start(job)


def test_commands_before_the_first_worker_are_no_copy(broker):
    job = Job(broker.address, None)
    admin, name = Admin(job.address, name=job.name, shards=2), uuid.uuid4().hex
    admin.apply({name: {"arms": ["a"]}, "other": {"arms": [1]}})
    admin.end(name)
    admin.delete("other")
    assert start(job) == start(job)


def test_the_original_without_its_charter_is_no_copy(original):
    charter = start(original)
    done(original.admin.delete_topics([f"{original.name}.charter"]))
    with original.worker() as worker:
        original.show(1)
        original.wait_counted(worker)
    assert start(original) == charter


@pytest.mark.slow
def test_on_another_cluster_the_worker_refuses_and_counts_once_after_a_reset(original, tmp_path):
    with Broker(tmp_path) as other:
        job = Job(other.address, tmp_path)
        vars(job).update(vars(original), address=other.address)
        copy(original, job, PARTS, offsets=True)
        with job.worker() as worker:
            assert REFUSAL in refusal(worker)
            assert ucb(job, "reset", "--yes")[0] == 0
            job.show(1)
            job.wait_counted(worker.start())
